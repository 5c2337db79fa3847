//! One planted fault for each thing that the simulator claims to catch.

use crate::harness::*;
use std::os::unix::process::ExitStatusExt;

/// `a` has 64 written words and `b` 64 unwritten ones; `s` is 256 bytes of shared memory.
#[track_caller]
fn assert_faults(body: &str, [blocks, threads]: [u32; 2], status: CUresult, said: &[&str]) {
    let gpu = Gpu::open();
    let function = gpu.load(".shared .align 4 .b8 s[256]; .const .u32 c = 1;", body);
    ok(gpu.launch(
        function,
        [blocks, threads, 0],
        null_mut(),
        [gpu.upload(0..64), gpu.allocate(64)],
    ));
    assert_eq!(driver! { cuCtxSynchronize() }, status, "{body}");
    assert_eq!(driver! { cuMemAlloc_v2(&mut 0, 4) }, status, "the fault is sticky");
    assert_said(&[&["kernel k, PTX line 10, block "], said].concat());
}

#[test]
fn unknown_or_inexact_instructions_do_not_load() {
    simulated(&[], || {
        for (body, cause) in [
            ("frobnicate.b32 %r1, %r2;", "unknown instruction"),
            ("add.sideways.s32 %r1, %r2, 1;", "`.sideways`"),
            ("sqrt.approx.f32 %r1, %r2;", "`.approx`"),
            ("mul.rn.ftz.f32 %r1, %r2, %r2;", "`.ftz`"),
            ("add.f32 %r1, %r2, %r2;", "rounding modifier"),
            ("mul.f64 %d1, %d2, %d2;", "rounding modifier"),
            ("add.s64 %d1, %r2, 1;", "`%r2` has the wrong type"),
            ("add.s32 %r1, %r99, 1;", "`%r99` is not declared"),
            ("ld.param.u64 %d1, [a+4];", "within a parameter"),
        ] {
            assert_eq!(
                Gpu::open().try_load(&kernel("", "", body)),
                Err(CUDA_ERROR_INVALID_PTX),
                "{body}"
            );
            assert_said(&["kernel k, PTX line 10", cause]);
        }
        for (body, cause) in [("bra nowhere;", "no label `nowhere`"), ("// é", "outside ASCII")] {
            assert_eq!(
                Gpu::open().try_load(&kernel("", "", body)),
                Err(CUDA_ERROR_INVALID_PTX),
                "{body}"
            );
            assert_said(&[cause]);
        }
    });
}

#[test]
fn the_error_log_names_the_cause() {
    simulated(&[], || {
        let (_gpu, mut log) = (Gpu::open(), [1u8; 200]);
        let text = kernel("", "", "frobnicate;") + "\0";
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), log.len() as *mut _];
        let result = driver! {
            cuModuleLoadDataEx(
                &mut null_mut(),
                text.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        assert_eq!(result, CUDA_ERROR_INVALID_PTX);
        let log = std::ffi::CStr::from_bytes_until_nul(&log).unwrap();
        assert_eq!(log, c"kernel k, PTX line 10: `frobnicate`: unknown instruction");
    });
}

#[test]
fn access_outside_an_allocation() {
    simulated(&[], || {
        let outside = |body, threads, who| {
            assert_faults(
                body,
                [1, threads],
                CUDA_ERROR_ILLEGAL_ADDRESS,
                &[who, "outside any allocation"],
            )
        };
        outside("st.global.u32 [%bg], 1;", 65, "thread 64: global store");
        outside("ld.global.u8 %r1, [%a+-1];", 1, "offset -1");
        outside("st.shared.u32 [s+256], 1;", 1, "shared store");
        outside("ld.const.u32 %r1, [c+4];", 1, "constant load");
        outside(".local .u32 depot; st.local.u32 [depot+4], 1;", 2, "thread 0: local store");
        assert_faults("st.u32 [c], 1;", [1, 1], CUDA_ERROR_ILLEGAL_ADDRESS, &["read-only"]);

        let gpu = Gpu::open();
        let a = gpu.allocate(1);
        assert_eq!(driver! { cuMemsetD8_v2(a, 0, 5) }, CUDA_ERROR_INVALID_VALUE);
        assert_said(&["outside any allocation"]);
        ok(driver! { cuMemFree_v2(a) });
        ok(gpu.launch(gpu.load("", "st.global.u32 [%a], 1;"), [1, 1, 0], null_mut(), [a, 0]));
        assert_eq!(driver! { cuCtxSynchronize() }, CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

#[test]
fn misaligned_access() {
    simulated(&[], || {
        assert_faults(
            "ld.global.u32 %r1, [%a+2];",
            [1, 1],
            CUDA_ERROR_MISALIGNED_ADDRESS,
            &["misaligned"],
        );
        let vector = "ld.global.v2.u32 {%r1, %r2}, [%ag];";
        assert_faults(
            vector,
            [1, 2],
            CUDA_ERROR_MISALIGNED_ADDRESS,
            &["thread 1: global load of 8 bytes"],
        );
    });
}

#[test]
fn read_of_memory_never_written() {
    simulated(&[], || {
        let unwritten = |body, blocks, who| {
            assert_faults(body, [blocks, 1], CUDA_ERROR_LAUNCH_FAILED, &[who, "never written"])
        };
        unwritten("ld.global.u32 %r1, [%b];", 1, "global load");
        unwritten("st.global.u16 [%b], 1; ld.global.u32 %r1, [%b];", 1, "global load");
        unwritten("red.global.add.u32 [%b], 1;", 1, "global atomic");
        unwritten(".local .u32 depot; ld.local.u32 %r1, [depot];", 1, "local load");
        unwritten(
            "setp.eq.u32 %p1, %g, 0; @%p1 st.shared.u32 [s], 1; ld.shared.u32 %r1, [s];",
            2,
            "block 1",
        );

        let gpu = Gpu::open();
        let a = gpu.allocate(2);
        ok(driver! { cuMemsetD8_v2(a, 0, 7) });
        assert_eq!(
            driver! { cuMemcpyDtoH_v2([0u8; 8].as_mut_ptr().cast(), a, 8) },
            CUDA_ERROR_LAUNCH_FAILED
        );
        assert_said(&["never written (offset 7 of 8 bytes)"]);
    });
}

#[test]
fn conflicting_accesses() {
    simulated(&[], || {
        let conflict = |body: &str, shape, cause| {
            assert_faults(body, shape, CUDA_ERROR_LAUNCH_FAILED, &[cause])
        };
        conflict("st.global.u32 [%a], 1;", [1, 2], "thread 0 wrote it");
        conflict(
            "bar.sync 0; st.global.u32 [%a], 1; bar.sync 0;",
            [2, 1],
            "another block wrote it",
        );
        conflict(
            "ld.global.u32 %r1, [%ag+4]; st.global.u32 [%ag], %r1;",
            [1, 2],
            "thread 0 read it",
        );
        conflict(
            "st.global.u32 [%ag+4], 1; ld.global.u32 %r1, [%ag];",
            [2, 1],
            "another block wrote it",
        );
        let last_reader_writes = "ld.global.u32 %r1, [%a]; bar.sync 0; setp.eq.u32 %p1, %g, 1; @%p1 st.global.u8 [%a+3], 1;";
        conflict(last_reader_writes, [2, 1], "another block read it");
        conflict(
            &last_reader_writes.replace("bar.sync 0;", ""),
            [1, 2],
            "another thread of this block read it",
        );
        conflict(
            "red.global.add.u32 [%a], 1; ld.global.u32 %r1, [%a];",
            [1, 2],
            "atomically accessed it",
        );
        let no_barrier = "mov.u32 %r2, s; mad.lo.u32 %r3, %t, 4, %r2; st.shared.u32 [%r3], 1; ld.shared.u32 %r1, [s];";
        conflict(no_barrier, [1, 64], "thread 1: shared load");
        conflict("st.global.u32 [%a], 1; ld.global.nc.u32 %r1, [%a];", [1, 1], "ld.global.nc");
        conflict(
            "ld.global.nc.u32 %r1, [%a]; bar.sync 0; st.global.u32 [%a], 1;",
            [1, 1],
            "ld.global.nc",
        );
    });
}

#[test]
fn divergent_barriers_and_shuffles() {
    simulated(&[], || {
        let divergent = |body, cause| {
            assert_faults(
                &format!("setp.lt.u32 %p1, %t, 40; {body}"),
                [1, 64],
                CUDA_ERROR_LAUNCH_FAILED,
                &[cause],
            )
        };
        divergent("@%p1 bar.sync 0;", "divergent barrier: thread 40 has exited");
        divergent(
            "@%p1 bar.sync 0;\n@!%p1 bar.sync 0;",
            "divergent barrier: thread 40 waits at PTX line 11",
        );
        divergent(
            "@%p1 shfl.sync.down.b32 %r1, %t, 1, 31, -1; bar.sync 0;",
            "thread 32: divergent shuffle",
        );
        divergent(
            "shfl.sync.down.b32 %r1, %t, 1, 31, 0xffff;",
            "thread 16: the thread is not in its own member mask",
        );
        assert_faults("trap;", [1, 1], CUDA_ERROR_ILLEGAL_INSTRUCTION, &["trap"]);
    });
}

#[test]
fn launches_beyond_the_limits() {
    simulated(&[], || {
        let gpu = Gpu::open();
        for (bounds, shape, cause) in [
            ("", [1, 1025, 0], "a block of [1025, 1, 1]"),
            ("", [0, 1, 0], "a grid of [0, 1, 1]"),
            ("", [1 << 31, 1, 0], "a grid of [2147483648, 1, 1]"),
            ("", [1, 1, 49153], "dynamic shared memory"),
            (".maxntid 256, 1, 1", [1, 257, 0], "limit of 256 threads"),
            (".reqntid 64", [1, 32, 0], ".reqntid"),
        ] {
            let function = gpu.try_load(&kernel("", bounds, "")).unwrap();
            assert_eq!(gpu.launch(function, shape, null_mut(), [0, 0]), CUDA_ERROR_INVALID_VALUE);
            assert_said(&["kernel k", cause]);
        }
        let (function, limit) = (
            gpu.load("", ""),
            CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        );
        ok(driver! { cuFuncSetAttribute(function, limit, 49153) });
        assert_eq!(get(|value| driver! { cuFuncGetAttribute(value, limit, function) }), 49153);
        ok(gpu.launch(function, [1, 1024, 49153], null_mut(), [0, 0]));
    });
}

#[test]
fn the_host_cannot_dereference_a_device_pointer() {
    let (status, output) = in_child(&[], || {
        let gpu = Gpu::open();
        let pointer = gpu.upload([7]) as *const u32;
        println!("about to read");
        // SAFETY: none; this child process is meant to crash here.
        println!("read {}", unsafe { pointer.read_volatile() });
    });
    assert!(output.contains("about to read") && status.signal() == Some(11), "{status}\n{output}");
}

#[test]
fn calls_need_a_current_context() {
    simulated(&[], || {
        assert_eq!(driver! { cuMemAlloc_v2(&mut 0, 4) }, CUDA_ERROR_NOT_INITIALIZED);
        assert_said(&["cuInit"]);
        let _gpu = Gpu::open();
        let elsewhere = std::thread::spawn(|| driver! { cuMemAlloc_v2(&mut 0, 4) });
        assert_eq!(elsewhere.join().unwrap(), CUDA_ERROR_INVALID_CONTEXT);
        assert_said(&["cuMemAlloc_v2", "no current context"]);
    });
}
