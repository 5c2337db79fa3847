//! Buffers, tables and `storage(field)` in device memory: the host's reads and writes of them, and
//! collectives. The control program reads element by element, so the host keeps the pages it read.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;
use stencilc_plan::{
    ALLOCATION_ALIGNMENT, BufferId, Collective, Diagnostic, FieldId, Program, Ranks, Result, Run,
};

use super::Engine;
use crate::comm::{Call, receives};
use crate::device::{Device, Memory};

const PAGE: usize = 4096;
const MAX_PAGES: usize = 1024;

pub(super) struct Arrays {
    pub buffers: Vec<Memory>,
    pub tables: Vec<Memory>,
    buffer_pages: Pages,
    storage_pages: Pages,
}

/// Copies of device memory, by an array's address and the page's number in it.
#[derive(Default)]
struct Pages(FxHashMap<(u64, usize), Vec<u8>>);

/// Some bytes of an array, which are known to lie in it.
struct Stretch {
    array: u64,
    array_bytes: usize,
    bytes: Range<usize>,
}

impl Stretch {
    fn new(array: u64, array_bytes: usize, start: usize, len: usize) -> Result<Self> {
        if start.checked_add(len).is_none_or(|end| end > array_bytes) {
            let what = format!("{len} bytes from {start} on, of {array_bytes}");
            return Err(Diagnostic::bug("an array access", what));
        }
        Ok(Self { array, array_bytes, bytes: start..start + len })
    }

    fn address(&self) -> u64 {
        self.array + self.bytes.start as u64
    }

    /// The pages that it touches, each with the overlap counted in the page and in the stretch.
    fn pages(&self) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
        let Range { start, end } = self.bytes;
        (start / PAGE..end.div_ceil(PAGE)).map(move |page| {
            let (from, to) = (start.max(page * PAGE), end.min((page + 1) * PAGE));
            (page, from - page * PAGE..to - page * PAGE, from - start..to - start)
        })
    }
}

impl Pages {
    fn read(&mut self, device: &mut dyn Device, stretch: &Stretch, dense: &mut [u8]) -> Result<()> {
        if dense.is_empty() {
            return Ok(());
        }
        if dense.len() > PAGE {
            // SAFETY: a stretch lies in its array.
            return unsafe { device.read(stretch.address(), dense) };
        }
        if self.0.len() >= MAX_PAGES {
            self.0.clear();
        }
        for (page, in_page, in_dense) in stretch.pages() {
            let copy = match self.0.entry((stretch.array, page)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let mut copy = vec![0; PAGE.min(stretch.array_bytes - page * PAGE)];
                    // SAFETY: the page has been cut to the array's end.
                    unsafe { device.read(stretch.array + (page * PAGE) as u64, &mut copy)? };
                    entry.insert(copy)
                }
            };
            dense[in_dense].copy_from_slice(&copy[in_page]);
        }
        Ok(())
    }
}

impl Arrays {
    pub fn allocate(program: &Program, device: &mut dyn Device) -> Result<Self> {
        let buffers = (program.buffers.iter())
            .map(|buffer| device.allocate(buffer.element_count() * buffer.element.bytes()))
            .collect::<Result<_>>()?;
        let mut tables = Vec::new();
        for table in &program.tables {
            let mut bytes = vec![0; table.values.len() * table.element.bytes()];
            for (value, place) in table.values.iter().zip(bytes.chunks_mut(table.element.bytes())) {
                value.cast(table.element).write(place);
            }
            let memory = device.allocate(bytes.len())?;
            // SAFETY: the memory has the table's size.
            unsafe { device.write(&bytes, memory.address)? };
            tables.push(memory);
        }
        Ok(Self {
            buffers,
            tables,
            buffer_pages: Pages::default(),
            storage_pages: Pages::default(),
        })
    }

    pub fn forget_all(&mut self) {
        self.buffer_pages.0.clear();
        self.forget_storage();
    }

    /// To be called whenever a field may change.
    pub fn forget_storage(&mut self) {
        self.storage_pages.0.clear();
    }
}

impl Engine<'_> {
    pub(super) fn storage_to_host(
        &mut self,
        field: FieldId,
        start: usize,
        dense: &mut [u8],
    ) -> Result<()> {
        let storage = self.plan.storage(field);
        let start = (storage.start as usize + start) * storage.element.bytes();
        let stretch =
            Stretch::new(self.fields.current(field), storage.bytes(), start, dense.len())?;
        self.arrays.storage_pages.read(&mut *self.launcher.device, &stretch, dense)
    }

    pub(super) fn buffer_to_host(
        &mut self,
        buffer: BufferId,
        start: usize,
        dense: &mut [u8],
    ) -> Result<()> {
        let stretch = self.stretch(buffer, start, dense.len())?;
        self.arrays.buffer_pages.read(&mut *self.launcher.device, &stretch, dense)
    }

    pub(super) fn host_to_buffer(
        &mut self,
        buffer: BufferId,
        start: usize,
        dense: &[u8],
    ) -> Result<()> {
        let stretch = self.stretch(buffer, start, dense.len())?;
        for (page, in_page, in_dense) in stretch.pages() {
            if let Some(copy) = self.arrays.buffer_pages.0.get_mut(&(stretch.array, page)) {
                copy[in_page].copy_from_slice(&dense[in_dense]);
            }
        }
        // SAFETY: a stretch lies in its array.
        unsafe { self.launcher.device.write(dense, stretch.address()) }
    }

    /// Goes through the postbox, as MPI neither lets the two runs overlap nor promises to leave
    /// alone a rank that receives nothing.
    pub(super) fn run_collective(
        &mut self,
        kind: Collective,
        send: Run,
        receive: Run,
        root: usize,
    ) -> Result<()> {
        let element = self.plan.program.buffers[send.buffer.0].element;
        let from = self.stretch(send.buffer, send.start, send.count * element.bytes())?;
        let to = self.stretch(receive.buffer, receive.start, receive.count * element.bytes())?;
        if from.bytes.is_empty() {
            return Ok(());
        }
        let input = 0..from.bytes.len();
        let start = input.end.next_multiple_of(ALLOCATION_ALIGNMENT);
        let output = start..start + to.bytes.len();
        let postbox = self.open_postbox(output.end)?;
        let call = Call {
            kind,
            element,
            root,
            send: postbox.for_mpi(input.start),
            send_count: send.count,
            receive: postbox.for_mpi(output.start),
            receive_count: receive.count,
        };
        call.check(self.world.count())?;
        let _current = self.current_for_mpi()?;
        let device = &mut *self.launcher.device;
        // SAFETY: the stretches lie in their buffers, and the postbox has room for both.
        unsafe {
            device.copy(from.address(), postbox.on_device(input.start), input.len())?;
            postbox.hand_over(device, input.clone())?;
            device.await_staged()?;
            self.world.collective_at(&call)?;
            if call.is_own_broadcast(self.rank) {
                device.copy(postbox.on_device(input.start), to.address(), input.len())?;
            } else if receives(kind, self.rank, root) {
                postbox.take_back(device, output.clone())?;
                device.copy(postbox.on_device(output.start), to.address(), output.len())?;
            }
        }
        self.arrays.buffer_pages.0.retain(|&(array, _), _| array != to.array);
        Ok(())
    }

    /// `len` bytes from the element `start` on.
    fn stretch(&self, buffer: BufferId, start: usize, len: usize) -> Result<Stretch> {
        let (memory, element) =
            (&self.arrays.buffers[buffer.0], self.plan.program.buffers[buffer.0].element);
        Stretch::new(memory.address, memory.bytes, start.saturating_mul(element.bytes()), len)
    }
}
