//! Stores an iteration's results under predicates. A branch around each store would keep the assembler
//! from overlapping the work of one row with that of the next.

use inkwell::values::InstructionOpcode::{And, Xor};
use itertools::{Itertools, iproduct};
use stencilc_plan::Type;

use super::Tile;
use crate::emit::cells::Cells;
use crate::emit::code::{Code, Value};
use crate::kernel::Effect;

/// A row of the patch, for one component of a target.
struct StoredRun<'c> {
    is_delivered: Value<'c>,
    address: Value<'c>,
    ty: Type,
    lanes: Vec<Value<'c>>,
}

impl<'c> Tile<'_, 'c> {
    pub(super) fn store_patch(&self, cells: &mut Cells<'_, 'c>, position: &[Value<'c>]) {
        let (code, iteration, frame) = (self.code, self.iteration, self.frame);
        let mut runs = Vec::new();
        for (row, effect) in iproduct!(0..iteration.patch.rows, &frame.body.effects) {
            let Effect::Store { field, component, value } = *effect else { continue };
            let (offsets, (storage, ..)) = (iteration.cells(row), frame.field(field));
            runs.push(StoredRun {
                is_delivered: self.delivers(position, row),
                address: self.row_address(field, component, position, row),
                ty: storage.element,
                lanes: offsets.iter().map(|&at| cells.value(value, at)).collect(),
            });
        }
        let whole = || {
            runs.iter()
                .for_each(|run| store_if(code, run.is_delivered, run.address, run.ty, &run.lanes))
        };
        if runs.is_empty() || iteration.patch.lanes == 1 {
            return whole();
        }

        // Tiles end between runs of lanes, but the box may cut one.
        let inside = iteration.cells(0).into_iter().map(|at| cells.inside(at)).collect_vec();
        let lane_by_lane = || {
            for (run, (lane, &inside)) in iproduct!(&runs, inside.iter().enumerate()) {
                let address = code.element(run.address, run.ty, code.constant(lane as i64, 1));
                let wanted = code.op(And, run.is_delivered, inside);
                store_if(code, wanted, address, run.ty, &run.lanes[lane..=lane]);
            }
        };
        let is_whole = code.op(And, inside[0], inside[inside.len() - 1]);
        let row = [(frame.axis, self.bounds[frame.axis])].into_iter();
        let is_cut = code.op(And, self.touches(position, [0; _], row), code.with(Xor, is_whole, 1));
        code.branch(is_cut, lane_by_lane, whole);
    }
}

/// LLVM has no predicated store, so this one is written in PTX.
fn store_if<'c>(
    code: &Code<'_, 'c>,
    wanted: Value<'c>,
    address: Value<'c>,
    ty: Type,
    lanes: &[Value<'c>],
) {
    let (suffix, register) = match ty {
        Type::Bool | Type::U8 => ("u8", "h"),
        Type::F16 | Type::BF16 => ("u16", "h"),
        Type::I32 => ("u32", "r"),
        Type::I64 => ("u64", "l"),
        Type::F32 => ("f32", "f"),
        Type::F64 => ("f64", "d"),
    };
    let values = (2..2 + lanes.len()).map(|number| format!("${number}")).join(", ");
    let text = match lanes.len() {
        1 => format!("@$0 st.global.{suffix} [$1], {values};"),
        count => format!("@$0 st.global.v{count}.{suffix} [$1], {{{values}}};"),
    };
    let constraints = format!("b,l{}", format!(",{register}").repeat(lanes.len()));
    code.assembly(text, constraints, &[&[wanted, address], lanes].concat());
}
