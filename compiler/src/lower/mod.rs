//! Turns a checked program into a plan and the kernels that it launches.

mod body;
mod boundary;
mod checks;
mod components;
mod demands;
mod dump;
mod fuse;
mod ghosts;
mod in_place;
pub mod kernel;
mod narrow;
mod passes;
mod schedule;
mod storage;
pub mod stream;
mod table;
pub mod work;

pub use components::MANY_COMPONENTS;
pub use dump::dump;
use itertools::Itertools;
pub use schedule::carried;
use stencilc_plan::{
    Action, Combine, FieldId, FieldPlan, InPlace, Launch, LoadTarget, Mover, Operand, Plan,
    Program, Query, Result, Rule, Selection, Space, Statement, Step,
};
pub use storage::{CACHE_LINE, is_aligned, is_contiguous};

use self::body::{BodyBuilder, Built};
use self::components::rebase;
use self::demands::{Demands, Memory};
use self::fuse::Outline;
use self::kernel::{Effect, HostNest, KernelBody, Nest, Parameter, Schedule};
use self::passes::{Pass, Passes, plan_passes};
use self::schedule::Scheduler;
use self::table::{Expected, KernelTable};
use crate::Target;
use crate::emit::Host;
use crate::ir::{Assignment, Checked, Input, NodeId, Op, Stencil};

/// The plan, and the body of each of its kernels.
pub fn lower(mut checked: Checked, target: Target, host: Host) -> Result<Lowered> {
    let uses = Uses::of(&checked);
    let (traders, copied): (Vec<_>, Vec<_>) = uses.swaps.iter().partition(|[a, b]| {
        storage::stored_alike(&checked.program.fields[a.0], &checked.program.fields[b.0])
    });
    let swaps = copied.iter().map(|&pair| swap_by_copying(&mut checked, pair)).collect_vec();

    let steps = (checked.steps.iter().zip(&uses.steps))
        .map(|(stencil, call)| match call {
            Some((selections, _)) => plan_passes(&checked, stencil, selections),
            None => {
                plan_passes(&checked, &Stencil { assignments: Vec::new(), ..stencil.clone() }, &[])
            }
        })
        .collect_vec();
    let swaps = swaps.iter().map(|stencil| plan_passes(&checked, stencil, &[])).collect_vec();
    let reductions = (checked.program.reductions.iter().zip(&checked.reductions))
        .map(|(reduction, &term)| Pass::query(&checked, reduction.space, &[term]))
        .collect_vec();
    let views = (checked.program.views.iter().zip(&checked.views))
        .map(|(view, values)| Pass::query(&checked, view.space, values))
        .collect_vec();

    // Address maps are constants in the kernels, so every read must be known before any is built.
    let demands = Demands {
        steps: &steps,
        reductions: &reductions,
        views: &views,
        traders: &traders,
        target,
    };
    demands.check_laps(&checked.program)?;
    let outlines = fuse::outline(&mut checked, &demands)?;
    let (checked, program) = (&checked, &checked.program);
    let memory =
        &demands.lay_out(program, &outlines.iter().flat_map(Outline::steps).collect_vec())?;

    let host = (target == Target::Host).then_some(host);
    let mut lowering =
        Lowering { checked, memory, host, table: KernelTable::new(&memory.storage_of) };
    let mut plan = Plan {
        program: program.clone(),
        storages: memory.storages.clone(),
        spares: memory.spares.clone(),
        fields: Vec::new(),
        kernels: Vec::new(),
        steps: Vec::new(),
        fusions: Vec::new(),
        reductions: Vec::new(),
        views: Vec::new(),
        exchanges: Vec::new(),
        swaps: Vec::new(),
    };
    for (step, call) in steps.iter().zip(&uses.steps) {
        plan.steps.push(lowering.step(step, call.as_ref().is_some_and(|(_, repeated)| *repeated))?);
    }
    for outline in &outlines {
        let fusion = lowering.fusion(&mut plan, &demands, outline)?;
        plan.fusions.push(fusion);
    }
    for (pair, step) in copied.into_iter().zip(&swaps) {
        plan.swaps.push((pair, lowering.step(step, true)?));
    }
    for ((reduction, &term), pass) in
        program.reductions.iter().zip(&checked.reductions).zip(&reductions)
    {
        let effect = |term| Effect::Reduce(reduction.reducer, term);
        plan.reductions.push(lowering.query("reduce", pass, &[term], effect)?);
    }
    for (values, pass) in checked.views.iter().zip(&views) {
        plan.views.push(lowering.query("view", pass, values, Effect::Output)?);
    }
    for exchange in &program.exchanges {
        let lines = exchange.lines.iter().map(|line| (line.field, line.combine)).collect_vec();
        let expected = Expected { pack: true, unpack: true, copy: true };
        plan.exchanges.push(lowering.table.mover(&exchange.name, &lines, expected));
    }
    for field in (0..program.fields.len()).map(FieldId) {
        plan.fields.push(lowering.field(field, &steps, &uses)?);
    }
    let bodies;
    (plan.kernels, bodies) = lowering.table.finish();
    let storage_of = |field: FieldId| &memory.storages[memory.storage_of[field.0].0];
    let obstacles = steps.iter().map(|it| in_place::displacements(program, it, storage_of).err());
    Ok(Lowered { plan, bodies, in_place_obstacles: obstacles.collect() })
}

pub struct Lowered {
    pub plan: Plan,
    pub bodies: Vec<KernelBody>,
    /// For each of the program's steps.
    pub in_place_obstacles: Vec<Option<String>>,
}

/// What the control program does with steps and fields.
struct Uses {
    /// For each step that is run, its selections and whether it stands in a loop.
    steps: Vec<Option<(Vec<Selection>, bool)>>,
    swaps: Vec<[FieldId; 2]>,
    loaded: Vec<FieldId>,
    checkpoints: bool,
}

impl Uses {
    fn of(checked: &Checked) -> Self {
        let steps = vec![None; checked.steps.len()];
        let mut uses = Self { steps, swaps: Vec::new(), loaded: Vec::new(), checkpoints: false };
        Statement::walk(
            &checked.program.body,
            0,
            &mut |statement, loops| match &statement.action {
                Action::Step { step, selections } => {
                    uses.steps[step.0] = Some((selections.clone(), loops > 0))
                }
                &Action::Swap(a, b) if !uses.swaps.contains(&[a, b]) => uses.swaps.push([a, b]),
                &Action::Load { target: LoadTarget::Field(field), .. } => uses.loaded.push(field),
                Action::Checkpoint { .. } => uses.checkpoints = true,
                _ => {}
            },
        );
        uses
    }
}

fn swap_by_copying(checked: &mut Checked, [a, b]: [FieldId; 2]) -> Stencil {
    let first = &checked.program.fields[a.0];
    let lines = (0..first.component_count()).cartesian_product([(a, b), (b, a)]);
    let assignments = lines.map(|(component, (field, from))| {
        let value = checked.graph.exact(Op::Input(Input::Read(from, component)), first.element);
        Assignment { field, component, selection: 0, value }
    });
    Stencil {
        name: format!("swap_{}", first.name),
        site: first.site,
        assignments: assignments.collect(),
        sweep: None,
        with_ghosts: true,
    }
}

struct Lowering<'a> {
    checked: &'a Checked,
    memory: &'a Memory,
    /// `None` for the GPU.
    host: Option<Host>,
    table: KernelTable<'a>,
}

impl Lowering<'_> {
    fn step(&mut self, step: &Passes, repeated: bool) -> Result<Step> {
        let mut launches = Vec::new();
        for pass in &step.passes {
            let builder =
                BodyBuilder::new(self.checked, &self.memory.storage_of, &step.staged, pass.space);
            let built = rebase(builder.assignments(pass, &step.selections)?, &self.memory.storages);
            let in_place = repeated.then(|| self.in_place(step, pass, &built)).flatten();
            let launch = self.launch(&step.name, pass, built, repeated);
            if let Some(cached) = launch.cached.filter(|_| in_place.is_some()) {
                self.table.postpone(cached);
            }
            launches.push(Launch { in_place, ..launch });
        }
        let mover = self.ghost_mover(&step.name, &launches);
        Ok(Step { name: step.name.clone(), launches, staged: step.staged.clone(), mover })
    }

    fn in_place(&mut self, step: &Passes, pass: &Pass, built: &Built) -> Option<InPlace> {
        let (host, program) = (self.host.as_ref()?, &self.checked.program);
        let &Memory { ref storages, ref storage_of, target, .. } = self.memory;
        let fields =
            in_place::displacements(program, step, |field| &storages[storage_of[field.0].0])
                .ok()?;
        let extents = pass.extents(program);
        let kernels = in_place::bodies(built, &fields).map(|body| {
            let scheduler = Scheduler { body: &body, storages, extents, repeated: true, target };
            let (schedule, expected) = scheduler.for_in_place(host);
            self.table.add(&step.name, KernelBody::Cells(body, schedule), expected)
        });
        Some(InPlace { kernels, fields })
    }

    fn query(
        &mut self,
        name: &str,
        pass: &Pass,
        values: &[NodeId],
        effect: impl Fn(NodeId) -> Effect,
    ) -> Result<Query> {
        let builder = BodyBuilder::new(self.checked, &self.memory.storage_of, &[], pass.space);
        let built = rebase(builder.query(pass, values, effect)?, &self.memory.storages);
        let launch = self.launch(name, pass, built, false);
        let mover = self.ghost_mover(name, std::slice::from_ref(&launch));
        Ok(Query { launch: Launch { selection: Some(0), ..launch }, mover })
    }

    fn launch(&mut self, name: &str, pass: &Pass, mut built: Built, repeated: bool) -> Launch {
        let (extents, storages) = (pass.extents(&self.checked.program), &self.memory.storages);
        let scheduler = Scheduler {
            body: &built.body,
            storages,
            extents,
            repeated,
            target: self.memory.target,
        };
        let schedule = match &self.host {
            Some(host) => scheduler.for_host(host),
            // In a loop, the other schedules are candidates of a fusion. A step that runs once
            // would not earn back the time to compile them.
            None if built.body.reducer().is_none() => scheduler.for_gpu(),
            None => match scheduler.gpu_shortlist().into_iter().next() {
                Some(best) => best.schedule,
                None => scheduler.for_gpu(),
            },
        };
        let cached = self.host.as_ref().and_then(|host| scheduler.for_skewed_tiles(host));
        let cached = cached.filter(|cached| *cached != schedule).map(|cached| {
            let mut body = built.body.clone();
            if matches!(cached.nest, Nest::Host(HostNest { upcoming: Some(_), .. })) {
                body.parameters.push(Parameter::Upcoming);
                built.operands.push(Operand::Upcoming);
            }
            (body, cached)
        });
        let launch = self.launch_as(name, pass, built, schedule, true);
        let cached = cached
            .map(|(body, cached)| self.table.add(name, KernelBody::Cells(body, cached), true));
        Launch { cached, ..launch }
    }

    fn launch_as(
        &mut self,
        name: &str,
        pass: &Pass,
        built: Built,
        schedule: Schedule,
        expected: bool,
    ) -> Launch {
        let program = &self.checked.program;
        Launch {
            kernel: self.table.add(name, KernelBody::Cells(built.body, schedule), expected),
            cached: None,
            in_place: None,
            space: pass.space,
            selection: pass.selection.as_ref().map(|(index, _)| *index),
            margin: pass.margin,
            operands: built.operands,
            first_components: built.first_components,
            needs: ghosts::needs(program, pass),
            reach: ghosts::reach(program, pass),
            writes: pass
                .assignments
                .iter()
                .map(|line| (line.field, line.component))
                .unique()
                .collect(),
            checks: built.checks,
        }
    }

    fn ghost_mover(&mut self, name: &str, launches: &[Launch]) -> Option<Mover> {
        let program = &self.checked.program;
        let needs = || launches.iter().flat_map(|launch| &launch.needs);
        let lines = needs().map(|need| (need.field, Combine::Copy)).unique().collect_vec();
        let copy = lines.iter().any(|&(field, _)| copies_own_cells(program, field));
        let expected = Expected { pack: program.ranks > 1, unpack: program.ranks > 1, copy };
        (!lines.is_empty()).then(|| self.table.mover(name, &lines, expected))
    }

    fn field(&mut self, field: FieldId, steps: &[Passes], uses: &Uses) -> Result<FieldPlan> {
        let (program, storage) = (&self.checked.program, self.memory.storage_of[field.0]);
        let declared = &program.fields[field.0];
        let carries_cells = |step: &Passes| {
            let replaced = |component| {
                let first = step.passes.iter().find(|pass| pass.writes(field, component));
                first.is_some_and(|pass| pass.covers_all(program))
            };
            step.staged.iter().any(|staged| staged.field == field)
                && (declared.manual_halo.is_some()
                    || !(0..declared.component_count()).all(replaced))
        };
        let expected = Expected {
            pack: uses.checkpoints,
            unpack: uses.checkpoints || uses.loaded.contains(&field),
            copy: steps.iter().any(carries_cells),
        };
        let mover = self.table.mover(&declared.name, &[(field, Combine::Copy)], expected);
        let boundary =
            boundary::kernel(self.checked, field, storage, &self.memory.storages[storage.0])?;
        let name = format!("{}_boundary", declared.name);
        let boundary = boundary.map(|body| self.table.add(&name, KernelBody::Boundary(body), true));
        Ok(FieldPlan { storage, mover, boundary })
    }
}

/// Whether some ghost cells of a field may be copies of the rank's own cells.
fn copies_own_cells(program: &Program, field: FieldId) -> bool {
    let field = &program.fields[field.0];
    let Space { grid, .. } = field.space;
    program.grids[grid.0].axes.iter().any(|axis| axis.periodic)
        || field.boundary.iter().flatten().flatten().any(|&rule| rule != Rule::Constant)
}
