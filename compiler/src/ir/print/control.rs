//! Writes procs, loops and scalar statements.

use std::fmt::{self, Formatter};

use itertools::Itertools;
use stencilc_plan::{
    Action, Array, Atom, Compute, FieldId, Item, Labelled, LoadTarget, Piece, Proc, Range, Role,
    Scatter, Selection, Slice, Slot, Statement, Tape, Text,
};

use super::{array, field_name, word};
use crate::ir::{Input, Ir, NodeId, Op};

pub struct Control<'a, 'f> {
    pub ir: &'a Ir,
    pub out: &'a mut Formatter<'f>,
}

impl Control<'_, '_> {
    pub fn procs(&mut self) -> fmt::Result {
        for (id, Proc { name, role, parameters, body, .. }) in
            self.ir.program.procs.iter().enumerate()
        {
            let kind = if *role == Role::Called { "proc" } else { "entry" };
            writeln!(self.out, "\n{kind} {name}#{id}({})", self.typed(parameters))?;
            self.block(body, 1)?;
        }
        Ok(())
    }

    fn block(&mut self, block: &[Statement], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for Statement { action, .. } in block {
            let set = self.typed(action.sets());
            let set = if set.is_empty() { set } else { set + " = " };
            let effects = self.effects(action);
            let effects = if effects.is_empty() { effects } else { format!("  ; {effects}") };
            writeln!(self.out, "{indent}{set}{}{effects}", self.statement(action))?;
            let blocks =
                self.ir.program.blocks(action).filter(|_| !matches!(action, Action::Call(_)));
            for (index, inner) in blocks.enumerate().filter(|(_, inner)| !inner.is_empty()) {
                if index > 0 {
                    writeln!(self.out, "{indent}else")?;
                }
                self.block(inner, depth + 1)?;
            }
        }
        Ok(())
    }

    fn statement(&self, action: &Action) -> String {
        let (program, text) = (&self.ir.program, |text| self.text(text));
        let outputs = |items: &[Labelled]| {
            items.iter().map(|it| format!("{:?} = {}", it.label, self.item(&it.item))).join(", ")
        };
        match action {
            Action::Set(_, compute) => match *compute {
                Compute::Cast(a) => atom(a),
                Compute::Unary(op, a) => format!("{} {}", word(op), atom(a)),
                Compute::Binary(op, a, b) => format!("{} {}", word(op), atoms(&[a, b])),
                Compute::Fma(a, b, c) => format!("fma {}", atoms(&[a, b, c])),
                Compute::Element(of, at) => format!("{}[{}]", array(program, of), atom(at)),
                Compute::Choose(ref items, at) => format!("[{}][{}]", atoms(items), atom(at)),
                Compute::Rank | Compute::Clock => word(compute),
            },
            Action::SetText(_, value) => text(value),
            Action::If { condition, .. } => format!("if {}", atom(*condition)),
            Action::Loop(_) => "loop".into(),
            Action::For { from, to, .. } => format!("for {}..{}", atom(*from), atom(*to)),
            Action::Break => "break".into(),
            Action::Tape(tape) => match tape {
                Tape::Begin { fields, .. } => {
                    format!("begin a tape of {}", self.names(fields.iter().copied()))
                }
                Tape::Wanted { result, pairs } => {
                    format!(
                        "gradient of {} by {}",
                        atom(Atom::Slot(*result)),
                        pairs.iter().map(|it| program.name_of(it.by)).join(", ")
                    )
                }
                Tape::Keep(values) => format!("keep {}", atoms(values)),
                Tape::Restore(_) => "restore".into(),
                Tape::KeepField { field, copies } => format!(
                    "keep {}{}",
                    if *copies { "a copy of " } else { "" },
                    self.names([*field])
                ),
                Tape::RestoreField(field) => format!("restore {}", self.names([*field])),
                Tape::Mark | Tape::Turn | Tape::Unmark | Tape::End => word(tape),
            },
            Action::Call(id) => format!("call {}#{}", program.procs[id.0].name, id.0),
            Action::Require { condition, message, .. } => {
                format!("require {}, {}", atom(*condition), text(message))
            }
            Action::Assert { condition, message, .. } => {
                format!("assert {}, {}", atom(*condition), text(message))
            }
            Action::Print { text: line, each } => {
                format!("print{} {}", if *each { " each" } else { "" }, text(line))
            }
            Action::Step { step, selections } => {
                let name = &self.ir.steps[step.0].name;
                format!("step {name}#{} {}", step.0, selections.iter().map(cells).format(" "))
            }
            Action::Swap(a, b) => format!("swap {}", self.names([*a, *b])),
            Action::Iterate(group, _) => format!("iterate {group:?}"),
            Action::Update(update, _) => format!("update #{update}"),
            Action::Fetch => "fetch".into(),
            Action::Exchange(id) => format!("exchange {}", program.exchanges[id.0].name),
            Action::Reduce { reduction, selection, .. } => {
                format!("reduce #{} {}", reduction.0, cells(selection))
            }
            Action::ReduceAlong { target, reduction, selection } => {
                format!(
                    "reduce #{} {} into {}",
                    reduction.0,
                    cells(selection),
                    self.names([*target])
                )
            }
            Action::Collect { scatter, selection } => {
                let Scatter { places, values, .. } = program.scatters[scatter.0];
                format!(
                    "collect #{} of views #{} and #{} {}",
                    scatter.0,
                    places.0,
                    values.0,
                    cells(selection)
                )
            }
            Action::Scatter(id) => {
                let Scatter { field, operator, .. } = program.scatters[id.0];
                format!(
                    "scatter #{} to {} by {}",
                    id.0,
                    self.names([field]),
                    operator.map_or("store".into(), word)
                )
            }
            Action::Probe { view, selection, .. } => {
                format!("view #{} {}", view.0, cells(selection))
            }
            Action::Fill { to, value } => format!("fill {} with {}", slice(to), atom(*value)),
            Action::Write { to, values } => format!("write [{}] to {}", atoms(values), slice(to)),
            Action::Copy { to, from, start } => {
                format!("copy {}[{}..] to {}", array(program, *from), atom(*start), slice(to))
            }
            Action::Collective { kind, send, receive, root } => {
                format!(
                    "{} {} to {}, root {}",
                    word(kind),
                    slice(send),
                    slice(receive),
                    atom(*root)
                )
            }
            Action::Load { target, part, path, row, name, .. } => {
                let target = match *target {
                    LoadTarget::Field(field) => self.names([field]),
                    LoadTarget::Buffer(buffer) => array(program, Array::Buffer(buffer)),
                };
                let part = part.iter().map(|it| {
                    format!(
                        "{} {}",
                        it.component.iter().map(|it| format!(".{it}")).join(""),
                        cells(&it.selection)
                    )
                });
                let row = row.iter().map(|&row| format!(", row {}", atom(row)));
                let row = row.chain(name.iter().map(|name| format!(", name {}", text(name))));
                format!("load {target}{} from {}{}", part.format(""), text(path), row.format(""))
            }
            Action::Save { items, path } => format!("save {} to {}", outputs(items), text(path)),
            Action::Append { items, path } => {
                format!("append {} to {}", outputs(items), text(path))
            }
            Action::Checkpoint { path, live, .. } => {
                let live = live.iter().map(|&(_, slot)| Atom::Slot(slot)).collect_vec();
                format!("checkpoint [{}] to {}", atoms(&live), text(path))
            }
        }
    }

    fn effects(&self, action: &Action) -> String {
        let (values, targets): (Vec<NodeId>, Vec<FieldId>) = match action {
            Action::Step { step, .. } => {
                self.ir.steps[step.0].assignments.iter().map(|it| (it.value, it.field)).unzip()
            }
            Action::Reduce { reduction, .. } | Action::ReduceAlong { reduction, .. } => {
                (vec![self.ir.reductions[reduction.0]], Vec::new())
            }
            Action::Probe { view, .. } => (self.ir.views[view.0].clone(), Vec::new()),
            _ => Default::default(),
        };
        let read = self.ir.graph.operations(values).into_iter().filter_map(|op| match op {
            Op::Input(Input::Read(field, _)) => Some(field),
            _ => None,
        });
        let fields = [("reads", self.names(read)), ("writes", self.names(targets))];
        let fields = fields
            .into_iter()
            .filter(|it| !it.1.is_empty())
            .map(|(how, names)| format!("{how} {names}"));
        let kinds = action.effects().iter_names().map(|(name, _)| name.to_lowercase()).join(" ");
        fields.chain((!kinds.is_empty()).then_some(kinds)).join("; ")
    }

    fn names(&self, fields: impl IntoIterator<Item = FieldId>) -> String {
        fields.into_iter().sorted().dedup().map(|it| field_name(&self.ir.program, it)).join(", ")
    }

    fn typed(&self, slots: &[Slot]) -> String {
        let ty =
            |slot: &Slot| self.ir.program.slots[slot.0].map_or("text".into(), |it| it.to_string());
        slots.iter().map(|slot| format!("s{}: {}", slot.0, ty(slot))).join(", ")
    }

    fn text(&self, text: &Text) -> String {
        let pieces = text.iter().map(|piece| match piece {
            Piece::Literal(literal) => literal.escape_debug().to_string(),
            Piece::Value { item, spec } if spec.is_empty() => format!("{{{}}}", self.item(item)),
            Piece::Value { item, spec } => {
                format!("{{{}:{}}}", self.item(item), spec.escape_debug())
            }
        });
        format!("\"{}\"", pieces.format(""))
    }

    fn item(&self, item: &Item) -> String {
        match item {
            Item::Scalar(value) => atom(*value),
            Item::Text(text) => self.text(text),
            Item::TextSlot(slot) => atom(Atom::Slot(*slot)),
            Item::List(items) => format!("[{}]", items.iter().map(|it| self.item(it)).format(", ")),
            Item::Array { array: of, start, shape } => {
                format!("{}[{}..] as {shape:?}", array(&self.ir.program, *of), atom(*start))
            }
            Item::Cells { view, selection } => format!("view #{} {}", view.0, cells(selection)),
        }
    }
}

fn atom(atom: Atom) -> String {
    match atom {
        Atom::Constant(value) => format!("{value:?}"),
        Atom::Slot(slot) => format!("s{}", slot.0),
    }
}

fn atoms(atoms: &[Atom]) -> String {
    atoms.iter().copied().map(atom).join(", ")
}

fn slice(&Slice { buffer, start, count }: &Slice) -> String {
    format!("{count} of b{}[{}..]", buffer.0, atom(start))
}

fn cells(selection: &Selection) -> String {
    let range = |&Range { lo, hi, fixed }| match fixed {
        true => atom(lo),
        false => format!("{}..{}", atom(lo), atom(hi)),
    };
    let own = if selection.own { " own" } else { "" };
    format!("[{}]{own}", selection.ranges.iter().map(range).format(", "))
}
