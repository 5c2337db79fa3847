//! Groups the reads that other ranks must serve into windows, and writes the queries by which the
//! runtime finds their cells.

use indexmap::IndexSet;
use itertools::Itertools;
use stencilc_plan::{
    Binary, Bounds, FieldId, Measure, Order, Route, Scalar, Sources, Type, View, ViewId, Window,
    WindowId, Word,
};

use super::estimates::{estimate, extremes};
use super::router::{Gather, Place, Router};
use crate::analysis::places::sources;
use crate::ir::{Graph, Input, Ir, NARROW, NodeId, Op};

/// Affine places whose offsets differ by less share a box.
const CLUSTER: i64 = 64;
/// A box may hold this many cells for each that is read.
const WASTE: f64 = 32.0;

/// The reader's axis that a place follows; and its scale, its divisor and about its offset.
type Rate = (Option<usize>, [i64; 3]);

/// What the reads of one window have in common.
#[derive(PartialEq, Eq, Hash)]
pub struct Group {
    field: FieldId,
    /// For each axis, if a box is always worth it.
    rates: Option<Vec<Rate>>,
    inner: Vec<WindowId>,
    /// The axes that a box spans whole.
    whole: Vec<usize>,
    may_be_field: bool,
}

pub struct Draft {
    id: WindowId,
    /// Each with its component and, for each axis, its coordinate before and after wrapping.
    reads: IndexSet<(usize, Vec<[NodeId; 2]>)>,
    /// Their axes and places, before those were folded.
    places: IndexSet<(usize, NodeId)>,
}

impl Router<'_> {
    /// `inside` holds the folded coordinates, by the grid's axes.
    pub fn load_from_window(&mut self, gather: &Gather, inside: &[NodeId]) -> NodeId {
        let Gather { field, component, ref places, .. } = *gather;
        // A box that reaches across a periodic side stays small only if it is not wrapped.
        let both = |place: &Place| {
            [if place.along.periodic { place.node } else { inside[place.axis] }, inside[place.axis]]
        };
        let (coordinates, rates) = (places.iter().map(both).collect_vec(), self.rates(places));
        let may_be_field = rates.is_none() && self.drifts(gather);
        let (space, ir) = (self.space, &mut *self.flattener.ir);
        // A pass over fields would cost more than the cells that they might save.
        let is_whole = |place: &&Place| {
            let Sources { fields, axes, .. } = sources(ir, [place.node]).unwrap_or_default();
            place.along.blocks == 1 && !fields.is_empty() && (axes & space.mask).count_ones() > 1
        };
        let whole = places.iter().filter(is_whole).map(|it| it.axis).collect_vec();
        let inner =
            ir.graph.operations(coordinates.iter().map(|it| it[0])).into_iter().filter_map(|op| {
                match op {
                    Op::Load(Input::Window(window), ..) => Some(window),
                    _ => None,
                }
            });
        let (is_box, inner) = (rates.is_some(), inner.sorted().dedup().collect_vec());
        let group =
            Group { field, rates, inner: inner.clone(), whole: whole.clone(), may_be_field };
        let draft = self.drafts.entry(group).or_insert_with(|| {
            let declared = &ir.program.fields[field.0];
            let mut order = declared.space.axes().collect_vec();
            if declared.layout.as_ref().is_some_and(|it| it.inner == Order::Left) {
                order.reverse();
            }
            let (components, bounds, sources) = Default::default();
            ir.windows.push(Window {
                field,
                space,
                components,
                bounds,
                addresses: None,
                order,
                sources,
                may_be_field,
                inner,
            });
            Draft {
                id: WindowId(ir.windows.len() - 1),
                reads: IndexSet::new(),
                places: IndexSet::new(),
            }
        });
        draft.places.extend(places.iter().map(|it| (it.axis, it.node)));
        let (id, read) = (draft.id, draft.reads.insert_full((component, coordinates.clone())).0);
        let number = position_in(&mut ir.windows[id.0].components, component);
        let varying = sources(ir, coordinates.iter().map(|it| it[0])).unwrap_or_default().axes;
        let Ir { program, graph, windows, .. } = ir;
        // A window of computed places holds the field at most once.
        let declared = &program.fields[field.0];
        let values = declared
            .space
            .whole(&program.grids)
            .cells()
            .saturating_mul(declared.component_count() as i64);
        let ty = if is_box || values >= NARROW { Type::I64 } else { Type::I32 };
        let wide_word = |graph: &mut Graph<Input>, it| {
            graph.exact(Op::Input(Input::Word(Word::Window(id, it))), Type::I64)
        };
        let word = |graph: &mut Graph<Input>, it| {
            let word = wide_word(graph, it);
            graph.cast(word, ty)
        };
        let since = |graph: &mut Graph<Input>, coordinate, first| {
            let (coordinate, first) = (graph.cast(coordinate, ty), word(graph, first));
            graph.binary(Binary::Sub, coordinate, first)
        };
        let constant = |graph: &mut Graph<Input>, value| graph.constant(Scalar::integer(ty, value));

        // Those that the corners of a place have in common come first.
        let mut terms = vec![(constant(graph, number as i64), Some(Measure::ComponentStride))];
        for axis in space.axes().filter(|axis| !is_box && varying >> axis & 1 == 1) {
            let cell = graph.exact(Op::Coordinate(axis), Type::I64);
            terms.push((
                since(graph, cell, Measure::FirstCell(axis as u8)),
                Some(Measure::CellStride(axis as u8)),
            ));
        }
        for (place, [unwrapped, wrapped]) in places.iter().zip(coordinates) {
            let (cell, first) =
                (if is_box { unwrapped } else { wrapped }, Measure::First(place.axis as u8));
            let is_whole = whole.contains(&place.axis);
            let mut distance =
                if is_whole { graph.cast(cell, ty) } else { since(graph, cell, first) };
            if !is_box && !is_whole && place.along.periodic {
                distance = graph.exact(Op::Near(Binary::Mod, distance, place.along.extent), ty);
            }
            let is_consecutive = is_box && windows[id.0].order.last() == Some(&place.axis);
            terms.push((distance, (!is_consecutive).then_some(Measure::Stride(place.axis as u8))));
        }
        terms.extend((!is_box).then(|| (constant(graph, read as i64), Some(Measure::ReadStride))));
        let mut index = word(graph, Measure::Start);
        for (count, stride) in terms {
            let term = stride
                .map(|it| word(graph, it))
                .map_or(count, |stride| graph.binary(Binary::Mul, count, stride));
            index = graph.binary(Binary::Add, index, term);
        }
        let (index, last) = (graph.cast(index, Type::I64), Some(wide_word(graph, Measure::Last)));
        let load =
            graph.exact(Op::Load(Input::Window(id), index, last), program.fields[field.0].element);
        self.note(load, gather, Route::Window(id), Vec::new());
        load
    }

    /// Whether most cells read the field around themselves, as in `u[x ~ x - wind*dt]`.
    fn drifts(&self, Gather { field, places, .. }: &Gather) -> bool {
        let Ir { program, graph, .. } = &*self.flattener.ir;
        let declared = &program.fields[field.0];
        let follows =
            |place: &Place| graph.operations([place.node]).contains(&Op::Coordinate(place.axis));
        !self.is_sweep
            && declared.space == self.space
            && declared.manual_halo.is_none()
            && declared.layout.iter().flat_map(|it| &it.tile).all(|&size| size <= 1)
            && self.domain.typical().cells() > self.domain.whole.cells() / 2
            && places.iter().filter(|place| place.along.blocks > 1).all(follows)
    }

    /// See [`Group::rates`].
    fn rates(&self, places: &[Place]) -> Option<Vec<Rate>> {
        let forms: Vec<_> = places.iter().map(|place| place.form).collect::<Option<_>>()?;
        let waste: f64 =
            forms.iter().map(|it| (it.scale.abs() as f64 / it.divisor as f64).max(1.0)).product();
        let laps_little =
            places.iter().all(|it| it.range[1] - it.range[0] <= 2 * it.along.extent + CLUSTER);
        let is_dense =
            waste <= WASTE && laps_little && forms.iter().filter_map(|it| it.axis).all_unique();
        is_dense.then(|| {
            forms
                .iter()
                .map(|it| {
                    (
                        it.axis,
                        [
                            it.scale,
                            it.divisor,
                            (it.offset / it.divisor + CLUSTER / 2).div_euclid(CLUSTER),
                        ],
                    )
                })
                .collect()
        })
    }

    /// Completes the windows, once all values are routed.
    pub fn finish(mut self) {
        let space = self.space;
        for (Group { field, rates, whole, may_be_field, .. }, Draft { id, reads, places }) in
            std::mem::take(&mut self.drafts)
        {
            let addresses = rates.is_none().then(|| {
                let wrapped = |(component, at): &(usize, Vec<[NodeId; 2]>)| {
                    self.address(field, *component, &at.iter().map(|it| it[1]).collect_vec())
                };
                let addresses = reads.iter().map(wrapped).collect_vec();
                self.ir().program.views.push(View {
                    space,
                    element: Type::I64,
                    shape: vec![addresses.len()],
                });
                self.ir().views.push(addresses);
                ViewId(self.ir().views.len() - 1)
            });
            let ir = self.ir();
            let mut bounds = vec![None; ir.program.grid_of(field).axes.len()];
            for (position, axis) in ir.program.fields[field.0].space.axes().enumerate() {
                if whole.contains(&axis) {
                    continue;
                }
                let coordinates =
                    reads.iter().map(|read| read.1[position][0]).unique().collect_vec();
                let exact = extremes(ir, space, [&coordinates; 2]);
                let places = places.iter().filter(|it| it.0 == axis).map(|it| it.1).collect_vec();
                let estimate = may_be_field.then(|| estimate(ir, (id, axis), &places)).flatten();
                bounds[axis] = Some(Bounds { exact, estimate });
            }
            let sources = sources(ir, reads.iter().flat_map(|read| &read.1).map(|it| it[0]))
                .unwrap_or_default();
            ir.windows[id.0] = Window { bounds, addresses, sources, ..ir.windows[id.0].clone() };
        }
    }
}

/// Where an item is in a list, to which it is added if need be.
fn position_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
