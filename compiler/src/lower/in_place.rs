//! Finds the steps that can stream in place; see `stencilc_plan::InPlace`.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{DoubleBuffered, FieldId, OddPhaseOffset, Operand, Program, Storage};

use crate::analysis::conditions::{Condition, conditions};
use crate::ir::{LoopNest, NodeId, Offset, Op, StepNests};
use crate::kernel::body::Built;
use crate::kernel::{Body, Effect, Kept, Parameter, Source};

type MaskedRead = (NodeId, Vec<Condition>);

pub struct Streaming {
    pub fields: Vec<(FieldId, Vec<OddPhaseOffset>)>,
    /// The components that some cells read from themselves too.
    kept: Vec<((FieldId, usize), MaskedRead)>,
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
    if !nest.covers_all(program) || nest.margin > 0 {
        return Err("it does not assign exactly the grid's cells".into());
    }
    if !nest.accesses.is_empty() {
        return Err("it reads at a place".into());
    }
    let mut masked = masked_reads(nest, built);
    let shifts = |(field, component): (FieldId, usize)| {
        step.double_buffered.iter().any(|it| it.field == field)
            && nest.reads.iter().any(|read| {
                (read.field, read.component) == (field, component) && read.offset != [0; _]
            })
    };
    masked.retain(|&read, _| shifts(read));
    let of_field = |buffered: &DoubleBuffered| {
        let (field, name) = (buffered.field, &program.fields[buffered.field.0].name);
        if let Some(copy) = buffered.rotated.first() {
            return Err(format!(
                "`{}` keeps the old values of `{name}`",
                program.fields[copy.0].name
            ));
        }
        Ok((
            field,
            of_field(program, nest, field, storage_of(field), |it| {
                masked.contains_key(&(field, it))
            })?,
        ))
    };
    let fields = step.double_buffered.iter().map(of_field).try_collect()?;
    Ok(Streaming { fields, kept: masked.into_iter().sorted_by_key(|it| it.1.0).collect() })
}

/// The reads of a cell's own values that count only under conditions which no call changes.
fn masked_reads(nest: &LoopNest, built: &Built) -> FxHashMap<(FieldId, usize), MaskedRead> {
    let Built { body: Body { graph, effects, .. }, operands, .. } = built;
    let steady_field = |position: usize| matches!(operands[position], Operand::Current(field) if !nest.assigns(field));
    let changes = graph.uses(|op| match *op {
        Op::Input(Source::Cell { field, .. }) => !steady_field(field),
        _ => matches!(op, Op::Input(_) | Op::Element(..) | Op::Load(..)),
    });
    let roots = effects.iter().flat_map(|effect| effect.nodes()).collect_vec();
    let own = |((id, at), conditions): ((NodeId, Offset), _)| match graph[id].op {
        Op::Input(Source::Cell { field, component })
            if at == [0; _] && built.first_components.is_empty() =>
        {
            let Operand::Current(field) = operands[field] else { return None };
            Some(((field, component), (id, conditions)))
        }
        _ => None,
    };
    conditions(graph, &roots, |condition| !changes[condition.index()])
        .into_iter()
        .filter_map(own)
        .collect()
}

fn of_field(
    program: &Program,
    nest: &LoopNest,
    field: FieldId,
    storage: &Storage,
    is_kept: impl Fn(usize) -> bool,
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
        let reads =
            nest.reads.iter().filter(|read| (read.field, read.component) == (field, component));
        let Ok(read) =
            reads.filter(|read| read.offset != [0; _] || !is_kept(component)).at_most_one()
        else {
            return Err(format!("{} is read at more than one offset", named(component)));
        };
        match nest.writes(field, component) {
            true => Ok(read.map_or([0; _], |read| read.offset)),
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
    pub fn kept_fields(&self) -> Vec<FieldId> {
        self.kept.iter().map(|it| it.0.0).unique().collect()
    }

    /// The bodies that begin the odd phase, and that end it.
    pub fn bodies(&self, built: &Built) -> [Body; 2] {
        [Operand::Next, Operand::Current].map(|odd_role| {
            let mut body = self.keeping(built);
            for (position, operand) in built.operands.iter().enumerate() {
                let (Operand::Current(field) | Operand::Next(field)) = *operand else { continue };
                let Some((_, components)) = self.fields.iter().find(|it| it.0 == field) else {
                    continue;
                };
                // Both are one allocation, so no store may come before a load.
                if let Parameter::Field { read, written, .. } = &mut body.parameters[position] {
                    (*read, *written) = (true, true);
                }
                if *operand == odd_role(field) {
                    body.odd_phase
                        .push((position, components.iter().map(|to| to.distance).collect()));
                }
            }
            body
        })
    }

    /// The body that only puts the kept values aside, if there are any.
    pub fn keeper(&self, built: &Built) -> Option<Body> {
        let mut body = Body { effects: Vec::new(), ..self.keeping(built) };
        body.kept.iter_mut().for_each(|kept| kept.next = kept.read);
        (!body.kept.is_empty()).then_some(body)
    }

    fn keeping(&self, built: &Built) -> Body {
        let (mut body, fields) = (built.body.clone(), self.kept_fields());
        for (aside, &field) in (body.parameters.len()..).zip(&fields) {
            for effect in &built.body.effects {
                let &Effect::Store { field: target, component, value } = effect else { continue };
                let kept = self.kept.iter().find(|it| {
                    it.0 == (field, component) && built.operands[target] == Operand::Next(field)
                });
                let (Some((_, (read, conditions))), Parameter::Field { storage, .. }) =
                    (kept, body.parameters[target])
                else {
                    continue;
                };
                body.parameters
                    .resize(aside + 1, Parameter::Field { storage, read: true, written: true });
                body.kept.push(Kept {
                    aside,
                    component,
                    read: *read,
                    next: value,
                    conditions: conditions.clone(),
                });
            }
        }
        body
    }
}
