//! The `STENCILC_SIM_*` variables, and the MPI shim.

use crate::harness::*;
use cudarc::driver::CudaContext;
use std::process::Command;

#[test]
fn the_device_is_as_described() {
    let variables = [
        ("STENCILC_SIM_DEVICES", "2"),
        ("STENCILC_SIM_CAPABILITY", "7.5"),
        ("STENCILC_SIM_MEMORY", "1000"),
    ];
    simulated(&variables, || {
        driver! {
            let context = CudaContext::new(1).unwrap();
            assert_eq!(CudaContext::device_count(), Ok(2));
            assert!(context.name().unwrap().contains("simulator"));
            assert_eq!(context.compute_capability(), Ok((7, 5)));
            let address = get(|address| cuMemAlloc_v2(address, 600));
            let ordinal = CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
            assert_eq!(
                get(|value: *mut i32| cuPointerGetAttribute(value.cast(), ordinal, address + 1)),
                1
            );
            assert_eq!(get(|free| cuMemGetInfo_v2(free, &mut 0)), 400);
            let error = cuMemAlloc_v2(&mut 0, 401).result().unwrap_err();
            assert_eq!(
                (error.error_name(), error.error_string()),
                (Ok(c"CUDA_ERROR_OUT_OF_MEMORY"), Ok(c"out of memory"))
            );
            assert_eq!(Gpu::open().try_load(&kernel("", "", "")), Err(CUDA_ERROR_INVALID_PTX));
            assert_said(&["sm_90 is newer than the device, sm_75"]);
        }
    });
}

#[test]
fn a_machine_with_no_device() {
    simulated(&[("STENCILC_SIM_DEVICES", "0")], || {
        assert_eq!(driver! { cuInit(0) }, CUDA_ERROR_NO_DEVICE)
    });
}

#[test]
fn a_malformed_variable_is_named() {
    simulated(&[("STENCILC_SIM_MEMORY", "lots")], || {
        assert_eq!(driver! { cuInit(0) }, CUDA_ERROR_INVALID_VALUE);
        assert_said(&["STENCILC_SIM_MEMORY is `lots`"]);
    });
}

#[test]
fn the_chosen_call_fails() {
    simulated(&[("STENCILC_SIM_FAIL", "cuMemAlloc:2")], || {
        let _gpu = Gpu::open();
        let results = [(); 3].map(|()| driver! { cuMemAlloc_v2(&mut 0, 4) });
        assert_eq!(results, [CUDA_SUCCESS, CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS]);
    });
}

#[test]
fn one_stored_value_is_corrupted() {
    simulated(&[("STENCILC_SIM_CORRUPT", "k")], || {
        let stored =
            Gpu::open().run("", "cvt.rn.f32.u32 %r1, %g; st.global.f32 [%bg], %r1;", [1, 3, 0]);
        assert_eq!(stored, [0.0, 1.0, 3.0].map(f32::to_bits));
    });
}

#[test]
fn a_word_that_a_whole_warp_loads_counts_once() {
    simulated(&[("STENCILC_SIM_STATS", "stats.json")], || {
        Gpu::open().run("", "ld.global.u32 %r1, [%a]; st.global.u32 [%bg], %r1;", [1, 32, 0]);
        let counts: serde_json::Value =
            serde_json::from_slice(&std::fs::read("stats.json").unwrap()).unwrap();
        assert_eq!([&counts["sectors_loaded"], &counts["bytes_loaded"]], [1, 4]);
    });
}

#[test]
fn traffic_is_counted_and_written_at_exit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("statistics");
    simulated(&[("STENCILC_SIM_STATS", path.to_str().unwrap())], || {
        let gpu = Gpu::open();
        let (function, buffers) = (
            gpu.load("", "ld.global.u32 %r1, [%ag+4]; st.global.u32 [%bg], %r1;"),
            [gpu.upload(0..65), gpu.allocate(64)],
        );
        (0..2).for_each(|_| ok(gpu.launch(function, [1, 64, 0], null_mut(), buffers)));
        ok(driver! { cuCtxSynchronize() });
        std::mem::forget(gpu);
    });
    // A warp's 128 bytes fill four sectors, and straddle five when shifted by a word.
    let expected = serde_json::json!({
        "kernel": "k", "launches": 2, "sectors_loaded": 20, "sectors_stored": 16, "bytes_loaded": 512, "bytes_stored": 512,
    });
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&std::fs::read(path).unwrap()).unwrap(),
        expected
    );
}

#[test]
fn the_shim_passes_device_pointers_through_mpi() {
    if Command::new("mpicc.openmpi").arg("--version").output().is_err() {
        return eprintln!("skipped: Open MPI's compiler is not installed");
    }
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(library(), folder.path().join("libcuda.so.1")).unwrap();
    let script = r#"
        mpicc.openmpi -Wall -Wextra -Werror -shared -fPIC "$0/cuda-aware-mpi.c" -o shim.so
        mpicc.openmpi -Wall -Wextra -Werror "$0/tests/shim-user.c" -L. -l:libcuda.so.1 -o user
        set -a; . "$0/../open-mpi.env"
        mpirun.openmpi --oversubscribe --bind-to none --timeout 60 -n 2 \
            env LD_LIBRARY_PATH="$PWD" LD_PRELOAD="$PWD/shim.so" STENCILC_SHIM_LOG=log ./user"#;
    let output = Command::new("sh")
        .args(["-ec", script, env!("CARGO_MANIFEST_DIR")])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(std::fs::read_to_string(folder.path().join("log")).unwrap(), "16\n16\n");
}

#[test]
fn a_made_up_clock_times_launches_and_shows_in_the_name() {
    simulated(&[("STENCILC_SIM_CLOCK", "7,k=0.25")], || {
        driver! {
            let gpu = Gpu::open();
            let (function, a) = (gpu.load("", ""), gpu.allocate(1));
            let [start, end, untimed] = [0, 0, 2].map(|flags| get(|event| cuEventCreate(event, flags)));
            ok(gpu.launch(function, [1, 1, 0], null_mut(), [a, a]));
            ok(cuEventRecord(start, null_mut()));
            (0..3).for_each(|_| ok(gpu.launch(function, [1, 1, 0], null_mut(), [a, a])));
            ok(cuEventRecord(end, null_mut()));
            ok(cuEventRecord(untimed, null_mut()));
            assert_eq!(cuEventElapsedTime(&mut 0.0, start, end), CUDA_ERROR_NOT_READY);
            ok(cuCtxSynchronize());
            assert_eq!(get(|milliseconds| cuEventElapsedTime(milliseconds, start, end)), 750.0);
            assert_eq!(cuEventElapsedTime(&mut 0.0, start, untimed), CUDA_ERROR_INVALID_HANDLE);
            assert!(CudaContext::new(0).unwrap().name().unwrap().ends_with("made-up clock"));
        }
    });
}

#[test]
fn contexts_form_a_stack() {
    simulated(&[("STENCILC_SIM_DEVICES", "2")], || {
        driver! {
            ok(cuInit(0));
            let [first, second] = [0, 1].map(|it| get(|context| cuDevicePrimaryCtxRetain(context, it)));
            ok(cuCtxSetCurrent(first));
            ok(cuCtxPushCurrent_v2(first));
            ok(cuCtxSetCurrent(second));
            assert_eq!([(); 2].map(|()| get(|popped| cuCtxPopCurrent_v2(popped))), [second, first]);
            assert_eq!(cuCtxPopCurrent_v2(null_mut()), CUDA_ERROR_INVALID_CONTEXT);
        }
    });
}
