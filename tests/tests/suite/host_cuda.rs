//! A host program that uses CUDA itself, beside a simulation.

use std::io::{self, Write};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUcontext};
use stencilc::{Device, Setup};
use stencilc_tests::Command;

const TEXT: &str = r#"grid g [x: 4] periodic(x); field u: i32 on g
    run { repeat 3 { u = u[x-1] + 1; print "{sum(u)}" } }"#;

fn current() -> CUcontext {
    let mut context = null_mut();
    // SAFETY: the result goes to a live handle.
    unsafe { sys::cuCtxGetCurrent(&mut context).result().unwrap() };
    context
}

fn make_current(context: CUcontext) {
    // SAFETY: the context is null or retained.
    unsafe { sys::cuCtxSetCurrent(context).result().unwrap() };
}

/// The host's output, which uses its own context in the middle of a run.
struct Meddler(CUcontext);

impl Write for Meddler {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        assert_eq!(current(), self.0);
        make_current(self.0);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The simulator must be in place when a process starts.
fn in_child(test: &str, variable: &str, value: &str) {
    let child = Command::new(["--exact", &format!("host_cuda::{test}"), "--ignored"]);
    let child = child.binary(std::env::current_exe().unwrap()).with_simulator();
    let exit = child.env(variable, value).succeed();
    assert!(exit.stdout.contains("1 passed") && !exit.stderr.contains("simulator:"), "{exit:?}");
}

#[test]
fn the_hosts_context_and_ours_leave_each_other_alone() {
    in_child("beside_another_context", "STENCILC_SIM_DEVICES", "2");
}

#[test]
#[ignore = "the child of `the_hosts_context_and_ours_leave_each_other_alone`"]
fn beside_another_context() {
    let mut other = null_mut();
    // SAFETY: the result goes to a live handle.
    unsafe {
        sys::cuInit(0).result().unwrap();
        sys::cuDevicePrimaryCtxRetain(&mut other, 1).result().unwrap();
    }
    for own in [null_mut(), other] {
        make_current(own);
        let setup = Setup::from_source("test.stn", TEXT).device(Device::Cuda);
        let mut ring = setup.output(Meddler(own)).start().unwrap();
        assert_eq!(current(), own);
        ring.update::<i32, _>("u", |mut u| {
            assert_eq!(current(), own);
            u[0] = 5;
        })
        .unwrap();
        ring.run().unwrap();
        assert_eq!(current(), own);
        make_current(other);
        assert_eq!(ring.read::<i32>("u").unwrap().as_slice().unwrap(), [3, 3, 3, 8]);
        drop(ring);
        assert_eq!(current(), other);
    }
}

#[test]
fn a_host_learns_why_it_got_the_cpu() {
    in_child("on_an_old_card", "STENCILC_SIM_CAPABILITY", "6.1");
}

#[test]
#[ignore = "the child of `a_host_learns_why_it_got_the_cpu`"]
fn on_an_old_card() {
    let fallbacks = Setup::from_source("test.stn", TEXT).start().unwrap().fallbacks();
    assert!(matches!(&fallbacks[..], [note] if note.contains("sm_61")), "{fallbacks:?}");
}
