//! Zeroed host memory, on huge pages where it is large.

use memmap2::{Advice, MmapMut};
use stencilc_plan::{ALLOCATION_ALIGNMENT, Diagnostic, Result};

use crate::device::{Memory, Span, amount};

const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// Smaller allocations come from the heap, which needs no system call.
const MAPPED: usize = 16 * PAGE;
/// Arrays that are walked together must not begin at the same place of a page, where loads wait
/// for unrelated stores, nor of a huge page, where they evict each other from the caches.
const STAGGER: usize = PAGE + 7 * ALLOCATION_ALIGNMENT;
const STAGGER_PERIOD: usize = 16;

#[derive(Default)]
pub(super) struct Allocator {
    mappings: usize,
}

impl Allocator {
    pub fn allocate(&mut self, bytes: usize) -> Result<Memory> {
        if bytes < MAPPED {
            let mut block = vec![0_u8; bytes + ALLOCATION_ALIGNMENT];
            let address = (block.as_mut_ptr() as usize).next_multiple_of(ALLOCATION_ALIGNMENT);
            return Ok(Memory { address: address as u64, bytes, _owner: Box::new(block) });
        }
        let offset = self.mappings % STAGGER_PERIOD * STAGGER;
        self.mappings += 1;
        let alignment = if bytes < HUGE_PAGE { PAGE } else { HUGE_PAGE };
        let mut map =
            MmapMut::map_anon(bytes.saturating_add(offset + alignment)).map_err(|error| {
                Diagnostic::error(format!("cannot allocate {}: {error}", amount(bytes as u64)))
            })?;
        let skipped = map.as_ptr().align_offset(alignment);
        // The ragged end stays on small pages, so that no memory is wasted. A system without huge
        // pages declines, and is only slower.
        let whole = (offset + bytes) / HUGE_PAGE * HUGE_PAGE;
        let _ = map.advise_range(Advice::HugePage, skipped, whole);
        let address = map[skipped + offset..].as_mut_ptr() as u64;
        Ok(Memory { address, bytes, _owner: Box::new(map) })
    }
}

/// Makes the system back one of `parts` equal parts of a span, with memory near this thread.
///
/// # Safety
/// The span holds zeroes, and is not in use.
pub(super) unsafe fn touch(span: &Span, part: usize, parts: usize) {
    // Parts end with huge pages, or two threads would clear the same one.
    let (start, end) = (span.address as usize, span.address as usize + span.bytes);
    let edge = |part: usize| match part {
        0 => start,
        _ => (start + span.bytes * part / parts).next_multiple_of(HUGE_PAGE).min(end),
    };
    for address in (edge(part)..edge(part + 1)).step_by(PAGE) {
        // SAFETY: the byte lies in the span, and in no other part.
        unsafe { (address as *mut u8).write_volatile(0) };
    }
}

/// Gives the system the heap's free pages, which glibc would keep.
pub(super) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it frees nothing that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}
