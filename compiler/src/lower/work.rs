//! Tells people what a kernel does for one cell, and why it is not streamed. No schedule depends on it.

use std::collections::{BTreeMap, BTreeSet};

use stencilc_plan::{Binary, CellBox, FieldId, Launch, Operand, Plan, Unary};

use crate::ir::{Offset, Op};
use crate::kernel::components::first_component;
use crate::kernel::{Body, Effect, Source};
use crate::schedule::Scheduler;
use crate::target::Target;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CellWork {
    /// For each field, the components and offsets that are read.
    pub reads: BTreeMap<FieldId, BTreeSet<(usize, Offset)>>,
    /// Real additions, multiplications, divisions and square roots; a fused multiply-add is two.
    pub flops: u64,
    /// Of functions such as `exp`.
    pub calls: u64,
    /// If each component that is read or written crosses the memory bus once for that. Fields on
    /// fewer axes are taken to stay in the caches.
    pub bytes: u64,
}

impl CellWork {
    pub(crate) fn of(plan: &Plan, launch: &Launch, body: &Body) -> Self {
        let field_at = |position: usize| match launch.operands[position] {
            Operand::Current(field) | Operand::Next(field) => Some(field),
            _ => None,
        };
        let mut work = Self::default();
        for (id, at) in body.instances(&[[0; _]]) {
            let is_real = body.graph[id].ty.is_real();
            match body.graph[id].op {
                Op::Input(Source::Cell { field, component })
                | Op::Element(Source::Cell { field, component }, _) => {
                    let component = first_component(&launch.first_components, field) + component;
                    let Some(field) = field_at(field) else { continue };
                    let space = plan.program.fields[field.0].space;
                    let at = std::array::from_fn(|axis| if space.has(axis) { at[axis] } else { 0 });
                    work.reads.entry(field).or_default().insert((component, at));
                }
                Op::Fma(..) => work.flops += 2,
                Op::Unary(Unary::Sqrt, _)
                | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, ..) => {
                    work.flops += u64::from(is_real);
                }
                Op::Unary(Unary::Call(_), _) | Op::Binary(Binary::Call(_), ..) => work.calls += 1,
                _ => {}
            }
        }
        let read = work.reads.iter().flat_map(|(&field, cells)| {
            cells.iter().map(move |&(component, _)| (field, component, false))
        });
        let written = body.effects.iter().filter_map(|effect| match *effect {
            Effect::Store { field, component, .. } => Some((field_at(field)?, component, true)),
            _ => None,
        });
        let streams: BTreeSet<_> = read.chain(written).collect();
        let fields = streams.into_iter().map(|(field, ..)| &plan.program.fields[field.0]);
        let fields = fields.filter(|field| field.space == launch.space);
        work.bytes = fields.map(|field| field.element.bytes() as u64).sum();
        work
    }
}

/// `cells` are the global box of the launch.
pub fn stream_obstacle(
    plan: &Plan,
    target: Target,
    launch: &Launch,
    body: &Body,
    cells: &CellBox,
) -> Option<&'static str> {
    let block = launch.space.block(&plan.program.grids, 0);
    let extents = std::array::from_fn(|axis| cells.extent(axis).clamp(1, block.extent(axis)));
    Scheduler { body, storages: &plan.storages, extents, repeated: true, target }.stream_obstacle()
}
