//! Compiles a running program again, for one more entry point or for a host's arrays, and hands its
//! state to the new plan.
//!
//! Invariant: every rank keeps its blocks. Nothing changes until the new plan is there on all ranks.

use std::rc::Rc;
use std::sync::PoisonError;

use itertools::Itertools;
use stencilc_compiler::Options;
use stencilc_compiler::ir::Ir;
use stencilc_plan::{
    BufferId, Diagnostic, FieldId, LoadTarget, Machine, Passed, Plan, Ranks, Result, Role, Type,
};
use stencilc_runtime::Inheritance;
use stencilc_runtime::device::{self, DeviceChoice};

use super::calls::{Call, Request, name_of};
use super::raw::RELEASING;
use super::simulation::{Owned, Running};
use super::values::Given;
use super::{Part, Simulation};
use crate::failure::Failure;
use crate::load::{Code, compile, target_of};
use crate::recipe::Recipe;

/// Each makes every later one slower to compile.
const MOST_EXPORTS: usize = 500;

/// The values that wait in the host's memory.
type Parked = Vec<(LoadTarget, Vec<u8>)>;

impl Simulation {
    /// Collective. The inner error is a refusal, which harms nothing.
    pub(super) fn replan(&mut self, request: Request) -> Result<Result<(), Failure>, Failure> {
        let world = Rc::clone(&self.running.borrow_owner().world);
        let (host_arrays, present) = (self.agreed_arrays()?, self.entry(request));
        let target = self.running.with_instance(|instance| target_of(instance.device(), &world))?;
        let options = Options { target, strict_fp: self.host.settings.strict_fp };
        let checked = match request.filter(|_| present.is_none()) {
            Some(call) => self.exporting(call),
            None => self.recipe.check(world.count()).map(|ir| (self.recipe.clone(), ir)),
        };
        let planned = checked.and_then(|(recipe, ir)| {
            let last =
                ir.program.procs.iter().filter(|it| it.role != Role::Called).count().checked_sub(1);
            let ir = Ir { host_arrays, ..self.on_present_blocks(ir)? };
            Ok((recipe, compile(ir, options, present.map(|it| it.0).or(last))?))
        });
        let verdicts = world.all_gather(&[planned.is_ok().into()])?;
        match planned {
            Ok((recipe, code)) if verdicts.iter().all(|it| it == &[1]) => {
                if self.code().compiled.is_none() {
                    self.notes.recompiled = Some("a call was not among its exports".into());
                }
                self.hand_over(code)?;
                self.recipe = recipe;
                self.bindings.note_plan();
                Ok(Ok(()))
            }
            Ok(_) => Ok(Err(Diagnostic::error("another rank cannot compile the call").into())),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Integers are run scalars, but for those that the program needs as constants.
    fn exporting(&self, Call { name, arguments, by }: Call) -> Result<(Recipe, Ir), Failure> {
        if self.recipe.exports.len() >= MOST_EXPORTS {
            return Err(Diagnostic::error(format!(
                "a simulation compiles at most {MOST_EXPORTS} different calls"
            ))
            .help("each field and each constant makes a call of its own: loop over them in a proc")
            .into());
        }
        let attempt = |signature: &[Passed]| {
            let mut words = signature.iter().map(|passed| match *passed {
                Passed::Scalar(ty) => ty.to_string(),
                Passed::Constant(number) => number.to_string(),
                Passed::Array(target) => name_of(self.program(), target).into(),
            });
            let mut recipe = self.recipe.clone();
            recipe.exports.push(format!("{name}({}){}", words.join(", "), self.by_clause(by)));
            recipe.check(self.world().count()).map(|ir| (recipe, ir))
        };
        let free = arguments.iter().map(|it| it.0.passed()).collect_vec();
        let fixed = arguments.iter().map(|it| match it.0 {
            Given::Scalar(value) if value.ty == Type::I64 => Passed::Constant(value.as_i64()),
            given => given.passed(),
        });
        let (first, mut signature) = (attempt(&free), fixed.collect_vec());
        if first.is_ok() || signature == free {
            return first;
        }
        let mut best = attempt(&signature)?;
        for (position, &passed) in free.iter().enumerate() {
            let constant = std::mem::replace(&mut signature[position], passed);
            match (constant != passed && signature != free).then(|| attempt(&signature)) {
                Some(Ok(freer)) => best = freer,
                _ => signature[position] = constant,
            }
        }
        Ok(best)
    }

    fn on_present_blocks(&self, mut ir: Ir) -> Result<Ir> {
        let grids = &self.program().grids;
        if let Some(grid) = ir.seen_grids.iter().find(|it| ir.program.grids[it.0] != grids[it.0]) {
            let name = &grids[grid.0].name;
            return Err(Diagnostic::error(format!("the call sees the blocks of `{name}`, and needs others than the simulation started with"))
                .help("fix the counts in the grid's `split`, or make the call in the `run` block too"));
        }
        ir.program.grids.clone_from(grids);
        Ok(ir)
    }

    /// Collective. The fields are never in memory twice, but for one at a time.
    fn hand_over(&mut self, code: Code) -> Result<(), Failure> {
        let is_on_gpu =
            self.running.with_instance(|it| Ok(it.device().gpu_capability().is_some()))?;
        let (inheritance, parked) = self.wind_up(code.plan())?;
        let Owned { world, pace, .. } = self.running.borrow_owner();
        let choice = if is_on_gpu { DeviceChoice::Cuda } else { DeviceChoice::Cpu };
        let device = device::open(choice, self.host.threads, world)?;
        let owned = Owned { code, world: Rc::clone(world), pace: pace.clone() };
        self.running = Running::start(owned, device, &self.host.settings, inheritance)?;
        self.written.fill(1);
        for (target, dense) in parked {
            self.running.with_instance(|instance| match target {
                LoadTarget::Field(field) => {
                    instance.write_field(field, &self.all_cells(field)?, &dense)
                }
                LoadTarget::Buffer(buffer) => instance.write_buffer(buffer, 0, &dense),
            })?;
        }
        Ok(())
    }

    /// Ends the present instance.
    fn wind_up(&self, next: &Plan) -> Result<(Inheritance, Parked)> {
        let _alone = RELEASING.lock().unwrap_or_else(PoisonError::into_inner);
        let (plan, mut inheritance, mut parked) =
            (self.code().plan(), Inheritance::default(), Parked::new());
        self.running.with_instance(|instance| {
            instance.device().await_host()?;
            instance.forget_copies();
            for field in (0..self.written.len()).map(FieldId) {
                let storage = plan.storage(field);
                if storage == next.storage(field) {
                    inheritance.kept.push((field, instance.give_up(field)));
                } else if !self.bindings.has(field)
                    || plan.program.fields[field.0].manual_halo.is_some()
                {
                    let cells = self.all_cells(field)?;
                    let mut dense =
                        vec![
                            0;
                            cells.cells() as usize * storage.components * storage.element.bytes()
                        ];
                    instance.read_field(field, &cells, &mut dense)?;
                    drop(instance.give_up(field));
                    // A field that nothing has written yet need not be kept.
                    if dense.iter().any(|&byte| byte != 0) {
                        inheritance.refilled.push(field);
                        parked.push((LoadTarget::Field(field), dense));
                    }
                }
            }
            for (id, buffer) in
                plan.program.buffers.iter().enumerate().filter(|it| !it.1.name.is_empty())
            {
                let mut dense = vec![0; buffer.element_count() * buffer.element.bytes()];
                instance.read_buffer(BufferId(id), 0, &mut dense)?;
                parked.push((LoadTarget::Buffer(BufferId(id)), dense));
            }
            Ok(())
        })?;
        self.running.with_dependent(|_, instance| drop(instance.borrow_mut().0.take()));
        Ok((inheritance, parked))
    }

    /// The block, with its manual halo.
    fn all_cells(&self, field: FieldId) -> Result<stencilc_plan::CellBox> {
        let declared = &self.program().fields[field.0];
        let part = if declared.manual_halo.is_some() {
            Part::with_ghosts(&declared.name)
        } else {
            declared.name.as_str().into()
        };
        Ok(super::part::locate(part, self.code().plan(), self.world().rank())?.cells)
    }
}
