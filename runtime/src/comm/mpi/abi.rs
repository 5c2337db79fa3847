//! An MPI library as a table of its functions and constants: the one that is linked in, or one that a
//! host program has loaded. So one binary serves both Open MPI and the MPICH family.
//!
//! A handle is an `int` in some libraries and a pointer in others. Here it is a word, whose low bytes
//! come first in memory and in a register.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use stencilc_plan::{Diagnostic, Result};

pub type Handle = usize;
/// Room for any library's.
pub type Status = [u64; 8];
pub type Combine = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_int, *mut Handle);
type Data = *mut c_void;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[expect(non_snake_case, reason = "MPI's own names")]
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> c_int,)*
        }

        #[allow(clippy::missing_transmute_annotations, reason = "the fields have the types")]
        impl Functions {
            fn found_in(scope: Scope) -> Option<Self> {
                // SAFETY: the standard gives each its signature.
                Some(unsafe { Self { $($name: transmute(scope.find(stringify!($name))?),)* } })
            }

            #[cfg(feature = "mpi")]
            fn linked() -> Self {
                // SAFETY: as above.
                unsafe { Self { $($name: transmute(mpi::ffi::$name as *const ()),)* } }
            }
        }
    };
}

functions! {
    MPI_Init_thread(Data, Data, c_int, *mut c_int);
    MPI_Initialized(*mut c_int);
    MPI_Finalize();
    MPI_Finalized(*mut c_int);
    MPI_Abort(Handle, c_int);
    MPI_Get_library_version(*mut c_char, *mut c_int);
    MPI_Comm_test_inter(Handle, *mut c_int);
    MPI_Comm_dup(Handle, *mut Handle);
    MPI_Comm_free(*mut Handle);
    MPI_Comm_set_errhandler(Handle, Handle);
    MPI_Comm_rank(Handle, *mut c_int);
    MPI_Comm_size(Handle, *mut c_int);
    MPI_Isend(Data, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    MPI_Irecv(Data, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    MPI_Recv_init(Data, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    MPI_Recv(Data, c_int, Handle, c_int, c_int, Handle, *mut Status);
    MPI_Start(*mut Handle);
    MPI_Test(*mut Handle, *mut c_int, *mut Status);
    MPI_Cancel(*mut Handle);
    MPI_Request_free(*mut Handle);
    MPI_Iprobe(c_int, c_int, Handle, *mut c_int, *mut Status);
    MPI_Get_count(*const Status, Handle, *mut c_int);
    MPI_Ibarrier(Handle, *mut Handle);
    MPI_Op_create(Combine, c_int, *mut Handle);
    MPI_Reduce(Data, Data, c_int, Handle, Handle, c_int, Handle);
    MPI_Allreduce(Data, Data, c_int, Handle, Handle, Handle);
    MPI_Scan(Data, Data, c_int, Handle, Handle, Handle);
    MPI_Exscan(Data, Data, c_int, Handle, Handle, Handle);
    MPI_Gather(Data, c_int, Handle, Data, c_int, Handle, c_int, Handle);
    MPI_Allgather(Data, c_int, Handle, Data, c_int, Handle, Handle);
    MPI_Scatter(Data, c_int, Handle, Data, c_int, Handle, c_int, Handle);
    MPI_Alltoall(Data, c_int, Handle, Data, c_int, Handle, Handle);
    MPI_Bcast(Data, c_int, Handle, c_int, Handle);
}

pub struct Library {
    pub functions: Functions,
    pub constants: Constants,
    pub scope: Scope,
}

pub struct Constants {
    pub world: Handle,
    pub errors_are_fatal: Handle,
    /// `uint8_t`, `uint16_t`, `int32_t`, `int64_t`, `float` and `double`.
    pub types: [Handle; 6],
    /// Sum, product, minimum and maximum.
    pub operators: [Handle; 4],
    pub any_source: c_int,
    pub any_tag: c_int,
    pub thread_serialized: c_int,
    /// Where a status has its source and its tag, in `int`s.
    pub in_status: [usize; 2],
}

const MPICH: Constants = Constants {
    world: 0x4400_0000,
    errors_are_fatal: 0x5400_0000,
    types: [0x4c00_013b, 0x4c00_023c, 0x4c00_0439, 0x4c00_083a, 0x4c00_040a, 0x4c00_080b],
    operators: [0x5800_0003, 0x5800_0004, 0x5800_0002, 0x5800_0001],
    any_source: -2,
    any_tag: -1,
    thread_serialized: 2,
    in_status: [2, 3],
};
/// Words in the names of the libraries that share those.
const MPICH_FAMILY: [&str; 3] = ["MPICH", "MVAPICH", "Intel"];

/// Where symbols are looked up: a loaded library with all that it needs, or with 0 the whole process.
#[derive(Clone, Copy)]
pub struct Scope(usize);

impl Scope {
    pub fn find(self, symbol: &str) -> Option<*mut c_void> {
        let name = CString::new(symbol).ok()?;
        // SAFETY: the library is never closed, and the name ends in a zero.
        Some(unsafe { libc::dlsym(self.0 as *mut c_void, name.as_ptr()) })
            .filter(|it| !it.is_null())
    }

    /// Such a library has other constants, whoever made it.
    fn has_standard_abi(self) -> bool {
        type Ask = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let mut major = -1;
        if let Some(ask) = self.find("MPI_Abi_get_version") {
            // SAFETY: the standard gives it this signature, and MPI need not run for it.
            unsafe { transmute::<*mut c_void, Ask>(ask)(&mut major, &mut 0) };
        }
        major > 0
    }

    fn open_mpi(self) -> Option<Constants> {
        let handle = |name: &str| Some(self.find(&format!("ompi_mpi_{name}"))? as Handle);
        let handles =
            |names: &[&str]| names.iter().map(|name| handle(name)).collect::<Option<Vec<_>>>();
        Some(Constants {
            world: handle("comm_world")?,
            errors_are_fatal: handle("errors_are_fatal")?,
            types: handles(&["uint8_t", "uint16_t", "int32_t", "int64_t", "float", "double"])?
                .try_into()
                .ok()?,
            operators: handles(&["op_sum", "op_prod", "op_min", "op_max"])?.try_into().ok()?,
            any_source: -1,
            any_tag: -1,
            thread_serialized: 2,
            in_status: [0, 1],
        })
    }
}

static ADOPTED: OnceLock<Library> = OnceLock::new();

/// Nothing in a build without MPI, until one is adopted.
pub fn library() -> Option<&'static Library> {
    cfg_select! {
        feature = "mpi" => {
            static LINKED: OnceLock<Library> = OnceLock::new();
            Some(ADOPTED.get().unwrap_or_else(|| LINKED.get_or_init(Library::linked)))
        }
        _ => ADOPTED.get(),
    }
}

/// From now on, uses the MPI that this loaded library links, or else the one that the program links.
pub fn adopt(user: Option<&Path>) -> Result<&'static Library> {
    if let Some(library) = ADOPTED.get() {
        return Ok(library);
    }
    let path = user.and_then(|path| CString::new(path.as_os_str().as_bytes()).ok());
    // SAFETY: the path ends in a zero, and no code runs for a library that is loaded already.
    let open =
        |path: CString| unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let scope = Scope(path.map_or(0, |path| open(path) as usize));
    let functions = Functions::found_in(scope)
        .ok_or_else(|| Diagnostic::error("the program has not loaded an MPI library"))?;
    let name = functions.library_name();
    let is_mpich = MPICH_FAMILY.iter().any(|it| name.contains(it)) && !scope.has_standard_abi();
    let constants = scope.open_mpi().or(is_mpich.then_some(MPICH)).ok_or_else(|| {
        Diagnostic::error(format!("stencilc cannot use {name}"))
            .help("use Open MPI, or MPICH or a library with its ABI")
    })?;
    Ok(ADOPTED.get_or_init(|| Library { functions, constants, scope }))
}

impl Library {
    /// # Safety
    /// MPI runs.
    pub unsafe fn communicator(&self, fortran: c_int) -> Handle {
        type Convert = unsafe extern "C" fn(c_int) -> Handle;
        match self.scope.find("MPI_Comm_f2c").filter(|_| self.constants.world != MPICH.world) {
            // SAFETY: the standard gives it this signature.
            Some(convert) => unsafe { transmute::<*mut c_void, Convert>(convert)(fortran) },
            None => fortran as u32 as Handle,
        }
    }

    #[cfg(feature = "mpi")]
    fn linked() -> Self {
        use std::mem::offset_of;

        use mpi::ffi::*;
        // SAFETY: the constants are set before `main`.
        let constants = unsafe {
            Constants {
                world: handle(RSMPI_COMM_WORLD),
                errors_are_fatal: handle(RSMPI_ERRORS_ARE_FATAL),
                types: [
                    RSMPI_UINT8_T,
                    RSMPI_UINT16_T,
                    RSMPI_INT32_T,
                    RSMPI_INT64_T,
                    RSMPI_FLOAT,
                    RSMPI_DOUBLE,
                ]
                .map(handle),
                operators: [RSMPI_SUM, RSMPI_PROD, RSMPI_MIN, RSMPI_MAX].map(handle),
                any_source: RSMPI_ANY_SOURCE,
                any_tag: RSMPI_ANY_TAG,
                thread_serialized: RSMPI_THREAD_SERIALIZED,
                in_status: [offset_of!(MPI_Status, MPI_SOURCE), offset_of!(MPI_Status, MPI_TAG)]
                    .map(|bytes| bytes / size_of::<c_int>()),
            }
        };
        Self { functions: Functions::linked(), constants, scope: Scope(0) }
    }
}

/// One of the linked library's handles.
#[cfg(feature = "mpi")]
pub fn handle<T>(raw: T) -> Handle {
    const { assert!(size_of::<T>() <= size_of::<Handle>()) };
    let mut word: Handle = 0;
    // SAFETY: it fits, and has no padding.
    unsafe { (&raw mut word).cast::<T>().write(raw) };
    word
}

impl Functions {
    /// Such as "Open MPI v4.1.4".
    pub fn library_name(&self) -> String {
        // The longest that any library asks for.
        let mut text = vec![0_u8; 8192 + 1];
        // SAFETY: there is room, and MPI need not run for this.
        unsafe { (self.MPI_Get_library_version)(text.as_mut_ptr().cast(), &mut 0) };
        let version = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let name = version.split([',', '\n']).next().unwrap_or_default();
        name.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}
