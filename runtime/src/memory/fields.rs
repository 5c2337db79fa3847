//! The allocations of the fields, which pass from name to name, and what their ghost cells hold.

use std::sync::Arc;

use stencilc_plan::{
    Action, Diagnostic, DoubleBuffered, FieldId, InPlace, Plan, Range, Result, Step,
};

mod shelves;

pub use self::shelves::shelf_bytes;
use super::Inheritance;
use crate::device::{Device, Memory, Span};

/// A selection of fewer cells than this leaves most pages of a large field alone.
const FEW_CELLS: i64 = 1 << 12;

pub struct Fields {
    allocations: Vec<Allocation>,
    /// By field, as indices of allocations: where its values are, and where the step under way puts
    /// its new ones.
    current: Vec<usize>,
    next: Vec<usize>,
    /// By field, how many bytes before its allocation `next` begins.
    rewound: Vec<u64>,
    /// By field and component, how many elements from their places the cells lie for now, if any.
    pub offsets: Vec<Vec<i64>>,
    /// By storage.
    back_buffers: Vec<Vec<usize>>,
    /// For each field, the first field that would fill an allocation's ghost cells as it does.
    rules: Vec<usize>,
    shelves: shelves::Shelved,
}

struct Allocation {
    /// A host program may hold on to it.
    memory: Arc<Memory>,
    /// That of the memory, or of a host program's array that stands in for it.
    address: u64,
    /// Whether it holds values from the start, or is about to get them.
    is_inherited: bool,
    storage: usize,
    ghosts: GhostState,
}

impl Allocation {
    /// Another for the same storage, without values.
    #[expect(
        clippy::arc_with_non_send_sync,
        reason = "a host program may count references on any thread"
    )]
    fn sibling(&self, memory: Memory) -> Self {
        Self {
            address: memory.address,
            memory: Arc::new(memory),
            is_inherited: false,
            storage: self.storage,
            ghosts: GhostState::stale(self.ghosts.fresh.len()),
        }
    }
}

/// The lists are by the storage's ghost regions.
#[derive(Clone)]
pub struct GhostState {
    /// Whose boundary rules the ghost cells follow, as in `Fields::rules`. After `swap a, b`, an
    /// allocation that was filled for `a` is stale for `b` unless their rules are the same.
    rules: Option<usize>,
    /// Whether a region's cells that derive from others are up to date.
    pub fresh: Vec<bool>,
    /// Whether its cells beyond `constant` sides have their values.
    pub filled: Vec<bool>,
}

impl GhostState {
    fn stale(regions: usize) -> Self {
        Self { rules: None, fresh: vec![false; regions], filled: vec![false; regions] }
    }

    fn adopt(&mut self, rules: usize) {
        if self.rules != Some(rules) {
            self.rules = Some(rules);
            self.forget();
        }
    }

    pub fn forget(&mut self) {
        self.fresh.fill(false);
        self.filled.fill(false);
    }
}

impl Fields {
    /// `regions` counts the ghost regions of each storage.
    pub fn allocate(
        plan: &Plan,
        regions: &[usize],
        inheritance: Inheritance,
        device: &mut dyn Device,
    ) -> Result<Self> {
        let mut allocations = Vec::new();
        let mut allocate = |storage: usize, field: Option<FieldId>| {
            let ghosts = GhostState::stale(regions[storage]);
            let kept =
                inheritance.kept.iter().find(|it| Some(it.0) == field).map(|it| Arc::clone(&it.1));
            let is_inherited =
                kept.is_some() || field.is_some_and(|it| inheritance.refilled.contains(&it));
            let memory = kept.map_or_else(
                || device.allocate(plan.storages[storage].bytes()).map(Arc::new),
                Ok,
            )?;
            allocations.push(Allocation {
                address: memory.address,
                memory,
                is_inherited,
                storage,
                ghosts,
            });
            Ok(allocations.len() - 1)
        };
        let current: Vec<_> = plan
            .fields
            .iter()
            .enumerate()
            .map(|(id, field)| allocate(field.storage.0, Some(FieldId(id))))
            .collect::<Result<_>>()?;
        let back_buffers = (plan.back_buffers.iter().enumerate())
            .map(|(storage, &count)| (0..count).map(|_| allocate(storage, None)).collect())
            .collect::<Result<_>>()?;
        let rules_of = |index: usize| {
            let field = &plan.program.fields[index];
            (field.space, field.manual_halo, &field.boundary, plan.fields[index].boundary)
        };
        let rules = (0..plan.fields.len())
            .map(|field| {
                (0..field).find(|&other| rules_of(other) == rules_of(field)).unwrap_or(field)
            })
            .collect();
        let (rewound, offsets) = (vec![0; current.len()], vec![Vec::new(); current.len()]);
        Ok(Self {
            allocations,
            next: current.clone(),
            rewound,
            offsets,
            current,
            back_buffers,
            rules,
            shelves: Default::default(),
        })
    }

    /// The stretches of memory that a step works through from end to end. Back buffers that may
    /// stay idle are left out: until they are written, they take no memory.
    pub fn spans(&self, plan: &Plan, is_idle: impl Fn(usize) -> bool) -> Vec<Span> {
        let launches = plan.steps.iter().flat_map(|step| &step.launches);
        // Walls at the ends of rows keep values in every page of a back buffer.
        let is_walled = |way: &InPlace, field: FieldId| {
            let row = plan.storage(field).axis_order().pop();
            way.keeping.as_ref().is_some_and(|it| it.fields.contains(&field))
                && row.is_some_and(|axis| !plan.program.grid_of(field).axes[axis].periodic)
        };
        let ways = launches.flat_map(|launch| &launch.in_place);
        let streamed =
            ways.flat_map(|way| way.fields.iter().filter(move |it| !is_walled(way, it.0)));
        let storages = (0..self.back_buffers.len()).filter(|&storage| is_idle(storage));
        let storages = storages.chain(streamed.map(|(field, _)| plan.fields[field.0].storage.0));
        let idle: Vec<_> = storages.flat_map(|storage| &self.back_buffers[storage]).collect();
        let mut spans = Vec::new();
        if !has_large_step(plan) {
            return spans;
        }
        let used = self.allocations.iter().enumerate().filter(|(index, it)| {
            !idle.contains(&index) && !it.is_inherited && !plan.storages[it.storage].is_lent
        });
        for (_, Allocation { memory, storage, .. }) in used {
            let storage = &plan.storages[*storage];
            let is_planar = storage.axes.iter().all(|map| map.step() <= storage.component_stride);
            let parts = if is_planar { storage.components.max(1) } else { 1 };
            let bytes = memory.bytes / parts;
            let span = |part| Span { address: memory.address + (part * bytes) as u64, bytes };
            spans.extend((0..parts).map(span));
        }
        spans
    }

    pub fn current(&self, field: FieldId) -> u64 {
        self.allocations[self.current[field.0]].address
    }

    pub fn next(&self, field: FieldId) -> u64 {
        self.allocations[self.next[field.0]].address.wrapping_sub(self.rewound[field.0])
    }

    pub fn memory(&self, field: FieldId) -> &Arc<Memory> {
        &self.allocations[self.current[field.0]].memory
    }

    /// The field can no longer be used.
    #[expect(
        clippy::arc_with_non_send_sync,
        reason = "a host program may count references on any thread"
    )]
    pub fn give_up(&mut self, field: FieldId) -> Arc<Memory> {
        std::mem::replace(
            &mut self.allocations[self.current[field.0]].memory,
            Arc::new(Memory::none()),
        )
    }

    /// Puts the field at an address, or back in its own memory.
    pub fn lend(&mut self, field: FieldId, address: Option<u64>) {
        let allocation = &mut self.allocations[self.current[field.0]];
        allocation.address = address.unwrap_or(allocation.memory.address);
    }

    pub fn offset(&self, field: FieldId, component: usize) -> i64 {
        self.offsets[field.0].get(component).copied().unwrap_or(0)
    }

    /// Until `release`, new values lie so many bytes before their places.
    pub fn rewind_next(&mut self, field: FieldId, bytes: u64) {
        self.rewound[field.0] = bytes;
    }

    /// What the ghost cells of the field's allocation hold, by the field's own rules.
    pub fn ghosts_of(&mut self, field: FieldId) -> &mut GhostState {
        let ghosts = &mut self.allocations[self.current[field.0]].ghosts;
        ghosts.adopt(self.rules[field.0]);
        ghosts
    }

    /// Fields with the same number would fill an allocation's ghost cells alike.
    pub fn rules(&self, field: FieldId) -> usize {
        self.rules[field.0]
    }

    /// Which allocations the fields have and which are free, for `rebind`.
    pub fn bindings(&self) -> (Vec<usize>, Vec<Vec<usize>>) {
        (self.current.clone(), self.back_buffers.clone())
    }

    pub fn rebind(&mut self, bindings: (Vec<usize>, Vec<Vec<usize>>)) {
        (self.current, self.back_buffers) = bindings;
    }

    /// What the ghost cells of all allocations hold, for `restore_ghosts`.
    pub fn ghost_states(&self) -> Vec<GhostState> {
        self.allocations.iter().map(|it| it.ghosts.clone()).collect()
    }

    pub fn restore_ghosts(&mut self, states: &[GhostState]) {
        self.allocations.iter_mut().zip(states).for_each(|(it, state)| it.ghosts.clone_from(state));
    }

    pub fn swap(&mut self, a: FieldId, b: FieldId) {
        self.current.swap(a.0, b.0);
    }

    /// Allocates the back buffers that a step needs beyond the plan's.
    pub fn provide_for(&mut self, plan: &Plan, device: &mut dyn Device, step: &Step) -> Result<()> {
        let mut needed = vec![0; plan.storages.len()];
        for DoubleBuffered { field, .. } in
            step.double_buffered.iter().filter(|it| !it.reuses_oldest)
        {
            let storage = plan.fields[field.0].storage.0;
            needed[storage] += 1;
            if self.back_buffers[storage].len() < needed[storage] {
                let memory = device.allocate(plan.storages[storage].bytes())?;
                self.back_buffers[storage].push(self.allocations.len());
                self.allocations.push(self.allocations[self.current[field.0]].sibling(memory));
            }
        }
        Ok(())
    }

    /// Chooses the allocation for a field's new values.
    pub fn reserve(&mut self, plan: &Plan, buffered: &DoubleBuffered) -> Result<()> {
        let field = buffered.field.0;
        let next = match buffered.rotated.last() {
            Some(oldest) if buffered.reuses_oldest => Some(self.current[oldest.0]),
            _ => self.back_buffers[plan.fields[field].storage.0].pop(),
        };
        self.next[field] = next.ok_or_else(|| Diagnostic::bug("a step", "no back buffer"))?;
        if plan.program.fields[field].manual_halo.is_some() {
            self.allocations[self.next[field]].ghosts.adopt(self.rules[field]);
        }
        Ok(())
    }

    /// The addresses of back buffers that no step is using, one for each field.
    pub fn spares(&self, plan: &Plan, fields: &[FieldId]) -> Result<Vec<u64>> {
        let mut free: Vec<_> = self.back_buffers.iter().map(|free| free.iter()).collect();
        let spare = |field: &FieldId| {
            Some(self.allocations[*free[plan.fields[field.0].storage.0].next()?].address)
        };
        fields
            .iter()
            .map(spare)
            .collect::<Option<_>>()
            .ok_or_else(|| Diagnostic::bug("a step", "no back buffer"))
    }

    /// Lets a field's new values go to its own allocation, and gives that one's address.
    pub fn reserve_own(&mut self, buffered: &DoubleBuffered) -> u64 {
        self.next[buffered.field.0] = self.current[buffered.field.0];
        self.current(buffered.field)
    }

    /// Makes the new values current, and hands the old ones down to the rotated buffers.
    pub fn flip(&mut self, buffered: &DoubleBuffered) {
        let mut passed = self.next[buffered.field.0];
        self.allocations[passed].ghosts.fresh.fill(false);
        for field in std::iter::once(&buffered.field).chain(&buffered.rotated) {
            std::mem::swap(&mut self.current[field.0], &mut passed);
        }
        if passed != self.next[buffered.field.0] {
            self.back_buffers[self.allocations[passed].storage].push(passed);
        }
    }

    /// Gives back the back buffer of a field whose new values have been copied out of it.
    pub fn release(&mut self, field: FieldId) {
        self.rewound[field.0] = 0;
        let next = self.next[field.0];
        self.back_buffers[self.allocations[next].storage].push(next);
    }
}

fn has_large_step(plan: &Plan) -> bool {
    let most = |range: &Range| match range.lo.known().zip(range.hi.known()) {
        Some((lo, hi)) => hi.saturating_sub(lo),
        _ if range.fixed => 1,
        _ => i64::MAX,
    };
    let mut found = false;
    plan.program.walk(|statement, _| {
        if let Action::Step { selections, .. } = &statement.action {
            let mut sizes =
                selections.iter().map(|it| it.ranges.iter().map(most).fold(1, i64::saturating_mul));
            found |= sizes.any(|cells| cells >= FEW_CELLS);
        }
    });
    found
}
