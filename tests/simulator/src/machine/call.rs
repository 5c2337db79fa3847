//! Runs a device function to its end, for the lanes that call it.
//!
//! A function has no barrier and does not recurse, so one set of registers serves all its calls.

use super::access::Spaces;
use super::warp::{Warp, assign};
use super::{Stop, new_registers};
use crate::fault::Status;
use crate::ptx::{Call, Lanes, SPECIAL_REGISTERS};

/// A function's registers, which a call takes away while it runs.
#[derive(Clone, Default)]
pub enum Frame {
    #[default]
    Unused,
    Idle(Vec<Lanes>),
    Running,
}

impl Spaces<'_> {
    pub(super) fn call(
        &mut self,
        call: &Call,
        registers: &mut [Lanes],
        active: u32,
        first_thread: u32,
        line: u32,
    ) -> Result<(), Stop> {
        let function = &self.launch.kernel.functions[call.function];
        let mut frame = match std::mem::replace(&mut self.frames[call.function], Frame::Running) {
            Frame::Unused => new_registers(&function.code),
            Frame::Idle(frame) => frame,
            Frame::Running => {
                let cause = format!("`{}` recurses, which is not simulated", function.code.name);
                let thread = first_thread + active.trailing_zeros();
                return Err(Stop { fault: Status::NotSupported.because(cause), line, thread });
            }
        };
        let special = ..SPECIAL_REGISTERS.len();
        frame[special].copy_from_slice(&registers[special]);
        for (&inner, &outer) in function.arguments.iter().zip(&call.arguments) {
            frame[inner] = registers[outer];
        }
        Warp::new(&function.code, first_thread, active).run(&mut frame, self)?;
        for (&inner, &outer) in function.results.iter().zip(&call.results) {
            assign(&mut registers[outer], &frame[inner], active);
        }
        self.frames[call.function] = Frame::Idle(frame);
        Ok(())
    }
}
