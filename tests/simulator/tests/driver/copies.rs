//! `cp.async`: what it moves, when that may be read, and each way to misuse it.

use crate::harness::*;

const RING: &str = ".extern .shared .align 16 .b8 s[];";
const RING_BYTES: u32 = 1024;
const WORDS: u32 = 256;

/// `%own` is the address of the thread's word of `s`, and `%other` that of a thread in the next warp.
/// `COPY` fills the former from `%ag`.
fn expand(body: &str) -> String {
    let body = body
        .replace("COPY", "cp.async.ca.shared.global [%own], [%ag], 4")
        .replace("COMMIT", "cp.async.commit_group")
        .replace("WAIT", "cp.async.wait_all");
    format!(
        ".reg .b32 %own, %other; mov.u32 %own, s; mad.lo.u32 %own, %t, 4, %own; \
         xor.b32 %other, %own, 128; {body}"
    )
}

/// Launches blocks of `threads` on an `a` that holds `words`, and returns the result and `b`.
fn launch(gpu: &Gpu, body: &str, [blocks, threads]: [u32; 2], words: &[u32]) -> (CUresult, u64) {
    let (a, b) = (gpu.upload(words.iter().copied()), gpu.allocate(WORDS as usize));
    let function = gpu.load(RING, &expand(body));
    ok(gpu.launch(function, [blocks, threads, RING_BYTES], null_mut(), [a, b]));
    (driver! { cuCtxSynchronize() }, b)
}

/// Two blocks of 64 threads, on words that count up, leave `expected` of `%g` in `%r1`.
#[track_caller]
fn check(body: &str, expected: impl Fn(u32) -> u32) {
    let (gpu, words) = (Gpu::open(), Vec::from_iter(0..2 * WORDS));
    let (result, b) = launch(&gpu, &format!("{body} st.global.u32 [%bg], %r1;"), [2, 64], &words);
    assert_eq!(result, CUDA_SUCCESS, "{body}");
    assert_eq!(gpu.download(b, 128), Vec::from_iter((0..128).map(expected)), "{body}");
}

#[track_caller]
fn assert_faults(body: &str, shape: [u32; 2], status: CUresult, said: &[&str]) {
    assert_eq!(launch(&Gpu::open(), body, shape, &[0; WORDS as usize]).0, status, "{body}");
    assert_said(said);
}

#[track_caller]
fn assert_races(body: &str, said: &[&str]) {
    assert_faults(body, [1, 64], CUDA_ERROR_LAUNCH_FAILED, said);
}

#[test]
fn copies_of_each_size_arrive() {
    simulated(&[], || {
        check("COPY; WAIT; ld.shared.u32 %r1, [%own];", |g| g);
        for (form, size) in [("ca.shared", 8), ("ca.shared::cta", 16), ("cg.shared", 16)] {
            let body = format!(
                "mov.u64 %d1, s; mad.wide.u32 %d1, %t, {size}, %d1; mad.wide.u32 %d2, %g, {size}, %a;
                 add.u64 %d1, %d1, 32; sub.u64 %d2, %d2, 16;
                 cp.async.{form}.global [%d1+-32], [%d2+16], {size}; COMMIT; cp.async.wait_group 0;
                 ld.shared.u32 %r1, [%d1+{}];",
                size as i32 - 36
            );
            check(&body, |g| (g + 1) * size / 4 - 1);
        }
    });
}

#[test]
fn what_the_source_size_leaves_out_is_zero() {
    simulated(&[], || {
        let words = [0x0403_0201, 0x0807_0605, 0x0c0b_0a09, 0x100f_0e0d];
        let copied = |source: &str, last: &str| {
            let body = format!(
                "mov.u32 %r5, s; mad.lo.u32 %r5, %t, 16, %r5; mad.wide.u32 %d1, %t, 16, %b;
                 st.shared.v4.u32 [%r5], {{-1, -1, -1, -1}}; setp.ne.u32 %p1, %t, 1;
                 cp.async.cg.shared.global.L2::128B [%r5], [{source}], 16, {last}; WAIT;
                 ld.shared.v4.u32 {{%r1, %r2, %r3, %r4}}, [%r5];
                 st.global.v4.u32 [%d1], {{%r1, %r2, %r3, %r4}};"
            );
            let gpu = Gpu::open();
            let (result, b) = launch(&gpu, &body, [1, 17], &words);
            ok(result);
            Vec::from_iter(gpu.download(b, 17 * 4).into_iter().flat_map(u32::to_le_bytes))
        };
        let expected = |length: fn(u8) -> u8| {
            let slot = |t| (1..=16).map(move |byte| if byte <= length(t) { byte } else { 0 });
            Vec::from_iter((0..17).flat_map(slot))
        };
        assert_eq!(copied("%a", "%t"), expected(|t| t));
        assert_eq!(copied("%a", "12"), expected(|_| 12));
        assert_eq!(copied("%a", "%p1"), expected(|t| if t == 1 { 16 } else { 0 }));
        assert_eq!(copied("%a+4096", "0"), expected(|_| 0), "nothing is read");
    });
}

#[test]
fn guards_hold_for_copies_commits_and_waits() {
    simulated(&[], || {
        let odd = "and.b32 %r2, %t, 1; setp.ne.u32 %p1, %r2, 0; st.shared.u32 [%own], 999;";
        let read = "ld.shared.u32 %r1, [%own];";
        check(&format!("{odd} @%p1 COPY; @%p1 WAIT; {read}"), |g| if g % 2 == 1 { g } else { 999 });
        assert_races(&format!("{odd} COPY; @!%p1 WAIT; {read}"), &["thread 1: shared load"]);
        let commit = format!("{odd} COPY; @!%p1 COMMIT; cp.async.wait_group 0; {read}");
        assert_races(&commit, &["thread 1: shared load"]);
    });
}

#[test]
fn a_wait_completes_all_but_the_newest_groups() {
    simulated(&[], || {
        let two = "COPY; COMMIT; cp.async.ca.shared.global [%own+256], [%ag+4], 4; COMMIT;";
        let read =
            |rest: &str, offset: u32| format!("{two} {rest} ld.shared.u32 %r1, [%own+{offset}];");
        check(&read("cp.async.wait_group 1;", 0), |g| g);
        check(&read("COMMIT; cp.async.wait_group 1;", 256), |g| g + 1);
        check(&read("cp.async.wait_group 0; cp.async.wait_group 5;", 256), |g| g + 1);
        for early in [
            read("", 0),
            read("bar.sync 0;", 0),
            read("cp.async.wait_group 2;", 0),
            read("cp.async.wait_group 1;", 256),
            "COPY; cp.async.wait_group 0; ld.shared.u32 %r1, [%own];".into(),
            "WAIT; COPY; ld.shared.u8 %r1, [%own+3];".into(),
        ] {
            assert_races(&early, &["thread 0: shared load", "thread 0 writes it", "not waited"]);
        }
        assert_races("COPY; st.shared.u32 [%own], 1;", &["shared store", "not waited"]);
        assert_races("COPY; red.shared.add.u32 [%own], 1;", &["shared atomic", "not waited"]);
        // What the first block has waited for is nothing to the second.
        let second = "setp.eq.u32 %p1, %g, 0; COPY; @%p1 WAIT; ld.shared.u32 %r1, [%own];";
        assert_faults(second, [2, 1], CUDA_ERROR_LAUNCH_FAILED, &["block 1", "not waited"]);
    });
}

#[test]
fn other_threads_need_the_wait_and_then_a_barrier() {
    simulated(&[], || {
        let read = "ld.shared.u32 %r1, [%other];";
        check(&format!("COPY; WAIT; bar.sync 0; {read}"), |g| g ^ 32);
        assert_races(
            &format!("COPY; bar.sync 0; WAIT; {read}"),
            &["thread 32 writes it", "not waited"],
        );
        let late = format!("COPY; bar.sync 0; WAIT; setp.ge.u32 %p1, %t, 32; @%p1 {read}");
        assert_races(&late, &["thread 32: shared load", "no barrier has followed its wait"]);
        assert_races(&late.replace("bar.sync 0;", ""), &["no barrier has followed its wait"]);
    });
}

#[test]
fn a_destination_must_be_free_when_the_copy_is_issued() {
    simulated(&[], || {
        let next = "cp.async.ca.shared.global [%own], [%ag+4], 4; WAIT; ld.shared.u32 %r1, [%own];";
        check(&format!("COPY; WAIT; ld.shared.u32 %r1, [%own]; {next}"), |g| g + 1);
        let shared = "COPY; WAIT; bar.sync 0; ld.shared.u32 %r1, [%other];";
        check(&format!("{shared} bar.sync 0; {next}"), |g| g + 1);

        assert_races("COPY; COPY;", &["shared copy", "not waited"]);
        assert_races("COPY; COMMIT; bar.sync 0; COPY;", &["shared copy", "not waited"]);
        let same = "cp.async.ca.shared.global [s], [%ag], 4;";
        assert_races(same, &["thread 1: shared copy", "thread 0 writes it"]);
        let overlap =
            "cp.async.cg.shared.global [s], [%a], 16; cp.async.ca.shared.global [s+12], [%a], 4;";
        assert_faults(
            overlap,
            [1, 1],
            CUDA_ERROR_LAUNCH_FAILED,
            &["shared copy of 4", "not waited"],
        );
        let late = "setp.ge.u32 %p1, %t, 32; @%p1 COPY;";
        assert_races(&format!("{shared} {late}"), &["thread 32: shared copy", "thread 0 read it"]);
        let stored = format!("st.shared.u32 [%other], 1; {late}");
        assert_races(&stored, &["thread 32: shared copy", "thread 0 wrote it"]);
    });
}

#[test]
fn only_the_copier_may_write_the_source_after_its_wait() {
    simulated(&[], || {
        let update = "ld.shared.u32 %r1, [%own]; add.u32 %r1, %r1, 5; st.global.u32 [%ag], %r1;";
        check(&format!("COPY; bar.sync 0; WAIT; {update} ld.global.u32 %r1, [%ag];"), |g| g + 5);
        let common = "cp.async.ca.shared.global [%own], [%a+28], 4; WAIT;";
        check(&format!("{common} ld.global.nc.u32 %r1, [%a+28];"), |_| 7);

        let store = "st.global.u32 [%ag], 1;";
        assert_races(&format!("COPY; COMMIT; {store}"), &["global store", "not waited"]);
        let again = "cp.async.ca.shared.global [%own+256], [%ag], 4;";
        assert_races(&format!("COPY; WAIT; {again} {store}"), &["global store", "not waited"]);
        assert_races(&format!("{store} COPY;"), &["global copy", "the same launch writes"]);
        let theirs = "another thread of the same launch reads it";
        assert_races("COPY; WAIT; bar.sync 0; st.global.u8 [%ag+5], 1;", &[theirs]);
        let last = "bar.sync 0; setp.eq.u32 %p1, %t, 63; @%p1 st.global.u32 [%a+28], 1;";
        assert_races(&format!("{common} {last}"), &[theirs]);
        let blocks = |body, cause| {
            assert_faults(body, [2, 1], CUDA_ERROR_LAUNCH_FAILED, &["block 1", cause])
        };
        blocks("COPY; WAIT; st.global.u32 [%ag+4], 1;", "the same launch writes");
        blocks(
            "cp.async.ca.shared.global [%own], [%ag+4], 4; WAIT; st.global.u32 [%ag], 1;",
            theirs,
        );
    });
}

#[test]
fn a_kernel_may_exit_with_copies_pending() {
    simulated(&[], || {
        let gpu = Gpu::open();
        let a = gpu.upload(0..128);
        for body in ["COPY; COMMIT;", "st.global.u32 [%ag], 1;", "COPY;"] {
            ok(gpu.launch(gpu.load(RING, &expand(body)), [2, 64, 256], null_mut(), [a, 0]));
        }
        assert_eq!(gpu.download(a, 128), [1; 128]);
    });
}

#[test]
fn both_ends_must_be_aligned_and_in_bounds() {
    simulated(&[], || {
        for (operands, status, said) in [
            ("[s+8], [%a], 16", CUDA_ERROR_MISALIGNED_ADDRESS, "shared copy of 16 bytes"),
            ("[s], [%a+4], 8", CUDA_ERROR_MISALIGNED_ADDRESS, "global copy of 8 bytes"),
            ("[s+1024], [%a], 4", CUDA_ERROR_ILLEGAL_ADDRESS, "shared copy"),
            ("[s], [%a+1024], 4", CUDA_ERROR_ILLEGAL_ADDRESS, "global copy"),
            ("[s], [%b], 4", CUDA_ERROR_LAUNCH_FAILED, "never written"),
            ("[s], [%a], 4, %r1", CUDA_ERROR_LAUNCH_FAILED, "a source size of 5"),
        ] {
            let body = format!("mov.u32 %r1, 5; cp.async.ca.shared.global {operands};");
            assert_faults(&body, [1, 1], status, &[said]);
        }
    });
}

#[test]
fn forms_that_the_isa_lacks_do_not_load() {
    simulated(&[], || {
        for (version, target, body, cause) in [
            ("7.8", 90, "cg.shared.global [s], [%a], 8", "a copy has 16 bytes"),
            ("7.8", 90, "ca.shared.global [s], [%a], 2", "a copy has 16 bytes"),
            ("7.8", 90, "ca.shared.global [s], [%a], %r1", "wrong operands"),
            ("7.8", 90, "ca.shared.global [s], [%a], 4, 8", "a source size of 8"),
            ("7.8", 90, "ca.global.shared [%a], [s], 4", "needs .shared.global"),
            ("7.8", 90, "shared.global [s], [%a], 4", "needs .ca or .cg"),
            ("7.8", 90, "wait_group %r1", "wrong operands"),
            ("7.8", 75, "ca.shared.global [s], [%a], 4", "needs sm_80"),
            ("7.0", 70, "commit_group", "needs sm_80"),
            ("6.5", 80, "wait_all", "needs PTX 7.0"),
            ("7.0", 80, "ca.shared::cta.global [s], [%a], 4", "needs PTX 7.8"),
            ("7.0", 80, "ca.shared.global.L2::64B [s], [%a], 4", "needs PTX 7.4"),
            ("7.4", 80, "ca.shared.global [s], [%a], 4, %p1", "needs PTX 7.5"),
        ] {
            let text = kernel(RING, "", &format!("cp.async.{body};"))
                .replace("7.8", version)
                .replace("sm_90", &format!("sm_{target}"));
            assert_eq!(Gpu::open().try_load(&text), Err(CUDA_ERROR_INVALID_PTX), "{body}");
            assert_said(&["PTX line 10", cause]);
        }
        let oldest = kernel(RING, "", &expand("COPY; WAIT;"));
        assert!(
            Gpu::open().try_load(&oldest.replace("7.8", "7.0").replace("sm_90", "sm_80")).is_ok()
        );
    });
}

#[test]
fn copies_count_as_loads() {
    simulated(&[("STENCILC_SIM_STATS", "stats.json")], || {
        let half = "cp.async.ca.shared.global [%own+256], [%ag], 4, 2;";
        let none = "cp.async.ca.shared.global [%own+512], [%ag], 4, 0;";
        ok(launch(&Gpu::open(), &format!("COPY; {half} {none}"), [1, 64], &[0; 64]).0);
        let counts: serde_json::Value =
            serde_json::from_str(&std::fs::read_to_string("stats.json").unwrap()).unwrap();
        let names = ["sectors_loaded", "bytes_loaded", "sectors_stored", "bytes_stored"];
        assert_eq!(names.map(|name| counts[name].as_u64().unwrap()), [16, 64 * 6, 0, 0]);
    });
}
