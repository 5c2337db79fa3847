//! A file driver for HDF5 that makes a change a transaction. By itself HDF5 may leave a file unreadable
//! if the disk fills up or the process is killed.
//!
//! Invariant: until the commit, only values and bytes beyond the file's end reach it. The commit goes in
//! an order in which all earlier records stay readable. HDF5 never sees a write fail.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use hdf5::plist::FileAccess;
use hdf5::sync::sync;
use hdf5_sys::h5f::{H5F_ACC_RDWR, H5F_ACC_TRUNC, H5F_mem_t, H5Fcreate, H5Fopen};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{H5Pget_driver_info, H5Pset_driver};
use itertools::Itertools;

use crate::files::dataset::Mark;
use crate::files::drafts::drafts;
use crate::files::paths::open_unprotected;
use crate::files::writing::close;

/// Arrays' headers that lie this near each other change in one write, and so get their record together.
const NEAR_BYTES: u64 = 16 << 10;

pub struct Transaction {
    file: File,
    /// The file's, at the start.
    first_length: u64,
    /// As HDF5 sees it, and how far HDF5 has allocated.
    length: u64,
    allocated: u64,
    /// What waits to be written, each with its offset. A later one wins.
    patches: Vec<(u64, Vec<u8>)>,
    /// All but values that HDF5 has read or written.
    touched: Vec<Range<u64>>,
    failure: Option<io::Error>,
}

impl Transaction {
    pub fn begin(path: &Path, back_to: Option<&Mark>) -> io::Result<Rc<RefCell<Self>>> {
        open_unprotected(path)?;
        let file = File::options().read(true).write(true).open(path)?;
        let first_length = file.metadata()?.len();
        let Mark { length, blocks } =
            back_to.cloned().unwrap_or(Mark { length: first_length, blocks: Vec::new() });
        if first_length < length
            || blocks.iter().any(|it| it.0.saturating_add(it.1.len() as u64) > length)
        {
            return Err(io::Error::other(format!(
                "it has {first_length} bytes, but had {length} at the checkpoint"
            )));
        }
        Ok(Rc::new(RefCell::new(Self {
            file,
            first_length,
            length,
            allocated: 0,
            patches: blocks,
            touched: Vec::new(),
            failure: None,
        })))
    }

    pub fn check(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// After HDF5 has closed the file.
    pub fn commit(&mut self) -> io::Result<Mark> {
        self.check()?;
        let mut changed =
            self.patches.iter().map(|it| it.0..it.0 + it.1.len() as u64).unique().collect_vec();
        changed.sort_by_key(|it| it.start);
        let mut blocks = Vec::new();
        for range in changed {
            blocks.push((range.start, self.bytes(range)?));
        }
        // The superblock admits the new bytes. Then a tree's nodes learn of them, from the root down.
        let (mut first, headers): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|it| it.0 == 0 || it.1.starts_with(b"TREE"));
        first.sort_by_key(|it| (it.0 != 0, Reverse(it.1.get(5).copied())));
        let headers = headers.into_iter().map(|it| it.0..it.0 + it.1.len() as u64);
        for range in headers.coalesce(|a, b| {
            if b.start < a.end + NEAR_BYTES { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) }
        }) {
            first.push((range.start, self.bytes(range)?));
        }
        let touched = self
            .touched
            .iter()
            .map(|it| it.start..it.end.min(self.length))
            .filter(|it| !it.is_empty())
            .unique();
        let blocks =
            touched.map(|it| Ok((it.start, self.bytes(it)?))).collect::<io::Result<_>>()?;

        let _undisturbed = drafts();
        self.file.set_len(self.length.max(self.first_length))?;
        self.first_length = self.length.max(self.first_length);
        first.iter().try_for_each(|(offset, bytes)| self.file.write_all_at(bytes, *offset))?;
        self.file.set_len(self.length)?;
        self.first_length = self.length;
        close(self.file.try_clone()?).map(|()| Mark { length: self.length, blocks })
    }

    fn bytes(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read(range.start, &mut bytes).map(|()| bytes)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let present =
            self.file.metadata()?.len().saturating_sub(offset).min(bytes.len() as u64) as usize;
        self.file.read_exact_at(&mut bytes[..present], offset)?;
        bytes[present..].fill(0);
        for (at, patch) in &self.patches {
            let (start, end) =
                (offset.max(*at), (offset + bytes.len() as u64).min(at + patch.len() as u64));
            if start < end {
                bytes[(start - offset) as usize..(end - offset) as usize]
                    .copy_from_slice(&patch[(start - at) as usize..(end - at) as usize]);
            }
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8], are_values: bool) {
        let is_direct = are_values || offset >= self.first_length;
        self.length = self.length.max(offset + bytes.len() as u64);
        if is_direct && self.failure.is_none() {
            self.failure = self.file.write_all_at(bytes, offset).err();
        }
        if !are_values && (!is_direct || self.failure.is_some()) {
            self.patches.push((offset, bytes.to_vec()));
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|it| it.len() > self.first_length) {
            // The first failure is the one to report.
            let _ = self.file.set_len(self.first_length);
        }
    }
}

/// Opens the file through the driver, or makes an empty one a new file.
pub fn open(transaction: &Rc<RefCell<Transaction>>) -> hdf5::Result<hdf5::File> {
    let (access, is_new) = (FileAccess::try_new()?, transaction.borrow().length == 0);
    let creation = hdf5::plist::FileCreate::build().obj_track_times(false).finish()?;
    let info = std::ptr::from_ref(transaction);
    // SAFETY: HDF5 copies the pointer, which the driver follows only while the file is being opened.
    sync(|| unsafe {
        hdf5::h5check(H5Pset_driver(access.id(), *DRIVER, std::ptr::from_ref(&info).cast()))?;
        let name = c"the file".as_ptr();
        let id = if is_new {
            H5Fcreate(name, H5F_ACC_TRUNC, creation.id(), access.id())
        } else {
            H5Fopen(name, H5F_ACC_RDWR, access.id())
        };
        hdf5::from_id(hdf5::h5check(id)?)
    })
}

/// `H5FD_class_t` of version 1. The bindings have an older one.
#[repr(C)]
struct Class {
    version: c_uint,
    value: c_int,
    name: *const c_char,
    most_bytes: u64,
    close_degree: c_int,
    superblock_functions: [usize; 4],
    info_bytes: usize,
    list_functions: [usize; 6],
    open: unsafe extern "C" fn(*const c_char, c_uint, hid_t, u64) -> *mut Handle,
    close: unsafe extern "C" fn(*mut Handle) -> c_int,
    query_functions: [usize; 5],
    get_allocated: extern "C" fn(&Handle, H5F_mem_t) -> u64,
    set_allocated: extern "C" fn(&Handle, H5F_mem_t, u64) -> c_int,
    get_length: extern "C" fn(&Handle, H5F_mem_t) -> u64,
    get_handle: usize,
    read: unsafe extern "C" fn(&Handle, H5F_mem_t, hid_t, u64, usize, *mut c_void) -> c_int,
    write: unsafe extern "C" fn(&Handle, H5F_mem_t, hid_t, u64, usize, *const c_void) -> c_int,
    vector_functions: [usize; 5],
    truncate: extern "C" fn(&Handle, hid_t, bool) -> c_int,
    lock_functions: [usize; 4],
    free_lists: [H5F_mem_t; 7],
}

#[repr(C)]
struct Handle {
    /// Room for `H5FD_t`, which HDF5 fills in.
    public: std::cell::UnsafeCell<[u64; 32]>,
    transaction: Rc<RefCell<Transaction>>,
}

static DRIVER: LazyLock<hid_t> = LazyLock::new(|| {
    const WEAK_CLOSE: c_int = 1;
    // HDF5 leaves the numbers from 256 to 511 to drivers without a registered one.
    let class = Class {
        version: 1,
        value: 511,
        name: c"stencilc".as_ptr(),
        most_bytes: i64::MAX as u64,
        close_degree: WEAK_CLOSE,
        superblock_functions: [0; _],
        info_bytes: size_of::<usize>(),
        list_functions: [0; _],
        open: on_open,
        close: on_close,
        query_functions: [0; _],
        get_allocated,
        set_allocated,
        get_length,
        get_handle: 0,
        read: on_read,
        write: on_write,
        vector_functions: [0; _],
        truncate: on_truncate,
        lock_functions: [0; _],
        free_lists: hdf5_sys::h5fd::H5FD_FLMAP_DICHOTOMY,
    };
    // SAFETY: HDF5 checks the version, and copies the class.
    sync(|| unsafe { hdf5_sys::h5fd::H5FDregister(std::ptr::from_ref(&class).cast()) })
});

unsafe extern "C" fn on_open(_: *const c_char, _: c_uint, access: hid_t, _: u64) -> *mut Handle {
    // SAFETY: see `open`.
    let transaction =
        unsafe { &**H5Pget_driver_info(access).cast::<*const Rc<RefCell<Transaction>>>() };
    Box::into_raw(Box::new(Handle { public: [0; _].into(), transaction: Rc::clone(transaction) }))
}

unsafe extern "C" fn on_close(handle: *mut Handle) -> c_int {
    // SAFETY: it comes from `on_open`, and is closed once.
    drop(unsafe { Box::from_raw(handle) });
    0
}

extern "C" fn get_allocated(handle: &Handle, _: H5F_mem_t) -> u64 {
    handle.transaction.borrow().allocated
}

extern "C" fn set_allocated(handle: &Handle, _: H5F_mem_t, end: u64) -> c_int {
    handle.transaction.borrow_mut().allocated = end;
    0
}

extern "C" fn get_length(handle: &Handle, _: H5F_mem_t) -> u64 {
    handle.transaction.borrow().length
}

extern "C" fn on_truncate(handle: &Handle, _: hid_t, _: bool) -> c_int {
    let transaction = &mut *handle.transaction.borrow_mut();
    transaction.length = transaction.allocated;
    0
}

unsafe extern "C" fn on_read(
    handle: &Handle,
    kind: H5F_mem_t,
    _: hid_t,
    offset: u64,
    size: usize,
    to: *mut c_void,
) -> c_int {
    let transaction = &mut *handle.transaction.borrow_mut();
    transaction
        .touched
        .extend((kind != H5F_mem_t::H5FD_MEM_DRAW).then_some(offset..offset + size as u64));
    // SAFETY: HDF5 has that much room there.
    let read = transaction.read(offset, unsafe { std::slice::from_raw_parts_mut(to.cast(), size) });
    read.map_or(-1, |()| 0)
}

unsafe extern "C" fn on_write(
    handle: &Handle,
    kind: H5F_mem_t,
    _: hid_t,
    offset: u64,
    size: usize,
    from: *const c_void,
) -> c_int {
    let (transaction, are_values) =
        (&mut *handle.transaction.borrow_mut(), kind == H5F_mem_t::H5FD_MEM_DRAW);
    transaction.touched.extend((!are_values).then_some(offset..offset + size as u64));
    // SAFETY: HDF5 has that many bytes there.
    transaction.write(offset, unsafe { std::slice::from_raw_parts(from.cast(), size) }, are_values);
    0
}
