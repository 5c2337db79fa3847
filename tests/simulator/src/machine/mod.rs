//! Runs a launch: block after block, and within a block each warp up to its next barrier.
//!
//! The order is one of many that a GPU may take; the conflict check stands for the others.

mod access;
mod call;
mod collective;
mod copy;
mod warp;

use crate::fault::{Fault, Outcome, Status};
use crate::memory::{Clock, Memory};
use crate::ptx::{DYNAMIC_SHARED, Kernel, Lanes, Operation, SPECIAL_REGISTERS, WARP};
use access::Spaces;
use call::Frame;
use std::sync::Arc;
use warp::{Warp, lanes};

pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u64,
    pub parameters: Vec<u8>,
    /// Whether to spoil the largest value that it stores.
    pub corrupt: bool,
}

#[derive(Default)]
pub struct Statistics {
    pub launches: u64,
    pub loaded: Traffic,
    pub stored: Traffic,
}

/// Global-memory traffic. A sector counts once for each warp instruction that touches it.
#[derive(Default)]
pub struct Traffic {
    pub sectors: u64,
    pub bytes: u64,
}

/// `serial` is positive and differs for every run.
pub fn run(
    launch: &Launch,
    serial: u64,
    global: &mut Memory,
    statistics: &mut Statistics,
) -> Outcome {
    statistics.launches += 1;
    let kernel = &*launch.kernel;
    let threads: u32 = launch.block.iter().product();
    // Without barriers each warp ends before the next starts, so one set of registers serves all.
    let has_barrier = kernel
        .instructions
        .iter()
        .any(|instruction| matches!(instruction.operation, Operation::Barrier { .. }));
    let sets = if has_barrier { threads.div_ceil(WARP as u32) } else { 1 };
    let mut registers: Vec<_> = (0..sets).map(|_| new_registers(kernel)).collect();
    let mut spaces = Spaces {
        launch,
        global,
        shared: Memory::default(),
        local: Memory::default(),
        frames: vec![Frame::Unused; kernel.functions.len()],
        clock: Clock::new(serial, threads),
        statistics,
        largest_store: None,
    };
    for block in 0..launch.grid.iter().map(|&extent| u64::from(extent)).product() {
        spaces.start_block(threads)?;
        run_block(block, threads, &mut registers, &mut spaces).map_err(|stop| {
            stop.fault.at(format!(
                "kernel {}, PTX line {}, block {block}, thread {}",
                kernel.name, stop.line, stop.thread
            ))
        })?;
    }
    spaces.corrupt_largest_store()
}

fn new_registers(code: &Kernel) -> Vec<Lanes> {
    code.registers.iter().map(|&value| [value; WARP]).collect()
}

/// A fault, and where in the block it happened.
struct Stop {
    fault: Fault,
    line: u32,
    thread: u32,
}

fn run_block(
    block: u64,
    threads: u32,
    registers: &mut [Vec<Lanes>],
    spaces: &mut Spaces,
) -> Result<(), Stop> {
    let launch = spaces.launch;
    let sets = registers.len();
    let warp = |first| Warp::new(&launch.kernel, first, !u32::MAX.unbounded_shl(threads - first));
    let mut warps: Vec<Warp> = (0..threads).step_by(WARP).map(warp).collect();
    let mut started = false;
    loop {
        for (index, warp) in warps.iter_mut().enumerate() {
            if !started {
                identify(&mut registers[index % sets], launch, block, warp.first_thread);
            }
            warp.run(&mut registers[index % sets], spaces)?;
        }
        started = true;
        let Some((waiter, barrier)) = warps.iter().find_map(Warp::first_waiting) else {
            return Ok(());
        };
        let line = launch.kernel.instructions[barrier].line;
        let stop = |fault| Stop { fault, line, thread: waiter };
        if let Some((absent, reason)) = warps.iter().find_map(|warp| warp.absent_from(barrier)) {
            return Err(stop(
                Status::LaunchFailed
                    .because(format!("divergent barrier: thread {absent} {reason}")),
            ));
        }
        if let Operation::Barrier { reduction: Some((poll, destination)) } =
            launch.kernel.instructions[barrier].operation
        {
            let votes = warps.iter().zip(&*registers).map(|(warp, registers)| {
                lanes(warp.present).filter(|&lane| registers[poll.predicate][lane] != 0).count()
                    as u32
            });
            let result = collective::tally(poll.tally, votes.sum(), threads, 0);
            registers.iter_mut().for_each(|registers| registers[destination] = [result; WARP]);
        }
        warps.iter_mut().for_each(Warp::pass_barrier);
        spaces.clock.pass_barrier().map_err(stop)?;
    }
}

fn identify(registers: &mut [Lanes], launch: &Launch, block: u64, first_thread: u32) {
    let position = |index: u64, [x, y, _]: [u32; 3]| match (u64::from(x), u64::from(y)) {
        (x, _) if index < x => [index, 0, 0],
        (x, y) => [index % x, index / x % y, index / x / y],
    };
    let uniform =
        [launch.block.map(u64::from), position(block, launch.grid), launch.grid.map(u64::from)];
    let [x, y, z, middle @ .., lane_number] = &mut registers[..SPECIAL_REGISTERS.len()] else {
        unreachable!("there are more than four special registers")
    };
    for lane in 0..WARP {
        [x[lane], y[lane], z[lane]] = position(u64::from(first_thread) + lane as u64, launch.block);
        lane_number[lane] = lane as u64;
    }
    for (register, &value) in middle.iter_mut().zip(uniform.as_flattened()) {
        *register = [value; WARP];
    }
}

impl Spaces<'_> {
    fn start_block(&mut self, threads: u32) -> Outcome {
        let kernel = &self.launch.kernel;
        (self.shared, self.local) = Default::default();
        for &(address, size) in &kernel.shared {
            self.shared.allocate_at(address, size);
        }
        if self.launch.dynamic_shared_bytes > 0 {
            self.shared.allocate_at(DYNAMIC_SHARED, self.launch.dynamic_shared_bytes);
        }
        if kernel.local_bytes > 0 {
            self.local.allocate_at(0, self.local_stride() * u64::from(threads));
        }
        self.clock.start_block()
    }
}
