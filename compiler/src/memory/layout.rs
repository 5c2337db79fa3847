//! Lays fields out in memory. Fields that trade allocations get one address map.

use indexmap::IndexSet;
use itertools::Itertools;
use stencilc_plan::{
    AxisMap, Diagnostic, Field, FieldId, Order, Program, Result, Storage, StorageId,
};

use crate::analysis::bounds::covers_nearly_all;
use crate::analysis::ghosts::{self, Layers};
use crate::ir::{Assignment, Ir, LoopNest, along};
use crate::limits;
use crate::target::Target;

/// Elements at both ends of an allocation, for the discarded lanes of wide loads.
pub const SLACK: i64 = 256;
pub const CACHE_LINE: i64 = 64;
/// The ghost layers for places that drift with their cells: at least, and at most.
const DRIFT: [i64; 2] = [2, 8];

/// The distinct address maps, and that of each field. `traders` are stored alike.
pub fn address_maps(
    Ir { program, host_arrays, windows, .. }: &Ir,
    nests: &[&LoopNest],
    traders: &[[FieldId; 2]],
    lent: Vec<Option<Storage>>,
    target: Target,
) -> Result<(Vec<Storage>, Vec<StorageId>)> {
    let mut class = (0..program.fields.len()).collect_vec();
    for [a, b] in traders {
        let (kept, merged) = (class[a.0], class[b.0]);
        class.iter_mut().filter(|class| **class == merged).for_each(|class| *class = kept);
    }
    let mut layers = vec![Layers::default(); class.len()];
    for nest in nests {
        // To stream in place, it would run on its rim too.
        let may_stream = |line: &Assignment| program.fields[line.field.0].component_count() > 1;
        let runs_on_rim = target.cpu().is_some()
            && !nest.assignments.is_empty()
            && nest.assignments.iter().all(may_stream)
            && nest.reads.iter().any(|read| read.offset != [0; _] && nest.assigns(read.field))
            && covers_nearly_all(program, nest);
        for read in ghosts::inferred_reads(program, nest) {
            // Between tiles, even a discarded lane may be far away, where slack would not help.
            let depth = match runs_on_rim || is_tiled(&program.fields[read.field.0]) {
                true => read.offset.map(i64::from),
                false => ghosts::depth(program, nest, read),
            };
            ghosts::widen(&mut layers[class[read.field.0]], &depth);
        }
        for need in nest.placed_needs() {
            ghosts::widen(&mut layers[class[need.field.0]], &need.region.depth);
        }
    }
    for field in windows.iter().filter(|it| it.may_be_field).map(|it| it.field) {
        let axes = &program.grid_of(field).axes;
        for axis in program.fields[field.0].space.axes().filter(|&axis| axes[axis].blocks > 1) {
            let depth = (axes[axis].largest_block() / 16).clamp(DRIFT[0], DRIFT[1]);
            // A corner that does not count is loaded all the same.
            for depth in [-depth, depth + 1] {
                ghosts::widen(
                    &mut layers[class[field.0]],
                    &along(axis, depth as i32).map(i64::from),
                );
            }
        }
    }
    let mut storages = IndexSet::new();
    let ids = program.fields.iter().zip(class).zip(lent).map(|((field, class), lent)| {
        let sweeps = nests.iter().filter(|nest| nest.space.grid == field.space.grid);
        let swept = sweeps.filter_map(|nest| Some(nest.sweep?.axis)).collect_vec();
        let layers = field.manual_halo.map_or(layers[class], |halo| [[halo; _]; 2]);
        // Copies from a host's array, and stencils beside one, are fastest in its order.
        let arrays = host_arrays
            .iter()
            .filter(|it| program.fields[it.field.0].space.grid == field.space.grid);
        let order = arrays.max_by_key(|it| it.order.len()).map_or(&[][..], |it| &it.order);
        let storage = lent.or_else(|| address_map(program, field, layers, (&swept, order), target));
        Ok(StorageId(storages.insert_full(storage.ok_or_else(|| too_large(field))?).0))
    });
    let ids = ids.collect::<Result<_>>()?;
    Ok((storages.into_iter().collect(), ids))
}

fn too_large(field: &Field) -> Box<Diagnostic> {
    let (name, power) = (&field.name, limits::BYTES.ilog2());
    Diagnostic::error(format!(
        "`{name}` is too large: with its ghost cells, it takes more than 2**{power} bytes"
    ))
    .at(field.span)
    .help("ghost layers are as deep as the longest shift, and fill whole tiles")
}

fn is_tiled(field: &Field) -> bool {
    field.layout.as_ref().is_some_and(|layout| layout.tile.iter().any(|&size| size > 1))
}

/// `None` if it is too large.
fn address_map(
    program: &Program,
    field: &Field,
    layers: Layers,
    (swept, host_order): (&[usize], &[usize]),
    target: Target,
) -> Option<Storage> {
    let grid = &program.grids[field.space.grid.0];
    let fastest_first = |order| match order {
        Order::Left => field.space.axes().collect_vec(),
        Order::Right => field.space.axes().rev().collect_vec(),
    };
    let (mut outer, inner) = match &field.layout {
        Some(layout) => (fastest_first(layout.outer), fastest_first(layout.inner)),
        None => (fastest_first(Order::Right), Vec::new()),
    };
    if field.layout.is_none() && outer.iter().all(|axis| host_order.contains(axis)) {
        outer.sort_by_key(|axis| host_order.iter().rev().position(|it| it == axis));
    }
    // A sweep's columns run side by side, so rows must lie across them.
    if field.layout.is_none()
        && let Some(across) = outer.iter().position(|axis| !swept.contains(axis))
    {
        outer[..=across].rotate_right(1);
    }
    // A lone component has nothing to be interleaved with: its stride spans the field, as in `soa`.
    let interleaved = field.component_count() > 1
        && field.layout.as_ref().is_some_and(|layout| layout.interleaved);
    let exact = field.layout.is_some() && field.manual_halo == Some(0);
    let padded = !exact && !interleaved && !is_tiled(field);
    let (components, bytes) = (field.component_count() as i64, field.element.bytes() as i64);

    let times =
        |size: i64, count| size.checked_mul(count).filter(|&all| all <= limits::BYTES / bytes);
    let absent = AxisMap { ghosts: [0; 2], before: 0, tile: 1, tile_stride: 0, stride: 0 };
    let mut axes = vec![absent; grid.axes.len()];
    let mut size = if interleaved { components } else { 1 };
    for &axis in &inner {
        let tile = field.layout.as_ref().map_or(1, |layout| layout.tile[axis]);
        axes[axis] = AxisMap { tile, stride: size, ..absent };
        size = times(size, tile)?;
    }
    // The same row of neighbouring tiles would otherwise compete for the same cache sets.
    if is_tiled(field) && !exact && target.cpu().is_some() && size * bytes % 2048 == 0 {
        size += CACHE_LINE / bytes;
    }
    let mut overhang = 0;
    for (position, &axis) in outer.iter().enumerate() {
        let map = &mut axes[axis];
        let tiles = |cells: i64| (cells + map.tile - 1) / map.tile;
        let (ghosts, block) = ([layers[0][axis], layers[1][axis]], grid.axes[axis].largest_block());
        let mut count = tiles(ghosts[0]) + tiles(block) + tiles(ghosts[1]);
        // Ghost cells fill little of their tiles, so one row's high ones go into what is
        // padding in the next row's first tile.
        if position == 0 && ghosts[1] > 0 && tiles(ghosts[0] + block + ghosts[1]) < count {
            (count, overhang) = (count - 1, size);
        }
        *map = AxisMap { ghosts, before: tiles(ghosts[0]) * map.tile, tile_stride: size, ..*map };
        size = times(size, count)?;
        if padded {
            size = pad(size * bytes, position == 0, target) / bytes;
        }
    }
    let mut storage = Storage {
        element: field.element,
        components: components as usize,
        component_stride: if interleaved { 1 } else { size },
        axes,
        start: SLACK,
        len: 0,
        is_lent: false,
    };
    storage.start += (-storage.index(0, &[0; _])).rem_euclid(128 / bytes);
    storage.len =
        storage.start + times(size, if interleaved { 1 } else { components })? + overhang + SLACK;
    Some(storage)
}

/// The bytes from one row, plane or component to the next.
fn pad(bytes: i64, is_row: bool, target: Target) -> i64 {
    let round_up = |unit: i64| (bytes + unit - 1) / unit * unit;
    let widest = if target.cpu().is_some() { CACHE_LINE } else { 128 };
    let aligned = (4..=widest.ilog2()).rev().map(|power| round_up(1 << power));
    // Alignment is worth a tenth of the memory at most.
    let affordable = aligned.into_iter().find(|padded| (padded - bytes) * 10 <= bytes);
    let padded = affordable.filter(|_| is_row).unwrap_or(bytes);
    if target.cpu().is_none() || padded % CACHE_LINE != 0 {
        return padded;
    }
    // Streams a power of two apart would compete for the same cache sets.
    let lines = padded / CACHE_LINE;
    let spread = match lines {
        4096.. => lines + (13 - lines).rem_euclid(64),
        32.. if lines % 16 == 0 => lines + 1,
        _ => lines,
    };
    spread * CACHE_LINE
}

/// Whether every run of `lanes` cells that begins at a multiple of `lanes` is consecutive in memory.
pub fn is_contiguous(storage: &Storage, axis: usize, lanes: u32) -> bool {
    let map = storage.axes[axis];
    map.step() == 1 && (map.tile == 1 || map.tile % i64::from(lanes) == 0)
}

/// Whether such runs also begin at multiples of their size in memory.
pub fn is_aligned(storage: &Storage, axis: usize, lanes: u32) -> bool {
    let others = storage.axes.iter().enumerate().flat_map(|(other, map)| {
        let tiled = map.tile > 1;
        [
            (other != axis || tiled).then_some(map.tile_stride),
            (other != axis && tiled).then_some(map.stride),
        ]
    });
    let component = (storage.components > 1).then_some(storage.component_stride);
    let mut strides = others.flatten().chain(component).chain([storage.index(0, &[0; _])]);
    is_contiguous(storage, axis, lanes) && strides.all(|stride| stride % i64::from(lanes) == 0)
}
