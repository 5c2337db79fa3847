//! Evaluates what is printed, saved or appended. Where an item has cells, that is collective.

use itertools::Itertools;
use stencilc_plan::format::Spec;
use stencilc_plan::{Atom, Diagnostic, Item, Labelled, Piece, Result, Scalar, Text, Type};

use super::Executor;
use crate::files::{Data, Holder, Number, Output, Rendered, Value};

impl Executor<'_> {
    pub(super) fn render(&mut self, text: &Text) -> Result<Rendered> {
        let mut rendered = Rendered::default();
        for piece in text {
            match piece {
                Piece::Literal(literal) => rendered.text += literal,
                Piece::Value { item, spec } => {
                    let spec =
                        Spec::parse(spec).map_err(|cause| Diagnostic::bug("printing", cause))?;
                    self.show(item, &spec, &mut rendered)?;
                }
            }
        }
        Ok(rendered)
    }

    fn show(&mut self, item: &Item, spec: &Spec, shown: &mut Rendered) -> Result<()> {
        let start = shown.text.len();
        match item {
            Item::Scalar(atom) => {
                let value = self.value(*atom);
                shown.text += &spec.scalar(value);
                // A series is numbered by the last variable in its name, or else the first constant.
                if value.ty != Type::Bool
                    && (matches!(atom, Atom::Slot(_)) || shown.number.is_none())
                {
                    let value = Spec::default().scalar(value);
                    shown.number = Some(Number { bytes: start..shown.text.len(), value });
                }
            }
            Item::Text(text) => embed(self.render(text)?, spec, shown),
            Item::TextSlot(slot) => embed(self.context.texts[slot.0].clone(), spec, shown),
            Item::List(items) => {
                shown.text.push('[');
                for (index, item) in items.iter().enumerate() {
                    shown.text += if index == 0 { "" } else { ", " };
                    self.show(item, spec, shown)?;
                }
                shown.text.push(']');
            }
            Item::Array { .. } | Item::Cells { .. } => {
                let data = self.numbers(item)?;
                let dense = data.collect(&mut self.context)?;
                shown.text += &nested(&dense, data.element, &data.shape(), spec);
            }
        }
        Ok(())
    }

    pub(super) fn outputs(&mut self, items: &[Labelled]) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for Labelled { label, item, field } in items {
            self.add_output(label.clone(), item, &mut outputs)?;
            outputs
                .last_mut()
                .into_iter()
                .for_each(|output| output.field = output.field.or(*field));
        }
        Ok(outputs)
    }

    fn add_output(&mut self, label: String, item: &Item, outputs: &mut Vec<Output>) -> Result<()> {
        let value = match item {
            Item::Text(text) => Value::Text(self.render(text)?.text),
            Item::TextSlot(slot) => Value::Text(self.context.texts[slot.0].text.clone()),
            // A list with texts is no array, so its items stand alone.
            Item::List(items) if has_text(item) => {
                return items.iter().enumerate().try_for_each(|(index, item)| {
                    self.add_output(format!("{label}[{index}]"), item, outputs)
                });
            }
            _ => Value::Data(Box::new(self.numbers(item)?)),
        };
        outputs.push(Output { label, value, field: None });
        Ok(())
    }

    fn numbers(&mut self, item: &Item) -> Result<Data> {
        let program = self.context.program;
        match item {
            Item::Scalar(atom) => {
                let value = self.value(*atom);
                Ok(packed(&[value], value.ty, &[]))
            }
            Item::Array { array, start, shape } => {
                let holder = Holder::Array(*array, self.index(*start));
                Ok(Data::flat(holder, self.context.element_of(*array), shape))
            }
            Item::Cells { view, selection } => {
                let axes = selection.ranges.iter().positions(|range| !range.fixed).collect();
                let data = Data::view(program, *view, self.cells(selection), axes);
                if !selection.own {
                    return Ok(data);
                }
                // Preparing is collective, so it takes the cells of all ranks.
                data.prepare(&mut self.context)?;
                let (data, mut dense) =
                    (data.of_rank(program, self.context.ranks.rank(), 0), Vec::new());
                data.read(&mut self.context, &data.cells, &mut dense)?;
                Ok(Data { holder: Holder::Bytes(dense), ..data })
            }
            Item::List(items) => self.stacked(items),
            Item::Text(_) | Item::TextSlot(_) => {
                Err(Diagnostic::bug("the executor", "a text is no array"))
            }
        }
    }

    /// A list as one array of its items' widest type.
    fn stacked(&mut self, items: &[Item]) -> Result<Data> {
        let parts: Vec<Data> = items.iter().map(|item| self.numbers(item)).try_collect()?;
        if !parts.iter().map(Data::shape).all_equal() {
            return Err(Diagnostic::error("the items of this list differ in shape")
                .help("write them as items of their own"));
        }
        let mut values = Vec::new();
        for part in &parts {
            let dense = part.collect(&mut self.context)?;
            values.extend(
                dense.chunks(part.element.bytes()).map(|bytes| Scalar::read(part.element, bytes)),
            );
        }
        let types = || parts.iter().map(|part| part.element);
        let widest = types().max().unwrap_or(Type::F64);
        let element = if widest.is_half() && !types().all_equal() { Type::F32 } else { widest };
        let shape =
            [vec![parts.len()], parts.first().map(Data::shape).unwrap_or_default()].concat();
        Ok(packed(&values, element, &shape))
    }
}

fn has_text(item: &Item) -> bool {
    match item {
        Item::List(items) => items.iter().any(has_text),
        _ => matches!(item, Item::Text(_) | Item::TextSlot(_)),
    }
}

fn packed(values: &[Scalar], element: Type, shape: &[usize]) -> Data {
    let mut dense = vec![0; values.len() * element.bytes()];
    for (bytes, value) in dense.chunks_mut(element.bytes()).zip(values) {
        value.cast(element).write(bytes);
    }
    Data::flat(Holder::Bytes(dense), element, shape)
}

fn embed(inner: Rendered, spec: &Spec, shown: &mut Rendered) {
    let (start, text) = (shown.text.len(), spec.text(&inner.text));
    if let Some(Number { bytes, value }) = inner.number.filter(|_| text == inner.text) {
        shown.number = Some(Number { bytes: start + bytes.start..start + bytes.end, value });
    }
    shown.text += &text;
}

fn nested(dense: &[u8], element: Type, shape: &[usize], spec: &Spec) -> String {
    let Some((&count, inner)) = shape.split_first() else {
        return spec.scalar(Scalar::read(element, dense));
    };
    let size = dense.len() / count.max(1);
    let mut items =
        (0..count).map(|index| nested(&dense[index * size..][..size], element, inner, spec));
    format!("[{}]", items.join(", "))
}
