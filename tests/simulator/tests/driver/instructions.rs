//! Single instructions against values worked from the PTX ISA and IEEE 754.

use crate::harness::*;

/// Each case leaves its result in `%p1`, `%h1`, `%r1` or `%d1`, whichever it names last.
fn check(cases: &[(&str, u64)]) {
    simulated(&[], || {
        let gpu = Gpu::open();
        for &(code, expected) in cases {
            let stores = [
                ("%p1", "selp.u32 %r1, 1, 0, %p1; st.global.u32 [%b], %r1;"),
                ("%h1", "st.global.u16 [%b], %h1;"),
                ("%r1", "st.global.u32 [%b], %r1;"),
                ("%d1", "st.global.u64 [%b], %d1;"),
            ];
            let (_, store) =
                stores.iter().max_by_key(|(register, _)| code.rfind(register)).unwrap();
            let (a, b) = (gpu.upload([0x8001_ff80, 2, 3, 4]), gpu.upload([0, 0]));
            ok(gpu.launch(
                gpu.load("", &format!("{code}; {store}")),
                [1, 1, 0],
                null_mut(),
                [a, b],
            ));
            let words = gpu.download(b, 2);
            let actual = u64::from(words[1]) << 32 | u64::from(words[0]);
            assert_eq!(actual, expected, "{code} gave {actual:#x}, not {expected:#x}");
        }
    });
}

#[test]
fn integers() {
    check(&[
        ("add.s16 %h1, 0x7fff, 1", 0x8000),
        ("sub.u32 %r1, 1, 2", 0xffff_ffff),
        ("mul.lo.s32 %r1, -3, 5", 0xffff_fff1),
        ("mul.hi.u32 %r1, -1, -1", 0xffff_fffe),
        ("mul.hi.s32 %r1, -1, -1", 0),
        ("mul.hi.u64 %d1, -1, -1", u64::MAX - 1),
        ("mul.hi.s64 %d1, -2, 3", u64::MAX),
        ("mul.wide.s32 %d1, -2, 3", -6i64 as u64),
        ("mul.wide.u16 %r1, 0xffff, 2", 0x1_fffe),
        ("mad.wide.u32 %d1, -1, 2, 3", 0x2_0000_0001),
        ("mad.wide.s32 %d1, -1, 2, 1", u64::MAX),
        ("div.s32 %r1, -7, 2", 0xffff_fffd),
        ("rem.s32 %r1, -7, 2", 0xffff_ffff),
        ("div.u64 %d1, -2, 2", u64::MAX / 2),
        ("min.s32 %r1, -1, 1", 0xffff_ffff),
        ("min.u32 %r1, -1, 1", 1),
        ("max.s64 %d1, -1, 1", 1),
        ("abs.s16 %h1, -5", 5),
        ("neg.s32 %r1, 1", 0xffff_ffff),
        ("setp.lt.s32 %p1, -1, 0", 1),
        ("setp.lt.u32 %p1, -1, 0", 0),
        ("setp.hs.u64 %p1, 3, 3", 1),
        ("mov.pred %p2, -1; not.pred %p1, %p2", 0),
        ("mov.u32 %r2, -1; add.cc.u32 %r2, %r2, 1; addc.u32 %r1, 5, 6", 12),
        ("add.cc.s64 %d2, -1, 1; addc.cc.s64 %d2, -1, 0; addc.s64 %d1, 0, 0", 1),
        ("sub.cc.u32 %r2, 0, 1; subc.u32 %r1, 5, 2", 2),
    ]);
}

#[test]
fn bits() {
    check(&[
        ("shl.b32 %r1, 1, 32", 0),
        ("shr.s32 %r1, -8, 100", 0xffff_ffff),
        ("shr.u64 %d1, -1, 64", 0),
        ("shr.s16 %h1, -8, 1", 0xfffc),
        ("bfe.u32 %r1, 0xabcd, 4, 8", 0xbc),
        ("bfe.s32 %r1, 0xabcd, 4, 8", 0xffff_ffbc),
        ("bfe.s32 %r1, 0x80000000, 28, 8", 0xffff_fff8),
        ("bfe.u64 %d1, -1, 60, 8", 0xf),
        ("bfe.s32 %r1, -1, 4, 0", 0),
        ("bfi.b32 %r1, 0x1ab, 0x11111111, 8, 8", 0x1111_ab11),
        ("bfi.b32 %r1, -1, 0, 28, 8", 0xf000_0000),
        ("prmt.b32 %r1, 0x33221100, 0xf7665544, 0xf541", 0xff55_4411),
        ("shf.l.wrap.b32 %r1, 0x80000000, 1, 33", 3),
        ("shf.r.clamp.b32 %r1, 1, 2, 40", 2),
        ("clz.b32 %r1, 0", 32),
        ("clz.b64 %r1, 1", 63),
        ("popc.b64 %r1, -2", 63),
        ("brev.b32 %r1, 6", 0x6000_0000),
        ("mov.b32 %r2, 1; mov.b32 %r3, 2; mov.b64 %d1, {%r2, %r3}", 0x2_0000_0001),
        (
            "mov.b64 %d2, 0x500000007; { .reg .b32 tmp; mov.b64 {tmp, %r1}, %d2; } mov.b32 %r1, %r1",
            5,
        ),
        ("mov.b32 %r2, 4; { .reg .b32 %r2; mov.b32 %r2, 9; } mov.b32 %r1, %r2", 4),
    ]);
}

#[test]
fn floats() {
    check(&[
        // (1 + e)(1 - e) - 1 is -e², which only a fused operation keeps.
        ("fma.rn.f32 %r1, 0f3F800001, 0f3F7FFFFE, 0fBF800000", 0xa880_0000),
        (
            "fma.rn.f64 %d1, 0d3FF0000000000001, 0d3FEFFFFFFFFFFFFE, 0dBFF0000000000000",
            0xb970_0000_0000_0000,
        ),
        ("mul.rn.f32 %r1, 0f00000003, 0f3F000000", 2),
        ("add.rn.f32 %r1, 0f4B800000, 0f3F800000", 0x4b80_0000),
        ("sub.rn.f32 %r1, 0f7F800000, 0f7F800000", 0x7fff_ffff),
        ("div.rn.f32 %r1, 0f3F800000, 0f40400000", 0x3eaa_aaab),
        ("rcp.rn.f64 %d1, 0d4008000000000000", 0x3fd5_5555_5555_5555),
        ("sqrt.rn.f64 %d1, 0d4000000000000000", 0x3ff6_a09e_667f_3bcd),
        ("neg.f32 %r1, 0f00000000", 0x8000_0000),
        ("abs.f64 %d1, 0d8000000000000001", 1),
        ("copysign.f32 %r1, 0fBF800000, 0f40000000", 0xc000_0000),
        ("min.f32 %r1, 0f00000000, 0f80000000", 0x8000_0000),
        ("max.f32 %r1, 0f80000000, 0f00000000", 0),
        ("max.f32 %r1, 0fBF800000, 0f40000000", 0x4000_0000),
        ("min.f32 %r1, 0f7FC00000, 0f40000000", 0x4000_0000),
        ("max.NaN.f32 %r1, 0f7FC00000, 0f40000000", 0x7fff_ffff),
        ("setp.ne.f32 %p1, 0f7FC00000, 0f00000000", 0),
        ("setp.neu.f32 %p1, 0f7FC00000, 0f00000000", 1),
        ("setp.geu.f32 %p1, 0fBF800000, 0f00000000", 0),
        ("setp.num.f32 %p1, 0f7F800000, 0f00000000", 1),
        ("setp.nan.f32 %p1, 0f00000000, 0f7FC00000", 1),
        ("setp.eq.f32 %p1, 0f80000000, 0f00000000", 1),
        ("testp.subnormal.f32 %p1, 0f00000001", 1),
        ("testp.finite.f32 %p1, 0fFF800000", 0),
    ]);
}

#[test]
fn conversions() {
    check(&[
        ("cvt.rni.s32.f32 %r1, 0f40200000", 2),
        ("cvt.rpi.s32.f32 %r1, 0f40200000", 3),
        ("cvt.rmi.s32.f32 %r1, 0fC0200000", 0xffff_fffd),
        ("cvt.rzi.s32.f32 %r1, 0f7F800000", 0x7fff_ffff),
        ("cvt.rzi.u32.f32 %r1, 0fC0200000", 0),
        ("cvt.rzi.s16.f32 %h1, 0fFF800000", 0x8000),
        ("cvt.rzi.s32.f32 %r1, 0f7FC00000", 0),
        ("cvt.rzi.s32.f64 %r1, 0d7FF8000000000000", 0x8000_0000),
        ("cvt.rzi.u64.f64 %d1, 0d43F0000000000000", u64::MAX),
        ("cvt.rzi.f32.f32 %r1, 0fBF000000", 0x8000_0000),
        ("cvt.rn.f32.s32 %r1, 16777217", 0x4b80_0000),
        ("cvt.rp.f32.s32 %r1, 16777217", 0x4b80_0001),
        ("cvt.rm.f32.s32 %r1, -16777217", 0xcb80_0001),
        ("cvt.rz.f32.s32 %r1, -16777219", 0xcb80_0001),
        ("cvt.rz.f64.u64 %d1, -1", 0x43ef_ffff_ffff_ffff),
        // Rounding through f64 would give 2^60.
        ("cvt.rn.f32.u64 %r1, 0x1000001000000001", 0x5d80_0001),
        ("cvt.rn.f32.f64 %r1, 0d7FE0000000000000", 0x7f80_0000),
        ("cvt.rz.f32.f64 %r1, 0d7FE0000000000000", 0x7f7f_ffff),
        ("cvt.rm.f32.f64 %r1, 0d8000000000000001", 0x8000_0001),
        ("cvt.f64.f32 %d1, 0f00000001", 0x36a0_0000_0000_0000),
        ("cvt.sat.f32.f32 %r1, 0f40000000", 0x3f80_0000),
        ("cvt.sat.f32.f32 %r1, 0f7FC00000", 0),
        ("cvt.sat.u8.s32 %h1, 300", 255),
        ("cvt.sat.s8.s32 %h1, -300", 0xff80),
        ("mov.b32 %r2, 0x180; cvt.s32.s8 %r1, %r2", 0xffff_ff80),
        ("cvt.u64.s32 %d1, -1", u64::MAX),
        ("cvt.s64.u32 %d1, -1", 0xffff_ffff),
    ]);
}

#[test]
fn loads_and_atomics() {
    check(&[
        ("ld.global.s8 %r1, [%a]", 0xffff_ff80),
        ("ld.global.nc.u16 %d1, [%a+2]", 0x8001),
        ("add.s64 %d2, %a, 16; ld.u32 %r1, [%d2+-4]", 4),
        ("ld.global.v4.u32 {%r2, %r3, %r1, _}, [%a]", 3),
        (
            "mov.b16 %h2, 0x107; st.global.v2.u8 [%a], {%h2, %h2}; ld.global.u32 %r1, [%a]",
            0x8001_0707,
        ),
        (
            "ld.param.u32 %r2, [a]; ld.param.u32 %r3, [a+4]; mov.b64 %d2, {%r2, %r3}; setp.eq.u64 %p1, %d2, %a",
            1,
        ),
        ("atom.global.add.u32 %r1, [%a+4], 5", 2),
        ("red.global.min.s32 [%a+4], -1; ld.global.u32 %r1, [%a+4]", 0xffff_ffff),
        (
            "atom.global.cas.b32 %r2, [%a+4], 2, 9; atom.global.cas.b32 %r2, [%a+4], 2, 7; ld.global.u32 %r1, [%a+4]",
            9,
        ),
        ("atom.global.inc.u32 %r2, [%a+4], 2; ld.global.u32 %r1, [%a+4]", 0),
    ]);
}
