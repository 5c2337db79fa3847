//! One address space: its allocations, their bytes, and which bytes were ever written.
//!
//! Invariant: a page costs host memory only once a kernel or a copy touches it.

mod conflicts;
mod copies;

use crate::fault::{Fault, Outcome, Status};
use conflicts::History;
pub use conflicts::{Access, Clock};
use std::ops::Range;

const PAGE: usize = 4096;

#[derive(Default)]
pub struct Memory {
    /// Sorted by address.
    allocations: Vec<Allocation>,
    recent: usize,
    next_address: u64,
}

pub struct Allocation {
    pub base: u64,
    pub size: u64,
    pub constant: bool,
    pages: Vec<Page>,
}

enum Page {
    Unwritten,
    Filled(u8),
    Stored(Box<Contents>),
}

struct Contents {
    /// The slack lets every access move a whole word.
    bytes: [u8; PAGE + 8],
    written: [u8; PAGE / 8],
    history: History,
}

impl Memory {
    /// Global memory lies above every address that the host maps, so dereferencing it crashes.
    pub fn of_device(ordinal: u8) -> Memory {
        Memory { next_address: (4 + u64::from(ordinal)) << 50, ..Memory::default() }
    }

    /// Addresses are far apart and never reused, and no more aligned than the driver promises.
    pub fn allocate(&mut self, size: u64) -> &mut Allocation {
        let base = self.next_address + 256;
        self.next_address = (base + size + (1 << 28)).next_multiple_of(1 << 20);
        self.allocate_at(base, size)
    }

    pub fn allocate_at(&mut self, base: u64, size: u64) -> &mut Allocation {
        let pages = (0..size.div_ceil(PAGE as u64)).map(|_| Page::Unwritten).collect();
        let index = self.allocations.partition_point(|allocation| allocation.base < base);
        self.allocations.insert(index, Allocation { base, size, constant: false, pages });
        &mut self.allocations[index]
    }

    pub fn free(&mut self, base: u64) -> Outcome {
        let found = self.allocations.binary_search_by_key(&base, |allocation| allocation.base);
        let index = found.map_err(|_| {
            Status::InvalidValue.because(format!("no allocation starts at {base:#x}"))
        })?;
        self.allocations.remove(index);
        Ok(())
    }

    pub fn used(&self) -> u64 {
        self.allocations.iter().map(|allocation| allocation.size).sum()
    }

    /// The allocation that holds all of the `size` bytes at `address`.
    #[inline]
    pub fn find(&mut self, address: u64, size: u64) -> Outcome<&mut Allocation> {
        let holds = |allocation: &Allocation| {
            let offset = address.wrapping_sub(allocation.base);
            offset < allocation.size && size <= allocation.size - offset
        };
        if !self.allocations.get(self.recent).is_some_and(holds) {
            self.recent = self
                .allocations
                .partition_point(|allocation| allocation.base <= address)
                .wrapping_sub(1);
            if !self.allocations.get(self.recent).is_some_and(holds) {
                return Err(self.outside(address));
            }
        }
        Ok(&mut self.allocations[self.recent])
    }

    #[cold]
    fn outside(&self, address: u64) -> Fault {
        let nearest = self.allocations.iter().min_by_key(|allocation| {
            address
                .abs_diff(allocation.base)
                .min(address.abs_diff(allocation.base + allocation.size))
        });
        let hint = nearest.map_or(String::new(), |Allocation { base, size, .. }| {
            format!(
                " (at offset {} of the nearest, which has {size} bytes)",
                address.wrapping_sub(*base) as i64
            )
        });
        Status::IllegalAddress.because(format!("outside any allocation{hint}"))
    }
}

impl Allocation {
    /// One thread's aligned access to 1, 2, 4 or 8 bytes. `update` maps the old value to the new
    /// one, and the old one is returned.
    #[inline(always)]
    pub fn access(
        &mut self,
        address: u64,
        size: usize,
        (access, clock, thread): (Access, &Clock, u32),
        update: impl FnOnce(u64) -> u64,
    ) -> Outcome<u64> {
        let offset = (address - self.base) as usize;
        let within = offset % PAGE;
        let contents = self.pages[offset / PAGE].contents();
        if !self.constant {
            contents.history.record(within, size, access, clock, thread)?;
        } else if access.writes() {
            return Err(Status::IllegalAddress.because("constant memory is read-only"));
        }
        let flags = (((1u32 << size) - 1) << (within % 8)) as u8;
        if access.reads() && contents.written[within / 8] & flags != flags {
            return Err(never_written(offset, self.size));
        }
        let bytes = contents.bytes[within..].first_chunk_mut().expect("a page has a word of slack");
        let (word, mask) = (u64::from_le_bytes(*bytes), u64::MAX >> (64 - 8 * size));
        if access.writes() {
            *bytes = (word & !mask | update(word & mask) & mask).to_le_bytes();
            contents.written[within / 8] |= flags;
        }
        Ok(word & mask)
    }

    pub fn read(&mut self, address: u64, destination: &mut [u8]) -> Outcome {
        for (page, range, done) in pieces(address - self.base, destination.len()) {
            let part = &mut destination[done..done + range.len()];
            let unwritten = match &self.pages[page] {
                Page::Unwritten => Some(range.start),
                Page::Filled(byte) => {
                    part.fill(*byte);
                    None
                }
                Page::Stored(contents) => {
                    part.copy_from_slice(&contents.bytes[range.clone()]);
                    range.into_iter().find(|byte| contents.written[byte / 8] >> (byte % 8) & 1 == 0)
                }
            };
            if let Some(byte) = unwritten {
                return Err(never_written(page * PAGE + byte, self.size));
            }
        }
        Ok(())
    }

    pub fn write(&mut self, address: u64, source: &[u8]) {
        for (page, range, done) in pieces(address - self.base, source.len()) {
            let part = &source[done..done + range.len()];
            self.pages[page].overwrite(range).copy_from_slice(part);
        }
    }

    pub fn fill(&mut self, address: u64, size: usize, byte: u8) {
        for (page, range, _) in pieces(address - self.base, size) {
            if range.len() == PAGE {
                self.pages[page] = Page::Filled(byte);
            } else {
                self.pages[page].overwrite(range).fill(byte);
            }
        }
    }
}

impl Page {
    #[inline(always)]
    fn contents(&mut self) -> &mut Contents {
        if !matches!(self, Page::Stored(_)) {
            self.materialise();
        }
        let Page::Stored(contents) = self else { unreachable!("the page was just materialised") };
        contents
    }

    #[cold]
    fn materialise(&mut self) {
        let (byte, written) = if let Page::Filled(byte) = *self { (byte, u8::MAX) } else { (0, 0) };
        let contents =
            Contents { bytes: [byte; _], written: [written; _], history: History::default() };
        *self = Page::Stored(Box::new(contents));
    }

    fn overwrite(&mut self, range: Range<usize>) -> &mut [u8] {
        let contents = self.contents();
        range.clone().for_each(|byte| contents.written[byte / 8] |= 1 << (byte % 8));
        &mut contents.bytes[range]
    }
}

/// Cuts a span at page borders: the page, the bytes within it, and how many bytes came before.
fn pieces(offset: u64, size: usize) -> impl Iterator<Item = (usize, Range<usize>, usize)> {
    let (start, end) = (offset as usize, offset as usize + size);
    (start / PAGE..end.div_ceil(PAGE)).map(move |page| {
        let (first, last) = (start.max(page * PAGE), end.min((page + 1) * PAGE));
        (page, first - page * PAGE..last - page * PAGE, first - start)
    })
}

#[cold]
fn never_written(offset: usize, size: u64) -> Fault {
    Status::LaunchFailed
        .because(format!("reads memory never written (offset {offset} of {size} bytes)"))
}
