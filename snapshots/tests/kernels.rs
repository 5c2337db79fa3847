//! The IR and PTX of programs that are small enough to read.

use insta::assert_snapshot;
use stencilc_snapshots::{compiled, ptx};

#[test]
fn ir_of_a_leapfrog_step() {
    let text = "grid g [x: 64, y: 64] periodic(y)
        field u, prev: f32 on g boundary(constant(0))
        stencil leapfrog {
          u = 2*u - prev + 0.1 * (diff(u, x, 2, 4) + diff(u, y, 2, 4))
          prev = old(u)
        }
        run { leapfrog(); print \"{sum(u)}\" }";
    assert_snapshot!(compiled(text, 1).ir());
}

#[test]
fn ptx_of_a_stencil() {
    let text = "grid g [x: 4096, y: 4096]
        field u: f64 on g boundary(constant(0))
        stencil relax { u = 0.25 * (u[x-1] + u[x+1] + u[y-1] + u[y+1]) }
        run { relax() }";
    assert_snapshot!(ptx(&compiled(text, 1), "relax_0"));
}

#[test]
fn ptx_of_a_tiled_stencil() {
    let text = "grid g [x: 64, y: 64]
        layout bricks = tile(4, 8)
        field u, v: f64 on g layout(bricks) boundary(edge)
        stencil slope { v = u[y+1] - u }
        run { slope() }";
    assert_snapshot!(ptx(&compiled(text, 1), "slope_0"));
}

const EXCHANGES: &str = "grid g [x: 64, y: 64]
    field a: f32 on g manual_halo(1)
    exchange sync { copy a }
    exchange pull { add a }
    run { sync(); pull() }";

#[test]
fn ptx_of_a_pack() {
    assert_snapshot!(ptx(&compiled(EXCHANGES, 2), "sync_pack_0"));
}

#[test]
fn ptx_of_an_unpack() {
    assert_snapshot!(ptx(&compiled(EXCHANGES, 2), "sync_unpack_0"));
}

#[test]
fn ptx_of_an_add_unpack() {
    assert_snapshot!(ptx(&compiled(EXCHANGES, 2), "pull_unpack_0"));
}
