//! Checks what the runtime takes for granted of a program and a plan:
//!
//! - Every id is in its table, and a selection has a range for each axis of its grid.
//! - The axes of each grid are distinct digits of a rank's number, and no block is empty.
//! - A called proc has one call, from a later proc. `Break` stands in a loop of its own proc.
//! - A launch has a kernel for cells, and needs only ghost cells that its step can move and that
//!   the field's storage has. A step finds its back buffers.
//! - A group has the steps that it names, and candidates that suit its way of gathering work.

use crate::{
    Action, Ending, FieldId, Gathering, Grid, Group, KernelId, KernelShape, Launch, MOST_JOINED,
    Operand, PackKernels, Plan, ProcId, Program, Reduction, Residents, Role, Selection, Space,
    Statement, Step, StepId, Strategy,
};

/// The rule that does not hold.
pub type Broken = String;

/// Returns from the function with the message, unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

impl Program {
    pub fn verify(&self) -> Result<(), Broken> {
        for Grid { name, axes } in &self.grids {
            let fits =
                axes.iter().all(|axis| (1..=axis.extent).contains(&axis.blocks) && axis.pitch > 0);
            ensure!(fits, "the grid `{name}` has a block without cells");
        }
        let spaces = self.fields.iter().map(|field| field.space);
        let spaces = spaces.chain(self.reductions.iter().map(|reduction| reduction.space));
        for space in spaces.chain(self.views.iter().map(|view| view.space)) {
            let grid = self.grids.get(space.grid.0).ok_or("a space has no grid")?;
            ensure!(space.axes().all(|axis| axis < grid.axes.len()), "a space has a stray axis");
        }
        for Reduction { joined, .. } in &self.reductions {
            let are_known = joined.iter().all(|it| it.0 < self.reductions.len());
            ensure!(are_known && joined.len() < MOST_JOINED, "a pass has stray reductions");
        }
        let mut calls = vec![0; self.procs.len()];
        for (index, proc) in self.procs.iter().enumerate() {
            self.verify_block(&proc.body, false, &mut calls[..index])
                .map_err(|broken| format!("in `{}`, {broken}", proc.name))?;
        }
        for (proc, calls) in self.procs.iter().zip(calls) {
            let expected = usize::from(proc.role == Role::Called);
            ensure!(calls == expected, "`{}` has {calls} calls", proc.name);
        }
        Ok(())
    }

    /// `calls` counts those of the earlier procs.
    fn verify_block(
        &self,
        block: &[Statement],
        is_in_loop: bool,
        calls: &mut [usize],
    ) -> Result<(), Broken> {
        for Statement { action, .. } in block {
            let slots = [action.uses().as_slice(), action.sets()].concat();
            ensure!(slots.iter().all(|slot| slot.0 < self.slots.len()), "a slot is missing");
            let fits = |space: Option<Space>, selection: &Selection| {
                space.is_some_and(|it| self.grids[it.grid.0].axes.len() == selection.ranges.len())
            };
            match action {
                Action::Call(ProcId(callee)) => {
                    *calls.get_mut(*callee).ok_or("a call is of no earlier proc")? += 1;
                    continue;
                }
                Action::Break => ensure!(is_in_loop, "a `break` stands outside a loop"),
                Action::Swap(a, b) => {
                    ensure!(a.0.max(b.0) < self.fields.len(), "a swap has no field")
                }
                Action::Exchange(id) => {
                    ensure!(id.0 < self.exchanges.len(), "an exchange is missing")
                }
                Action::Collect { scatter, selection } => {
                    let places =
                        self.scatters.get(scatter.0).and_then(|it| self.views.get(it.places.0));
                    ensure!(
                        fits(places.map(|it| it.space), selection),
                        "a scatter does not fit its selection"
                    );
                }
                Action::Scatter(id) => ensure!(id.0 < self.scatters.len(), "a scatter is missing"),
                Action::Reduce { reduction, selection, .. }
                | Action::ReduceAlong { reduction, selection, .. } => {
                    let space = self.reductions.get(reduction.0).map(|it| it.space);
                    ensure!(fits(space, selection), "a reduction does not fit its selection");
                }
                Action::Probe { view, selection, .. } => {
                    let space = self.views.get(view.0).map(|it| it.space);
                    ensure!(fits(space, selection), "a probe does not fit its selection");
                }
                _ => {}
            }
            let is_in_loop = is_in_loop || action.loop_body().is_some();
            self.blocks(action)
                .try_for_each(|inner| self.verify_block(inner, is_in_loop, calls))?;
        }
        Ok(())
    }

    /// What holds once the grids are divided.
    pub fn verify_blocks(&self) -> Result<(), Broken> {
        for Grid { name, axes } in &self.grids {
            let mut digits = Vec::from_iter(axes.iter().map(|axis| (axis.pitch, axis.blocks)));
            digits.sort();
            let mut below = 1;
            for (pitch, blocks) in
                digits.into_iter().filter(|it| it.1 > 1).chain([(self.ranks as i64, 1)])
            {
                ensure!(
                    pitch > 0 && pitch % below == 0,
                    "the blocks of `{name}` do not fit the ranks"
                );
                below = pitch.saturating_mul(blocks);
            }
        }
        Ok(())
    }
}

impl Plan {
    pub fn verify(&self) -> Result<(), Broken> {
        let program = &self.program;
        program.verify()?;
        program.verify_blocks()?;
        let planned = [
            self.fields.len(),
            self.reductions.len(),
            self.views.len(),
            self.exchanges.len(),
            self.scatters.len(),
        ];
        let declared = [
            program.fields.len(),
            program.reductions.len(),
            program.views.len(),
            program.exchanges.len(),
            program.scatters.len(),
        ];
        ensure!(planned == declared, "the plan's tables do not match the program's");
        ensure!(self.back_buffers.len() == self.storages.len(), "back buffers lack a storage");
        for field in &self.fields {
            ensure!(field.storage.0 < self.storages.len(), "a field has no storage");
        }
        let of_fields = self.fields.iter().map(|field| &field.pack_kernels);
        of_fields.chain(&self.exchanges).try_for_each(|it| self.verify_pack_kernels(it))?;
        for step in self.steps.iter().chain(self.swaps.iter().map(|(_, step)| step)) {
            self.verify_step(step).map_err(|broken| format!("in `{}`, {broken}", step.name))?;
        }
        for query in self.reductions.iter().chain(&self.views) {
            self.verify_launch(&query.launch, query.pack_kernels.as_ref())?;
        }
        self.verify_residents()?;
        for kernel in &self.kernels {
            let KernelShape::Bundle(members) = &kernel.shape else { continue };
            let are_sound =
                members.iter().all(|it| it.kernel.0 < self.kernels.len() && it.team > 0);
            ensure!(are_sound, "a bundled kernel is missing");
        }
        let mut is_complete = true;
        program.walk(|statement, _| {
            is_complete &= self.has_parts_of(&statement.action);
        });
        ensure!(is_complete, "a step, its selection, a group or an update is missing");
        for (_, group) in self.groups() {
            ensure!(self.is_sound(group), "the group `{}` cannot run as planned", group.name);
        }
        Ok(())
    }

    fn verify_residents(&self) -> Result<(), Broken> {
        let Residents { slots, updates } = &self.residents;
        let are_scalars =
            slots.iter().all(|it| matches!(self.program.slots.get(it.0), Some(Some(_))));
        ensure!(are_scalars && slots.is_sorted_by_key(|it| it.0), "a resident slot is no scalar");
        let merges = self.reductions.iter().flat_map(|it| &it.merge);
        let merges = merges.map(|it| (it.kernel, &[][..], std::slice::from_ref(&it.slot)));
        for (kernel, operands, sets) in
            updates.iter().map(|it| (it.kernel, &it.operands[..], &it.sets[..])).chain(merges)
        {
            let is_whole =
                self.kernels.get(kernel.0).is_some_and(|it| it.shape == KernelShape::Block)
                    && operands.iter().all(|it| self.has_operand(it))
                    && sets.iter().all(|&slot| self.has_operand(&Operand::Resident(slot)));
            ensure!(is_whole, "a kernel for resident slots, or one of its slots, is missing");
        }
        Ok(())
    }

    fn has_operand(&self, operand: &Operand) -> bool {
        match *operand {
            Operand::Current(field) | Operand::Next(field) | Operand::Memory(field) => {
                field.0 < self.fields.len()
            }
            Operand::Window(window) => window.0 < self.windows.len(),
            Operand::Scalar(slot) => slot.0 < self.program.slots.len(),
            Operand::Resident(slot) => self.residents.position(slot).is_some(),
            _ => true,
        }
    }

    fn has_parts_of(&self, action: &Action) -> bool {
        match action {
            Action::Step { step, selections } => {
                let is_selected = |it: &Launch| it.selection.is_none_or(|at| at < selections.len());
                self.steps.get(step.0).is_some_and(|it| it.launches.iter().all(is_selected))
            }
            Action::Iterate(id, _) => self.loops.get(id.0).is_some_and(|it| id.1 < it.groups.len()),
            Action::Update(update, _) => *update < self.residents.updates.len(),
            _ => true,
        }
    }

    fn is_sound(&self, Group { steps, gathering, candidates, tried, .. }: &Group) -> bool {
        let are_whole = |actions: &[Action]| actions.iter().all(|it| self.has_parts_of(it));
        let are_known = |some: &[StepId], kernel: KernelId| {
            let has_one_launch =
                |id: &StepId| self.steps.get(id.0).is_some_and(|it| it.launches.len() == 1);
            some.iter().all(|id| steps.contains(id) && has_one_launch(id))
                && kernel.0 < self.kernels.len()
        };
        let suits = |strategy: &Strategy| match (strategy, gathering) {
            (Strategy::Plain, Gathering::Iterations { body, .. }) => are_whole(body),
            (Strategy::Kernels { actions, .. }, Gathering::Iterations { .. }) => are_whole(actions),
            (Strategy::Kernels { .. }, _) | (_, Gathering::Iterations { .. }) => false,
            (_, Gathering::Calls { ending, .. }) => {
                ending.iter().all(|Ending { fusion, overlap, .. }| {
                    fusion.iter().all(|it| are_known(&it.steps, it.kernel))
                        && overlap.iter().all(|it| are_known(&[it.step], it.kernel))
                })
            }
        };
        steps.iter().all(|step| step.0 < self.steps.len())
            && (1..=candidates.len()).contains(tried)
            && candidates.iter().any(|it| it.strategy == Strategy::Plain)
            && candidates.iter().all(|it| it.iterations > 0 && suits(&it.strategy))
    }

    fn verify_step(&self, step: &Step) -> Result<(), Broken> {
        let mut left = self.back_buffers.clone();
        for buffered in &step.double_buffered {
            let storage_of = |id: &FieldId| self.fields.get(id.0).map(|it| it.storage);
            let storage =
                storage_of(&buffered.field).ok_or("a double-buffered field is missing")?;
            let is_alike = buffered.rotated.iter().all(|id| storage_of(id) == Some(storage));
            ensure!(is_alike, "rotated buffers are stored differently");
            let taken = usize::from(!buffered.reuses_oldest && !step.reduces());
            left[storage.0] =
                left[storage.0].checked_sub(taken).ok_or("a back buffer is missing")?;
        }
        let mut indices = step.samples.iter().flat_map(|samples| &samples.indices);
        indices.try_for_each(|(launch, _)| self.verify_launch(launch, None))?;
        step.launches.iter().try_for_each(|it| self.verify_launch(it, step.pack_kernels.as_ref()))
    }

    fn verify_launch(&self, launch: &Launch, packs: Option<&PackKernels>) -> Result<(), Broken> {
        let in_place = launch.in_place.iter().flat_map(|way| {
            let companions = way.companions.iter().flat_map(|it| it.kernels.iter().copied());
            way.keeping.iter().flat_map(|it| it.kernels).chain(way.kernels).chain(companions)
        });
        let mut kernels = in_place.chain(launch.cached).chain([launch.kernel]);
        ensure!(kernels.all(|id| self.has_kernel(id, false)), "a launch has no kernel for cells");
        ensure!(launch.operands.iter().all(|it| self.has_operand(it)), "an operand is missing");
        packs.map_or(Ok(()), |packs| self.verify_pack_kernels(packs))?;
        for need in launch.needs.iter().chain(&launch.placed_needs) {
            let is_moved = packs.is_some_and(|packs| packs.fields.contains(&need.field));
            ensure!(is_moved, "no kernel moves the ghost cells that a launch needs");
            let storage = self.storage(need.field);
            let mut layers = storage.axes.iter().zip(need.region.depth);
            let is_held =
                layers.all(|(map, depth)| depth.abs() <= map.ghosts[usize::from(depth > 0)]);
            ensure!(
                is_held && need.component < storage.components,
                "a need lies outside its storage"
            );
        }
        Ok(())
    }

    fn verify_pack_kernels(&self, packs: &PackKernels) -> Result<(), Broken> {
        let has_kernels =
            [packs.pack, packs.unpack, packs.copy].map(|id| self.has_kernel(id, true));
        let has_fields = packs.fields.iter().all(|field| field.0 < self.fields.len());
        ensure!(has_kernels == [true; 3] && has_fields, "a pack kernel or its field is missing");
        Ok(())
    }

    fn has_kernel(&self, id: KernelId, for_regions: bool) -> bool {
        self.kernels.get(id.0).is_some_and(|it| match it.shape {
            KernelShape::Cells(_) => !for_regions,
            KernelShape::Regions => for_regions,
            KernelShape::Block | KernelShape::Bundle(_) => false,
        })
    }
}
