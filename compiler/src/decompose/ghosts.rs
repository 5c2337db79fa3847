//! Derives from a nest's reads the ghost regions that must be fresh, and the layers to allocate.
//!
//! A read at `(+1, +1, 0)` needs the faces `+x` and `+y` and the edge between them, nothing else.

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_plan::{Diagnostic, MAX_AXES, Need, Point, Program, Result, Rule};

use crate::ir::{LoopNest, Nests, Read};
use crate::limits;

/// Ghost layers below and above a block, along each axis.
pub type Layers = [Point; 2];

pub fn widen(layers: &mut Layers, depth: &Point) {
    for (axis, &depth) in depth.iter().enumerate() {
        let side = &mut layers[usize::from(depth > 0)][axis];
        *side = depth.abs().max(*side);
    }
}

/// The reads that go through inferred ghost cells. A sweep applies the rules of its targets itself.
pub fn inferred_reads<'a>(
    program: &'a Program,
    nest: &'a LoopNest,
) -> impl Iterator<Item = &'a Read> {
    nest.reads.iter().filter(|read| {
        program.fields[read.field.0].manual_halo.is_none()
            && !(nest.sweep.is_some() && nest.assigns(read.field))
    })
}

/// How far a read can get beyond a block, signed, along each axis.
pub fn depth(program: &Program, nest: &LoopNest, read: &Read) -> Point {
    let axes = &program.grids[nest.space.grid.0].axes;
    std::array::from_fn(|axis| {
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
    all.flat_map(|nest| needs(program, nest)).try_for_each(|need| laps_of(program, &need))
}

fn laps_of(program: &Program, need: &Need) -> Result<()> {
    let field = &program.fields[need.field.0];
    let axes = program.grids[field.space.grid.0].axes.iter().zip(&field.boundary).zip(need.depth);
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

pub fn needs(program: &Program, nest: &LoopNest) -> Vec<Need> {
    let axes = &program.grids[nest.space.grid.0].axes;
    let mut regions = IndexMap::<_, Point>::new();
    for read in inferred_reads(program, nest) {
        let depth = depth(program, nest, read);
        let has_cells = |&axis: &usize| {
            let rule = program.fields[read.field.0].boundary[axis][usize::from(depth[axis] > 0)];
            axes[axis].periodic || axes[axis].blocks > 1 || rule.is_some()
        };
        let crossed = (0..MAX_AXES).filter(|&axis| depth[axis] != 0).filter(has_cells);
        for sides in crossed.powerset().skip(1) {
            let direction: Point =
                std::array::from_fn(
                    |axis| if sides.contains(&axis) { depth[axis].signum() } else { 0 },
                );
            let region = regions.entry((read.field, read.component, direction)).or_default();
            for axis in sides {
                region[axis] = direction[axis] * depth[axis].abs().max(region[axis].abs());
            }
        }
    }
    regions
        .into_iter()
        .map(|((field, component, _), depth)| Need { field, component, depth })
        .collect()
}

pub fn reach(program: &Program, nest: &LoopNest) -> Layers {
    let mut reach = Layers::default();
    for read in inferred_reads(program, nest) {
        widen(&mut reach, &read.offset.map(i64::from));
    }
    reach
}
