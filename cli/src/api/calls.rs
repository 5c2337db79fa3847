//! Finds the entry point for a call, has one compiled if there is none, and runs it.

use itertools::Itertools;
use stencilc_plan::{
    Cause, Diagnostic, FieldId, LoadTarget, Machine, Passed, ProcId, Program, Quantity, Ranks,
    Result, Type,
};
use stencilc_runtime::Direction;
use stencilc_runtime::execute::{Entry, Options};
use stencilc_runtime::watch::Watch;

use super::simulation::Owned;
use super::values::Given;
use super::{Argument, Error, Simulation, Value};
use crate::STACK_BYTES;
use crate::failure::Failure;

/// The executor recurses as deeply as statements nest. With less room, a call gets a stack of its own.
const CALL_STACK_BYTES: usize = 5 << 20;

#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub name: &'a str,
    pub arguments: &'a [Argument],
    /// What it is differentiated by.
    pub by: &'a [Quantity],
}

/// Without a call, the `run` block.
pub(super) type Request<'a> = Option<Call<'a>>;

/// # Calls
impl Simulation {
    /// Collective. Runs the program's `run` block, on the fields as they are.
    pub fn run(&mut self) -> Result<(), Error> {
        self.execute(None).map(drop)
    }

    /// Collective. Runs a stencil, exchange or proc, and waits for the device.
    ///
    /// The first call with these types of arguments compiles it, unless it has been
    /// [exported](super::Setup::export); an integer serves for an export's `f64`. An integer that the
    /// program needs as a constant is compiled in, anew for each value.
    ///
    /// Steps are time-blocked only within one call, so a loop is fastest inside a proc.
    pub fn call(&mut self, name: &str, arguments: &[Argument]) -> Result<(), Error> {
        self.evaluate(name, arguments).map(drop)
    }

    /// Collective. Like [`call`](Self::call), and gives what a proc returns.
    pub fn evaluate(&mut self, name: &str, arguments: &[Argument]) -> Result<Value, Error> {
        self.execute(Some(Call { name, arguments, by: &[] }))
    }

    pub(super) fn execute(&mut self, request: Request) -> Result<Value, Error> {
        // The inner error is the same on all ranks, and harms nothing.
        let work = |this: &mut Self| -> Result<Result<Value, Failure>, Failure> {
            let is_outdated = this.review_bindings();
            this.sharers
                .fields()
                .chain(this.bindings.fields())
                .for_each(|it| this.written[it.0] = 1);
            let is_outdated = this.agree(|this| this.describe(request), is_outdated)?;
            if let Err(mistake) = this.check(request) {
                return Ok(Err(mistake.into()));
            }
            let is_missing = request.is_some() && this.entry(request).is_none();
            if (is_outdated || is_missing)
                && let Err(refusal) = stacker::grow(STACK_BYTES, || this.replan(request))?
            {
                return Ok(Err(refusal));
            }
            let Some(proc) = this.entry(request) else { return Ok(Ok(Value::Nothing)) };
            let arguments = request.map_or(&[][..], |it| it.arguments);
            let outcome =
                this.enter(proc, arguments).map_err(|fault| this.code().failure(fault))?;
            Ok(outcome.map_err(Failure::from))
        };
        stacker::maybe_grow(CALL_STACK_BYTES, STACK_BYTES, || self.together(work))?.map_err(Error)
    }

    #[cfg(not(feature = "compiler"))]
    fn replan(&mut self, request: Request) -> Result<Result<(), Failure>, Failure> {
        let cause = format!("{} has not been exported", self.describe(request));
        Ok(Err(crate::load::without_compiler(&cause)))
    }

    /// The inner error is an interruption after which the simulation can go on.
    fn enter(&mut self, proc: ProcId, arguments: &[Argument]) -> Result<Result<Value>> {
        self.lend_arrays()?;
        self.copy_bound(proc, Direction::IntoField)?;
        let Self { running, session, host, written, notes, sharers, .. } = self;
        let Owned { code, world, pace } = running.borrow_owner();
        let program = &code.plan().program;
        let scalars =
            arguments.iter().zip(&program.procs[proc.0].signature).filter_map(|it| match it {
                (Argument(Given::Scalar(value)), Passed::Scalar(_)) => Some(*value),
                _ => None,
            });
        let arguments = &scalars.collect_vec();
        let outcome = running.with_instance(|instance| {
            if sharers.have_been_given_any() {
                instance.device().await_host()?;
                instance.forget_copies();
            }
            for field in written.iter().positions(|&it| it == 1) {
                instance.field_written(FieldId(field))?;
            }
            written.fill(0);
            pace.iter().for_each(|pace| pace.restart());
            let entry = Entry {
                proc: Some(proc),
                arguments,
                watch: Watch { pace: pace.as_deref(), timeline: None },
            };
            let (output, strict_fp) = (&mut *host.output, host.settings.strict_fp);
            let options = Options { output, resume: None, strict_fp, replay: None, record: false };
            let warn = &mut |it| notes.warnings.push(code.failure(it).render_warning(false));
            match session.execute(program, instance, &**world, options, entry, warn) {
                Err(stop) if stop.cause == Cause::Interrupted && world.count() == 1 => {
                    instance.drop_waiting().map(|()| Err(stop))
                }
                other => other.map(Ok),
            }
        })?;
        self.copy_bound(proc, Direction::OutOfField)?;
        Ok(outcome.map(|_| self.session.returned.take().map_or(Value::Nothing, Value::of)))
    }

    pub(super) fn entry(&self, request: Request) -> Option<ProcId> {
        let Some(Call { name, arguments, by }) = request else { return self.program().run_block() };
        let takes = |signature: &[Passed], widens: bool| {
            signature.len() == arguments.len()
                && signature.iter().zip(arguments).all(|(&passed, given)| match (passed, given.0) {
                    (Passed::Constant(number), Given::Scalar(value)) => value == number.into(),
                    (Passed::Scalar(Type::F64), Given::Scalar(value)) if value.ty == Type::I64 => {
                        widens
                    }
                    (passed, given) => passed == given.passed(),
                })
        };
        let exports = || self.program().exports(name).filter(|it| it.1.differentiated == by);
        let exact = exports().find(|it| takes(&it.1.signature, false));
        let widening =
            || exports().find(|it| it.0.0 < self.first_entries && takes(&it.1.signature, true));
        exact.or_else(widening).map(|it| it.0)
    }

    fn check(&self, request: Request) -> Result<()> {
        let Some(Call { name, arguments, .. }) = request else { return Ok(()) };
        let callables = &self.program().callables;
        let Some(callable) = callables.iter().find(|it| it.name == name) else {
            let names = callables.iter().map(|it| &it.name).join(", ");
            return Err(Diagnostic::error(format!(
                "the program has no stencil, exchange or proc `{name}`"
            ))
            .help(if names.is_empty() {
                "it declares none".into()
            } else {
                format!("it has {names}")
            }));
        };
        if callable.parameters.len() != arguments.len() {
            let (takes, given) = (callable.parameters.join(", "), arguments.len());
            let plural = if given == 1 { "" } else { "s" };
            return Err(Diagnostic::error(format!(
                "`{name}` takes ({takes}), but is given {given} argument{plural}"
            )));
        }
        Ok(())
    }

    fn describe(&self, request: Request) -> String {
        let Some(Call { name, arguments, by }) = request else { return "the `run` block".into() };
        let mut words = arguments.iter().map(|argument| match argument.0 {
            Given::Scalar(value) => format!("{value:?}"),
            Given::Array(target) => name_of(self.program(), target).into(),
        });
        format!("`{name}({}){}`", words.join(", "), self.by_clause(by))
    }

    /// As an export's signature ends.
    pub(super) fn by_clause(&self, by: &[Quantity]) -> String {
        let names = by.iter().map(|&it| self.program().name_of(it)).join(", ");
        if by.is_empty() { names } else { format!(" by {names}") }
    }
}

/// An argument may come from another simulation.
pub(super) fn name_of(program: &Program, target: LoadTarget) -> &str {
    match target {
        LoadTarget::Field(field) => program.fields.get(field.0).map_or("?", |it| &it.name),
        LoadTarget::Buffer(buffer) => program.buffers.get(buffer.0).map_or("?", |it| &it.name),
    }
}
