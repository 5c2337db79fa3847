//! Runs a test in a process of its own that finds the simulator as its driver.

pub use cudarc::driver::sys::cudaError_enum::*;
pub use cudarc::driver::sys::*;
use std::ffi::{CString, c_void};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
pub use std::ptr::null_mut;

const STDERR_FILE: &str = "SIMULATOR_TEST_STDERR";

pub fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libstencilc_simulator.so")
}

/// Starts this test again as a child, and there runs `body` and exits.
pub fn in_child(variables: &[(&str, &str)], body: impl FnOnce()) -> (ExitStatus, String) {
    if std::env::var_os(STDERR_FILE).is_some() {
        body();
        println!("the child finished");
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(library(), folder.path().join("libcuda.so")).unwrap();
    let stderr = folder.path().join("stderr");
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .current_dir(&folder)
        .env("LD_LIBRARY_PATH", folder.path())
        .env(STDERR_FILE, &stderr)
        .envs(variables.iter().copied())
        .stderr(std::fs::File::options().create(true).append(true).open(&stderr).unwrap())
        .output()
        .unwrap();
    (
        output.status,
        String::from_utf8(output.stdout).unwrap() + &std::fs::read_to_string(stderr).unwrap(),
    )
}

pub fn simulated(variables: &[(&str, &str)], body: impl FnOnce()) {
    let (status, output) = in_child(variables, body);
    assert!(status.success() && output.contains("the child finished"), "{status}\n{output}");
}

/// Checks that the simulator printed exactly one line since the last check, and what it says.
#[track_caller]
pub fn assert_said(fragments: &[&str]) {
    let path = std::env::var_os(STDERR_FILE).unwrap();
    let said = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, "").unwrap();
    assert!(
        said.lines().count() == 1 && fragments.iter().all(|part| said.contains(part)),
        "{fragments:?} in: {said}"
    );
}

#[track_caller]
pub fn ok(result: CUresult) {
    assert_eq!(result, CUDA_SUCCESS);
}

/// The value that a successful call leaves behind its pointer.
#[track_caller]
pub fn get<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = std::mem::MaybeUninit::zeroed();
    ok(call(value.as_mut_ptr()));
    // SAFETY: results are numbers or pointers, for which any bits are valid.
    unsafe { value.assume_init() }
}

/// A kernel `k(a, b)` whose body starts on line 10. `%t` is the thread in the block and `%g` in the
/// grid; `%a` and `%b` are the parameters, and `%ag` and `%bg` the addresses of their `%g`th words.
pub fn kernel(declarations: &str, bounds: &str, body: &str) -> String {
    format!(
        ".version 7.8
        .target sm_90
        .address_size 64
        {declarations}
        .visible .entry k(.param .u64 a, .param .u64 b) {bounds} {{
        .reg .pred %p<4>; .reg .b16 %h<5>; .reg .b32 %r<8>, %t, %g; .reg .b64 %d<5>, %a, %b, %ag, %bg;
        ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; mov.u32 %t, %tid.x;
        mov.u32 %r0, %ctaid.x; mov.u32 %g, %ntid.x; mad.lo.u32 %g, %g, %r0, %t;
        mad.wide.u32 %ag, %g, 4, %a; mad.wide.u32 %bg, %g, 4, %b;
        {body}
        ret; }}"
    )
}

/// The primary context of device 0, current on this thread.
pub struct Gpu;

impl Gpu {
    pub fn open() -> Gpu {
        driver! {
            ok(cuInit(0));
            ok(cuCtxSetCurrent(get(|context| cuDevicePrimaryCtxRetain(context, 0))));
        }
        Gpu
    }

    pub fn try_load(&self, ptx: &str) -> Result<CUfunction, CUresult> {
        let (text, mut module) = (CString::new(ptx).unwrap(), null_mut());
        match driver! { cuModuleLoadData(&mut module, text.as_ptr().cast()) } {
            CUDA_SUCCESS => {
                Ok(get(|function| driver! { cuModuleGetFunction(function, module, c"k".as_ptr()) }))
            }
            error => Err(error),
        }
    }

    pub fn load(&self, declarations: &str, body: &str) -> CUfunction {
        self.try_load(&kernel(declarations, "", body)).expect(body)
    }

    pub fn allocate(&self, words: usize) -> u64 {
        get(|address| driver! { cuMemAlloc_v2(address, 4 * words) })
    }

    pub fn upload(&self, words: impl IntoIterator<Item = u32>) -> u64 {
        let words: Vec<u32> = words.into_iter().collect();
        let address = self.allocate(words.len());
        driver! {
            ok(cuMemcpyHtoD_v2(address, words.as_ptr().cast(), 4 * words.len()));
            ok(cuStreamSynchronize(null_mut()));
        }
        address
    }

    pub fn download(&self, address: u64, words: usize) -> Vec<u32> {
        let mut host = vec![0; words];
        ok(driver! { cuMemcpyDtoH_v2(host.as_mut_ptr().cast(), address, 4 * words) });
        host
    }

    pub fn stream(&self) -> CUstream {
        get(|stream| driver! { cuStreamCreate(stream, 1) })
    }

    /// `shape` is the blocks, the threads and the bytes of dynamic shared memory.
    pub fn launch(
        &self,
        function: CUfunction,
        shape: [u32; 3],
        stream: CUstream,
        mut arguments: [u64; 2],
    ) -> CUresult {
        let mut pointers =
            arguments.each_mut().map(|argument| (&raw mut *argument).cast::<c_void>());
        let [blocks, threads, shared] = shape;
        driver! {
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                stream,
                pointers.as_mut_ptr(),
                null_mut(),
            )
        }
    }

    /// Runs a body with `a` holding 0, 1, 2... and `b` zeros, a word for each thread, and returns `b`.
    pub fn run(&self, declarations: &str, body: &str, shape: [u32; 3]) -> Vec<u32> {
        let words = shape[0] * shape[1];
        let (a, b) = (self.upload(0..words), self.upload((0..words).map(|_| 0)));
        ok(self.launch(self.load(declarations, body), shape, null_mut(), [a, b]));
        self.download(b, words as usize)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        driver! { cuDevicePrimaryCtxRelease_v2(0) };
    }
}
