//! Finds the steps that can stream in place; see `stencilc_plan::InPlace`.

use itertools::Itertools;
use stencilc_plan::{DoubleBuffered, FieldId, OddPhaseOffset, Operand, Program, Rule, Storage};

use crate::ir::{LoopNest, Offset, StepNests};
use crate::kernel::body::Built;
use crate::kernel::{Body, Parameter};

pub type OddPhases = Vec<(FieldId, Vec<OddPhaseOffset>)>;

/// Or else why the step cannot stream in place.
pub fn odd_phases<'a>(
    program: &Program,
    step: &StepNests,
    storage_of: impl Fn(FieldId) -> &'a Storage,
) -> Result<OddPhases, String> {
    if step.double_buffered.is_empty() {
        return Err("it shifts none of its targets".into());
    }
    let [nest] = &step.nests[..] else {
        return Err("its lines assign different cells".into());
    };
    if !nest.covers_all(program) || nest.margin > 0 {
        return Err("it does not assign exactly the grid's cells".into());
    }
    if !nest.accesses.is_empty() {
        return Err("it reads at a place".into());
    }
    let of_field = |buffered: &DoubleBuffered| {
        let (field, name) = (buffered.field, &program.fields[buffered.field.0].name);
        if let Some(copy) = buffered.rotated.first() {
            return Err(format!(
                "`{}` keeps the old values of `{name}`",
                program.fields[copy.0].name
            ));
        }
        Ok((field, of_field(program, nest, field, storage_of(field))?))
    };
    step.double_buffered.iter().map(of_field).collect()
}

fn of_field(
    program: &Program,
    nest: &LoopNest,
    field: FieldId,
    storage: &Storage,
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
    // A mirror would copy from places that the cells inside have taken over by then.
    let axes = &program.grids[declared.space.grid.0].axes;
    let can_cross = |axis: usize| {
        axes[axis].periodic
            || declared.boundary.iter().all(|rules| rules[axis] == [Some(Rule::Constant); 2])
    };
    let offset = |component| {
        let reads =
            nest.reads.iter().filter(|read| (read.field, read.component) == (field, component));
        let Ok(read) = reads.at_most_one() else {
            return Err(format!("{} is read at more than one offset", named(component)));
        };
        let offset = read.map_or([0; _], |read| read.offset);
        match offset.iter().positions(|&distance| distance != 0).find(|&axis| !can_cross(axis)) {
            Some(axis) => Err(format!(
                "`{name}` is shifted along `{}`, which is neither periodic nor `constant`",
                axes[axis].name
            )),
            None if nest.writes(field, component) => Ok(offset),
            None => Err(format!("{} is not assigned", named(component))),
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

/// The bodies that begin the odd phase, and that end it.
pub fn bodies(built: &Built, fields: &OddPhases) -> [Body; 2] {
    [Operand::Next, Operand::Current].map(|odd_role| {
        let mut body = built.body.clone();
        for (position, operand) in built.operands.iter().enumerate() {
            let (Operand::Current(field) | Operand::Next(field)) = *operand else { continue };
            let Some((_, components)) = fields.iter().find(|it| it.0 == field) else {
                continue;
            };
            // Both are one allocation, so no store may come before a load.
            if let Parameter::Field { read, written, .. } = &mut body.parameters[position] {
                (*read, *written) = (true, true);
            }
            if *operand == odd_role(field) {
                body.odd_phase.push((position, components.iter().map(|to| to.distance).collect()));
            }
        }
        body
    })
}
