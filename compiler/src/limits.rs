//! How large a program may grow. Each limit is far above real programs, and keeps the frontend's
//! time and memory bounded.

use std::cell::Cell;

use stencilc_plan::{Diagnostic, Result};

/// Units of work: about one for each expression evaluated and each operand stored.
pub const WORK: usize = 12_000_000;
/// Beside that, the work of trying the variables of unrolled loops as run scalars.
pub const ROLLED_WORK: usize = 2_000_000;
/// Expressions, calls and declarations that are being evaluated at once.
pub const EVALUATION_DEPTH: usize = 10_000;
/// The longest chain of operations that each need the one before.
pub const OPERATION_DEPTH: u32 = 100_000;
/// Blocks within blocks, once procs are inlined.
pub const BLOCK_DEPTH: usize = 1_000;
/// The items of a list, nested ones included, and the bytes of a text.
pub const ITEMS: usize = 1 << 20;
/// What a statement of the control program counts as, in units of work.
pub const STATEMENT_WORK: usize = 16;
/// What a call and the formatting of a constant count as.
pub const CALL_WORK: usize = 8;
pub const FORMAT_WORK: usize = 8;
/// The operations of a stencil or query, each counted once for every offset at which it is used.
pub const INSTANCES: usize = 1 << 20;
/// The operations that the places of one statement take, counted anew for each read.
pub const PLACE_WORK: usize = 1 << 22;
/// The turns of a `for` among the declarations.
pub const LEVELS: i64 = 256;
pub const FILES: usize = 1_000;
/// The cells that a read may be shifted along an axis, and the width of a halo or tile.
pub const SHIFT: i64 = 1 << 20;
/// From this many on, code for each component takes too long to compile. Lattices have fewer.
pub const MANY_COMPONENTS: usize = 64;
/// How often a ghost region may wrap around or mirror its grid, over all axes.
pub const LAPS: i64 = 1 << 24;
pub const COMPONENTS: i64 = 1 << 12;
/// The cells of a grid, and the bytes of a field or buffer. Products with them cannot overflow.
pub const BYTES: i64 = 1 << 52;
/// The points of a finite difference.
pub const POINTS: usize = 129;
/// The longest buffer that is folded without a loop.
pub const UNROLLED_FOLD: usize = 8;

/// The work done so far.
#[derive(Default)]
pub struct Budget(Cell<usize>);

impl Budget {
    pub fn spent(&self) -> usize {
        self.0.get()
    }

    /// Takes back, and gives, all that was spent beyond so many units.
    pub fn refund(&self, kept: usize) -> usize {
        self.0.replace(kept) - kept
    }

    pub fn spend(&self, units: usize) -> Result<()> {
        self.0.update(|spent| spent.saturating_add(units));
        if self.spent() <= WORK {
            return Ok(());
        }
        Err(Diagnostic::error("the program is too large once its loops and calls are unrolled")
            .help("use `repeat`, or a `for` in `run` whose variable need not be a constant"))
    }
}

pub fn check_items(count: usize) -> Result<()> {
    if count <= ITEMS {
        return Ok(());
    }
    Err(Diagnostic::error(format!("this list or text is too long: the limit is {ITEMS} items"))
        .help("keep large tables in a buffer or a field"))
}

pub fn too_many_places() -> Box<Diagnostic> {
    Diagnostic::error("this is too large once its places and their boundary rules are spelt out")
        .help("keep an intermediate result in a field, and read that in a later step")
}

pub fn too_deep(what: &str, limit: usize) -> Box<Diagnostic> {
    Diagnostic::error(format!("{what} are nested too deeply: the limit is {limit} levels"))
}

/// Of the way back through one `gradient`.
pub const ADJOINT_NODES: usize = 1 << 21;
