//! Assignments to buffers, and the collectives that pass through them.

use std::rc::Rc;

use stencilc_grammar::syntax::BinaryOperator;
use stencilc_plan::{
    Action, Atom, Buffer, BufferId, Collective, Compute, Diagnostic, Result, Slice, Type,
};

use super::Builder;
use crate::frontend::algebra::Part;
use crate::frontend::terms::{Kind, Store, Value};
use crate::wording::counted;

impl<'a> Builder<'a> {
    fn slice(&mut self, part: &Part) -> Result<Slice> {
        Ok(Slice { buffer: part.buffer, start: self.atom(part.start)?, count: part.count() })
    }

    /// A value as an element of the buffer.
    fn element_for(&mut self, part: &Part, value: Value) -> Result<Value> {
        let name = format!("`{}`", self.buffers[part.buffer.0].name);
        self.convert(value, self.element_kind(Store::Buffer(part.buffer)), &name)
    }

    fn check_shape(&self, part: &Part, given: &[usize]) -> Result<()> {
        if *part.shape == *given {
            return Ok(());
        }
        let name = &self.buffers[part.buffer.0].name;
        let wanted = match &*part.shape {
            [] => format!("one element of `{name}`"),
            shape => format!("`{name}` has the shape {shape:?} here, but"),
        };
        Err(Diagnostic::error(format!("{wanted} is given a list of shape {given:?}"))
            .help("give a list or buffer of the same shape, or one scalar for all"))
    }

    pub fn write_list(
        &mut self,
        place: Value,
        part: &Part,
        operator: Option<BinaryOperator>,
        list: Value,
    ) -> Result<()> {
        let ragged = || Diagnostic::error("the rows of this list differ in length");
        let (shape, mut values) = self.flatten(list)?.ok_or_else(ragged)?;
        self.check_shape(part, &shape)?;
        if let Some(operator) = operator {
            for (value, old) in values.iter_mut().zip(self.flatten(place)?.ok_or_else(ragged)?.1) {
                *value = self.operate(operator, old, *value, self.statement)?;
            }
        }
        let values = values
            .into_iter()
            .map(|value| self.element_for(part, value).and_then(|it| self.atom(it)));
        let values = values.collect::<Result<_>>()?;
        let to = self.slice(part)?;
        self.emit(Action::Write { to, values })
    }

    /// Gives part of a buffer one scalar, or an array of its shape.
    pub fn write_whole(
        &mut self,
        part: &Part,
        operator: Option<BinaryOperator>,
        value: Value,
    ) -> Result<()> {
        let source = self.as_array(value).filter(|_| self.kind(value) == Kind::List);
        let first = match &source {
            Some((store, shape, start)) => {
                self.check_shape(part, shape).and_then(|()| self.array(*store, &[], *start))?
            }
            None => value,
        };
        let to = self.slice(part)?;
        let Some(operator) = operator else {
            let first = self.element_for(part, first)?;
            let action = match source {
                Some((store, _, start)) => {
                    Action::Copy { to, from: self.array_of(store), start: self.atom(start)? }
                }
                None => Action::Fill { to, value: self.atom(first)? },
            };
            return self.emit(action);
        };
        // The loop changes the buffer, so whatever else reads it comes first.
        let value = if source.is_some() { value } else { self.demand_number(value)? };
        let (start, value) = (self.settle(part.start)?, self.settle(value)?);
        let source = source.and_then(|_| self.as_array(value));
        self.count(0, part.count(), |this, index| {
            let element = Part {
                buffer: part.buffer,
                shape: Rc::default(),
                start: this.advance(start, index)?,
            };
            let old = this.array(Store::Buffer(part.buffer), &[], element.start)?;
            let other = match source {
                Some((store, _, start)) => {
                    this.advance(start, index).and_then(|at| this.array(store, &[], at))?
                }
                None => value,
            };
            let new = this.operate(operator, old, other, this.statement)?;
            let new = this.element_for(part, new)?;
            let (to, value) = (this.slice(&element)?, this.atom(new)?);
            this.emit(Action::Fill { to, value })
        })
    }

    /// A nameless buffer of one element.
    pub fn scalar_buffer(&mut self, element: Type) -> Slice {
        let buffers = &mut self.buffers;
        let known =
            buffers.iter().rposition(|buffer| buffer.name.is_empty() && buffer.element == element);
        let buffer = BufferId(known.unwrap_or_else(|| {
            buffers.push(Buffer { name: String::new(), element, shape: vec![1] });
            buffers.len() - 1
        }));
        Slice { buffer, start: Atom::Constant(0.into()), count: 1 }
    }

    fn stage_scalar(&mut self, value: Value, element: Type) -> Result<Slice> {
        let to = self.scalar_buffer(element);
        let value = self.cast(value, Kind::Typed(element)).and_then(|value| self.atom(value))?;
        self.emit(Action::Fill { to, value })?;
        Ok(to)
    }

    /// `allreduce` or `broadcast` of a scalar.
    pub fn combine_scalar(&mut self, value: Value, kind: Collective) -> Result<Value> {
        let element =
            self.kind(value).machine().filter(|&ty| ty != Type::Bool).unwrap_or(Type::I32);
        let root = self.atom(self.operand(value, 1))?;
        let send = self.stage_scalar(self.operand(value, 0), element)?;
        self.emit(Action::Collective { kind, send, receive: send, root })?;
        let (received, result) =
            (self.new_slot(Kind::Typed(element)), self.new_slot(self.kind(value)));
        let array = self.array_of(Store::Buffer(send.buffer));
        self.emit(Action::Set(received, Compute::Element(array, send.start)))?;
        self.emit(Action::Set(result, Compute::Cast(Atom::Slot(received))))?;
        self.held(result, value)
    }

    pub fn receive(&mut self, part: &Part, kind: Collective, value: Value) -> Result<()> {
        let (sent, element) = (self.operand(value, 0), self.buffers[part.buffer.0].element);
        let (receive, root) = (self.slice(part)?, self.atom(self.operand(value, 1))?);
        let send = match self.as_buffer(sent).filter(|_| self.kind(sent) == Kind::List) {
            Some(sent) => self.slice(&sent)?,
            None => {
                self.element_for(part, sent).and_then(|sent| self.stage_scalar(sent, element))?
            }
        };
        let (from, to) = (&self.buffers[send.buffer.0], &self.buffers[part.buffer.0].name);
        if from.element != element {
            return Err(Diagnostic::error(format!(
                "`{}` holds {}, but `{to}` holds {element}",
                from.name, from.element
            ))
            .help("a collective converts nothing: declare both with one type"));
        }
        let (ranks, sent) = (self.request.ranks, counted(send.count, "element", "elements"));
        let on_ranks = counted(ranks, "rank", "ranks");
        if matches!(kind, Collective::Scatter | Collective::AllToAll) && send.count % ranks != 0 {
            return Err(Diagnostic::error(format!(
                "{sent} cannot be dealt out evenly to {on_ranks}"
            ))
            .help("make the length of what is sent a multiple of `ranks`"));
        }
        let needed = match kind {
            Collective::Gather | Collective::AllGather => send.count.saturating_mul(ranks),
            Collective::Scatter => send.count / ranks,
            _ => send.count,
        };
        if needed != receive.count {
            return Err(Diagnostic::error(format!(
                "sending {sent} on {on_ranks} delivers {needed}, but `{to}` takes {} here",
                receive.count
            ))
            .help("a gather delivers `ranks` times what is sent, a scatter one rank's share, and the others as much"));
        }
        self.emit(Action::Collective { kind, send, receive, root })
    }
}
