//! Puts a tile's reduction off until a step goes through the next tile; see `stencilc_plan::Overlap`.
//!
//! The reduction is the last link, so later tiles change nothing that it reads, and need nothing that it writes.

use std::array::from_fn;

use stencilc_plan::{CellBox, HostKernel, Point, Result};

use super::Cpu;
use super::pipeline::call;
use crate::boxes::around;
use crate::device::skew::{Link, Overlapping};

/// For one strip.
#[derive(Clone)]
pub(super) struct Overlapper<'l, 'a> {
    step: &'l Link<'a>,
    strides: &'l [Point],
    reduction: (HostKernel, &'l Link<'a>),
    both: (HostKernel, Link<'a>),
    /// The cells that are yet to be reduced.
    waiting: CellBox,
}

impl<'l, 'a> Overlapper<'l, 'a> {
    pub fn new(cpu: &Cpu, links: &'l [Link<'a>], overlap: &'l Overlapping) -> Result<Self> {
        let reduction = &links[links.len() - 1];
        Ok(Self {
            step: &links[overlap.step],
            strides: &overlap.strides,
            reduction: (cpu.kernel(reduction.kernel)?, reduction),
            both: (cpu.kernel(overlap.kernel)?, reduction.clone()),
            waiting: CellBox::EMPTY,
        })
    }

    /// Whether the link is one of the two, and has been seen to.
    ///
    /// # Safety
    /// As for [`call`].
    pub unsafe fn takes(&mut self, kernel: HostKernel, link: &Link, cells: &CellBox) -> bool {
        if std::ptr::eq(link, self.reduction.1) {
            // SAFETY: passed on to the caller.
            unsafe { self.finish() };
            self.waiting = *cells;
            return true;
        }
        if !std::ptr::eq(link, self.step) || self.waiting.is_empty() || cells.is_empty() {
            return false;
        }
        let waiting = std::mem::replace(&mut self.waiting, CellBox::EMPTY);
        let distance: Point = from_fn(|axis| cells.lo[axis] - waiting.lo[axis]);
        let common = waiting.intersect(&cells.relative_to(&distance));
        let operands = &link.arguments[link.arguments.len() - self.strides.len()..];
        let moved = operands.iter().zip(self.strides).map(|(operand, strides)| {
            operand.wrapping_add_signed(
                strides.iter().zip(distance).map(|(bytes, by)| bytes * by).sum(),
            )
        });
        self.both.1.arguments.truncate(self.reduction.1.arguments.len());
        self.both.1.arguments.extend(moved);
        // SAFETY: each of the two goes through its own cells, once.
        unsafe {
            call(self.both.0, &self.both.1, &common, &mut []);
            for rest in around(cells, &common.shifted(&distance), &[]) {
                call(kernel, link, &rest, &mut []);
            }
            for rest in around(&waiting, &common, &[]) {
                call(self.reduction.0, self.reduction.1, &rest, &mut []);
            }
        }
        true
    }

    /// # Safety
    /// As for [`call`].
    pub unsafe fn finish(&mut self) {
        let cells = std::mem::replace(&mut self.waiting, CellBox::EMPTY);
        // SAFETY: passed on to the caller.
        unsafe { call(self.reduction.0, self.reduction.1, &cells, &mut []) };
    }
}
