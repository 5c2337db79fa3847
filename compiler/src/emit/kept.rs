//! The values that cells beside a wall keep for themselves; see `stencilc_plan::Keeping`.

use inkwell::IntPredicate::NE;
use inkwell::values::InstructionOpcode::{And, Or, Sub, Xor};
use stencilc_plan::Type;

use super::cells::{Cells, Frame};
use super::code::Value;
use super::host::moved;
use super::prefetch::ask_for;
use crate::ir::Op;
use crate::kernel::Kept;

impl<'c> Frame<'_, 'c> {
    /// A buffer of a byte for each of at most so many cells of a row, which is not 0 beside a wall.
    /// A mask of bytes takes many more lanes than the values do.
    pub fn find_walls(
        &self,
        [start, end]: [Value<'c>; 2],
        cells: i64,
        row: &[Value<'c>],
    ) -> Value<'c> {
        let Frame { code, body, axis, .. } = *self;
        let conditions: Vec<_> =
            body.kept.iter().flat_map(|it| &it.conditions).map(|it| it.0).collect();
        let is_of_bytes = body.graph.instances_until(&conditions, |_| false).iter().all(|it| {
            let node = body.graph[it.0];
            match node.op {
                Op::Input(_) => node.ty.bytes() == 1,
                op => {
                    !node.ty.is_real()
                        && !matches!(op, Op::Coordinate(_) | Op::Local(_) | Op::Random(_))
                }
            }
        });
        let lanes = if is_of_bytes { self.lanes.max(32) } else { self.lanes };
        let (buffer, first) =
            (code.buffer(cells + 2 * i64::from(lanes)), code.with(And, start, -i64::from(lanes)));
        let wide = Frame { lanes, stretch: Some(first), ..self.scalar() };
        code.advance(code.variable(first), end, code.like(first, lanes.into()), |cell| {
            let mut cells = wide.at(&moved(row, axis, cell));
            let flags = code.resize(cells.wanting(&body.kept), Type::U8);
            code.store(cells.in_buffer(buffer, Type::U8), flags, 1, false);
        });
        code.element(buffer, Type::U8, code.op(Sub, start, first))
    }
}

impl<'c> Cells<'_, 'c> {
    /// For work that has no effects on the fields.
    pub fn reading_kept(mut self, work: impl Fn(&mut Self)) {
        if self.frame.body.kept.is_empty() {
            work(&mut self)
        } else {
            self.beside_walls(work, None)
        }
    }

    pub fn with_kept(self, mask: Option<Value<'c>>, effects: impl Fn(&mut Self)) {
        self.beside_walls(effects, Some(mask));
    }

    /// Calls `effects` in two branches. In that for vectors away from all walls, the conditions are constants.
    /// With a mask, or the lack of one, the next values are put aside.
    fn beside_walls(mut self, effects: impl Fn(&mut Self), keeps: Option<Option<Value<'c>>>) {
        let Frame { code, body, lanes, .. } = *self.frame;
        let is_near = match self.frame.walls {
            Some(walls) => {
                let flags =
                    code.load(self.in_buffer(walls, Type::U8), code.ty(Type::U8, lanes), 1, false);
                code.compare(NE, flags, code.like(flags, 0))
            }
            None => self.wanting(&body.kept),
        };
        let (mut near, mut away) = (self.clone(), self);
        let anything = |kept: &Kept| code.ty(body.graph[kept.read].ty, lanes).const_zero();
        let near_walls = || {
            let wanting =
                body.kept.chunks(1).map(|kept| code.across_lanes("or", near.wanting(kept)));
            let wanting: Vec<_> = wanting.collect();
            let wanted = || body.kept.iter().zip(wanting.iter().copied());
            for (kept, is_wanted) in wanted() {
                let value = code.variable(anything(kept));
                code.when(is_wanted, || code.set(value, near.kept(kept)));
                near.values.insert((kept.read, [0; _]), code.get(value));
            }
            effects(&mut near);
            let Some(mask) = keeps else { return };
            for (kept, is_wanted) in wanted() {
                let (value, ty) = (near.value(kept.next, [0; _]), body.graph[kept.next].ty);
                code.when(is_wanted, || {
                    let address = near.address(kept.aside, kept.component, [0; _]);
                    code.store_lanes(address, value, ty, mask);
                    // The wall likely goes on in the next rows.
                    let steps = near.frame.field(kept.aside).0.axes.iter().map(|map| map.step());
                    let row = steps.filter(|&step| step > 1).min().unwrap_or(0);
                    ask_for(code, code.element(address, ty, code.constant(2 * row, 1)));
                });
            }
        };
        code.branch(code.across_lanes("or", is_near), near_walls, || {
            for kept in &body.kept {
                away.values.extend(
                    kept.conditions
                        .iter()
                        .map(|&(condition, holds)| (condition, code.constant(!holds, lanes))),
                );
                away.values.insert((kept.read, [0; _]), anything(kept));
            }
            effects(&mut away);
        });
    }

    /// The lanes that want any of these values.
    fn wanting(&mut self, kept: &[Kept]) -> Value<'c> {
        let Frame { code, lanes, .. } = *self.frame;
        kept.iter().flat_map(|it| &it.conditions).fold(
            code.constant(false, lanes),
            |any, &((id, at), holds)| {
                code.op(Or, any, code.with(Xor, self.value(id, at), (!holds).into()))
            },
        )
    }

    fn kept(&self, kept: &Kept) -> Value<'c> {
        match kept.next == kept.read {
            true => self.clone().value(kept.read, [0; _]),
            false => self.load(kept.aside, kept.component, &self.position, [0; _]),
        }
    }
}
