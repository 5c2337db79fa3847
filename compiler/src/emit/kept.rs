//! The values that cells beside a wall keep for themselves; see `stencilc_plan::Keeping`.

use inkwell::values::InstructionOpcode::{Or, Xor};

use super::cells::{Cells, Frame};
use super::code::Value;
use super::prefetch::ask_for;
use crate::kernel::Kept;

impl<'c> Cells<'_, 'c> {
    /// Calls `effects` in two branches. In that for vectors away from all walls, the conditions are constants.
    pub fn with_kept(mut self, mask: Option<Value<'c>>, effects: impl Fn(&mut Self)) {
        let Frame { code, body, lanes, .. } = *self.frame;
        let none = code.constant(false, lanes);
        let mut wanting = |kept: &Kept| {
            kept.conditions.iter().fold(none, |lanes, &((id, at), holds)| {
                code.op(Or, lanes, code.with(Xor, self.value(id, at), (!holds).into()))
            })
        };
        let wanting: Vec<_> = body.kept.iter().map(&mut wanting).collect();
        let any = wanting.iter().fold(none, |any, &lanes| code.op(Or, any, lanes));
        let (mut near, mut away) = (self.clone(), self);
        let anything = |kept: &Kept| code.ty(body.graph[kept.read].ty, lanes).const_zero();
        let near_walls = || {
            let wanted = || {
                body.kept.iter().zip(wanting.iter().map(|&lanes| code.across_lanes("or", lanes)))
            };
            for (kept, is_wanted) in wanted() {
                let value = code.variable(anything(kept));
                code.when(is_wanted, || code.set(value, near.kept(kept)));
                near.values.insert((kept.read, [0; _]), code.get(value));
            }
            effects(&mut near);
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
        code.branch(code.across_lanes("or", any), near_walls, || {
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

    fn kept(&self, kept: &Kept) -> Value<'c> {
        match kept.next == kept.read {
            true => self.clone().value(kept.read, [0; _]),
            false => self.load(kept.aside, kept.component, &self.position, [0; _]),
        }
    }
}
