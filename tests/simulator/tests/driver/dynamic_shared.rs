//! Dynamic shared memory, up to the limit of each compute capability.

use crate::harness::*;

const LIMIT: CUfunction_attribute =
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

fn check(capability: &str, kibibytes: u32) {
    simulated(&[("STENCILC_SIM_CAPABILITY", capability)], || {
        // The 16 static bytes count against the limit.
        let (gpu, bytes) = (Gpu::open(), (kibibytes << 10) - 16);
        let declarations = ".extern .shared .align 16 .b8 s[]; .shared .align 4 .b8 fixed[16];";
        let last = bytes - 4;
        let body = format!(
            "st.shared.u32 [s+{last}], 7; st.shared.u32 [fixed], 8;
             ld.shared.u32 %r1, [s+{last}]; st.global.u32 [%b], %r1;"
        );
        let function = gpu.try_load(&kernel(declarations, "", &body).replace("sm_90", "sm_70"));
        let (function, b) = (function.unwrap(), gpu.allocate(1));
        let launch = |bytes| gpu.launch(function, [1, 1, bytes], null_mut(), [0, b]);

        assert_eq!(launch(bytes), CUDA_ERROR_INVALID_VALUE);
        assert_said(&["beyond the limit of 49136"]);
        let too_much = driver! { cuFuncSetAttribute(function, LIMIT, bytes as i32 + 1) };
        assert_eq!(too_much, CUDA_ERROR_INVALID_VALUE);
        assert_said(&["cannot be"]);
        ok(driver! { cuFuncSetAttribute(function, LIMIT, bytes as i32) });
        ok(launch(bytes));
        assert_eq!(gpu.download(b, 1), [7]);

        ok(launch(bytes - 1));
        assert_eq!(driver! { cuCtxSynchronize() }, CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_said(&["shared store", "outside any allocation"]);
    });
}

macro_rules! limits {
    ($($name:ident: $capability:literal, $kibibytes:literal;)*) => {
        $(#[test] fn $name() { check($capability, $kibibytes) })*
    };
}

limits! {
    sm_70_has_96_kib: "7.0", 96;
    sm_75_has_64_kib: "7.5", 64;
    sm_80_has_163_kib: "8.0", 163;
    sm_86_has_99_kib: "8.6", 99;
    sm_89_has_99_kib: "8.9", 99;
    sm_90_has_227_kib: "9.0", 227;
    sm_120_has_99_kib: "12.0", 99;
}
