//! Turns loop nests into a plan and the kernels that it launches.

mod bundle;
pub mod chains;
mod dump;
pub mod fuse;
mod in_place;
mod queries;
mod residents;
mod sparse;
mod table;
pub mod work;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{
    Action, Combine, FieldId, FieldPlan, InPlace, Keeping, Launch, LoadTarget, Operand,
    PackKernels, Plan, Program, Residents, Result, Role, Rule, Space, Step,
};

use self::fuse::Fused;
use self::in_place::Streaming;
use self::table::{Expected, KernelTable};
use crate::analysis::ghosts;
use crate::analysis::residents::resident_slots;
use crate::analysis::scalars::Slots;
use crate::ir::{Ir, LoopNest, Nests, StepNests};
use crate::kernel::body::{BodyBuilder, Built};
use crate::kernel::components::rebase;
use crate::kernel::siblings::with_siblings;
use crate::kernel::{HostNest, KernelBody, Nest, Parameter, Schedule, boundary};
use crate::memory::{Memory, lay_out};
use crate::schedule::Scheduler;
use crate::target::{Cpu, Target};

/// The plan, and the body of each of its kernels.
pub fn lower(fused: &Fused, target: Target) -> Result<Lowered> {
    // Strides are constants in the kernels, so every read must be known before any is built.
    let memory = &lay_out(&fused.nests, &fused.drafts(), target)?;
    let Nests { ir, steps, swaps, .. } = &fused.nests;
    let (program, uses, host) = (&ir.program, Uses::of(ir), memory.target.cpu());
    let resident = if host.is_some() { Slots::default() } else { resident_slots(program) };
    let mut lowering =
        Lowering { ir, memory, host, resident, table: KernelTable::new(&memory.storage_of) };
    let mut plan = Plan {
        program: program.clone(),
        storages: memory.storages.clone(),
        back_buffers: memory.back_buffers.clone(),
        fields: Vec::new(),
        kernels: Vec::new(),
        steps: Vec::new(),
        loops: Vec::new(),
        reductions: Vec::new(),
        views: Vec::new(),
        windows: Vec::new(),
        scatters: Vec::new(),
        exchanges: Vec::new(),
        swaps: Vec::new(),
        residents: Residents::default(),
    };
    let mut in_place_obstacles = Vec::new();
    for (step, &repeated) in steps.iter().zip(&uses.repeated) {
        let (step, obstacle) = lowering.step(step, repeated)?;
        plan.steps.push(step);
        in_place_obstacles.push(obstacle);
    }
    lowering.fused_loops(&mut plan, fused)?;
    for (pair, step) in swaps {
        plan.swaps.push((*pair, lowering.step(step, true)?.0));
    }
    lowering.queries(&mut plan, &fused.nests)?;
    lowering.residents(&mut plan);
    for exchange in &program.exchanges {
        let lines = exchange.lines.iter().map(|line| (line.field, line.combine)).collect_vec();
        let expected = Expected { pack: true, unpack: true, copy: true };
        plan.exchanges.push(lowering.table.pack_kernels(&exchange.name, &lines, expected));
    }
    for field in (0..program.fields.len()).map(FieldId) {
        plan.fields.push(lowering.field(field, steps, &uses)?);
    }
    lowering.bundle(&plan, &uses.repeated);
    let bodies;
    (plan.kernels, bodies) = lowering.table.finish();
    Ok(Lowered { plan, bodies, in_place_obstacles })
}

pub struct Lowered {
    pub plan: Plan,
    pub bodies: Vec<KernelBody>,
    /// For each of the program's steps.
    pub in_place_obstacles: Vec<Option<String>>,
}

/// What the control program does with steps and fields.
struct Uses {
    /// For each step, whether it stands in a loop, which may be a host program's.
    repeated: Vec<bool>,
    loaded: Vec<FieldId>,
    checkpoints: bool,
}

impl Uses {
    fn of(ir: &Ir) -> Self {
        let repeated = vec![false; ir.steps.len()];
        let mut uses = Self { repeated, loaded: Vec::new(), checkpoints: false };
        for entry in ir.program.entry_points() {
            let loops = usize::from(entry.role == Role::Export);
            ir.program.walk_block(
                &entry.body,
                loops,
                &mut |statement, loops| match statement.action {
                    Action::Step { step, .. } => uses.repeated[step.0] |= loops > 0,
                    Action::Load { target: LoadTarget::Field(field), .. } => {
                        uses.loaded.push(field)
                    }
                    Action::Checkpoint { .. } => uses.checkpoints = true,
                    _ => {}
                },
            );
        }
        // A call before a loop can share the kernel of the same call within it.
        let looped = ir.steps.iter().zip(&uses.repeated).filter(|it| *it.1);
        let looped: FxHashSet<_> = looped.map(|it| &it.0.assignments).collect();
        uses.repeated = ir.steps.iter().map(|it| looped.contains(&it.assignments)).collect();
        uses
    }
}

struct Lowering<'a> {
    ir: &'a Ir,
    memory: &'a Memory,
    /// `None` for the GPU.
    host: Option<&'a Cpu>,
    resident: Slots,
    table: KernelTable<'a>,
}

impl Lowering<'_> {
    /// With the reason why it cannot stream in place.
    fn step(&mut self, step: &StepNests, repeated: bool) -> Result<(Step, Option<String>)> {
        let (ir, memory, mut launches) = (self.ir, self.memory, Vec::new());
        let build = |nest: &LoopNest| -> Result<Built> {
            let builder = BodyBuilder::new(ir, memory.maps(), &step.double_buffered, nest.space);
            Ok(rebase(builder.assignments(nest, &step.selections)?, &memory.storages))
        };
        let bodies: Vec<_> = step.nests.iter().map(build).try_collect()?;
        let streaming =
            in_place::streaming(&ir.program, (step, &bodies), |field| memory.storage(field));
        for (nest, built) in step.nests.iter().zip(bodies) {
            let in_place = streaming
                .as_ref()
                .ok()
                .filter(|_| repeated)
                .and_then(|it| self.in_place(&step.name, nest, it));
            let launch = self.launch(&step.name, nest, built, repeated);
            if let Some(cached) = launch.cached.filter(|_| in_place.is_some()) {
                self.table.postpone(cached);
            }
            launches.push(Launch { in_place, ..launch });
        }
        let pack_kernels = self.ghost_pack_kernels(&step.name, &launches);
        let (name, double_buffered) = (step.name.clone(), step.double_buffered.clone());
        let samples = self.samples(step, &launches, repeated)?.map(Box::new);
        Ok((
            Step { name, launches, double_buffered, pack_kernels, slabs: None, samples },
            streaming.err(),
        ))
    }

    fn in_place(&mut self, name: &str, nest: &LoopNest, streaming: &Streaming) -> Option<InPlace> {
        let (&Memory { ref storages, target, .. }, bodies) = (self.memory, streaming.bodies());
        let scheduler = Scheduler {
            body: &bodies[0],
            storages,
            extents: nest.extents(&self.ir.program),
            repeated: true,
            target,
        };
        let (schedule, expected) = scheduler.for_in_place(self.host?);
        let mut add =
            |body| self.table.add(name, KernelBody::Cells(body, schedule.clone()), expected);
        let kernels = bodies.map(&mut add);
        let mut schedule = schedule;
        if let Nest::Host(nest) = &mut schedule.nest {
            nest.fission = Default::default();
        }
        let keeping = streaming.keepers().map(|[even, odd]| Keeping {
            kernels: [(even, expected), (odd, false)].map(|(body, expected)| {
                self.table.add(name, KernelBody::Cells(body, schedule.clone()), expected)
            }),
            fields: streaming.kept_fields.clone(),
        });
        Some(InPlace { kernels, fields: streaming.fields.clone(), keeping, companions: Vec::new() })
    }

    fn launch(&mut self, name: &str, nest: &LoopNest, mut built: Built, repeated: bool) -> Launch {
        if repeated {
            built.body = with_siblings(built.body);
        }
        let (extents, storages) = (nest.extents(&self.ir.program), &self.memory.storages);
        let scheduler = Scheduler {
            body: &built.body,
            storages,
            extents,
            repeated,
            target: self.memory.target,
        };
        let is_taped = |it: &Operand| matches!(it, Operand::Current(field) | Operand::Next(field) if repeated && self.ir.terms.contains(field));
        let taped = built.operands.iter().positions(is_taped).collect_vec();
        let schedule = match self.host {
            Some(host) => scheduler.for_host(host, &taped),
            // In a loop, the other schedules are candidates of a group. A step that runs once
            // would not earn back the time to compile them.
            None if !built.body.reduces() => scheduler.for_gpu(),
            None => match scheduler.gpu_shortlist().into_iter().next() {
                Some(best) => best.schedule,
                None => scheduler.for_gpu(),
            },
        };
        let cached = self
            .host
            .filter(|_| !schedule.has_stages())
            .and_then(|host| Some(scheduler.for_skewed_tiles(host)?.with_taped(&taped)));
        let cached = cached.filter(|cached| *cached != schedule).map(|cached| {
            let mut body = built.body.clone();
            if matches!(cached.nest, Nest::Host(HostNest { upcoming: Some(_), .. })) {
                body.parameters.push(Parameter::Upcoming);
                built.operands.push(Operand::Upcoming);
            }
            (body, cached)
        });
        let launch = self.launch_as(name, nest, built, schedule, true);
        let cached = cached
            .map(|(body, cached)| self.table.add(name, KernelBody::Cells(body, cached), true));
        Launch { cached, ..launch }
    }

    fn launch_as(
        &mut self,
        name: &str,
        nest: &LoopNest,
        mut built: Built,
        schedule: Schedule,
        expected: bool,
    ) -> Launch {
        self.take_by_address(&mut built.body, &mut built.operands);
        let program = &self.ir.program;
        Launch {
            kernel: self.table.add(name, KernelBody::Cells(built.body, schedule), expected),
            cached: None,
            in_place: None,
            space: nest.space,
            selection: nest.selection.as_ref().map(|(index, _)| *index),
            margin: nest.margin,
            sweep: nest.sweep,
            operands: built.operands,
            first_components: built.first_components,
            needs: ghosts::needs(self.ir, nest),
            reach: ghosts::reach(program, nest),
            writes: nest
                .assignments
                .iter()
                .map(|line| (line.field, line.component))
                .unique()
                .collect(),
            checks: built.checks,
            checked: built.checked,
            accesses: nest.accesses.iter().map(|it| it.0.clone()).unique().collect(),
            placed_needs: nest.placed_needs().cloned().collect(),
        }
    }

    fn ghost_pack_kernels(&mut self, name: &str, launches: &[Launch]) -> Option<PackKernels> {
        let program = &self.ir.program;
        let needs =
            || launches.iter().flat_map(|launch| launch.needs.iter().chain(&launch.placed_needs));
        let lines = needs().map(|need| (need.field, Combine::Copy)).unique().collect_vec();
        let copy = lines.iter().any(|&(field, _)| copies_own_cells(program, field));
        let expected = Expected { pack: program.ranks > 1, unpack: program.ranks > 1, copy };
        (!lines.is_empty()).then(|| self.table.pack_kernels(name, &lines, expected))
    }

    fn field(&mut self, field: FieldId, steps: &[StepNests], uses: &Uses) -> Result<FieldPlan> {
        let (program, storage) = (&self.ir.program, self.memory.storage_of[field.0]);
        let declared = &program.fields[field.0];
        let carries_cells = |step: &StepNests| {
            let replaced = |component| {
                let first = step.nests.iter().find(|nest| nest.writes(field, component));
                first.is_some_and(|nest| nest.covers_all(program))
            };
            step.double_buffered.iter().any(|it| it.field == field)
                && (declared.manual_halo.is_some()
                    || !(0..declared.component_count()).all(replaced))
        };
        let expected = Expected {
            pack: uses.checkpoints && !declared.is_temporary(),
            unpack: uses.checkpoints && !declared.is_temporary() || uses.loaded.contains(&field),
            copy: steps.iter().any(carries_cells),
        };
        let name = if declared.is_temporary() { "temporary" } else { &declared.name };
        let pack_kernels = self.table.pack_kernels(name, &[(field, Combine::Copy)], expected);
        let boundary = boundary::kernel(self.ir, field, storage, &self.memory.storages[storage.0])?;
        let name = format!("{name}_boundary");
        let boundary = boundary.map(|body| self.table.add(&name, KernelBody::Boundary(body), true));
        Ok(FieldPlan { storage, pack_kernels, boundary })
    }
}

/// Whether some ghost cells of a field may be copies of the rank's own cells.
fn copies_own_cells(program: &Program, field: FieldId) -> bool {
    let field = &program.fields[field.0];
    let Space { grid, .. } = field.space;
    program.grids[grid.0].axes.iter().any(|axis| axis.periodic)
        || field.all_rules().any(|rule| rule != Rule::Constant)
}
