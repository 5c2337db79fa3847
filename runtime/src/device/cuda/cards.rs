//! Which GPUs this process sees, and whether they can run our kernels. A run and `doctor` both ask
//! here, so they agree.

use std::ffi::{CStr, c_int};

use cudarc::driver::sys;
use stencilc_plan::{Diagnostic, Result};

use super::driver::Context;
use super::errors::{call, check};
use super::library::{self, LIBRARY, Library};

/// CUDA 11.4, the first with every function that is called here.
const OLDEST_DRIVER: i32 = 11_040;
const OLDEST_CAPABILITY: u32 = 70;
/// From this capability on the PTX is of version 7.8, which came with CUDA 11.8.
const NEWER_CARDS: (u32, i32) = (89, 11_080);
const EMPTY_MODULE: &str =
    ".version 6.0\n.target sm_70\n.address_size 64\n.visible .entry nothing() { ret; }\n";

pub type Uuid = [u8; 16];

pub struct Card {
    /// Its number among the GPUs that this process sees.
    pub ordinal: usize,
    pub name: String,
    pub capability: u32,
    /// The same in every process, whatever its number there.
    pub(super) uuid: Uuid,
    pub(super) device: sys::CUdevice,
    driver: i32,
}

/// Such as "CUDA 12.4" for 12040.
pub fn version_name(version: i32) -> String {
    format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
}

/// Whether the machine shows any sign of a driver, be it a broken one.
pub fn has_driver() -> bool {
    !matches!(*LIBRARY, Library::Absent)
}

/// The newest CUDA that the driver serves, such as 12040 for 12.4, if that is new enough.
pub fn driver_version() -> Result<i32> {
    match &*LIBRARY {
        Library::Loaded(_) => {}
        Library::Absent => return Err(no_driver()),
        Library::Unloadable(complaint) => {
            return Err(Diagnostic::error(format!(
                "the CUDA driver cannot be loaded: {complaint}"
            ))
            .help("install it again, or add the folder of libcuda.so.1 to LD_LIBRARY_PATH"));
        }
    }
    let mut version = 0;
    // SAFETY: the result goes to a live integer.
    unsafe { call!(cuDriverGetVersion(&mut version))? };
    require_driver(version, OLDEST_DRIVER, "stencilc").map(|()| version)
}

pub(super) fn no_driver() -> Box<Diagnostic> {
    Diagnostic::error("there is no CUDA driver: libcuda.so.1 cannot be loaded")
}

fn require_driver(version: i32, oldest: i32, user: &str) -> Result<()> {
    if version >= oldest {
        return Ok(());
    }
    let [found, needed] = [version, oldest].map(version_name);
    Err(Diagnostic::error(format!("the driver serves {found}, but {user} needs {needed}"))
        .help(format!("install a driver for {needed} or later")))
}

/// The GPUs that the driver shows, which may be none.
pub fn cards() -> Result<Vec<Card>> {
    let (driver, mut count) = (driver_version()?, 0);
    // SAFETY: the result goes to a live integer.
    unsafe {
        match library::cuInit(0) {
            status if status == sys::CUresult::CUDA_ERROR_NO_DEVICE as u32 => return Ok(Vec::new()),
            status => check("cuInit", status)?,
        }
        call!(cuDeviceGetCount(&mut count))?;
    }
    (0..count).map(|ordinal| Card::ask(ordinal, driver)).collect()
}

/// Why there are no [`cards`].
pub fn none_shown() -> Box<Diagnostic> {
    Diagnostic::error("the CUDA driver finds no GPU").help(
        match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(visible) => {
                format!("CUDA_VISIBLE_DEVICES is `{visible}`: unset it, or name a GPU in it")
            }
            Err(_) => {
                "see whether `nvidia-smi` lists a GPU; on a cluster, ask the scheduler for one"
                    .into()
            }
        },
    )
}

impl Card {
    fn ask(ordinal: c_int, driver: i32) -> Result<Self> {
        use sys::CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
        };
        let (mut device, mut major, mut minor) = (0, 0, 0);
        let (mut name, mut uuid) = ([0_u8; 256], sys::CUuuid { bytes: [0; 16] });
        // SAFETY: the results go to live places, and the name leaves the last zero.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            call!(cuDeviceGetAttribute(&mut major, MAJOR, device))?;
            call!(cuDeviceGetAttribute(&mut minor, MINOR, device))?;
            // Unlike the first version, this tells the instances of a partitioned GPU apart.
            call!(cuDeviceGetUuid_v2(&mut uuid, device))?;
        }
        Ok(Self {
            ordinal: ordinal as usize,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            capability: (10 * major + minor) as u32,
            uuid: bytemuck::cast(uuid.bytes),
            device,
            driver,
        })
    }

    /// Fails if the card is too old for us, or too new for its driver.
    pub fn check(&self) -> Result<()> {
        let Self { name, capability, driver, .. } = self;
        if *capability < OLDEST_CAPABILITY {
            return Err(Diagnostic::error(format!(
                "{name} of architecture sm_{capability} is too old"
            ))
            .help(format!("stencilc needs sm_{OLDEST_CAPABILITY} or later")));
        }
        let (first, needed) = NEWER_CARDS;
        let oldest = if *capability >= first { needed } else { OLDEST_DRIVER };
        require_driver(*driver, oldest, &format!("{name} (sm_{capability})"))
    }

    /// Opens the card and has the driver compile a kernel for it. Gives the bytes that are free.
    pub fn try_out(&self) -> Result<u64> {
        let context = Context::open(self.device)?;
        context.load(EMPTY_MODULE, &[])?;
        context.free_bytes()
    }
}
