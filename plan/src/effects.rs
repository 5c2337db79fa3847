//! What a statement does beside setting slots, and which slots it uses and sets. Whoever moves,
//! delays or joins statements asks here, and does not match on their kinds.

use crate::{
    Action, Array, Atom, Compute, Item, Labelled, Piece, Selection, Slice, Slot, Tape, Text, ViewId,
};

bitflags::bitflags! {
    /// Those of the statement itself, without the blocks that it runs.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Effects: u8 {
        /// Gives fields new values that nothing looks at yet, so the work may be put off.
        const STEPS = 1;
        /// Needs all earlier steps done.
        const WAITS = 1 << 1;
        /// Reads or writes a buffer or a `storage`, which differ from rank to rank.
        const BUFFERS = 1 << 2;
        /// All ranks must reach it together.
        const COLLECTIVE = 1 << 3;
        /// Prints, or touches a file or the clock.
        const IO = 1 << 4;
        /// May stop the run by the program's own rules.
        const CHECKS = 1 << 5;
        /// Decides which statement comes next.
        const BRANCHES = 1 << 6;
    }
}

/// Something that a statement takes its values from.
#[derive(Clone, Copy)]
enum Operand {
    Atom(Atom),
    Array(Array),
    Cells,
}

impl Action {
    pub fn effects(&self) -> Effects {
        let (joint, waits) = (Effects::COLLECTIVE, Effects::COLLECTIVE | Effects::WAITS);
        let mut effects = match self {
            Self::Set(_, Compute::Clock) | Self::Load { .. } | Self::Checkpoint { .. } => {
                waits | Effects::IO
            }
            Self::Set(..) | Self::SetText(..) | Self::Update(..) | Self::Fetch => Effects::empty(),
            Self::If { .. } | Self::Loop(_) | Self::For { .. } | Self::Break | Self::Call(_) => {
                Effects::BRANCHES
            }
            Self::Require { .. } => Effects::CHECKS,
            Self::Assert { .. } => joint | Effects::CHECKS | Effects::BRANCHES,
            Self::Print { .. } | Self::Save { .. } | Self::Append { .. } => joint | Effects::IO,
            Self::Step { .. } | Self::Swap(..) | Self::Iterate(..) => joint | Effects::STEPS,
            Self::Exchange(_) | Self::Reduce { .. } | Self::Probe { .. } => waits,
            Self::ReduceAlong { .. } | Self::Collect { .. } | Self::Scatter(_) => waits,
            Self::Fill { .. } | Self::Write { .. } | Self::Copy { .. } => Effects::empty(),
            Self::Tape(Tape::Keep(_) | Tape::Restore(_)) => Effects::empty(),
            // Most marks do nothing, and steps may wait across those.
            Self::Collective { .. } | Self::Tape(Tape::Mark | Tape::Unmark) => joint,
            Self::Tape(_) => waits,
        };
        // A check's message is made only if the run stops.
        if !effects.contains(Effects::CHECKS) {
            self.operands(&mut |operand| match operand {
                Operand::Cells => effects |= waits,
                Operand::Array(Array::Buffer(_) | Array::Storage(_)) => effects |= Effects::BUFFERS,
                Operand::Array(Array::Table(_)) | Operand::Atom(_) => {}
            });
        }
        effects
    }

    /// Whether it can run later, on the values that its slots and cells have now.
    pub fn can_wait(&self) -> bool {
        let is_output =
            matches!(self, Self::Print { .. } | Self::Save { .. } | Self::Append { .. });
        let computes = matches!(
            self,
            Self::Set(..) | Self::SetText(..) | Self::Reduce { .. } | Self::Probe { .. }
        );
        (is_output || computes)
            && !matches!(self, Self::Set(_, Compute::Clock))
            && !self.effects().contains(Effects::BUFFERS)
    }

    /// The slots that it reads, but for those in the expressions of its cells.
    pub fn uses(&self) -> Vec<Slot> {
        let mut slots = Vec::new();
        self.operands(&mut |operand| {
            if let Operand::Atom(atom) = operand {
                slots.extend(atom.slot());
            }
        });
        slots
    }

    pub fn sets(&self) -> &[Slot] {
        match self {
            Self::Set(slot, _)
            | Self::SetText(slot, _)
            | Self::Reduce { target: slot, .. }
            | Self::For { counter: slot, .. } => std::slice::from_ref(slot),
            Self::Probe { targets, .. } | Self::Tape(Tape::Restore(targets)) => targets,
            _ => &[],
        }
    }

    /// The views that it probes or shows.
    pub fn views(&self) -> Vec<(ViewId, &Selection)> {
        let (texts, mut pending): (Vec<&[Piece]>, Vec<&Item>) = match self {
            Self::Probe { view, selection, .. } => return vec![(*view, selection)],
            Self::SetText(_, text) | Self::Print { text, .. } => (vec![text], Vec::new()),
            Self::Require { message, .. } | Self::Assert { message, .. } => {
                (vec![message], Vec::new())
            }
            Self::Load { path, name, .. } => {
                (name.iter().chain([path]).map(|it| &it[..]).collect(), Vec::new())
            }
            Self::Checkpoint { path, .. } => (vec![path], Vec::new()),
            Self::Save { items, path } | Self::Append { items, path } => {
                (vec![path], items.iter().map(|it| &it.item).collect())
            }
            _ => return Vec::new(),
        };
        fn shown(text: &[Piece]) -> impl Iterator<Item = &Item> {
            text.iter().filter_map(|piece| {
                if let Piece::Value { item, .. } = piece { Some(item) } else { None }
            })
        }
        pending.extend(texts.into_iter().flat_map(shown));
        let mut views = Vec::new();
        while let Some(item) = pending.pop() {
            match item {
                Item::Cells { view, selection } => views.push((*view, selection)),
                Item::List(items) => pending.extend(items),
                Item::Text(text) => pending.extend(shown(text)),
                _ => {}
            }
        }
        views
    }

    fn operands(&self, visit: &mut dyn FnMut(Operand)) {
        let slice =
            |it: &Slice| [Operand::Array(Array::Buffer(it.buffer)), Operand::Atom(it.start)];
        let (atoms, others): (Vec<Atom>, Vec<Operand>) = match self {
            Self::Set(_, compute) => match *compute {
                Compute::Cast(a) | Compute::Unary(_, a) => (vec![a], vec![]),
                Compute::Binary(_, a, b) => (vec![a, b], vec![]),
                Compute::Fma(a, b, c) => (vec![a, b, c], vec![]),
                Compute::Element(array, index) => (vec![index], vec![Operand::Array(array)]),
                Compute::Choose(ref items, index) => ([items, &[index][..]].concat(), vec![]),
                Compute::Rank | Compute::Clock => return,
            },
            Self::If { condition, .. } => (vec![*condition], vec![]),
            Self::For { from, to, .. } => (vec![*from, *to], vec![]),
            Self::Require { condition, message, .. } | Self::Assert { condition, message, .. } => {
                in_text(message, visit);
                (vec![*condition], vec![])
            }
            Self::SetText(_, text)
            | Self::Print { text, .. }
            | Self::Checkpoint { path: text, .. } => return in_text(text, visit),
            Self::Load { part, path, row, name, .. } => {
                name.iter().chain([path]).for_each(|text| in_text(text, visit));
                (part.iter().flat_map(|it| it.selection.bounds()).chain(*row).collect(), vec![])
            }
            Self::Save { items, path } | Self::Append { items, path } => {
                items.iter().for_each(|Labelled { item, .. }| in_item(item, visit));
                return in_text(path, visit);
            }
            Self::Step { selections, .. } => {
                (selections.iter().flat_map(|it| it.bounds()).collect(), vec![])
            }
            Self::Reduce { selection, .. }
            | Self::ReduceAlong { selection, .. }
            | Self::Collect { selection, .. }
            | Self::Probe { selection, .. } => (selection.bounds().collect(), vec![]),
            Self::Fill { to, value } => (vec![*value], slice(to).into()),
            Self::Write { to, values } => (values.clone(), slice(to).into()),
            Self::Copy { to, start, .. } => (vec![*start], slice(to).into()),
            Self::Collective { send, receive, root, .. } => {
                (vec![*root], [slice(send), slice(receive)].concat())
            }
            Self::Tape(Tape::Keep(values)) => (values.clone(), vec![]),
            Self::Tape(_) => return,
            Self::Loop(_) | Self::Break | Self::Call(_) | Self::Update(..) | Self::Fetch => return,
            Self::Swap(..) | Self::Iterate(..) | Self::Exchange(_) | Self::Scatter(_) => return,
        };
        atoms.into_iter().map(Operand::Atom).chain(others).for_each(visit);
    }
}

fn in_text(text: &Text, visit: &mut dyn FnMut(Operand)) {
    for piece in text {
        if let Piece::Value { item, .. } = piece {
            in_item(item, visit);
        }
    }
}

fn in_item(item: &Item, visit: &mut dyn FnMut(Operand)) {
    match item {
        Item::Scalar(atom) => visit(Operand::Atom(*atom)),
        Item::TextSlot(slot) => visit(Operand::Atom(Atom::Slot(*slot))),
        Item::Text(text) => in_text(text, visit),
        Item::List(items) => items.iter().for_each(|item| in_item(item, visit)),
        Item::Array { array, start, .. } => {
            [Operand::Array(*array), Operand::Atom(*start)].into_iter().for_each(visit);
        }
        Item::Cells { selection, .. } => {
            selection.bounds().map(Operand::Atom).chain([Operand::Cells]).for_each(visit);
        }
    }
}
