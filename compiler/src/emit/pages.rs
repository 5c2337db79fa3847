//! Takes LLVM's code out of the process's resident memory, which batch systems add up over all ranks.

use std::ffi::{c_int, c_void};

use inkwell::llvm_sys::core::LLVMContextCreate;

/// The system keeps the pages cached, and maps them again when the next kernel is compiled.
pub fn release_llvm() {
    // SAFETY: the callback has the signature asked for, and needs no data.
    unsafe { libc::dl_iterate_phdr(Some(release_if_llvm), std::ptr::null_mut()) };
}

/// # Safety
/// `object` is the loader's description of a library or program.
unsafe extern "C" fn release_if_llvm(
    object: *mut libc::dl_phdr_info,
    _: usize,
    _: *mut c_void,
) -> c_int {
    // SAFETY: passed on to the caller. `sysconf` only looks up a number.
    let (base, headers, page) = unsafe {
        let headers = std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
        ((*object).dlpi_addr, headers, libc::sysconf(libc::_SC_PAGESIZE) as u64)
    };
    let unwritten =
        headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0);
    let segments = unwritten.map(|it| base + it.p_vaddr..base + it.p_vaddr + it.p_memsz);
    let is_llvm = segments.clone().any(|it| it.contains(&(LLVMContextCreate as *const () as u64)));
    for segment in segments.filter(|_| is_llvm) {
        let (start, end) = (segment.start.next_multiple_of(page), segment.end / page * page);
        // SAFETY: these pages are the file's own, so they come back unchanged.
        unsafe {
            libc::madvise(start as _, end.saturating_sub(start) as usize, libc::MADV_DONTNEED)
        };
    }
    is_llvm.into()
}
