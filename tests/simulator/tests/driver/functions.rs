//! Device functions and their calls.

use crate::harness::*;

const HEAD: &str = ".func (.param .b32 y) f(.param .b32 x)";
/// Sets `%r1` to `f(%r1)`, as LLVM writes it.
const CALL: &str = "{ .param .b32 param0; st.param.b32 [param0+0], %r1; .param .b32 retval0; \
    call.uni (retval0), f, (param0); ld.param.b32 %r1, [retval0+0]; }";
const TRIANGLE: &str = "mov.u32 %r2, %r1; mov.u32 %r1, 0; \
    top: setp.eq.u32 %p1, %r2, 0; @%p1 bra end; add.u32 %r1, %r1, %r2; sub.u32 %r2, %r2, 1; bra top; end:";

/// The function `f`, whose body maps `%r1` to `%r1`.
fn function(body: &str) -> String {
    format!(
        "{HEAD} {{ .reg .pred %p<2>; .reg .b32 %r<3>; ld.param.u32 %r1, [x]; {body} \
         st.param.b32 [y+0], %r1; ret; }}"
    )
}

#[test]
fn lanes_call_from_different_places_and_keep_their_registers() {
    simulated(&[], || {
        let body = format!(
            "mov.u32 %r1, %t; mov.u32 %r2, 1000; setp.lt.u32 %p1, %t, 9; @!%p1 bra once; {CALL}
             once: bar.sync 0; {CALL} add.u32 %r1, %r1, %r2; st.global.u32 [%bg], %r1;"
        );
        let triangle = |n: u32| n * (n + 1) / 2;
        let expected =
            (0..90).map(|g| g % 45).map(|t| triangle(if t < 9 { triangle(t) } else { t }) + 1000);
        let actual = Gpu::open().run(&function(TRIANGLE), &body, [2, 45, 0]);
        assert_eq!(actual, Vec::from_iter(expected));
    });
}

#[test]
fn a_function_may_follow_its_caller_and_call_another() {
    simulated(&[], || {
        let store =
            ".func store(.param .b64 to, .param .f32 value) { .reg .b64 %d; .reg .b32 %r<3>;
            ld.param.u64 %d, [to]; ld.param.s8 %r1, [value]; mov.u32 %r2, %tid.x;
            add.s32 %r1, %r1, %r2; st.global.u32 [%d], %r1; }";
        let inner = "{ .reg .b64 %d; .param .b64 p; .param .b32 q; ld.global.u64 %d, [out];
            mov.u32 %r2, %tid.x; mad.wide.u32 %d, %r2, 4, %d; st.param.b64 [p], %d; st.param.b32 [q], %r1;
            setp.ne.u32 %p1, %r2, 1; @%p1 call store, (p, q); }";
        let body = format!(
            "setp.eq.u32 %p1, %t, 0; @%p1 st.global.u64 [out], %b; bar.sync 0; mov.u32 %r1, 0x1fe; {CALL}"
        );
        let text =
            kernel(&format!(".global .u64 out; {HEAD};"), "", &body) + store + &function(inner);
        let gpu = Gpu::open();
        let b = gpu.upload([9; 4]);
        ok(gpu.launch(gpu.try_load(&text).unwrap(), [1, 4, 0], null_mut(), [0, b]));
        assert_eq!(gpu.download(b, 4), [-2i32 as u32, 9, 0, 1]);
    });
}

#[test]
fn a_fault_in_a_function_names_its_line_and_thread() {
    simulated(&[], || {
        for (body, status, cause) in [
            (
                "@%p1 ld.const.u32 %r1, [c+4];".to_owned(),
                CUDA_ERROR_ILLEGAL_ADDRESS,
                "constant load",
            ),
            (format!("@!%p1 ret; {CALL}"), CUDA_ERROR_NOT_SUPPORTED, "`f` recurses"),
        ] {
            let function = function(&format!("setp.eq.u32 %p1, %r1, 35; {body}"));
            let (gpu, declarations) = (Gpu::open(), format!(".const .u32 c; {HEAD}; {function}"));
            let kernel = gpu.load(&declarations, &format!("mov.u32 %r1, %t; {CALL}"));
            ok(gpu.launch(kernel, [1, 64, 0], null_mut(), [0, 0]));
            assert_eq!(driver! { cuCtxSynchronize() }, status);
            assert_said(&["kernel k, PTX line 4, block 0, thread 35", cause]);
        }
    });
}

#[test]
fn wrong_or_unsupported_functions_do_not_load() {
    simulated(&[], || {
        let (f, shared) = (function(""), function("ld.shared.u32 %r1, [s];"));
        for (declarations, body, cause) in [
            (String::new(), CALL, "`f` is not declared"),
            (format!("{HEAD};"), CALL, "nothing defines the function `f`"),
            (format!(".extern {HEAD};"), CALL, "an external symbol"),
            (f.repeat(2), CALL, "`f` is defined twice"),
            (format!(".func f(); {f}"), CALL, "declared with other parameters"),
            (f.clone(), "call f;", "expected 1 parameters, found 0"),
            (f.clone(), &CALL.replace(".b32 param0", ".b64 param0"), "not a parameter of 32 bits"),
            (f.clone(), &CALL.replace("retval0+0", "retval0+4"), "at the start of `retval0`"),
            (f.clone(), "st.param.u64 [a], %a;", "expected a parameter of a call"),
            (".func g(.param .align 8 .b8 pair[16]);".into(), "", "only scalars"),
            (
                function("bar.sync 0;"),
                CALL,
                "function f, PTX line 4: `bar.sync`: it is not supported",
            ),
            (function(".local .u32 depot;"), CALL, "local memory is not supported"),
            (format!(".shared .u32 s; {shared}"), CALL, "shared memory is not supported"),
        ] {
            let loaded = Gpu::open().try_load(&kernel(&declarations, "", body));
            assert_eq!(loaded, Err(CUDA_ERROR_INVALID_PTX), "{cause}");
            assert_said(&[cause]);
        }
    });
}
