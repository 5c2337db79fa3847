//! Steps one warp through a kernel, or some of its lanes through a device function.
//!
//! Lanes that branch apart form paths. The path earliest in the text runs first, and paths that meet
//! are joined, so a warp reconverges as early as it can. Invariant: paths are sorted and disjoint.

use super::access::Spaces;
use super::{Stop, collective};
use crate::fault::Status;
use crate::ptx::{Kernel, Lanes, Operation, WARP};

pub struct Warp<'a> {
    code: &'a Kernel,
    pub first_thread: u32,
    /// The lanes that have a thread.
    pub present: u32,
    paths: Vec<Path>,
}

#[derive(Clone, Copy)]
struct Path {
    next: usize,
    mask: u32,
    /// Stopped at a barrier, or at a shuffle or vote that lacks some of its members.
    waiting: bool,
}

pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % WARP);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

pub fn true_lanes(predicate: &Lanes) -> u32 {
    predicate.iter().enumerate().fold(0, |mask, (lane, &value)| mask | (value as u32 & 1) << lane)
}

#[inline]
pub fn assign(register: &mut Lanes, values: &Lanes, mask: u32) {
    if mask == u32::MAX {
        *register = *values;
    } else {
        lanes(mask).for_each(|lane| register[lane] = values[lane]);
    }
}

impl<'a> Warp<'a> {
    pub fn new(code: &'a Kernel, first_thread: u32, present: u32) -> Warp<'a> {
        Warp {
            code,
            first_thread,
            present,
            paths: vec![Path { next: 0, mask: present, waiting: false }],
        }
    }

    /// Runs until every thread has ended or waits.
    pub fn run(&mut self, registers: &mut [Lanes], spaces: &mut Spaces) -> Result<(), Stop> {
        let instructions = &self.code.instructions;
        loop {
            while let Some(index) = self.paths.iter().position(|path| !path.waiting) {
                let path = self.paths.remove(index);
                let meeting = self.paths.get(index).map_or(usize::MAX, |later| later.next);
                self.follow(path, meeting, registers, spaces)?;
            }
            let stuck = self.paths.iter().find(|path| {
                !matches!(instructions[path.next].operation, Operation::Barrier { .. })
            });
            let Some(&stuck) = stuck else { return Ok(()) };
            // The members that it waits for may have ended since.
            let alive = self.alive();
            let can_go = |path: &&mut Path| match instructions[path.next].operation {
                Operation::Shuffle { members, .. } | Operation::Vote { members, .. } => {
                    collective::named(&registers[members], path.mask) & alive & !path.mask == 0
                }
                _ => false,
            };
            match self.paths.iter_mut().find(can_go) {
                Some(path) => path.waiting = false,
                None => {
                    return Err(self.stop(
                        stuck.next,
                        stuck.mask,
                        "divergent shuffle or vote: a thread in its mask waits elsewhere",
                    ));
                }
            }
        }
    }

    /// Runs a path until it branches, waits, ends or reaches the instruction `meeting`.
    fn follow(
        &mut self,
        path: Path,
        meeting: usize,
        registers: &mut [Lanes],
        spaces: &mut Spaces,
    ) -> Result<(), Stop> {
        let (launch, code) = (spaces.launch, self.code);
        let mut result = [0; WARP];
        for (index, instruction) in
            code.instructions.iter().enumerate().take(meeting).skip(path.next)
        {
            let active = match instruction.guard {
                None => path.mask,
                Some((predicate, true)) => path.mask & true_lanes(&registers[predicate]),
                Some((predicate, false)) => path.mask & !true_lanes(&registers[predicate]),
            };
            if active == 0 {
                continue;
            }
            match &instruction.operation {
                Operation::Compute { destination, compute } => {
                    compute(registers, &mut result);
                    assign(&mut registers[*destination], &result, active);
                    continue;
                }
                &Operation::LoadParameter { destination, offset, element } => {
                    let mut bytes = [0; 8];
                    bytes[..element.bytes()]
                        .copy_from_slice(&launch.parameters[offset..][..element.bytes()]);
                    let value = element.widen_into(destination, u64::from_le_bytes(bytes));
                    assign(&mut registers[destination.slot], &[value; WARP], active);
                    continue;
                }
                operation @ (Operation::Load { .. }
                | Operation::Store { .. }
                | Operation::Atomic { .. }
                | Operation::Copy(_)) => {
                    let outcome = spaces.execute(operation, registers, active, self.first_thread);
                    outcome.map_err(|(thread, fault)| Stop {
                        fault,
                        line: instruction.line,
                        thread,
                    })?;
                    continue;
                }
                Operation::Call(call) => {
                    spaces.call(call, registers, active, self.first_thread, instruction.line)?;
                    continue;
                }
                Operation::CommitCopies => {
                    let groups = &mut spaces.clock.groups[self.first_thread as usize..];
                    lanes(active).for_each(|lane| groups[lane].commit());
                    continue;
                }
                &Operation::WaitForCopies { pending } => {
                    let groups = &mut spaces.clock.groups[self.first_thread as usize..];
                    lanes(active).for_each(|lane| groups[lane].wait(pending));
                    continue;
                }
                operation @ (Operation::Shuffle { members, .. }
                | Operation::Vote { members, .. }) => {
                    if let Some(lane) =
                        lanes(active).find(|&lane| registers[*members][lane] >> lane & 1 == 0)
                    {
                        return Err(self.stop(
                            index,
                            1 << lane,
                            "the thread is not in its own member mask",
                        ));
                    }
                    if collective::named(&registers[*members], active)
                        & (self.alive() | path.mask)
                        & !active
                        == 0
                    {
                        collective::execute(operation, registers, active);
                        continue;
                    }
                    self.add(index, active, true);
                }
                Operation::Barrier { .. } => self.add(index, active, true),
                Operation::Branch { label } => self.add(code.labels[*label], active, false),
                Operation::BranchIndexed { index: selector, labels } => {
                    for lane in lanes(active) {
                        let label = labels.get(registers[*selector][lane] as usize);
                        let label = label.ok_or_else(|| {
                            self.stop(index, 1 << lane, "the branch index is out of range")
                        })?;
                        self.add(code.labels[*label], 1 << lane, false);
                    }
                }
                Operation::Exit => {}
                Operation::Trap => {
                    return Err(Stop {
                        fault: Status::IllegalInstruction.because("trap"),
                        ..self.stop(index, active, "")
                    });
                }
            }
            self.add(index + 1, path.mask & !active, false);
            return Ok(());
        }
        self.add(meeting, path.mask, false);
        Ok(())
    }

    fn add(&mut self, next: usize, mask: u32, waiting: bool) {
        if mask == 0 {
            return;
        }
        match self.paths.binary_search_by_key(&next, |path| path.next) {
            Ok(index) => {
                self.paths[index] =
                    Path { next, mask: mask | self.paths[index].mask, waiting: false }
            }
            Err(index) => self.paths.insert(index, Path { next, mask, waiting }),
        }
    }

    fn alive(&self) -> u32 {
        self.paths.iter().fold(0, |mask, path| mask | path.mask)
    }

    fn first_of(&self, mask: u32) -> u32 {
        self.first_thread + mask.trailing_zeros()
    }

    fn stop(&self, instruction: usize, mask: u32, cause: &str) -> Stop {
        Stop {
            fault: Status::LaunchFailed.because(cause),
            line: self.code.instructions[instruction].line,
            thread: self.first_of(mask),
        }
    }

    /// A thread that waits at a barrier, and that barrier's instruction.
    pub fn first_waiting(&self) -> Option<(u32, usize)> {
        self.paths.first().map(|path| (self.first_of(path.mask), path.next))
    }

    /// A thread that will never reach `barrier`, and why.
    pub fn absent_from(&self, barrier: usize) -> Option<(u32, String)> {
        if let Some(path) = self.paths.iter().find(|path| path.next != barrier) {
            return Some((
                self.first_of(path.mask),
                format!("waits at PTX line {}", self.code.instructions[path.next].line),
            ));
        }
        let ended = self.present & !self.alive();
        (ended != 0).then(|| (self.first_of(ended), "has exited".to_owned()))
    }

    pub fn pass_barrier(&mut self) {
        self.paths
            .iter_mut()
            .for_each(|path| *path = Path { next: path.next + 1, waiting: false, ..*path });
    }
}
