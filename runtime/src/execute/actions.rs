//! Carries out single statements.

use std::io;

use stencilc_plan::{
    Action, Array, Atom, Cause, CellBox, Compute, Diagnostic, Elements, FieldPart, LoadTarget,
    Result, Scalar, Selection, Slice, Slot, SourceSpan, Statement, Text, ViewId, fma,
};

use super::Executor;
use crate::files::{self, Data, Progress, Target, Wanted};
use crate::watch::Activity;

impl Executor<'_> {
    /// The statements of a time loop come first, and allocate nothing.
    #[inline]
    pub(super) fn act(&mut self, Statement { span, action }: &Statement) -> Result<()> {
        match action {
            Action::Set(slot, compute) => {
                let value = self.compute(compute)?;
                self.set(*slot, value);
                Ok(())
            }
            Action::Step { step, selections } => {
                self.watch.ask(|| 1);
                self.selections.clear();
                for selection in selections {
                    self.selections.push(self.cells(selection));
                }
                self.context.machine.step(*step, &self.selections, &self.context.slots)
            }
            Action::Iterate(group, body) => {
                self.watch.ask(|| body.iter().filter_map(|it| it.action.step()).count() as u64);
                self.context.machine.iterate(*group, &self.context.slots)
            }
            Action::Swap(a, b) => self.context.machine.swap(*a, *b),
            Action::Exchange(exchange) => self.context.machine.exchange(*exchange),
            Action::Require { condition, .. } if self.value(*condition).is_true() => Ok(()),
            _ => {
                let Some(timeline) = self.watch.timeline else {
                    return self.act_slowly(*span, action);
                };
                timeline.enter(Activity::Statement(*span));
                self.act_slowly(*span, action).inspect(|()| timeline.leave())
            }
        }
    }

    #[inline(never)]
    fn act_slowly(&mut self, span: SourceSpan, action: &Action) -> Result<()> {
        match action {
            _ if self.is_repeating() && self.is_output(action) => {}
            Action::SetText(slot, text) => self.context.texts[slot.0] = self.render(text)?,
            Action::Require { message, help, .. } => {
                let failure = Diagnostic::error(self.render(message)?.text);
                return Err(Box::new(Diagnostic { help: help.clone(), ..*failure }));
            }
            Action::Reduce { target, reduction, selection } => {
                self.reduce(*target, *reduction, selection)?
            }
            Action::Update(update, _) => {
                self.context.machine.update(*update, &self.context.slots)?
            }
            Action::Fetch => self.context.machine.fetch(&mut self.context.slots)?,
            Action::ReduceAlong { target, reduction, selection } => {
                let cells = self.cells(selection);
                self.require_terms(*reduction, &cells)?;
                self.context.machine.reduce_along(
                    *reduction,
                    &cells,
                    &self.context.slots,
                    *target,
                )?;
            }
            Action::Collect { scatter, selection } => {
                let cells = self.cells(selection);
                self.context.machine.collect(*scatter, &cells, &self.context.slots)?;
            }
            Action::Scatter(scatter) => self.context.machine.scatter(*scatter)?,
            Action::Probe { targets, view, selection } => self.probe(targets, *view, selection)?,
            Action::Fill { to, value } => {
                let value = self.value(*value);
                self.fill(to, |_, _| value)?;
            }
            Action::Write { to, values } => {
                self.fill(to, |this, index| this.value(values[index]))?
            }
            Action::Copy { to, from, start } => self.copy(to, *from, *start)?,
            Action::Collective { kind, send, receive, root } => {
                let (send, receive, root) =
                    (self.elements(send), self.elements(receive), self.index(*root));
                self.context.machine.collective(*kind, send, receive, root)?;
            }
            Action::Load { target, part, path, row, name, own_name } => {
                self.context.machine.finish()?;
                self.load((*target, own_name), part.as_ref(), path, *row, name.as_ref())?;
            }
            Action::Print { .. }
            | Action::Save { .. }
            | Action::Append { .. }
            | Action::Checkpoint { .. }
                if self.replay.is_some() => {}
            Action::Print { text, each } => self.print(text, *each)?,
            Action::Save { items, path } => {
                let (outputs, name) = (self.outputs(items)?, self.render(path)?);
                let warning =
                    self.writing(&name.text, |it| it.files.save(&mut it.context, outputs, &name))?;
                self.warn(span, warning);
            }
            Action::Append { items, path } => {
                let (outputs, name) = (self.outputs(items)?, self.render(path)?);
                self.writing(&name.text, |it| {
                    it.files.append(&mut it.context, outputs, &name.text)
                })?;
            }
            Action::Checkpoint { path, place, live } => {
                let folder = self.render(path)?.text;
                self.context.machine.finish()?;
                // Without a reading, a checkpoint's bytes depend on the program's state alone.
                let clock = if self.has_read_clock { self.seconds() } else { 0.0 };
                let (context, progress) = (&mut self.context, Progress { place, live, clock });
                let warning =
                    files::checkpoint(context, self.files, &folder, progress, self.strict_fp)?;
                self.warn(span, warning);
            }
            _ => return Err(Diagnostic::bug("the executor", "a statement was not flattened")),
        }
        Ok(())
    }

    /// A gradient's call reads no buffer of the program's, so those are output too.
    fn is_output(&self, action: &Action) -> bool {
        match action {
            Action::Fill { to: Slice { buffer, .. }, .. }
            | Action::Write { to: Slice { buffer, .. }, .. }
            | Action::Copy { to: Slice { buffer, .. }, .. }
            | Action::Load { target: LoadTarget::Buffer(buffer), .. } => {
                !self.context.program.buffers[buffer.0].name.is_empty()
            }
            _ => {
                matches!(action, Action::Print { .. } | Action::Save { .. } | Action::Append { .. })
            }
        }
    }

    /// Both before and after, as the file may not be there yet.
    fn writing<T>(&mut self, name: &str, write: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.gradient.is_none() {
            return write(self);
        }
        let path = files::user_path(name)?;
        self.note_file(&path, true)?;
        let result = write(self)?;
        self.note_file(&path, true).map(|()| result)
    }

    #[inline]
    pub(super) fn compute(&mut self, compute: &Compute) -> Result<Scalar> {
        Ok(match compute {
            Compute::Cast(a) => self.value(*a),
            Compute::Unary(operation, a) => operation.apply(self.value(*a)),
            Compute::Binary(operation, a, b) => operation.apply(self.value(*a), self.value(*b)),
            Compute::Fma(a, b, c) => fma(self.value(*a), self.value(*b), self.value(*c)),
            Compute::Element(array, index) => {
                let (element, mut bytes) = (self.context.element_of(*array), [0; 8]);
                let index = self.index(*index);
                self.context.read_array(*array, index, &mut bytes[..element.bytes()])?;
                Scalar::read(element, &bytes)
            }
            Compute::Choose(atoms, index) => self.value(atoms[self.index(*index)]),
            Compute::Rank => (self.context.ranks.rank() as i64).into(),
            Compute::Clock => self.clock()?.into(),
        })
    }

    fn clock(&mut self) -> Result<f64> {
        if let Some(replay) = &mut self.replay {
            return replay.clock();
        }
        self.context.machine.finish()?;
        self.context.agree(Ok(()))?;
        let seconds = self.context.ask_first(|| Ok(self.seconds()))?;
        self.has_read_clock = true;
        if let Some(record) = &mut self.record {
            record.clock.push(seconds);
        }
        Ok(seconds)
    }

    fn probe(&mut self, targets: &[Slot], view: ViewId, selection: &Selection) -> Result<()> {
        let data = Data::view(self.context.program, view, self.cells(selection), Vec::new());
        let dense = data.collect(&mut self.context)?;
        for (target, bytes) in targets.iter().zip(dense.chunks(data.element.bytes())) {
            self.set(*target, Scalar::read(data.element, bytes));
        }
        Ok(())
    }

    fn fill(&mut self, to: &Slice, value: impl Fn(&Self, usize) -> Scalar) -> Result<()> {
        let element = self.context.element_of(Array::Buffer(to.buffer));
        let mut dense = vec![0; to.count * element.bytes()];
        for (index, bytes) in dense.chunks_mut(element.bytes()).enumerate() {
            value(self, index).cast(element).write(bytes);
        }
        let start = self.index(to.start);
        self.context.machine.write_buffer(to.buffer, start, &dense)
    }

    fn copy(&mut self, to: &Slice, from: Array, start: Atom) -> Result<()> {
        let (element, start) = (self.context.element_of(from), self.index(start));
        let mut dense = vec![0; to.count * element.bytes()];
        self.context.read_array(from, start, &mut dense)?;
        self.fill(to, |_, index| Scalar::read(element, &dense[index * element.bytes()..]))
    }

    fn load(
        &mut self,
        (target, own_name): (LoadTarget, &str),
        part: Option<&FieldPart>,
        path: &Text,
        row: Option<Atom>,
        name: Option<&Text>,
    ) -> Result<()> {
        let mut data = Data::whole(self.context.program, target);
        if let Some(part) = part {
            data = data.part(part, self.cells(&part.selection));
        }
        if let Some(replay) = &mut self.replay {
            return replay.load(&mut self.context, target, data, 0);
        }
        let (path, row) =
            (files::user_path(self.render(path)?.text)?, row.map(|row| self.value(row).as_i64()));
        self.note_file(&path, false)?;
        let name = name.map(|name| self.render(name)).transpose()?;
        let (name, kind) =
            (name.as_ref().map(|it| it.text.as_str()), Target::of(&self.context, target, &data));
        files::load(
            &mut self.context,
            &Wanted { data: &data, row, name, own_name, target: kind },
            &path,
        )?;
        let is_new = !self.is_repeating();
        self.record
            .as_mut()
            .filter(|_| is_new)
            .map_or(Ok(()), |record| record.keep(&mut self.context, target, data, 0))
    }

    fn print(&mut self, text: &Text, each: bool) -> Result<()> {
        let (line, ranks) = (self.render(text)?.text + "\n", self.context.ranks);
        let lines = if each { ranks.gather(line.as_bytes())?.concat() } else { line.into() };
        if ranks.rank() != 0 {
            return ranks.keep_pace();
        }
        let written = self.output.write_all(&lines).and_then(|()| self.output.flush());
        written.map_err(|cause| match cause.kind() {
            io::ErrorKind::BrokenPipe => Diagnostic::error("the reader of the output has gone")
                .caused_by(Cause::ClosedOutput),
            _ => Diagnostic::error(format!("cannot print: {cause}")),
        })?;
        ranks.keep_pace()
    }

    fn elements(&self, slice: &Slice) -> Elements {
        Elements { buffer: slice.buffer, start: self.index(slice.start), count: slice.count }
    }

    #[inline]
    pub(super) fn cells(&self, selection: &Selection) -> CellBox {
        selection.cells(&self.context.slots)
    }
}
