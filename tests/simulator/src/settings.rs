//! The `STENCILC_SIM_*` variables, read once, and the limits of the device that they describe.

use std::path::PathBuf;

pub const MAX_BLOCK_THREADS: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_CONSTANT_BYTES: u64 = 64 << 10;
/// A kernel must ask for more than this through `cuFuncSetAttribute`.
pub const DEFAULT_SHARED_BYTES: u64 = 48 << 10;

pub struct Settings {
    pub statistics: Option<PathBuf>,
    pub calls: Option<PathBuf>,
    /// An entry point, and which of its calls fails, counting from 1.
    pub failing_call: Option<(String, u64)>,
    /// An entry point, and the kernels for which it always fails.
    pub refusal: Option<(String, Vec<String>)>,
    pub clock: Option<MadeUpClock>,
    pub memory: u64,
    pub devices: u8,
    /// How many of the node's devices come before the first that this process sees.
    pub hidden_devices: u8,
    /// Major times ten plus minor, as in `sm_90`.
    pub capability: u32,
    /// The newest CUDA that the driver serves, counted likewise.
    pub driver: u32,
    pub corrupt_kernel: Option<String>,
}

/// The seconds that a launch is said to take.
pub struct MadeUpClock {
    usual: f64,
    by_kernel: Vec<(String, f64)>,
}

impl MadeUpClock {
    fn parse(text: &str) -> Option<Self> {
        let seconds = |text: &str| text.parse().ok().filter(|&it: &f64| it.is_finite() && it > 0.0);
        let mut parts = text.split(',');
        let usual = seconds(parts.next()?)?;
        let by_kernel = parts.map(|part| {
            let (kernel, time) = part.split_once('=')?;
            Some((kernel.to_owned(), seconds(time)?))
        });
        Some(Self { usual, by_kernel: by_kernel.collect::<Option<_>>()? })
    }

    pub fn seconds(&self, kernel: &str) -> f64 {
        self.by_kernel.iter().find(|(name, _)| name == kernel).map_or(self.usual, |&(_, time)| time)
    }
}

impl Settings {
    pub fn from_environment() -> Result<Settings, String> {
        Ok(Settings {
            statistics: std::env::var_os("STENCILC_SIM_STATS").map(PathBuf::from),
            calls: std::env::var_os("STENCILC_SIM_CALLS").map(PathBuf::from),
            failing_call: read("STENCILC_SIM_FAIL", "cuName:N", |text| {
                let (name, call) = text.split_once(':')?;
                Some((name.to_owned(), call.parse().ok().filter(|&call| call > 0)?))
            })?,
            refusal: read("STENCILC_SIM_REFUSE", "cuName:KERNEL[,KERNEL]...", |text| {
                let (name, kernels) = text.split_once(':')?;
                let is_known = ["cuModuleLoadDataEx", "cuLaunchKernel"].contains(&name);
                is_known.then(|| (name.to_owned(), kernels.split(',').map(Into::into).collect()))
            })?,
            clock: read("STENCILC_SIM_CLOCK", "SECONDS[,KERNEL=SECONDS]...", MadeUpClock::parse)?,
            hidden_devices: read("STENCILC_SIM_HIDDEN", "0 to 255", |text| text.parse().ok())?
                .unwrap_or(0),
            memory: read("STENCILC_SIM_MEMORY", "a number of bytes", |text| text.parse().ok())?
                .unwrap_or(80 << 30),
            devices: read("STENCILC_SIM_DEVICES", "0 to 16", |text| {
                text.parse().ok().filter(|&count| count <= 16)
            })?
            .unwrap_or(1),
            capability: read("STENCILC_SIM_CAPABILITY", "MAJOR.MINOR", version)?.unwrap_or(90),
            driver: read("STENCILC_SIM_DRIVER", "MAJOR.MINOR", version)?.unwrap_or(129),
            corrupt_kernel: std::env::var("STENCILC_SIM_CORRUPT").ok(),
        })
    }

    pub fn refuses(&self, entry: &str, kernel: &str) -> bool {
        let names_it = |kernels: &[String]| kernels.iter().any(|name| name == kernel);
        self.refusal.as_ref().is_some_and(|(name, kernels)| name == entry && names_it(kernels))
    }

    /// The newest PTX that the driver compiles, by the release history in the PTX ISA.
    pub fn newest_ptx(&self) -> u32 {
        match self.driver {
            ..100 => 60 + self.driver.saturating_sub(90),
            100..110 => 63 + self.driver - 100,
            110..126 => self.driver - 40,
            126..130 => self.driver - 41,
            _ => self.driver - 40,
        }
    }

    /// The most shared memory that a block can ask for.
    pub fn max_shared_bytes(&self) -> u64 {
        let kibibytes = match self.capability {
            ..70 => 48,
            70..75 => 96,
            75 => 64,
            80 | 87 => 163,
            90..120 => 227,
            _ => 99,
        };
        kibibytes << 10
    }
}

/// 78 for "7.8".
pub fn version(text: &str) -> Option<u32> {
    let (major, minor) = text.split_once('.')?;
    let minor = minor.parse().ok().filter(|&minor: &u32| minor < 10)?;
    Some(u32::from(major.parse::<u8>().ok()?) * 10 + minor)
}

/// All the parameters of a kernel, in a module of this PTX version.
pub fn max_parameter_bytes(ptx: u32) -> usize {
    if ptx < 81 { 4096 } else { 32764 }
}

fn read<T>(name: &str, form: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
    let text = std::env::var(name).ok();
    text.map(|text| parse(&text).ok_or_else(|| format!("{name} is `{text}`; expected {form}")))
        .transpose()
}
