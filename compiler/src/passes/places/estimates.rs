//! The reductions that bound a window's places; see `stencilc_plan::Bounds`.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Binary, Estimate, Extremes, Reducer, Reduction, ReductionId, Space, Type, Unary, WindowId, Word,
};

use crate::analysis::places::sources;
use crate::ir::{Input, Ir, Node, NodeId, Op};

/// Each takes a pass whenever a field changes.
const MOST_PARTS: usize = 4;

/// For the least of the first values, and the greatest of the second. They are `I64` or `F64`.
pub fn extremes(ir: &mut Ir, space: Space, values: [&[NodeId]; 2]) -> Extremes {
    let axes = sources(ir, values.concat()).unwrap_or_default().axes;
    let reducers = match ir.graph[values[0][0]].ty {
        Type::F64 => [Reducer::RealMin, Reducer::RealMax],
        _ => [Reducer::IntegerMin, Reducer::IntegerMax],
    };
    let reductions = [0, 1].map(|end| {
        let term = extreme(ir, values[end], end);
        ir.reductions.push(term);
        ir.program.reductions.push(Reduction::new(space, reducers[end]));
        ReductionId(ir.reductions.len() - 1)
    });
    ir.program.reductions[reductions[0].0].joined.push(reductions[1]);
    Extremes { reductions, axes }
}

fn extreme(ir: &mut Ir, values: &[NodeId], end: usize) -> NodeId {
    let op = [Binary::Min, Binary::Max][end];
    values[1..].iter().fold(values[0], |so_far, &it| ir.graph.binary(op, so_far, it))
}

/// By interval arithmetic, if the places lie between cells and mix fields with scalars.
pub fn estimate(
    ir: &mut Ir,
    (window, axis): (WindowId, usize),
    places: &[NodeId],
) -> Option<Estimate> {
    let real = |&place: &NodeId| match ir.graph[place].op {
        Op::Cast(narrow) => match ir.graph[narrow].op {
            Op::Narrowed { real, .. } => ir.graph[real].op.operands().next(),
            _ => None,
        },
        _ => None,
    };
    let reals = places.iter().map(real).collect::<Option<Vec<_>>>()?.into_iter().unique();
    let mut intervals = Intervals {
        has_fields: ir.graph.uses(|op| matches!(op, Op::Input(Input::Read(..)))),
        has_scalars: ir.graph.uses(|op| matches!(op, Op::Input(Input::Slot(_)))),
        is_opaque: ir.graph.uses(|op| {
            matches!(op, Op::Load(..) | Op::Element(..) | Op::Input(Input::Pending(..)))
        }),
        ir,
        word: |part, end| Word::Extreme { window, axis: axis as u8, part, end },
        known: FxHashMap::default(),
        parts: Vec::new(),
        corners: Vec::new(),
    };
    let ends: Vec<_> = reals.map(|real| intervals.of(real)).collect::<Option<_>>()?;
    let Intervals { ir, parts, mut corners, .. } = intervals;
    if corners.is_empty() || parts.len() > MOST_PARTS {
        return None;
    }
    corners.extend(ends.concat());
    let (space, graph) = (ir.windows[window.0].space, &mut ir.graph);
    // `min` and `max` may lose a NaN, so each corner adds one unless it is finite.
    let mut doubt = graph.constant(0.0);
    for corner in corners {
        let corner = graph.cast(corner, Type::F64);
        let zero = graph.binary(Binary::Sub, corner, corner);
        doubt = graph.binary(Binary::Add, doubt, zero);
    }
    let [least, greatest] = [0, 1].map(|end| {
        let wide = ends.iter().map(|it| ir.graph.cast(it[end], Type::F64)).collect_vec();
        let wide = extreme(ir, &wide, end);
        [ir.graph.binary(Binary::Add, wide, doubt)]
    });
    let of_part = |&part: &NodeId| {
        let wide = [ir.graph.cast(part, Type::F64)];
        extremes(ir, space, [&wide; 2])
    };
    Some(Estimate {
        parts: parts.iter().map(of_part).collect(),
        sources: sources(ir, parts).unwrap_or_default(),
        places: extremes(ir, space, [&least, &greatest]),
    })
}

struct Intervals<'a, W> {
    ir: &'a mut Ir,
    word: W,
    /// These three are by node.
    has_fields: Vec<bool>,
    has_scalars: Vec<bool>,
    is_opaque: Vec<bool>,
    known: FxHashMap<NodeId, [NodeId; 2]>,
    parts: Vec<NodeId>,
    /// All values from which the ends have been chosen.
    corners: Vec<NodeId>,
}

impl<W: Fn(u8, u8) -> Word> Intervals<'_, W> {
    /// The least and the greatest value of a real.
    fn of(&mut self, id: NodeId) -> Option<[NodeId; 2]> {
        let Node { op, ty, .. } = self.ir.graph[id];
        if let Some(&known) = self.known.get(&id) {
            return Some(known);
        }
        let ends = match op {
            _ if self.is_opaque[id.index()] || !matches!(ty, Type::F32 | Type::F64) => return None,
            Op::Guard { value, .. } => self.of(value)?,
            _ if !self.has_fields[id.index()] => [id; 2],
            _ if !self.has_scalars[id.index()] => {
                self.parts.push(id);
                let part = u8::try_from(self.parts.len() - 1).ok()?;
                [0, 1].map(|end| {
                    let word = Op::Input(Input::Word((self.word)(part, end)));
                    let word = self.ir.graph.exact(word, Type::F64);
                    self.ir.graph.cast(word, ty)
                })
            }
            Op::Binary(Binary::Div, _, by) if !self.has_fields[by.index()] => {
                self.at_corners(op, ty)?
            }
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, ..)
            | Op::Fma(..)
            | Op::Unary(Unary::Neg, _)
            | Op::Cast(_) => self.at_corners(op, ty)?,
            _ => return None,
        };
        self.known.insert(id, ends);
        Some(ends)
    }

    /// For an operation that is monotonic in each operand, as it stays when it is rounded.
    fn at_corners(&mut self, op: Op<Input>, ty: Type) -> Option<[NodeId; 2]> {
        let operands: Vec<_> = op.operands().map(|it| self.of(it)).collect::<Option<_>>()?;
        let corners = operands.into_iter().multi_cartesian_product().map(|chosen| {
            let mut chosen = chosen.into_iter();
            self.ir.graph.exact(op.map(|old| chosen.next().unwrap_or(old), |input| input), ty)
        });
        let corners = corners.unique().collect_vec();
        self.corners.extend(&corners);
        Some([0, 1].map(|end| extreme(self.ir, &corners, end)))
    }
}
