//! Sources and receivers that wait among the calls of a chain.
//!
//! A source's values are known when it is called, and each tile applies its share. A receiver's cells
//! are put aside by the tiles. Its step then runs as ever, while they are back in their places.
//!
//! Invariant: versions are raised again when waiting work is done, as they ran ahead when it was called.

use std::sync::Arc;

use stencilc_plan::{FieldId, KernelId, Result, ScatterId, StepId};

use super::calls::Waiting;
use crate::device::points::Points;
use crate::device::skew::{Link, Work};
use crate::launch::Subdomain;
use crate::places::Sampled;
use crate::step::Stepper;

pub struct Source {
    pub field: FieldId,
    applier: KernelId,
    points: Arc<Points>,
    values: Vec<u64>,
}

pub struct Receiver {
    pub step: StepId,
    pub call: Waiting,
    pub sampled: Vec<Sampled>,
}

/// For each sampled field, the values of its cells.
pub type Aside = Vec<Vec<u64>>;

fn link<'a>(kernel: KernelId, points: &Arc<Points>, ends: [u64; 2]) -> Link<'a> {
    let (arguments, work) =
        (vec![0, points.list.as_ptr() as u64, ends[0], ends[1]], Work::Points(Arc::clone(points)));
    Link::new(kernel, arguments, work, points.hull)
}

impl Source {
    /// Collective.
    pub fn new(stepper: &mut Stepper, id: ScatterId) -> Result<Self> {
        let ((points, values), plan) = (stepper.put_off_scatter(id)?, stepper.own.plan);
        let field = plan.program.scatters[id.0].field;
        stepper.own.versions.raise(field);
        Ok(Self { field, applier: plan.scatters[id.0].applier, points, values })
    }

    /// It must not outlive this.
    pub fn link<'a>(&self, own: &Subdomain) -> Link<'a> {
        link(
            self.applier,
            &self.points,
            [self.values.as_ptr() as u64, own.fields.current(self.field)],
        )
    }

    pub fn run(&self, own: &mut Subdomain) -> Result<()> {
        let link = self.link(own);
        own.launcher.require([link.kernel])?;
        // SAFETY: the points are cells of the field, and each has a value.
        unsafe {
            own.launcher
                .device
                .skewing()
                .map_or(Ok(()), |device| device.run_link(&link, &[link.cells]))?
        };
        own.note_change(self.field);
        Ok(())
    }
}

impl Receiver {
    /// The links that put its cells aside, and the memory that they fill.
    pub fn links<'a>(&self, own: &Subdomain) -> (Vec<Link<'a>>, Aside) {
        let with_room = |Sampled { field, mover, points }: &Sampled| {
            let mut values = vec![0_u64; points.list.len() / 2];
            let ends = [own.fields.current(*field), values.as_mut_ptr() as u64];
            (link(*mover, points, ends), values)
        };
        self.sampled.iter().map(with_room).unzip()
    }

    /// Collective. `aside` is empty if no tiles have gone ahead.
    pub fn run(&self, stepper: &mut Stepper, aside: &mut Aside) -> Result<()> {
        self.trade(&mut stepper.own, aside);
        stepper.run(&self.call.prepared, &self.call.slots)?;
        self.trade(&mut stepper.own, aside);
        stepper.own.versions.raise_for(&stepper.own.plan.steps[self.step.0]);
        Ok(())
    }

    fn trade(&self, own: &mut Subdomain, aside: &mut Aside) {
        self.sampled.iter().for_each(|it| own.versions.raise(it.field));
        for (Sampled { field, points, .. }, values) in self.sampled.iter().zip(aside) {
            let trade = match own.plan.storage(*field).element.bytes() {
                1 => trade_cells::<u8>,
                2 => trade_cells::<u16>,
                4 => trade_cells::<u32>,
                _ => trade_cells::<u64>,
            };
            // SAFETY: the points are cells in the host's memory, on which no kernel works now.
            unsafe { trade(own.fields.current(*field), points, values) };
        }
    }
}

/// # Safety
/// The points are cells of an array of `T` at this address, which nothing else uses.
unsafe fn trade_cells<T: bytemuck::Pod>(address: u64, points: &Points, values: &mut [u64]) {
    let values = bytemuck::cast_slice_mut::<_, T>(values);
    for (&[index, _], value) in points.list.as_chunks().0.iter().zip(values) {
        // SAFETY: passed on to the caller.
        std::mem::swap(unsafe { &mut *(address as *mut T).add(index as usize) }, value);
    }
}
