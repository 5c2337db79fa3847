//! Lowers reductions and views, and the windows and scatters that are made of them.

use itertools::izip;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{
    Action, Field, FieldId, Launch, Plan, Query, Reduction, ReductionId, Result, Scatter,
    ScatterPlan, Space, ViewId, WindowPlan,
};

use super::Lowering;
use crate::analysis::places::sources;
use crate::ir::{LoopNest, Nests, NodeId};
use crate::kernel::body::{BodyBuilder, Built};
use crate::kernel::components::rebase;
use crate::kernel::{KernelBody, Nest};
use crate::schedule::Scheduler;

impl<'a> Lowering<'a> {
    pub(super) fn queries(
        &mut self,
        plan: &mut Plan,
        Nests { ir, reductions, views, .. }: &Nests,
    ) -> Result<()> {
        let (program, mut targets) = (&ir.program, FxHashMap::default());
        program.walk(|statement, _| {
            if let Action::ReduceAlong { target, reduction, .. } = statement.action {
                targets.insert(reduction, &program.fields[target.0]);
            }
        });
        let bounds: FxHashSet<_> = ir.windows.iter().flat_map(|it| it.reductions()).collect();
        let joined: FxHashMap<_, _> = izip!((0..).map(ReductionId), &program.reductions)
            .flat_map(|(first, it)| it.joined.iter().map(move |&later| (later, first)))
            .collect();
        let mut passes = FxHashMap::default();
        for (id, nest) in
            (0..).map(ReductionId).zip(reductions).filter(|it| !joined.contains_key(&it.0))
        {
            let query = match targets.get(&id) {
                Some(target) => {
                    self.along(&program.reductions[id.0], ir.reductions[id.0], nest, target)?
                }
                None => {
                    let builder = self.builder(nest, bounds.contains(&id));
                    self.query("reduce", nest, builder.reductions(nest, &ir.reduced_by(id))?)
                }
            };
            passes.insert(id, query);
        }
        let ids = (0..reductions.len()).map(ReductionId);
        plan.reductions = ids.map(|id| passes[joined.get(&id).unwrap_or(&id)].clone()).collect();
        let addresses: FxHashSet<_> = ir.windows.iter().filter_map(|it| it.addresses).collect();
        for (id, values, nest) in izip!((0..).map(ViewId), &ir.views, views) {
            let built = self.builder(nest, addresses.contains(&id)).view(nest, values)?;
            plan.views.push(self.query("view", nest, built));
        }
        for window in ir.windows.iter().cloned() {
            let mover = self.table.add(
                "move",
                KernelBody::Move(program.fields[window.field.0].element),
                true,
            );
            plan.windows.push(WindowPlan { window, mover });
        }
        for &Scatter { field, operator, places, values, .. } in &program.scatters {
            let all =
                sources(ir, [places, values].iter().flat_map(|view| ir.views[view.0].clone()));
            let reads = all
                .map_or_else(|| (0..program.fields.len()).map(FieldId).collect(), |it| it.fields);
            let (element, values) =
                (program.fields[field.0].element, program.views[values.0].element);
            plan.scatters.push(ScatterPlan {
                sources: sources(ir, ir.views[places.0].iter().copied()).unwrap_or_default(),
                reads,
                mover: self.table.add(
                    "move",
                    KernelBody::Move(values),
                    program.ranks > 1 || self.host.is_none(),
                ),
                applier: self.table.add(
                    "scatter",
                    KernelBody::Scatter { element, values, operator },
                    true,
                ),
            });
        }
        Ok(())
    }

    fn builder(&self, nest: &LoopNest, serves_window: bool) -> BodyBuilder<'a> {
        let builder = BodyBuilder::new(self.ir, self.memory.maps(), &[], nest.space);
        if serves_window { builder.unchecked() } else { builder }
    }

    fn query(&mut self, name: &str, nest: &LoopNest, built: Built) -> Query {
        let launch = self.launch(name, nest, rebase(built, &self.memory.storages), false);
        self.with_ghosts(name, launch)
    }

    fn with_ghosts(&mut self, name: &str, launch: Launch) -> Query {
        let pack_kernels = self.ghost_pack_kernels(name, std::slice::from_ref(&launch));
        Query {
            launch: Launch { selection: Some(0), ..launch },
            pack_kernels,
            along: None,
            merge: None,
        }
    }

    fn along(
        &mut self,
        &Reduction { space, reducer, .. }: &Reduction,
        term: NodeId,
        nest: &LoopNest,
        target: &Field,
    ) -> Result<Query> {
        const NAME: &str = "reduce_along";
        let (program, storages) = (&self.ir.program, &self.memory.storages);
        let reduced = Space { mask: space.mask & !target.space.mask, ..space };
        let built =
            rebase(self.builder(nest, false).along(nest, (reducer, term), reduced)?, storages);
        let is_alone =
            reduced.axes().all(|axis| program.grids[space.grid.0].axes[axis].blocks == 1);
        let (extents, device) = (nest.extents(program), self.memory.target);
        let scheduler =
            Scheduler { body: &built.body, storages, extents, repeated: false, target: device };
        let schedule = scheduler.along(reduced, is_alone.then_some(target.element));
        let along = if let Nest::Along(nest) = &schedule.nest { Some(nest.along) } else { None };
        let launch = self.launch_as(NAME, nest, built, schedule, true);
        Ok(Query { along, ..self.with_ghosts(NAME, launch) })
    }
}
