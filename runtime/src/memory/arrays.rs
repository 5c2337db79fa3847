//! Buffers, tables and `storage(field)` in device memory, and the host's reads and writes of them.
//! The control program reads element by element, so the host keeps the pages that it has read.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stencilc_plan::{BufferId, Diagnostic, Program, Result, Storage};

use crate::device::{Device, Memory};

const PAGE: usize = 4096;
const MAX_PAGES: usize = 1024;

pub struct Arrays {
    pub buffers: Vec<Arc<Memory>>,
    pub tables: Vec<Memory>,
    buffer_pages: Pages,
    storage_pages: Pages,
}

/// Copies of device memory, by an array's address and the page's number in it.
#[derive(Default)]
struct Pages(FxHashMap<(u64, usize), Vec<u8>>);

/// Some bytes of an array, which are known to lie in it.
pub struct Stretch {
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

    pub fn address(&self) -> u64 {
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
            .map(|buffer| {
                device.allocate(buffer.element_count() * buffer.element.bytes()).map(Arc::new)
            })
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

    /// To be called when the device has written there.
    pub fn forget(&mut self, written: &Stretch) {
        self.buffer_pages.0.retain(|&(array, _), _| array != written.array);
    }

    /// Reads elements of the allocation at `address`.
    pub fn read_storage(
        &mut self,
        device: &mut dyn Device,
        (address, storage): (u64, &Storage),
        start: usize,
        dense: &mut [u8],
    ) -> Result<()> {
        let start = (storage.start as usize + start) * storage.element.bytes();
        let stretch = Stretch::new(address, storage.bytes(), start, dense.len())?;
        self.storage_pages.read(device, &stretch, dense)
    }

    pub fn read(
        &mut self,
        device: &mut dyn Device,
        from: &Stretch,
        dense: &mut [u8],
    ) -> Result<()> {
        self.buffer_pages.read(device, from, dense)
    }

    pub fn write(&mut self, device: &mut dyn Device, to: &Stretch, dense: &[u8]) -> Result<()> {
        for (page, in_page, in_dense) in to.pages() {
            if let Some(copy) = self.buffer_pages.0.get_mut(&(to.array, page)) {
                copy[in_page].copy_from_slice(&dense[in_dense]);
            }
        }
        // SAFETY: a stretch lies in its array.
        unsafe { device.write(dense, to.address()) }
    }

    /// `len` bytes from the element `start` on.
    pub fn stretch(
        &self,
        program: &Program,
        buffer: BufferId,
        start: usize,
        len: usize,
    ) -> Result<Stretch> {
        let (memory, element) = (&self.buffers[buffer.0], program.buffers[buffer.0].element);
        Stretch::new(memory.address, memory.bytes, start.saturating_mul(element.bytes()), len)
    }
}
