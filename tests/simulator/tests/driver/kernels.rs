//! Correct kernels of several threads, which must give the right values and no fault.

use crate::harness::*;

fn check(declarations: &str, body: &str, shape: [u32; 3], expected: impl Fn(u32) -> u32) {
    let expected: Vec<u32> = (0..shape[0] * shape[1]).map(expected).collect();
    assert_eq!(
        Gpu::open().run(declarations, &format!("{body} st.global.u32 [%bg], %r1;"), shape),
        expected,
        "{body}"
    );
}

#[test]
fn lanes_branch_apart_and_meet_again() {
    simulated(&[], || {
        let triangle = "mov.u32 %r1, 0; mov.u32 %r2, %t;
            top: setp.eq.u32 %p1, %r2, 0; @%p1 bra end; add.u32 %r1, %r1, %r2; sub.u32 %r2, %r2, 1; bra.uni top; end:";
        check("", triangle, [2, 45, 0], |g| g % 45 * (g % 45 + 1) / 2);
        let switch = "rem.u32 %r2, %t, 3; table: .branchtargets x, y, x; brx.idx %r2, table;
            x: mov.u32 %r1, 7; bra end; y: mov.u32 %r1, 8; end:";
        check("", switch, [1, 32, 0], |t| if t % 3 == 1 { 8 } else { 7 });
        // The odd lanes come back from later in the text, so the others must wait at the shuffle.
        let detour = "and.b32 %r2, %t, 1; setp.ne.u32 %p1, %r2, 0; mov.u32 %r2, %t; @%p1 bra odd;
            back: shfl.sync.bfly.b32 %r1, %r2, 1, 31, -1; bra end; odd: add.u32 %r2, %r2, 100; bra back; end:";
        check("", detour, [1, 32, 0], |t| if t % 2 == 0 { t + 101 } else { t - 1 });
    });
}

#[test]
fn shuffles_and_votes() {
    simulated(&[], || {
        check("", "shfl.sync.down.b32 %r1, %t, 3, 31, -1;", [1, 64, 0], |t| {
            if t % 32 < 29 { t + 3 } else { t }
        });
        check("", "shfl.sync.up.b32 %r1, %t, 2, 0x1800, -1;", [1, 32, 0], |t| {
            if t % 8 < 2 { t } else { t - 2 }
        });
        check("", "shfl.sync.idx.b32 %r1, %t, 5, 0x101f, -1;", [1, 32, 0], |t| t / 16 * 16 + 5);
        check(
            "",
            "shfl.sync.down.b32 %r2|%p1, %t, 16, 31, -1; selp.u32 %r1, 1, 0, %p1;",
            [1, 32, 0],
            |t| (t < 16).into(),
        );
        let ballot = "setp.lt.u32 %p1, %t, 35; vote.sync.ballot.b32 %r1, !%p1, -1;";
        check("", ballot, [1, 40, 0], |t| if t < 32 { 0 } else { 0xf8 });
        let all =
            "setp.lt.u32 %p1, %t, 35; vote.sync.all.pred %p2, %p1, -1; selp.u32 %r1, 1, 0, %p2;";
        check("", all, [1, 64, 0], |t| (t < 32).into());
        check("", "setp.lt.u32 %p1, %t, 35; bar.red.popc.u32 %r1, 0, %p1;", [1, 70, 0], |_| 35);
    });
}

#[test]
fn barriers_order_shared_and_global_memory() {
    simulated(&[], || {
        let reverse =
            "mov.u32 %r2, s; mad.lo.u32 %r3, %t, 4, %r2; st.shared.u32 [%r3], %g; bar.sync 0;
            mad.lo.s32 %r3, %t, -4, %r2; ld.shared.u32 %r1, [%r3+252];";
        check(".shared .align 4 .b8 s[256];", reverse, [3, 64, 0], |g| g ^ 63);
        check(".extern .shared .align 4 .b8 s[];", reverse, [3, 64, 256], |g| g ^ 63);
        let swap = "xor.b32 %r2, %g, 32; mad.wide.u32 %d1, %r2, 4, %a; ld.global.u32 %r1, [%d1]; bar.sync 0;
            st.global.u32 [%ag], %r1; bar.sync 0; ld.global.u32 %r1, [%d1];";
        check("", swap, [2, 64, 0], |g| g);
    });
}

#[test]
fn atomics_and_neighbouring_bytes_do_not_conflict() {
    simulated(&[], || {
        let gpu = Gpu::open();
        assert_eq!(gpu.run("", "red.global.add.u32 [%b], %g;", [4, 50, 0])[0], 199 * 200 / 2);
        let bytes = "cvt.u64.u32 %d1, %g; add.u64 %d1, %d1, %b; st.global.u8 [%d1], %g;";
        assert_eq!(gpu.run("", bytes, [4, 2, 0])[..2], [0x0302_0100, 0x0706_0504]);
    });
}

#[test]
fn tables_depots_and_generic_addresses() {
    simulated(&[], || {
        let lookup = "mov.u64 %d1, table; mad.wide.u32 %d1, %t, 2, %d1; ld.const.u16 %r1, [%d1];";
        check(".const .align 2 .b8 table[6] = {1, 2, 3};", lookup, [1, 3, 0], |t| {
            [0x201, 3, 0][t as usize]
        });
        check(
            ".global .u32 table[2] = {5, 6};",
            "ld.global.nc.u32 %r1, [table+4];",
            [1, 3, 0],
            |_| 6,
        );
        let depot = ".local .align 4 .b8 depot[8]; mov.u64 %d1, depot; cvta.local.u64 %d2, %d1;
            st.u32 [%d2+4], %g; bar.sync 0; ld.local.u32 %r1, [%d1+4];";
        check("", depot, [2, 40, 0], |g| g);
        let shared = "cvta.shared.u64 %d1, s; st.u32 [%d1], 9; cvta.to.shared.u64 %d2, %d1; ld.shared.u32 %r1, [%d2];";
        check(".shared .u32 s;", shared, [2, 1, 0], |_| 9);
    });
}

#[test]
fn guarded_accesses_of_inline_assembly() {
    simulated(&[], || {
        // Only the first thread of each four is aligned, and only it goes to memory.
        let body = "and.b32 %r5, %t, 3; setp.eq.u32 %p1, %r5, 0;
            // begin inline asm
            { .reg .pred p; setp.eq.b32 p, %r5, 0; @p ld.global.nc.v4.b32 {%r1,%r2,%r3,%r4}, [%ag + 0]; }
            // end inline asm
            { .reg .pred p; mov.pred p, %p1; @p st.global.v4.b32 [%bg], {%r4,%r3,%r2,%r1}; }";
        let (gpu, bounds) = (Gpu::open(), ".maxntid 64, 1, 1 .minnctapersm 2 .maxnreg 64");
        let (a, b) = (gpu.upload(0..64), gpu.allocate(64));
        let function = gpu.try_load(&kernel("", bounds, body)).unwrap();
        ok(gpu.launch(function, [1, 64, 0], null_mut(), [a, b]));
        assert_eq!(gpu.download(b, 64), Vec::from_iter((0..64).map(|g| g ^ 3)));
    });
}

#[test]
fn several_host_threads_share_the_driver() {
    simulated(&[], || {
        let rank = |rank| check("", &format!("add.u32 %r1, %g, {rank};"), [8, 64, 0], |g| g + rank);
        std::thread::scope(|scope| {
            (0..32).for_each(|number| drop(scope.spawn(move || rank(number))))
        });
    });
}

#[test]
fn a_huge_allocation_costs_only_what_is_touched() {
    simulated(&[], || {
        let (gpu, words) = (Gpu::open(), 2 << 30);
        let a = gpu.allocate(words);
        ok(driver! { cuMemsetD8_v2(a, 1, 4 * words) });
        let last = a + 4 * (words as u64 - 1);
        ok(gpu.launch(
            gpu.load("", "red.global.add.u32 [%a], 1;"),
            [1, 2, 0],
            null_mut(),
            [last, 0],
        ));
        assert_eq!(gpu.download(last - 4, 2), [0x0101_0101, 0x0101_0103]);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        assert!(peak.parse::<u64>().unwrap() < 100_000, "{peak} kB for 8 GiB");
    });
}
