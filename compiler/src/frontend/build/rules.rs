//! Boundary values that come from fields and variables. Their scalars have slots of their own, which
//! each statement sets anew if it may read beyond that side.

use rustc_hash::FxHashMap;
use stencilc_plan::{FieldId, Result, Slot};

use super::Builder;
use crate::frontend::evaluate::Bounds;
use crate::frontend::terms::{Flags, Op, Stage, Value};
use crate::ir::NodeId;

#[derive(Clone, Default)]
pub struct LiveRule {
    /// For each component.
    pub values: Vec<Value>,
    scalars: Vec<(Slot, Value)>,
}

impl<'a> Builder<'a> {
    /// `values` are those of one side for each component, bound to the field's grid.
    pub fn lower_rule(
        &mut self,
        side: (FieldId, usize, usize),
        values: Vec<Value>,
    ) -> Result<Vec<NodeId>> {
        let (mut rule, mut held) = (LiveRule { values, scalars: Vec::new() }, FxHashMap::default());
        let (grid, mut nodes) = (self.field_space(side.0).grid, Vec::new());
        let mut is_live = false;
        for &value in &rule.values {
            let value = self.hold_scalars(value, &mut rule.scalars, &mut held)?;
            is_live |= self.has(value, Flags::READS);
            nodes.push(self.lower(value, grid)?);
        }
        if is_live || !rule.scalars.is_empty() {
            self.live_rules.insert(side, rule);
        }
        Ok(nodes)
    }

    fn hold_scalars(
        &mut self,
        value: Value,
        scalars: &mut Vec<(Slot, Value)>,
        held: &mut FxHashMap<Value, Value>,
    ) -> Result<Value> {
        if self.stage(value) == Stage::Constant || matches!(self[value].op, Op::Slot(_)) {
            return Ok(value);
        }
        if let Some(&known) = held.get(&value) {
            return Ok(known);
        }
        let result = if self.stage(value) == Stage::Cell {
            self.algebra.rebuild(value, |operand| self.hold_scalars(operand, scalars, held))?
        } else {
            // A constant that has failed its check is a scalar too.
            let parts = self.parts(value, |_| true)?;
            if !parts.iter().any(|&part| matches!(self[part].op, Op::Slot(_) | Op::Probe)) {
                return Err(self.not_constant("a boundary rule's value", value));
            }
            let slot = self.new_slot(self.kind(value));
            scalars.push((slot, value));
            self.held(slot, value)?
        };
        held.insert(value, result);
        Ok(result)
    }

    /// Computes the scalars of the rules that these values may reach from these cells.
    pub fn prepare_rules(&mut self, values: &[Value], bounds: &Bounds) -> Result<()> {
        if self.live_rules.values().all(|rule| rule.scalars.is_empty()) {
            return Ok(());
        }
        for side in self.readings(values, bounds, 0..1)?.sides {
            for (slot, scalar) in self.live_rules[&side].scalars.clone() {
                self.store(slot, scalar)?;
            }
        }
        Ok(())
    }
}
