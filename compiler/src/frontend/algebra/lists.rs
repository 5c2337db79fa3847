//! Lists, and the buffers and tables that read as lists: their items, indexing and folds.

use std::rc::Rc;

use stencilc_plan::{Binary, BufferId, Diagnostic, FieldId, Result, SourceSpan};

use super::Algebra;
use crate::frontend::terms::{Check, Flags, INTEGER, Kind, Op, Stage, Store, Value};
use crate::limits;
use crate::wording::counted;

/// A buffer, a row or an element.
pub struct Part {
    pub buffer: BufferId,
    pub shape: Rc<[usize]>,
    pub start: Value,
}

impl Part {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }
}

impl<'a> Algebra<'a> {
    pub fn as_buffer(&self, value: Value) -> Option<Part> {
        match self.as_array(value)? {
            (Store::Buffer(buffer), shape, start) => Some(Part { buffer, shape, start }),
            _ => None,
        }
    }

    /// The items of a list, or nothing for any other value.
    pub fn items(&self, value: Value) -> Result<Option<Vec<Value>>> {
        let Some(length) = self.length(value) else { return Ok(None) };
        limits::check_items(length)?;
        self.budget.spend(length / 4)?;
        if self[value].op == Op::List {
            return Ok(Some(self[value].operands.to_vec()));
        }
        let indices = self.count_through(0, length as i64, 1)?;
        indices.into_iter().map(|index| self.part(value, index)).collect::<Result<_>>().map(Some)
    }

    pub fn demand_items(&self, value: Value) -> Result<Vec<Value>> {
        self.items(value)?.ok_or_else(|| self.mismatch("a list", value))
    }

    /// The same lists, of what `change` makes of each thing in them that is no list.
    pub fn map_leaves(
        &self,
        value: Value,
        change: &mut impl FnMut(Value) -> Result<Value>,
    ) -> Result<Value> {
        let Some(items) = self.items(value)? else { return change(value) };
        let items: Vec<_> =
            items.into_iter().map(|item| self.map_leaves(item, change)).collect::<Result<_>>()?;
        self.list(&items)
    }

    /// The shape of a value and what is in it, row-major, unless its lists are ragged.
    pub fn flatten(&self, value: Value) -> Result<Option<(Vec<usize>, Vec<Value>)>> {
        let (mut shape, mut level) = (Vec::new(), vec![value]);
        while let Some(&first) = level.first() {
            let length = self.length(first);
            if level.iter().any(|&item| self.length(item) != length) {
                return Ok(None);
            }
            let Some(length) = length else { break };
            limits::check_items(length.saturating_mul(level.len()))?;
            shape.push(length);
            let rows: Vec<_> =
                level.iter().map(|&row| self.demand_items(row)).collect::<Result<_>>()?;
            level = rows.concat();
        }
        Ok(Some((shape, level)))
    }

    pub fn element_kind(&self, store: Store) -> Kind {
        match store {
            Store::Table(table) => self.kind(self.operand(table, 0)),
            _ => Kind::Typed(self.elements.borrow()[&store]),
        }
    }

    /// The part of a store that starts at a flat index: an element if the shape is empty.
    pub fn array(&self, store: Store, shape: &[usize], start: Value) -> Result<Value> {
        match shape {
            [] => {
                let element = self.make(Op::Element(store), &[start], self.element_kind(store))?;
                let is_fetched =
                    !matches!(store, Store::Table(_)) && self.stage(start) < Stage::Cell;
                if is_fetched { self.fetched(element) } else { Ok(element) }
            }
            _ => self.make(Op::Array(store, shape.into()), &[start], Kind::List),
        }
    }

    /// The store, shape and start of an array or one of its elements.
    pub fn as_array(&self, value: Value) -> Option<(Store, Rc<[usize]>, Value)> {
        match &self[value].op {
            Op::Array(store, shape) => Some((*store, shape.clone(), self.operand(value, 0))),
            Op::Element(store) => Some((*store, Rc::default(), self.operand(value, 0))),
            _ => None,
        }
    }

    /// A row or element of an array, by an index that is in range.
    fn part(&self, array: Value, index: Value) -> Result<Value> {
        let (store, shape, start) = self.as_array(array).expect("only arrays have parts");
        let offset = match shape[1..].iter().product::<usize>() {
            1 => index,
            stride => {
                let stride = self.constant(stride as i64)?;
                self.binary(Binary::Mul, index, stride)?
            }
        };
        let start = self.advance(start, offset)?;
        self.array(store, &shape[1..], start)
    }

    pub fn advance(&self, start: Value, offset: Value) -> Result<Value> {
        match self.as_constant(start) {
            Some(known) if known.as_i64() == 0 => Ok(offset),
            _ => self.binary(Binary::Add, start, offset),
        }
    }

    /// Whether a list takes any integer as its index, and so no shift.
    pub fn takes_any_index(&self, list: Value) -> bool {
        match self[list].op {
            Op::List => self.stage(list) < Stage::Cell,
            Op::Array(..) => true,
            _ => false,
        }
    }

    pub fn index(&self, list: Value, index: Value, span: SourceSpan) -> Result<Value> {
        let length = self.length(list).ok_or_else(|| self.mismatch("a list", list))? as i64;
        let (check, index) = (Check::Index(length), self.demand_integer("an index", index)?);
        // The loop's variable then stays a run scalar elsewhere, so that its iterations share a kernel.
        let is_many = !self.takes_any_index(list) && length >= limits::MANY_COMPONENTS as i64;
        let index = if is_many { self.constant_if_known(index)? } else { index };
        let is_list = self[list].op == Op::List;
        if let Some(known) = self.as_constant(index).map(|known| known.as_i64()) {
            if is_list && check.passes(known) {
                return Ok(self.operand(list, known as usize));
            }
            if !self.takes_any_index(list) || length == 0 {
                return Err(check.failure(self, known));
            }
        } else if !self.takes_any_index(list) {
            return Err(self.not_constant("the index of a list of per-cell values", index));
        } else if length == 0 {
            return Err(Diagnostic::error("an empty list has no item to pick"));
        }
        let checked = self.checked(check, index, span)?;
        if let Some(array) = if is_list { self.as_table(list)? } else { Some(list) } {
            return self.part(array, checked);
        }
        let items = self.operands(list);
        self.choose(checked, &items).map_err(|error| match self.as_constant(index) {
            Some(known) => check.failure(self, known.as_i64()),
            None => {
                self.blame_loops(index);
                error
            }
        })
    }

    /// A constant, rectangular list of numbers as an array.
    fn as_table(&self, list: Value) -> Result<Option<Value>> {
        if self.stage(list) > Stage::Constant {
            return Ok(None);
        }
        if let Some(&known) = self.tables.borrow().get(&list) {
            return Ok(known);
        }
        let array = match self.flatten(list)? {
            Some((shape, leaves))
                if !leaves.is_empty() && leaves.iter().all(|&leaf| self.kind(leaf).is_number()) =>
            {
                let leaves = self.unify(&leaves)?;
                let (table, start) = (self.list(&leaves)?, self.constant(0)?);
                Some(self.array(Store::Table(table), &shape, start)?)
            }
            _ => None,
        };
        self.tables.borrow_mut().insert(list, array);
        Ok(array)
    }

    /// Picks one of some scalars, or of lists of them, by an index that is in range.
    fn choose(&self, index: Value, items: &[Value]) -> Result<Value> {
        let (kind, length) = (self.kind(items[0]), self.length(items[0]));
        let is_alike = |&item: &Value| match kind {
            Kind::Plain(_) | Kind::Typed(_) => self.kind(item).is_number(),
            Kind::Truth | Kind::Text => self.kind(item) == kind,
            _ => length.is_some() && self.length(item) == length,
        };
        if !items.iter().all(is_alike) {
            return Err(Diagnostic::error(
                "the index of this list must be a constant, as its items are not alike",
            )
            .help(
                "other indices pick among numbers, truth values, strings or lists of one length",
            ));
        }
        if let Some(length) = length {
            let rows: Vec<_> =
                items.iter().map(|&row| self.demand_items(row)).collect::<Result<_>>()?;
            let columns = (0..length).map(|at| rows.iter().map(|row| row[at]).collect::<Vec<_>>());
            let picked: Vec<_> =
                columns.map(|column| self.choose(index, &column)).collect::<Result<_>>()?;
            return self.list(&picked);
        }
        if kind == Kind::Text {
            return self.choose_text(index, items, 0);
        }
        let operands = [vec![index], self.unify(items)?].concat();
        self.make(Op::Choose, &operands, self.kind(operands[1]))
    }

    fn choose_text(&self, index: Value, items: &[Value], first: usize) -> Result<Value> {
        if let &[only] = items {
            return self.make(
                Op::After,
                &[self.demand_scalar("the index of a string", index)?, only],
                Kind::Text,
            );
        }
        let (low, high) = items.split_at(items.len() / 2);
        let middle = self.constant((first + low.len()) as i64)?;
        let is_low = self.binary(Binary::Less, index, middle)?;
        let (a, b) = (
            self.choose_text(index, low, first)?,
            self.choose_text(index, high, first + low.len())?,
        );
        self.select(is_low, a, b)
    }

    /// Folds a list from the left with `+`, `min`, `max`, `or` or `and`.
    pub fn fold(&self, op: Binary, list: Value) -> Result<Value> {
        let is_logical = matches!(op, Binary::And | Binary::Or);
        if let Some((store, shape, start)) = self.as_array(list)
            && let (&[count], false) = (&*shape, is_logical)
            && count > limits::UNROLLED_FOLD
            && self.stage(list) < Stage::Cell
            && !self.has(list, Flags::NEEDS_GRID)
        {
            let first = self.array(store, &[], start)?;
            let first = self.promote(first)?;
            return self.make(Op::Fold(op, store, count), &[start], self.kind(first));
        }
        let items = self.demand_items(list)?;
        let Some((&first, rest)) = items.split_first() else {
            return match op {
                Binary::Add => self.make(Op::Constant(0.into()), &[], INTEGER),
                Binary::And | Binary::Or => self.constant(op == Binary::And),
                _ => Err(Diagnostic::error("an empty list has no least or greatest item")),
            };
        };
        if is_logical {
            return rest.iter().try_fold(self.demand_truth(first)?, |so_far, &item| {
                self.demand_truth(item)?;
                self.logical(op, so_far, || Ok(item))
            });
        }
        let first = self.promote(first)?;
        rest.iter().enumerate().try_fold(first, |so_far, (index, &item)| match op {
            Binary::Add if index > 0 => self.chained(op, so_far, item),
            _ => self.binary(op, so_far, item),
        })
    }

    pub fn count_through(&self, start: i64, end: i64, stride: i64) -> Result<Vec<Value>> {
        let (distance, step) = (i128::from(end) - i128::from(start), i128::from(stride));
        let count = (distance + step - step.signum()) / step;
        if count > limits::ITEMS as i128 {
            let limit = limits::ITEMS;
            return Err(Diagnostic::error(format!(
                "this range of {count} iterations is too long to unroll: the limit is {limit}"
            )));
        }
        (0..count).map(|turn| self.constant((i128::from(start) + turn * step) as i64)).collect()
    }

    /// The value for each component of a field, or for the one that is assigned.
    pub fn spread(
        &self,
        value: Value,
        components: Option<usize>,
        field: FieldId,
    ) -> Result<Vec<Value>> {
        match (components, self.length(value)) {
            (_, None) => Ok(vec![value; components.unwrap_or(1)]),
            (Some(wanted), Some(given)) if wanted == given => self.demand_items(value),
            (_, Some(given)) => {
                let name = self.field_name(field);
                Err(Diagnostic::error(match components {
                    Some(wanted) => {
                        let wanted = counted(wanted, "component", "components");
                        format!("`{name}` has {wanted}, but is given a list of length {given}")
                    }
                    None => format!("one value of `{name}` is given a list of length {given}"),
                })
                .help("give one number for each component, or one for all"))
            }
        }
    }
}
