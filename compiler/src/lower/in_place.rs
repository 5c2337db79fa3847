//! Finds the steps that can stream in place; see `stencilc_plan::InPlace`.

use std::array::from_fn;

use itertools::Itertools;
use stencilc_plan::{
    Binary, DoubleBuffered, FieldId, OddPhaseOffset, Operand, Program, Scalar, Storage, Type,
};

use crate::analysis::bounds::covers_nearly_all;
use crate::ir::{LoopNest, NodeId, Offset, Op, StepNests};
use crate::kernel::body::Built;
use crate::kernel::components::first_component;
use crate::kernel::links::{Streamed, set_walls_apart};
use crate::kernel::{Body, Parameter, Source};

pub struct Streaming {
    pub fields: Vec<(FieldId, Vec<OddPhaseOffset>)>,
    /// Those of which some cells read their own values too.
    pub kept_fields: Vec<FieldId>,
    /// For all cells of the grid, with its walls set apart.
    body: Body,
    /// Of each of `fields`.
    streamed: Vec<Streamed>,
}

/// How a step streams in place, or else why it cannot. `bodies` are those of its nests.
pub fn streaming<'a>(
    program: &Program,
    (step, bodies): (&StepNests, &[Built]),
    storage_of: impl Fn(FieldId) -> &'a Storage,
) -> Result<Streaming, String> {
    if step.double_buffered.is_empty() {
        return Err("it shifts none of its targets".into());
    }
    let ([nest], [built]) = (&step.nests[..], bodies) else {
        return Err("its lines assign different cells".into());
    };
    let is_streamed = |field| step.double_buffered.iter().any(|it| it.field == field);
    let has_layers = |field: FieldId, offset: Offset| {
        let mut axes = storage_of(field).axes.iter().zip(offset);
        axes.all(|(map, by)| i64::from(by).abs() <= map.ghosts[usize::from(by > 0)])
    };
    let may_do_all = covers_nearly_all(program, nest)
        && nest.assignments.iter().all(|line| is_streamed(line.field))
        && nest.reads.iter().all(|read| has_layers(read.field, read.offset));
    if !(nest.covers_all(program) || may_do_all) || nest.margin > 0 {
        return Err("it does not assign the grid's cells, or all but a thin rim".into());
    }
    if !nest.accesses.is_empty() {
        return Err("it reads at a place".into());
    }
    let position = |operand| built.operands.iter().position(|&it| it == operand);
    let streamed = |&DoubleBuffered { field, ref rotated, .. }: &DoubleBuffered| {
        let name = |field: FieldId| &program.fields[field.0].name;
        match (rotated.first(), position(Operand::Current(field)), position(Operand::Next(field))) {
            (Some(&copy), ..) => {
                Err(format!("`{}` keeps the old values of `{}`", name(copy), name(field)))
            }
            (None, Some(current), Some(next)) => Ok(Streamed { current, next }),
            _ => Err(format!("`{}` does not stream", name(field))),
        }
    };
    let streamed: Vec<_> = step.double_buffered.iter().map(streamed).try_collect()?;
    let mut body = built.body.clone();
    let is_left_out = is_left_out(program, nest, &mut body);
    let body = set_walls_apart(&body, &streamed, is_left_out)
        .ok_or("it has too many conditions at walls")?;
    let reads = body.instances(&[[0; _]]).into_iter().filter_map(|(id, at)| {
        let Op::Input(Source::Cell { field, component }) = body.graph[id].op else { return None };
        let first = first_component(&built.first_components, field);
        Some(((field, first + component), at))
    });
    let reads = reads.into_group_map();
    let of_field = |(&DoubleBuffered { field, .. }, streamed): (_, &Streamed)| {
        let space = program.fields[field.0].space;
        let offsets = |component| {
            let offsets = reads.get(&(streamed.current, component)).into_iter().flatten();
            offsets
                .map(|at| from_fn(|axis| if space.has(axis) { at[axis] } else { 0 }))
                .unique()
                .collect()
        };
        of_field(program, nest, field, storage_of(field), offsets).map(|it| (field, it))
    };
    let fields: Vec<_> = step.double_buffered.iter().zip(&streamed).map(of_field).try_collect()?;
    if !body.walls.links.is_empty() && !built.first_components.is_empty() {
        return Err("it has too many components for conditions at walls".into());
    }
    let kept = fields.iter().zip(&streamed);
    let kept = kept.filter(|it| body.walls.asides.iter().any(|aside| aside[1] == it.1.next));
    Ok(Streaming { kept_fields: kept.map(|it| it.0.0).collect(), fields, body, streamed })
}

/// The condition that a cell lies outside the selection, if any does.
fn is_left_out(
    program: &Program,
    nest: &LoopNest,
    Body { graph, .. }: &mut Body,
) -> Option<NodeId> {
    let (domain, mut beyond) = (nest.domain(program), Vec::new());
    for axis in nest.space.axes() {
        let sides = [
            (domain.cells.lo[axis], domain.whole.lo[axis], Binary::Less),
            (domain.cells.hi[axis], domain.whole.hi[axis], Binary::GreaterEqual),
        ];
        let ty = if i32::try_from(domain.whole.hi[axis]).is_ok() { Type::I32 } else { Type::I64 };
        for (bound, _, comparison) in sides.into_iter().filter(|side| side.0 != side.1) {
            let cell = graph.exact(Op::Coordinate(axis), ty);
            let bound = graph.constant(Scalar::integer(ty, bound));
            beyond.push(graph.binary(comparison, cell, bound));
        }
    }
    beyond.into_iter().reduce(|a, b| graph.binary(Binary::Or, a, b))
}

fn of_field(
    program: &Program,
    nest: &LoopNest,
    field: FieldId,
    storage: &Storage,
    offsets_of: impl Fn(usize) -> Vec<Offset>,
) -> Result<Vec<OddPhaseOffset>, String> {
    let declared = &program.fields[field.0];
    let name = &declared.name;
    let is_planar = storage.axes.iter().all(|map| map.tile == 1)
        && storage.component_stride > 1
        && storage.axes.iter().any(|map| map.step() == 1);
    if declared.manual_halo.is_some() {
        return Err(format!("`{name}` has a manual halo"));
    }
    if !is_planar {
        return Err(format!("the layout of `{name}` is tiled or `aos`"));
    }
    let named = |component| match declared.components {
        Some(_) => format!("`{name}[{component}]`"),
        None => format!("`{name}`"),
    };
    let offset = |component| {
        let Ok(offset) = offsets_of(component).into_iter().at_most_one() else {
            return Err(format!("{} is read at more than one offset", named(component)));
        };
        match nest.writes(field, component) {
            true => Ok(offset.unwrap_or_default()),
            false => Err(format!("{} is not assigned", named(component))),
        }
    };
    let offsets: Vec<Offset> = (0..storage.components).map(offset).try_collect()?;
    let by_offset = (0..offsets.len()).into_group_map_by(|&component| offsets[component]);
    let odd_offset = |(component, offset): (usize, &Offset)| {
        let opposite = offset.map(i32::saturating_neg);
        let nth = by_offset[offset].partition_point(|&other| other < component);
        let partner = *by_offset.get(&opposite).and_then(|it| it.get(nth)).ok_or_else(|| {
            format!("{} has no partner that is read at the opposite offset", named(component))
        })?;
        let shift = storage.axes.iter().zip(opposite).map(|(map, by)| map.step() * i64::from(by));
        let components = (partner as i64 - component as i64) * storage.component_stride;
        Ok(OddPhaseOffset { partner, distance: components + shift.sum::<i64>() })
    };
    offsets.iter().enumerate().map(odd_offset).collect()
}

impl Streaming {
    /// The bodies that begin the odd phase, and that end it.
    pub fn bodies(&self) -> [Body; 2] {
        [false, true].map(|finds_odd| {
            let mut body = self.body.clone();
            for (&Streamed { current, next }, (_, offsets)) in
                self.streamed.iter().zip(&self.fields)
            {
                for position in [current, next] {
                    // Both are one allocation, so no store may come before a load.
                    if let Parameter::Field { read, written, .. } = &mut body.parameters[position] {
                        (*read, *written) = (true, true);
                    }
                }
                let distances = offsets.iter().map(|to| to.distance).collect();
                body.odd_phase.push((if finds_odd { current } else { next }, distances));
            }
            body
        })
    }

    /// The bodies that only put the kept values aside, if there are any: in the even phase, and in the odd.
    pub fn keepers(&self) -> Option<[Body; 2]> {
        let [writes_odd, writes_even] = self.bodies();
        let keepers = [writes_even, writes_odd].map(|body| Body { effects: Vec::new(), ..body });
        (!self.kept_fields.is_empty()).then_some(keepers)
    }
}
