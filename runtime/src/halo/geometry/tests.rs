//! The pieces against `numpy.pad`'s way of working: grow a row by mirrored or repeated copies of
//! itself until it is long enough.

use std::collections::{HashMap, VecDeque};

use itertools::iproduct;
use stencilc_plan::{GridId, SourceSpan, Space, Type};

use super::*;
use crate::boxes::tests::{cell_box, points};

/// Several laps of the short axes.
const PAD: i64 = 25;

/// A cell of the grid and whether an odd mirror lies on the way to it; `None` is constant.
type Value = Option<(i64, bool)>;

/// The cells `-PAD..extent + PAD`. No rule means periodic.
fn padded(extent: i64, rule: Option<Rule>) -> Vec<Value> {
    let mut row: VecDeque<Value> = (0..extent).map(|cell| Some((cell, false))).collect();
    let mut added = 0;
    while added < PAD as usize {
        let (old, len) = (row.clone(), row.len());
        let (count, marks) = match rule {
            Some(Rule::Reflect | Rule::Antireflect) => {
                ((len - 1).max(1), rule == Some(Rule::Antireflect))
            }
            _ => (len, rule == Some(Rule::Antisymmetric)),
        };
        for distance in 0..count {
            let inward = match rule {
                None => Some(len - 1 - distance),
                Some(Rule::Constant) => None,
                Some(Rule::Edge) => Some(0),
                Some(Rule::Symmetric | Rule::Antisymmetric) => Some(distance),
                Some(Rule::Reflect | Rule::Antireflect) => Some((distance + 1).min(len - 1)),
            };
            let at = |index: usize| old[index].map(|(cell, met)| (cell, met || marks));
            row.push_front(inward.and_then(at));
            row.push_back(inward.and_then(|inward| at(len - 1 - inward)));
        }
        added += count;
    }
    row.into_iter().skip(added - PAD as usize).collect()
}

fn grid(axes: [(i64, i64, Option<Rule>); 2]) -> (Grid, Field) {
    let axis = |(extent, blocks, rule): (_, _, Option<Rule>)| Axis {
        name: String::new(),
        extent,
        periodic: rule.is_none(),
        spacing: 1.0,
        origin: 0.0,
        blocks,
        pitch: 1,
    };
    let field = Field {
        attributes: Vec::new(),
        name: String::new(),
        span: SourceSpan::default(),
        space: Space { grid: GridId(0), mask: 0b11 },
        element: Type::F64,
        components: None,
        layout: None,
        manual_halo: None,
        boundary: vec![axes.map(|(_, _, rule)| [rule; 2]).into()],
    };
    let mut grid = Grid { name: String::new(), axes: axes.map(axis).into() };
    grid.divide(&axes.map(|axis| axis.1));
    (grid, field)
}

fn depth(x: i64, y: i64) -> Point {
    [x, y, 0, 0, 0, 0, 0, 0]
}

fn for_each_case(check: impl Fn(&Halo, &[CellBox], [Vec<Value>; 2])) {
    use Rule::*;
    let rules = [
        None,
        Some(Constant),
        Some(Edge),
        Some(Symmetric),
        Some(Reflect),
        Some(Antisymmetric),
        Some(Antireflect),
    ];
    let shapes = [[(1, 1), (2, 2)], [(5, 3), (3, 1)], [(9, 2), (4, 4)]];
    let depths = [(-1, 0), (0, 2), (3, -1), (-PAD, PAD), (PAD, -PAD)];
    for (x_rule, y_rule, [x, y], (dx, dy)) in iproduct!(rules, rules, shapes, depths) {
        let (grid, field) = grid([(x.0, x.1, x_rule), (y.0, y.1, y_rule)]);
        let block = |rank| field.space.block(std::slice::from_ref(&grid), rank as usize);
        let blocks: Vec<_> = (0..x.1 * y.1).map(block).collect();
        let halo = Halo {
            grid: &grid,
            field: &field,
            component: 0,
            regions: &[GhostRegion::layers(depth(dx, dy))],
        };
        check(&halo, &blocks, [padded(x.0, x_rule), padded(y.0, y_rule)]);
    }
}

/// Each global ghost cell of a block's region, with the global cell that `numpy.pad` gives it.
fn expected(
    halo: &Halo,
    block: &CellBox,
    rows: &[Vec<Value>; 2],
) -> HashMap<Point, Option<(Point, bool)>> {
    let region = cell_box([0, 1].map(|axis| match halo.regions[0].depth[axis] {
        0 => block.lo[axis]..block.hi[axis],
        layers @ 1.. => block.hi[axis]..block.hi[axis] + layers,
        layers => block.lo[axis] + layers..block.lo[axis],
    }));
    let value = |cell: Point| {
        let (x, y) = (rows[0][(cell[0] + PAD) as usize]?, rows[1][(cell[1] + PAD) as usize]?);
        Some((depth(x.0, y.0), x.1 || y.1))
    };
    points(&region).into_iter().map(|cell| (cell, value(cell))).collect()
}

#[test]
fn the_model_pads_as_numpy_does() {
    let cells = |rule| {
        padded(3, rule)[PAD as usize - 7..][..8].iter().map(|value| value.unwrap().0).collect_vec()
    };
    assert_eq!(cells(None), [2, 0, 1, 2, 0, 1, 2, 0]);
    assert_eq!(cells(Some(Rule::Symmetric)), [0, 0, 1, 2, 2, 1, 0, 0]);
    assert_eq!(cells(Some(Rule::Reflect)), [1, 2, 1, 0, 1, 2, 1, 0]);
}

#[test]
fn pieces_give_each_ghost_cell_its_source_once() {
    for_each_case(|halo, blocks, rows| {
        for (rank, block) in blocks.iter().enumerate() {
            let mut found = HashMap::new();
            for piece in halo.wanted_by(rank) {
                for cell in points(&piece.ghosts) {
                    let source = piece.source.map(|Source { owner, start, step, is_odd }| {
                        let owner = &blocks[owner];
                        let local = |a: usize| start[a] + step[a] * (cell[a] - piece.ghosts.lo[a]);
                        assert!((0..MAX_AXES).all(|a| (0..owner.extent(a)).contains(&local(a))));
                        (std::array::from_fn(|a| owner.lo[a] + local(a)), is_odd)
                    });
                    let global = std::array::from_fn(|axis| block.lo[axis] + cell[axis]);
                    assert_eq!(found.insert(global, source), None);
                }
            }
            assert_eq!(found, expected(halo, block, &rows), "{:?} {:?}", halo.grid, halo.field);
        }
    });
}

#[test]
fn both_ends_list_the_same_pieces_in_the_same_order() {
    for_each_case(|halo, blocks, _| {
        for (receiver, owner) in iproduct!(0..blocks.len(), 0..blocks.len()) {
            let (mut wanted, mut supplied) = (halo.wanted_by(receiver), halo.supplied_by(owner));
            wanted.retain(|piece| piece.source.is_some_and(|source| source.owner == owner));
            supplied.retain(|piece| piece.receiver == receiver);
            assert_eq!(wanted, supplied);
        }
    });
}

#[test]
fn no_source_and_no_reader_of_a_region_is_overlooked() {
    let alone = |cell: Point| cell_box([cell[0]..cell[0] + 1, cell[1]..cell[1] + 1]);
    for_each_case(|halo, blocks, rows| {
        for block in blocks {
            let ghosts = expected(halo, block, &rows);
            assert!(ghosts.values().flatten().all(|&(cell, _)| may_derive_from(
                halo.grid,
                halo.regions[0].depth,
                &alone(cell)
            )));
            for cell in points(block) {
                let leaves = |axis: usize| {
                    let target = cell[axis] + halo.regions[0].depth[axis];
                    halo.regions[0].depth[axis] == 0
                        || !(block.lo[axis]..block.hi[axis]).contains(&target)
                };
                assert_eq!(
                    is_read_from(halo.grid, halo.regions[0].depth, &alone(cell)),
                    leaves(0) && leaves(1)
                );
            }
        }
    });
}

#[test]
fn a_write_far_from_interfaces_and_walls_spoils_nothing() {
    let (grid, _) = grid([(40, 2, Some(Rule::Edge)), (40, 1, None)]);
    let spoils = |x, y, cells| may_derive_from(&grid, depth(x, y), &cell_box(cells));
    assert!(!spoils(2, 0, [5..15, 0..40]));
    assert!(spoils(2, 0, [5..21, 9..10]));
    assert!(!spoils(2, 2, [5..21, 9..10]));
}

#[test]
fn a_field_on_fewer_axes_is_supplied_from_the_same_row_of_ranks() {
    let (grid, mut field) = grid([(6, 3, None), (8, 2, None)]);
    field.space.mask = 0b10;
    let halo = Halo {
        grid: &grid,
        field: &field,
        component: 0,
        regions: &[GhostRegion::layers(depth(0, 2))],
    };
    let source = Source { owner: 5, start: [0; MAX_AXES], step: [1; MAX_AXES], is_odd: false };
    let piece = Piece { receiver: 4, ghosts: cell_box([0..1, 4..6]), source: Some(source) };
    assert_eq!(halo.wanted_by(4), [piece]);
    assert_eq!(halo.supplied_by(5), [piece]);
}

#[test]
fn a_side_without_a_rule_has_no_pieces() {
    let (grid, mut field) = grid([(6, 2, Some(Rule::Edge)), (4, 1, Some(Rule::Edge))]);
    field.boundary[0][0][0] = None;
    let halo = Halo {
        grid: &grid,
        field: &field,
        component: 0,
        regions: &[GhostRegion::layers(depth(-5, 0))],
    };
    assert_eq!(halo.wanted_by(0), []);
    assert_eq!(halo.wanted_by(1).iter().map(|p| p.ghosts).collect_vec(), [cell_box([-3..0, 0..4])]);
}
