//! Every pass of the compiler, in order.

use std::fmt::Display;
use std::time::{Duration, Instant};

use stencilc_plan::{Broken, Diagnostic, Result};

use crate::compiled::Compiled;
use crate::decompose;
use crate::frontend::{self, Load, Rejection, Request};
use crate::ir::{Ir, Nests};
use crate::lower::{self, Lowered, chains, fuse};
use crate::passes::{copies, gradient, inline, joins, nests, places, simplify, trap};
use crate::target::Target;

impl Pipeline<'_> {
    /// From text to the IR that the interpreter evaluates. Deeply nested programs need 1 GB of stack.
    pub fn check(&mut self, request: &Request, load: &mut Load) -> Result<Ir, Rejection> {
        let ir = frontend::translate(request, load)?;
        let sources = ir.program.sources.clone();
        let ir = self.pass("frontend", || gradient::check(&ir).map(|()| ir));
        ir.and_then(|ir| self.pass("decompose", || decompose::decompose(ir)))
            .map_err(|diagnostic| Rejection { sources, diagnostic, bad_define: false })
    }

    /// For `--trap-nan`. It comes before the interpreter gets the program too.
    pub fn trap(&mut self, ir: Ir) -> Result<Ir> {
        self.pass("trap", || Ok(trap::trap(ir)))
    }

    /// Settles all rounding. It knows no target, so that all targets give the same bits.
    pub fn simplify(&mut self, ir: Ir) -> Result<Ir> {
        self.pass("simplify", || Ok(simplify::simplify(ir)))
    }

    /// Writes the way back of each `gradient`. The interpreter needs that too.
    pub fn differentiate(&mut self, ir: Ir) -> Result<Ir> {
        self.pass("gradient", || gradient::differentiate(ir))
    }

    /// From IR to a plan. Kernels become code only when the runtime asks for them.
    pub fn compile(
        &mut self,
        ir: &Ir,
        &Options { target, strict_fp }: &Options,
    ) -> Result<Compiled> {
        let settled = if strict_fp { ir.clone() } else { self.simplify(ir.clone())? };
        let settled = self.differentiate(settled)?;
        let ir = self.pass("inline", || Ok(inline::inline(settled.clone())))?;
        let ir = self.pass("copies", || Ok(copies::rotate_copies(ir)))?;
        let ir = self.pass("places", || places::route(ir))?;
        let ir = self.pass("joins", || Ok(joins::join_reductions(ir)))?;
        let nests = self.pass("nests", || nests::build_nests(ir))?;
        let fused = self.pass("fuse", || fuse::fuse(nests, target))?;
        let lowered = self.pass("lower", || lower::lower(&fused, target))?;
        let lowered = self.pass("chain", || Ok(chains::chain(lowered, &fused.nests, target)))?;
        Ok(Compiled::new(target, settled, lowered))
    }

    /// Times a pass and shows its result. Debug builds, and so all tests, also verify it.
    fn pass<T: Form>(&mut self, name: &str, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let result = run()?;
        if let Some(observer) = &mut self.observer {
            observer(name, start.elapsed(), &result);
        }
        if cfg!(debug_assertions) {
            result
                .verify()
                .map_err(|broken| Diagnostic::bug(&format!("the pass `{name}`"), broken))?;
        }
        Ok(result)
    }
}

#[derive(Default)]
pub struct Pipeline<'a> {
    observer: Option<Box<Observer<'a>>>,
}

type Observer<'a> = dyn FnMut(&str, Duration, &dyn Display) + 'a;

impl<'a> Pipeline<'a> {
    /// The observer is given the name of each pass, its time and its result.
    pub fn observed(observer: impl FnMut(&str, Duration, &dyn Display) + 'a) -> Self {
        Self { observer: Some(Box::new(observer)) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub target: Target,
    pub strict_fp: bool,
}

/// What a pass gives.
trait Form: Display {
    fn verify(&self) -> Result<(), Broken>;
}

impl Form for Ir {
    fn verify(&self) -> Result<(), Broken> {
        Self::verify(self)
    }
}

impl Form for Nests {
    fn verify(&self) -> Result<(), Broken> {
        Self::verify(self)
    }
}

impl Form for fuse::Fused {
    fn verify(&self) -> Result<(), Broken> {
        self.nests.verify()
    }
}

impl Form for Lowered {
    fn verify(&self) -> Result<(), Broken> {
        self.plan.verify()
    }
}
