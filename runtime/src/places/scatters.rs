//! Takes a scatter's values to the ranks that hold their targets, and applies them there in order.

use std::sync::Arc;

use itertools::Itertools;
use stencilc_plan::{CellBox, MAX_AXES, Ranks, Result, Scalar, Scatter, ScatterId, Space};

use crate::boxes::{cut, dense_strides, dot, extents};
use crate::comm::Parcels;
use crate::device::Memory;
use crate::device::points::Points;
use crate::halo::{Consignment, Delivery, Messenger, Stretches};
use crate::launch::{Dense, RegionTable, Subdomain, list_region};
use crate::memory::Stamp;

/// By scatter.
pub struct Scatters(Vec<Collected>);

#[derive(Default)]
struct Collected {
    places: Option<Stamp>,
    /// Those of this rank's source cells.
    values: Option<Memory>,
    /// None if the values are applied where they lie.
    delivery: Option<Delivery>,
    arrived: Option<Memory>,
    /// For each value that is applied here, its target's index.
    targets: Option<Memory>,
    table: Option<RegionTable>,
    /// The targets lie in so many lines of so many, and are applied line by line.
    shape: [usize; 2],
    /// The same for tiles, with the position of each one's value.
    points: Option<(Arc<Points>, Vec<usize>)>,
}

/// A value on its way into this rank's block.
struct Arrival {
    /// Its rank among all of the scatter's.
    order: i64,
    target: i64,
    peer: usize,
    /// Among that peer's.
    number: usize,
}

fn address(memory: &Option<Memory>) -> u64 {
    memory.as_ref().map_or(0, |memory| memory.address)
}

impl Scatters {
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|_| Collected::default()).collect())
    }

    /// Collective. Whether the places of these source cells must be worked out anew. Then
    /// [`Self::route`] must follow.
    pub fn has_new_places(
        &mut self,
        own: &Subdomain,
        id: ScatterId,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> bool {
        let places = Some(
            own.versions
                .stamp(&own.plan.scatters[id.0].sources, slots)
                .with(cells.lo)
                .with(cells.hi),
        );
        let known = &mut self.0[id.0].places;
        std::mem::replace(known, places) != *known
    }

    /// Collective. The view of the places must be ready to be read.
    pub fn route(
        &mut self,
        own: &mut Subdomain,
        messenger: &mut Messenger,
        id: ScatterId,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> Result<()> {
        let (plan, this) = (own.plan, &mut self.0[id.0]);
        let (scatter, kernels) = (&plan.program.scatters[id.0], &plan.scatters[id.0]);
        let (view, is_gpu) =
            (&plan.program.views[scatter.places.0], own.launcher.device.gpu_capability().is_some());
        let sources = cells.intersect(&view.space.block(&plan.program.grids, own.rank));
        let count = sources.cells() as usize * view.values();
        (this.shape, this.points) = ([view.values(), sources.cells() as usize], None);
        if own.world.count() == 1 && !is_gpu {
            let targets = own.launcher.room(&mut this.targets, count * size_of::<i64>())?;
            own.write_view(scatter.places, &sources, slots, targets)?;
            this.table = own.launcher.uncut_table(
                kernels.applier,
                &[list_region(0, [view.values() as i64, sources.cells()])],
            )?;
            return own.await_checks(&plan.views[scatter.places.0].launch, &sources, slots);
        }
        let mut addresses = vec![0_i64; count];
        if count > 0 {
            Dense { own }.read_view(
                scatter.places,
                &sources,
                slots,
                bytemuck::cast_slice_mut(&mut addresses),
            )?;
        }
        let (parcels, sent) = dispatch(own, scatter, cells, &sources, &addresses);
        let (mut arrivals, mut received) = (Vec::new(), Stretches::new());
        for (peer, parcel) in own.world.deal(parcels)? {
            let pairs = parcel.as_chunks().0;
            arrivals.extend(pairs.iter().enumerate().map(|(number, &[order, target])| Arrival {
                order,
                target,
                peer,
                number,
            }));
            received.insert(peer, vec![[0, 1]; pairs.len()]);
        }
        // A GPU's thread takes all values for one target.
        arrivals.sort_by_key(|it| (if is_gpu { it.target } else { 0 }, it.order));
        for (position, Arrival { peer, number, .. }) in (0..).zip(&arrivals) {
            received.entry(*peer).or_default()[*number][0] = position;
        }
        let element = plan.program.views[scatter.values.0].element;
        this.delivery = Some(messenger.plan_delivery(
            own,
            (scatter.field, element, kernels.mover),
            Consignment { stretches: sent, lies_in_field: false },
            Consignment { stretches: received, lies_in_field: false },
        )?);
        let targets = arrivals.iter().map(|it| it.target).collect_vec();
        this.shape = [1, targets.len()];
        let (most, mut regions, mut first) = (
            if is_gpu { own.launcher.device.region_cells() as usize } else { targets.len() },
            Vec::new(),
            0,
        );
        while first < targets.len() {
            let last = (first + most).min(targets.len()) - 1;
            let end = last + targets[last..].iter().take_while(|&&it| it == targets[last]).count();
            regions.push(list_region(first, [1, (end - first) as i64]));
            first = end;
        }
        this.table = own.launcher.uncut_table(kernels.applier, &regions)?;
        if !targets.is_empty() {
            own.launcher.room(&mut this.arrived, targets.len() * element.bytes())?;
            this.targets = Some(own.launcher.upload(bytemuck::cast_slice(&targets))?);
        }
        Ok(())
    }

    /// Computes the values of this rank's source cells. Their view must be ready to be read.
    pub fn collect(
        &mut self,
        own: &mut Subdomain,
        id: ScatterId,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> Result<()> {
        let (plan, values) = (own.plan, own.plan.program.scatters[id.0].values);
        let view = &plan.program.views[values.0];
        let block = view.space.block(&plan.program.grids, own.rank);
        let sources = cells.intersect(&block).relative_to(&block.lo);
        if sources.is_empty() {
            return Ok(());
        }
        let address = own.launcher.room(
            &mut self.0[id.0].values,
            sources.cells() as usize * view.values() * view.element.bytes(),
        )?;
        own.write_view(values, &sources, slots, address)?;
        own.await_checks(&plan.views[values.0].launch, &sources, slots)
    }

    /// Collective.
    pub fn apply(
        &self,
        own: &mut Subdomain,
        messenger: &mut Messenger,
        id: ScatterId,
    ) -> Result<()> {
        let (this, field) = (&self.0[id.0], own.plan.program.scatters[id.0].field);
        let values = this.deliver(own, messenger)?;
        if let Some(table) = &this.table {
            // SAFETY: the values are those that were routed, whose targets are cells of the field.
            unsafe {
                own.launcher.regions(
                    table,
                    address(&this.targets),
                    [values, own.fields.current(field)],
                )?
            };
        }
        own.note_change(field);
        Ok(())
    }

    /// Collective. On the CPU, gives this rank's targets and their values, for tiles to apply them.
    pub fn put_off(
        &mut self,
        own: &mut Subdomain,
        messenger: &mut Messenger,
        id: ScatterId,
    ) -> Result<(Arc<Points>, Vec<u64>)> {
        let (this, program) = (&mut self.0[id.0], &own.plan.program);
        let (Scatter { field, values, .. }, [lines, count]) =
            (program.scatters[id.0].clone(), this.shape);
        let (size, arrived) =
            (program.views[values.0].element.bytes(), this.deliver(own, messenger)?);
        let mut read = |from, bytes: usize| -> Result<Vec<u64>> {
            let mut words = vec![0_u64; bytes.div_ceil(8)];
            if bytes > 0 {
                // SAFETY: both memories hold what was routed.
                unsafe {
                    own.launcher
                        .device
                        .read(from, &mut bytemuck::cast_slice_mut(&mut words)[..bytes])?
                };
            }
            Ok(words)
        };
        let (points, positions) = match this.points.take() {
            Some(known) => known,
            None => {
                let targets = read(address(&this.targets), lines * count * size_of::<i64>())?;
                let in_order =
                    (0..lines).flat_map(|line| (0..count).map(move |it| line + it * lines));
                let block = program.fields[field.0].space.block(&program.grids, own.rank);
                let (points, positions) = Points::new(
                    own.plan.storage(field),
                    &block.relative_to(&block.lo),
                    in_order.map(|at| (targets[at] as i64, at)),
                );
                (Arc::new(points), positions)
            }
        };
        let values = read(arrived, lines * count * size)?;
        let mut sorted = values.clone();
        for (to, &from) in
            bytemuck::cast_slice_mut::<_, u8>(&mut sorted).chunks_mut(size).zip(&positions)
        {
            to.copy_from_slice(&bytemuck::cast_slice(&values)[from * size..][..size]);
        }
        this.points = Some((Arc::clone(&points), positions));
        Ok((points, sorted))
    }
}

impl Collected {
    /// Collective. Gives the address of the values for this rank's targets.
    fn deliver(&self, own: &mut Subdomain, messenger: &mut Messenger) -> Result<u64> {
        let Some(delivery) = &self.delivery else { return Ok(address(&self.values)) };
        // SAFETY: the memories have room for the values that were routed.
        unsafe { messenger.deliver(own, delivery, address(&self.values), address(&self.arrived))? };
        Ok(address(&self.arrived))
    }
}

/// For each rank that holds a target of these sources: the order and the target of each value, and
/// where the values lie here.
fn dispatch(
    own: &Subdomain,
    scatter: &Scatter,
    cells: &CellBox,
    sources: &CellBox,
    addresses: &[i64],
) -> (Parcels, Stretches) {
    let (program, size) = (&own.plan.program, own.plan.storage(scatter.field).len);
    let (view, components) = (&program.views[scatter.places.0], scatter.components.len());
    let receivers = receivers(own, view.space, program.fields[scatter.field.0].space);
    let (mut parcels, mut sent) =
        (vec![Vec::new(); own.world.count()], vec![Vec::new(); own.world.count()]);
    let axes: [usize; MAX_AXES] = std::array::from_fn(|axis| axis);
    let (strides, row) = (
        dense_strides(&extents(cells), &axes, 1),
        view.space.axes().last().map_or(1, |axis| sources.extent(axis)),
    );
    for corner in 0..view.values() / components {
        let rows = cut(sources, &axes, row).map(|row| {
            corner as i64 * cells.cells() + dot(&row.relative_to(&cells.lo).lo, &strides)
        });
        for (source, order) in rows.flat_map(|first| first..first + row).enumerate() {
            let first = source * view.values() + corner * components;
            for (position, &address) in (first as i64..).zip(&addresses[first..first + components])
            {
                for &peer in &receivers[(address / size) as usize] {
                    parcels[peer].extend([order, address % size]);
                    sent[peer].push([position, 1]);
                }
            }
        }
    }
    (
        parcels.into_iter().enumerate().filter(|it| !it.1.is_empty()).collect(),
        sent.into_iter().enumerate().filter(|it| !it.1.is_empty()).collect(),
    )
}

/// By the primary rank of a target's block, those of its holders that get this rank's sources from
/// this rank. Each holder gets a block of sources once: from the nearest copy.
fn receivers(own: &Subdomain, sources: Space, targets: Space) -> Vec<Vec<usize>> {
    let (grids, mut receivers) = (&own.plan.program.grids, vec![Vec::new(); own.world.count()]);
    let primary = sources.primary(grids, own.rank);
    for rank in
        (0..own.world.count()).filter(|&rank| sources.holder(grids, primary, rank) == own.rank)
    {
        receivers[targets.primary(grids, rank)].push(rank);
    }
    receivers
}
