//! Turns the gathers of one statement's cells into loads.

use std::array::from_fn;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{
    Access, Axis, Binary, CellCheck, Fault, FieldId, GhostRegion, GridId, MOST_MIRRORS, Need,
    Point, Result, Route, Scatter, SourceSpan, Space, Type, Unary, Word,
};

use super::windows::{Draft, Group};
use crate::analysis::bounds::Domain;
use crate::analysis::ghosts::NEAR;
use crate::analysis::places::{Affine, Flattener, Forms, readable, sources};
use crate::ir::{Graph, Input, Ir, NARROW, Node, NodeId, Op};
use crate::limits;

/// Ghost layers lie around a whole block. They do not pay for a reader with fewer cells than the
/// field by this factor.
const SPARSE: i64 = 32;
/// The ghost layers that a place may take, beside one for each block, as uneven blocks drift apart.
const LAYERS: i64 = 8;

/// About how many operations the rules and the index of one read take.
const READ_WORK: usize = 128;

pub struct Router<'a> {
    pub flattener: Flattener<'a>,
    pub space: Space,
    pub domain: Domain,
    pub is_sweep: bool,
    live: &'a [FieldId],
    forms: Forms,
    routed: FxHashMap<NodeId, NodeId>,
    depths: FxHashMap<(Affine, Space, usize), [i64; 2]>,
    pub drafts: IndexMap<Group, Draft>,
    /// The coordinates that have been brought inside an extent.
    pub folded: FxHashSet<(NodeId, i64)>,
    work: usize,
}

/// A read of one component of a field.
pub struct Gather {
    pub field: FieldId,
    pub component: usize,
    /// Its checks count only if this holds.
    pub when: NodeId,
    /// `None` for a mere shift, which the frontend has checked.
    pub span: Option<SourceSpan>,
    /// For each axis of the field.
    pub places: Vec<Place>,
}

#[derive(Clone)]
pub struct Place {
    pub axis: usize,
    pub along: Axis,
    /// The global coordinate, which may lie outside the grid.
    pub node: NodeId,
    /// The same for messages, even where `node` has been narrowed.
    pub shown: NodeId,
    pub form: Option<Affine>,
    /// The least and the greatest that it may be.
    pub range: [i64; 2],
}

impl Place {
    pub fn leaves(&self) -> [bool; 2] {
        [self.range[0] < 0, self.range[1] >= self.along.extent]
    }

    pub fn is_inside(&self) -> bool {
        self.leaves() == [false; 2]
    }
}

impl<'a> Router<'a> {
    pub fn new(
        flattener: Flattener<'a>,
        space: Space,
        domain: Domain,
        live: &'a [FieldId],
    ) -> Self {
        let forms = Forms::new(domain.cells, &flattener.ir.program.grids[space.grid.0].axes);
        let (routed, depths, drafts, folded) = Default::default();
        Self {
            flattener,
            space,
            domain,
            is_sweep: false,
            live,
            forms,
            routed,
            depths,
            drafts,
            folded,
            work: 0,
        }
    }

    pub fn ir(&mut self) -> &mut Ir {
        self.flattener.ir
    }

    pub fn values(&mut self, values: &[NodeId]) -> Result<Vec<NodeId>> {
        let route = |&value: &NodeId| match self.flattener.root(value, self.space)? {
            flat if flat == value => Ok(value),
            flat => self.route(flat),
        };
        values.iter().map(route).collect()
    }

    pub fn route(&mut self, id: NodeId) -> Result<NodeId> {
        let node @ Node { op, .. } = self.ir().graph[id];
        if let Some(&known) = self.routed.get(&id).or(matches!(op, Op::Shift(..)).then_some(&id)) {
            return Ok(known);
        }
        let routed: Vec<_> = op.operands().map(|operand| self.route(operand)).try_collect()?;
        let mut routed = routed.into_iter();
        let result =
            match op.map(|old| routed.next().unwrap_or(old), |input| input) {
                Op::Gather(Input::Read(field, component), list, span) => {
                    let items = self.ir().graph.items(list);
                    self.work += READ_WORK + self.ir().graph.operations([list]).len();
                    if self.work > limits::PLACE_WORK {
                        return Err(limits::too_many_places());
                    }
                    let places = self.places(field, &items[1..]);
                    self.gather(&Gather { field, component, when: items[0], span, places })?
                }
                // An affine place is finite.
                Op::Guard {
                    value, check: CellCheck { fault: Fault::NotFinite(_), .. }, ..
                } if self.forms.of(&self.flattener.ir.graph, value).is_some() => value,
                op => self.ir().graph.add(Node { op, ..node }),
            };
        self.routed.insert(id, result);
        Ok(result)
    }

    fn places(&mut self, field: FieldId, coordinates: &[NodeId]) -> Vec<Place> {
        let Ir { program, graph, boundaries, .. } = &mut *self.flattener.ir;
        let values = graph.operations(boundaries[field.0].iter().flatten().flatten().copied());
        let sees_distance = values.iter().any(|op| {
            matches!(
                op,
                Op::Coordinate(_) | Op::Random(_) | Op::Placed(..) | Op::Input(Input::Read(..))
            )
        });
        let place = |(axis, &node): (usize, &NodeId)| {
            let along = program.grid_of(field).axes[axis].clone();
            let wraps_alike = |form: &Affine| {
                form.modulus == 0 || along.periodic && form.modulus % along.extent == 0
            };
            let form = self.forms.of(graph, node).filter(wraps_alike);
            let is_inside = self.folded.contains(&(node, along.extent));
            let any = if is_inside { [0, along.extent - 1] } else { [i64::MIN, i64::MAX] };
            let range = form.map_or(any, |form| form.over(&self.domain.cells));
            let can_narrow = if along.periodic {
                along.extent < NARROW
            } else {
                !sees_distance && 4 * MOST_MIRRORS * along.extent < NARROW
            };
            let exact = form.map_or(node, |form| form.node(graph));
            let narrow = can_narrow.then(|| narrowed(graph, exact, &along)).flatten();
            Place { axis, node: narrow.unwrap_or(exact), shown: exact, along, form, range }
        };
        program.fields[field.0].space.axes().zip(coordinates).map(place).collect()
    }

    fn gather(&mut self, gather: &Gather) -> Result<NodeId> {
        let Gather { field, component, ref places, .. } = *gather;
        let declared = self.ir().program.fields[field.0].clone();
        let (is_live, rules) = (self.live.contains(&field), declared.rules(component));
        let is_sparse = declared.space.whole(&self.ir().program.grids).cells() / SPARSE
            > self.domain.typical().cells();
        let mut depths = Vec::new();
        for place in places {
            let most = if is_sparse || place.form.is_some_and(|it| it.axis.is_none()) {
                0
            } else {
                NEAR.min(LAYERS + place.along.blocks)
            };
            let depth = place.form.map(|form| self.depth(form, declared.space, place));
            depths.push(depth.filter(|depth| depth.iter().all(|&layers| layers <= most)));
        }
        let mut value = if gather.span.is_none() {
            let shifted = self.shifted(gather);
            let folded = self.fold(gather);
            self.unfold(gather, &folded, shifted)?
        } else if !is_live && depths.iter().all(Option::is_some) {
            let near = places.iter().zip(depths).map(|(place, depth)| (place.node, depth));
            self.load(gather, &near.collect_vec())
        } else {
            let folded = self.fold(gather);
            // The rules' values are applied here, in their order, so the ghost cells must not have them.
            for (place, depth) in places.iter().zip(&mut depths) {
                let has_values =
                    !is_live && rules[place.axis].iter().flatten().any(|rule| rule.has_value());
                *depth = depth.filter(|_| place.is_inside() || !has_values);
            }
            let inside = if places
                .iter()
                .zip(&depths)
                .all(|(place, depth)| depth.is_some() || place.along.blocks == 1)
            {
                let near = places.iter().zip(depths).map(|(place, depth)| match depth {
                    Some(_) => (place.node, depth),
                    None => (folded.inside[place.axis], None),
                });
                self.load(gather, &near.collect_vec())
            } else {
                self.load_from_window(gather, &folded.inside)
            };
            self.unfold(gather, &folded, inside)?
        };
        for place in places.iter().filter(|place| !place.along.periodic) {
            let is_open = !self.flattener.checked.contains(&(place.node, place.along.extent));
            let Some(span) = gather.span.filter(|_| is_open) else { continue };
            let check = CellCheck { span, fault: Fault::Read(field, place.axis as u8) };
            value = self.guard(
                value,
                place,
                readable(rules[place.axis], place.along.extent),
                gather.when,
                check,
            );
        }
        Ok(value)
    }

    /// The ghost layers below and above a block that some rank needs for a place.
    fn depth(&mut self, form: Affine, of: Space, place: &Place) -> [i64; 2] {
        let (program, cells) = (&self.flattener.ir.program, &self.domain.cells);
        *self.depths.entry((form, of, place.axis)).or_insert_with(|| {
            let own = form.axis.map(|axis| (axis, &program.grids[self.space.grid.0].axes[axis]));
            let pairs = (0..program.ranks).map(|rank| {
                (own.map(|it| it.1.block_of_rank(rank)), place.along.block_of_rank(rank))
            });
            pairs.dedup().fold([0; 2], |depth, (reader, block)| {
                let cells = own.zip(reader).map_or(0..1, |((axis, own), at)| {
                    own.block_start(at).max(cells.lo[axis])
                        ..own.block_start(at + 1).min(cells.hi[axis])
                });
                if cells.is_empty() {
                    return depth;
                }
                let [least, greatest] = form.between(cells);
                [
                    depth[0].max(place.along.block_start(block) - least),
                    depth[1].max(greatest + 1 - place.along.block_start(block + 1)),
                ]
            })
        })
    }

    /// The read of a gather that is a mere shift.
    fn shifted(&mut self, gather: &Gather) -> NodeId {
        let mut offset = [0; _];
        gather
            .places
            .iter()
            .for_each(|place| offset[place.axis] = place.form.map_or(0, |it| it.offset as i32));
        let Ir { program, graph, .. } = self.ir();
        let read = graph.exact(
            Op::Input(Input::Read(gather.field, gather.component)),
            program.fields[gather.field.0].element,
        );
        graph.shift(read, offset)
    }

    /// From the rank's own allocation. Each coordinate comes with its ghost layers, unless it has been folded.
    fn load(&mut self, gather: &Gather, coordinates: &[(NodeId, Option<[i64; 2]>)]) -> NodeId {
        let Gather { field, component, ref places, .. } = *gather;
        let (reader, ir) = (self.space.grid, &mut *self.flattener.ir);
        let (grid, element) =
            (ir.program.fields[field.0].space.grid, ir.program.fields[field.0].element);
        let is_own = |(place, &(node, _)): (&Place, &(NodeId, _))| {
            ir.graph[node].op == Op::Coordinate(place.axis)
        };
        let shape = |grid: GridId| {
            ir.program.grids[grid.0]
                .axes
                .iter()
                .map(|it| (it.extent, it.periodic, it.blocks, it.pitch))
        };
        if shape(grid).eq(shape(reader)) && places.iter().zip(coordinates).all(is_own) {
            return ir.graph.exact(Op::Input(Input::Read(field, component)), element);
        }
        let (mut local, mut layers) = (Vec::new(), Vec::new());
        for (Place { axis, along, .. }, &(mut node, depth)) in places.iter().zip(coordinates) {
            if along.blocks > 1 {
                let origin =
                    ir.graph.exact(Op::Input(Input::Word(Word::Origin(grid, *axis))), Type::I64);
                node = ir.graph.binary(Binary::Sub, node, origin);
            }
            // Vector units are several times faster at narrow integers.
            local.push(if depth.is_none() && along.extent <= i32::MAX.into() {
                ir.graph.cast(node, Type::I32)
            } else {
                node
            });
            let [below, above] = depth.unwrap_or_default();
            layers.push(
                [0, -below, above].into_iter().unique().map(|depth| (*axis, depth)).collect_vec(),
            );
        }
        let need = |sides: Vec<(usize, i64)>| {
            let depth: Point =
                from_fn(|axis| sides.iter().find(|it| it.0 == axis).map_or(0, |it| it.1));
            Need { field, component, region: GhostRegion::layers(depth) }
        };
        let needs = layers.into_iter().multi_cartesian_product().skip(1).map(need).collect_vec();
        let local = ir.graph.list(&local);
        let index =
            ir.graph.exact(Op::Index(Input::Read(field, component), local, None), Type::I64);
        let load = ir.graph.exact(Op::Load(Input::Memory(field), index, None), element);
        self.note(load, gather, if needs.is_empty() { Route::Block } else { Route::Halo }, needs);
        load
    }

    pub fn note(&mut self, load: NodeId, gather: &Gather, route: Route, needs: Vec<Need>) {
        let (ir, places) = (self.ir(), gather.places.iter());
        // A run scalar picks a plane, whose cells are affine.
        let sources = sources(ir, places.filter(|it| it.form.is_none()).map(|it| it.node));
        let is_affine = |it: &stencilc_plan::Sources| {
            it.axes == 0 && it.fields.is_empty() && gather.places.iter().any(|it| it.form.is_some())
        };
        let access = (
            Access { field: gather.field, sources: sources.filter(|it| !is_affine(it)), route },
            needs,
        );
        let known = ir.loads.entry(load).or_default();
        if !known.contains(&access) {
            known.push(access);
        }
    }

    /// The addresses that a scatter writes: for each corner, one for each component.
    pub fn targets(&mut self, scatter: &Scatter, coordinates: &[NodeId]) -> Vec<NodeId> {
        let (field, mut addresses) = (scatter.field, Vec::new());
        let (axes, always) = (
            self.ir().program.fields[field.0].space.axes().count(),
            self.ir().graph.constant(true),
        );
        for corner in coordinates.chunks(axes) {
            let (places, mut inside) = (self.places(field, corner), Vec::new());
            for place in &places {
                let mut node = self.clamped_or_wrapped(place);
                if !place.along.periodic {
                    let check = CellCheck {
                        span: scatter.span,
                        fault: Fault::Write(field, place.axis as u8),
                    };
                    node = self.guard(node, place, [0, place.along.extent - 1], always, check);
                }
                inside.push(node);
            }
            addresses.extend(
                scatter.components.clone().map(|component| self.address(field, component, &inside)),
            );
        }
        addresses
    }

    /// Of a cell of the grid.
    pub fn address(&mut self, field: FieldId, component: usize, coordinates: &[NodeId]) -> NodeId {
        let Ir { program, graph, .. } = self.ir();
        let (mut rank, mut local) = (graph.constant(0_i64), Vec::new());
        for (axis, &cell) in program.fields[field.0].space.axes().zip(coordinates) {
            let Axis { extent, blocks, pitch, .. } = program.grid_of(field).axes[axis];
            if blocks == 1 {
                local.push(cell);
                continue;
            }
            // As `Axis::block_of` and `Axis::block_start`.
            let (size, larger) = (extent / blocks, extent % blocks);
            let later = graph.with(Binary::Sub, cell, larger);
            let [early, late] = [(cell, size + 1), (later, size)]
                .map(|(cell, size)| graph.with(Binary::FloorDiv, cell, size));
            let block = graph.binary(Binary::Max, early, late);
            let [whole, extra] = [(Binary::Mul, size), (Binary::Min, larger)]
                .map(|(op, by)| graph.with(op, block, by));
            let first = graph.binary(Binary::Add, whole, extra);
            local.push(graph.binary(Binary::Sub, cell, first));
            let digit = graph.with(Binary::Mul, block, pitch);
            rank = graph.binary(Binary::Add, rank, digit);
        }
        let local = graph.list(&local);
        graph.exact(Op::Index(Input::Read(field, component), local, Some(rank)), Type::I64)
    }
}

/// A place between cells in 32 bits, at which vector units and GPUs are several times faster.
fn narrowed(graph: &mut Graph<Input>, place: NodeId, along: &Axis) -> Option<NodeId> {
    match graph[place].op {
        Op::Cast(real)
            if matches!(graph[real].op, Op::Unary(Unary::Floor | Unary::Ceil, _))
                && graph[real].ty.is_real() =>
        {
            let op = Op::Narrowed { real, extent: along.extent, wraps: along.periodic };
            let narrow = graph.exact(op, Type::I32);
            Some(graph.cast(narrow, Type::I64))
        }
        _ => None,
    }
}
