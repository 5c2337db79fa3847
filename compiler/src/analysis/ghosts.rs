//! Derives from a nest's reads the ghost regions that must be fresh, and the layers to allocate.
//!
//! A read at `(+1, +1, 0)` needs the faces `+x` and `+y` and the edge between them, nothing else.

use std::array::from_fn;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Diagnostic, FieldId, GhostRegion, Limit, MAX_AXES, Need, Point, Program, Result, Rule,
};

use super::conditions::{Condition, conditions, fails_beyond_walls};
use crate::ir::{Input, Ir, LoopNest, Nests, Op, Read, Sweep};
use crate::limits;

/// Shifts of up to this many cells get all the layers between them and the block.
pub const NEAR: i64 = 32;
/// Into how many clusters the further shifts along an axis fall, at most.
const MOST_CLUSTERS: i64 = 8;

/// Ghost layers below and above a block, along each axis.
pub type Layers = [Point; 2];

pub fn widen(layers: &mut Layers, depth: &Point) {
    for (axis, &depth) in depth.iter().enumerate() {
        let side = &mut layers[usize::from(depth > 0)][axis];
        *side = depth.abs().max(*side);
    }
}

/// The reads that go through inferred ghost cells. A sweep applies the rules of its targets itself,
/// and needs theirs only from the other blocks along its axis.
pub fn inferred_reads<'a>(
    program: &'a Program,
    nest: &'a LoopNest,
) -> impl Iterator<Item = &'a Read> {
    let is_whole = |sweep: Sweep| program.grids[nest.space.grid.0].axes[sweep.axis].blocks == 1;
    let has_whole_columns = nest.sweep.is_some_and(is_whole);
    nest.reads.iter().filter(move |read| {
        program.fields[read.field.0].manual_halo.is_none()
            && !(has_whole_columns && nest.assigns(read.field))
    })
}

/// How far a read can get beyond a block, signed, along each axis.
pub fn depth(program: &Program, nest: &LoopNest, read: &Read) -> Point {
    let axes = &program.grids[nest.space.grid.0].axes;
    from_fn(|axis| {
        let shift = i64::from(read.offset[axis]);
        if shift == 0 || axes[axis].blocks > 1 {
            return shift;
        }
        let cells = nest.domain(program).cells;
        let (lo, hi) = (cells.lo[axis], cells.hi[axis]);
        if shift < 0 { (lo + shift).min(0) } else { (hi + shift - axes[axis].extent).max(0) }
    })
}

/// Ghost cells deeper than the grid is wide hold it many times over, and each lap is a copy to plan.
pub fn check_laps(nests: &Nests) -> Result<()> {
    let (program, steps) = (&nests.ir.program, nests.steps.iter().flat_map(|step| &step.nests));
    let all = steps.chain(&nests.reductions).chain(&nests.views);
    all.flat_map(|nest| needs(&nests.ir, nest)).try_for_each(|need| laps_of(program, &need))
}

fn laps_of(program: &Program, need: &Need) -> Result<()> {
    let field = &program.fields[need.field.0];
    let axes = program.grids[field.space.grid.0]
        .axes
        .iter()
        .zip(field.rules(need.component))
        .zip(need.region.depth);
    let laps = axes
        .filter(|((axis, rules), _)| axis.periodic || Rule::period(**rules, axis.extent).is_some())
        .map(|((axis, _), depth)| (depth.abs() / axis.extent).max(1));
    if laps.fold(1, i64::saturating_mul) <= limits::LAPS {
        return Ok(());
    }
    let (name, power) = (&field.name, limits::LAPS.ilog2());
    Err(Diagnostic::error(format!(
        "the shifts of `{name}` wrap or mirror its grid more than 2**{power} times"
    ))
    .at(field.span)
    .help("shift by less; on a periodic axis, `u[x + k % n]` reads the same cells as `u[x + k]`"))
}

/// For the reads of a stencil: the conditions under which they count, or `None` for always.
fn read_conditions(ir: &Ir, nest: &LoopNest) -> FxHashMap<Read, Option<Vec<Condition>>> {
    let values = nest
        .assignments
        .iter()
        .map(|line| line.value)
        .chain(nest.reduced.iter().map(|it| it.1))
        .collect_vec();
    let (mut found, mut reads) = (conditions(&ir.graph, &values), FxHashMap::default());
    if found.is_empty() || nest.sweep.is_some() || nest.margin > 0 {
        return reads;
    }
    for instance @ (id, offset) in ir.graph.instances(&values) {
        if let Op::Input(Input::Read(field, component)) = ir.graph[id].op
            && ir.program.fields[field.0].space == nest.space
        {
            reads
                .entry(Read { field, component, offset })
                .and_modify(|it| *it = None)
                .or_insert(found.remove(&instance));
        }
    }
    reads
}

pub fn needs(ir: &Ir, nest: &LoopNest) -> Vec<Need> {
    let (program, conditions) = (&ir.program, read_conditions(ir, nest));
    let (axes, domain) = (&program.grids[nest.space.grid.0].axes, nest.domain(program));
    let [below, above] = reach(program, nest);
    // Reads that are further apart than this leave cells between them that need not travel.
    let gap: Point = from_fn(|axis| {
        let block =
            axes.get(axis).map_or(1, |it| it.largest_block().min(domain.cells.extent(axis)));
        block.max(NEAR).max(below[axis].max(above[axis]) / MOST_CLUSTERS) + 1
    });
    let mut clusters = IndexMap::<_, (Point, Layers)>::new();
    for read in inferred_reads(program, nest) {
        let (depth, offset) = (depth(program, nest, read), read.offset.map(i64::from));
        let has_cells = |&axis: &usize| {
            let rule = program.fields[read.field.0].rules(read.component)[axis]
                [usize::from(depth[axis] > 0)];
            axes[axis].periodic || axes[axis].blocks > 1 || rule.is_some()
        };
        let crossed = (0..MAX_AXES).filter(|&axis| depth[axis] != 0).filter(has_cells);
        for sides in crossed.powerset().skip(1) {
            let leaves_block = |axis: usize| offset[axis].abs() >= axes[axis].largest_block();
            if (0..axes.len()).any(|axis| !sides.contains(&axis) && leaves_block(axis)) {
                continue;
            }
            // Populations that bounce back from a wall are not pulled from beyond it.
            let is_masked = |all: &Vec<Condition>| {
                all.iter().all(|&it| fails_beyond_walls(ir, it, read.offset, &sides))
            };
            if sides.iter().all(|&axis| axes[axis].blocks == 1)
                && conditions.get(read).is_some_and(|it| it.as_ref().is_some_and(is_masked))
            {
                continue;
            }
            let depth: Point = from_fn(|axis| if sides.contains(&axis) { depth[axis] } else { 0 });
            let cluster: Point = from_fn(|axis| offset[axis] / gap[axis]);
            let key = (read.field, read.component, depth.map(i64::signum), cluster);
            let (deepest, [lo, hi]) = clusters.entry(key).or_insert((depth, [offset; 2]));
            for axis in 0..MAX_AXES {
                deepest[axis] = std::cmp::max_by_key(deepest[axis], depth[axis], |it| it.abs());
                (lo[axis], hi[axis]) = (lo[axis].min(offset[axis]), hi[axis].max(offset[axis]));
            }
        }
    }
    let need = |((field, component, _, cluster), (depth, [lo, hi])): (
        (FieldId, _, _, Point),
        (Point, Layers),
    )| {
        // An interior takes whole sides, so that one exchange serves it and its neighbours in a loop.
        let is_limited = |&axis: &usize| {
            cluster[axis] != 0 || 2 * domain.cells.extent(axis) <= domain.whole.extent(axis)
        };
        let limit = |axis: usize| Limit {
            axis,
            readers: domain.cells.lo[axis]..domain.cells.hi[axis],
            offsets: lo[axis]..hi[axis] + 1,
        };
        let limits = nest.space.axes().filter(is_limited).map(limit).collect();
        Need { field, component, region: GhostRegion { depth, limits } }
    };
    clusters.into_iter().map(need).collect()
}

pub fn reach(program: &Program, nest: &LoopNest) -> Layers {
    let mut reach = Layers::default();
    for read in inferred_reads(program, nest) {
        widen(&mut reach, &read.offset.map(i64::from));
    }
    reach
}
