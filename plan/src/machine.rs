//! The interfaces between the control program, whatever holds the fields, and the other ranks.

use crate::{
    BufferId, CellBox, Collective, Diagnostic, ExchangeId, FieldId, GroupId, Partial, ReductionId,
    Result, Scalar, ScatterId, Shelves, SideWork, Slot, StepId, Type, ViewId,
};

/// One rank's fields and buffers, and the per-cell work on them.
///
/// Boxes are in global coordinates. `slots` holds the control program's variables, by `Slot`.
/// Dense data is little-endian and row-major over the box, with the components last.
/// All ranks call the methods marked *collective* together, with the same ids and boxes.
pub trait Machine {
    /// Collective.
    fn step(&mut self, step: StepId, selections: &[CellBox], slots: &[Scalar]) -> Result<()>;
    /// Collective.
    fn swap(&mut self, a: FieldId, b: FieldId) -> Result<()>;
    /// Collective. Only the control program of a plan has such statements.
    fn iterate(&mut self, _group: GroupId, _slots: &[Scalar]) -> Result<()> {
        Err(Diagnostic::bug("a loop", "the machine has no plan"))
    }
    /// See [`crate::Action::Update`].
    fn update(&mut self, _update: usize, _slots: &[Scalar]) -> Result<()> {
        Err(Diagnostic::bug("a scalar", "the machine has no plan"))
    }
    /// Gives the device the values of its resident slots, with which an execution starts.
    fn deposit(&mut self, _slots: &[Scalar]) -> Result<()> {
        Ok(())
    }
    /// See [`crate::Action::Fetch`].
    fn fetch(&mut self, _slots: &mut [Scalar]) -> Result<()> {
        Ok(())
    }
    /// Collective.
    fn exchange(&mut self, exchange: ExchangeId) -> Result<()>;
    /// Collective. Reduces the part of `cells` that lies in this rank's block, for each reduction of
    /// the pass. It gives nothing for one whose result goes to a resident slot.
    fn reduce(
        &mut self,
        id: ReductionId,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> Result<Vec<Option<Partial>>>;
    /// Collective. Whether a reduction or a view will be worked out later, on the fields as they are now.
    fn put_off(&mut self, _work: SideWork, _cells: &CellBox, _slots: &[Scalar]) -> Result<bool> {
        Ok(false)
    }
    /// If the step may wait with the output, the slots that its cells read.
    fn recorded_slots(&self, _step: StepId) -> Option<Vec<Slot>> {
        None
    }
    /// Collective. Works out what was put off, and gives the reductions' partials in their order. `read_view`
    /// then gives a view's oldest values, until they are forgotten.
    fn catch_up(&mut self) -> Result<Vec<Partial>> {
        Ok(Vec::new())
    }
    /// So many of the oldest, or all if there are fewer.
    fn forget_views(&mut self, _count: usize) {}
    /// Collective. See [`crate::Action::ReduceAlong`].
    fn reduce_along(
        &mut self,
        id: ReductionId,
        cells: &CellBox,
        slots: &[Scalar],
        target: FieldId,
    ) -> Result<()>;
    /// Collective.
    fn collect(&mut self, id: ScatterId, cells: &CellBox, slots: &[Scalar]) -> Result<()>;
    /// Collective.
    fn scatter(&mut self, id: ScatterId) -> Result<()>;
    /// Collective. Gets ready for `read_view` on any part of `cells`.
    fn prepare_view(&mut self, view: ViewId, cells: &CellBox, slots: &[Scalar]) -> Result<()>;
    /// `cells` lie in this rank's block.
    fn read_view(
        &mut self,
        view: ViewId,
        cells: &CellBox,
        slots: &[Scalar],
        dense: &mut [u8],
    ) -> Result<()>;

    /// `cells` lie in this rank's block or its manual halo, where coordinates do not wrap.
    /// No step may have run since the last `finish`.
    fn read_field(&mut self, field: FieldId, cells: &CellBox, dense: &mut [u8]) -> Result<()>;
    /// Like `read_field`. `field_written` follows the last write.
    fn write_field(&mut self, field: FieldId, cells: &CellBox, dense: &[u8]) -> Result<()>;
    /// Collective.
    fn field_written(&mut self, field: FieldId) -> Result<()>;
    /// Reads elements of `storage(field)` from `start` on.
    fn read_storage(&mut self, field: FieldId, start: usize, dense: &mut [u8]) -> Result<()>;

    fn read_buffer(&mut self, buffer: BufferId, start: usize, dense: &mut [u8]) -> Result<()>;
    fn write_buffer(&mut self, buffer: BufferId, start: usize, dense: &[u8]) -> Result<()>;
    /// Collective.
    fn collective(
        &mut self,
        kind: Collective,
        send: Elements,
        receive: Elements,
        root: usize,
    ) -> Result<()>;

    /// Collective. All earlier steps come before what is done with them.
    fn shelves(&mut self) -> Result<&mut dyn Shelves>;

    /// Collective. The entry point is about to run this one of its outermost statements.
    fn reach(&mut self, _statement: usize) -> Result<()> {
        Ok(())
    }

    /// Collective. Waits until this rank's device has done all earlier work.
    fn finish(&mut self) -> Result<()>;
}

/// Consecutive elements of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elements {
    pub buffer: BufferId,
    pub start: usize,
    pub count: usize,
}

/// The ranks of a run, for host data. A call fails, and never hangs, if another rank has failed.
pub trait Ranks {
    fn rank(&self) -> usize;
    fn count(&self) -> usize;
    /// A joint operation without messages, so that a loop of them notices a failure too.
    fn keep_pace(&self) -> Result<()>;
    /// Every rank's bytes, which may differ in length, on every rank.
    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;
    /// Every rank's bytes on rank 0, and nothing on the others.
    fn gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;
    /// Sends bytes to one rank while it fills others from one, each given with that rank. No bytes
    /// are no message. It counts as part of the joint operation that follows.
    fn send_and_receive(
        &self,
        sent: (usize, &mut Vec<u8>),
        received: (usize, &mut Vec<u8>),
    ) -> Result<()>;
    /// A collective of the language. A rank that receives nothing keeps its `receive`.
    fn collective(
        &self,
        kind: Collective,
        element: Type,
        send: &[u8],
        receive: &mut [u8],
        root: usize,
    ) -> Result<()>;
}
