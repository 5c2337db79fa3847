//! Reads a call into a tree with each statement's adjoint, and decides which old values of fields are kept.
//!
//! Invariant: on the way back, a field that an adjoint reads has the values that it had before that statement.

use indexmap::IndexSet;
use itertools::Itertools;
use stencilc_plan::{
    Action, Atom, Compute, FieldId, Quantity, Result, Slot, SourceSpan, Statement, Type,
};

use super::Adjoint;
use super::reach::{fields_written, read_in, written_in};
use super::stored::Stored;
use crate::analysis::bounds::is_whole;
use crate::ir::{Input, Op};

#[derive(Clone)]
pub enum Part {
    Simple(Box<Simple>),
    If {
        span: SourceSpan,
        condition: Atom,
        branches: [Vec<Part>; 2],
    },
    /// The statement has lost its body. With a slot, it ends after an iteration that has set that.
    Loop {
        statement: Box<Statement>,
        body: Vec<Part>,
        broke: Option<Slot>,
        sets: IndexSet<Quantity>,
        /// The fields that are kept once before it, since only what precedes it wants them back.
        wanted: IndexSet<FieldId>,
    },
}

#[derive(Clone)]
pub struct Simple {
    pub statement: Statement,
    pub back: Vec<Statement>,
    /// What that reads of the call's own fields and slots.
    pub reads: IndexSet<Quantity>,
    writes: IndexSet<FieldId>,
    /// A sweep's targets that its adjoint puts back by itself, each with the twin from which.
    pub twins: Vec<[FieldId; 2]>,
    /// Fields whose old values the statement leaves in others, as in `prev = old(u)`, along each chain in order.
    pub copies: Vec<[FieldId; 2]>,
    /// The fields whose old values are wanted back.
    pub wanted: IndexSet<FieldId>,
    pub stored: Vec<Stored>,
}

impl Adjoint<'_> {
    /// `broke` is the innermost loop's slot, if it has a `break`.
    pub(super) fn parts(
        &mut self,
        block: Vec<Statement>,
        broke: Option<Slot>,
    ) -> Result<Vec<Part>> {
        let (mut parts, mut rest) = (Vec::new(), block.into_iter());
        let mut guard = None;
        while let Some(span) = rest.as_slice().first().map(|it| it.span) {
            let count = rest
                .as_slice()
                .iter()
                .position(Statement::may_break)
                .map_or(rest.len(), |at| at + 1);
            let mut run = rest.by_ref().take(count).collect_vec().into_iter();
            let mut own = Vec::new();
            while let Some(statement) = run.next() {
                if let Action::Collect { scatter, selection } = &statement.action {
                    let (_, stores) = self.written_by(statement.span, |this| {
                        this.prepare_scatter(*scatter, selection, run.as_slice());
                        Ok(())
                    })?;
                    own.extend(self.parts(stores, None)?);
                }
                own.push(self.part(statement, broke)?);
            }
            // What follows a `break` runs only if that has not.
            match std::mem::replace(&mut guard, broke) {
                Some(broke) => parts.push(Part::If {
                    span,
                    condition: Atom::Slot(broke),
                    branches: [Vec::new(), own],
                }),
                None => parts.extend(own),
            }
        }
        Ok(parts)
    }

    fn part(
        &mut self,
        Statement { span, mut action }: Statement,
        broke: Option<Slot>,
    ) -> Result<Part> {
        let flag =
            |slot, value: bool| Action::Set(slot, Compute::Cast(Atom::Constant(value.into())));
        match &mut action {
            Action::If { condition, then, otherwise } => {
                let branches = [
                    self.parts(std::mem::take(then), broke)?,
                    self.parts(std::mem::take(otherwise), broke)?,
                ];
                return Ok(Part::If { span, condition: *condition, branches });
            }
            Action::Loop(_) | Action::For { .. } => {
                let mut statement = Statement { span, action };
                let mut sets = written_in(self.to.ir, std::slice::from_ref(&statement));
                let mut body = statement.action.blocks_mut().flat_map(std::mem::take).collect_vec();
                let broke = body.iter().any(Statement::may_break).then(|| self.to.slot(Type::Bool));
                body.splice(..0, broke.map(|slot| Statement { span, action: flag(slot, false) }));
                sets.extend(broke.map(Quantity::Variable));
                return Ok(Part::Loop {
                    body: self.parts(body, broke)?,
                    statement: Box::new(statement),
                    broke,
                    sets,
                    wanted: IndexSet::new(),
                });
            }
            Action::Break => action = broke.map_or(Action::Break, |slot| flag(slot, true)),
            _ => {}
        }
        let first_slot = self.to.ir.program.slots.len();
        let (twins, back) = self.written_by(span, |this| this.statement_back(&action))?;
        let mut reads = read_in(self.to.ir, &back);
        let adjoints = written_in(self.to.ir, &back);
        reads.retain(|&it| match it {
            Quantity::Field(field) => {
                !self.to.is_own(field) && twins.as_flattened().iter().all(|&it| it != field)
            }
            Quantity::Variable(slot) => slot.0 < first_slot && !adjoints.contains(&it),
        });
        let (writes, copies) = (fields_written(self.to.ir, &action), self.copies(&action));
        let (statement, (wanted, stored)) = (Statement { span, action }, Default::default());
        Ok(Part::Simple(Box::new(Simple {
            statement,
            back,
            reads,
            writes,
            twins,
            copies,
            wanted,
            stored,
        })))
    }

    pub(super) fn written_by<T>(
        &mut self,
        span: SourceSpan,
        write: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<Statement>)> {
        let outer = std::mem::take(&mut self.to.block);
        self.to.span = span;
        let result = write(self).map_err(|error| error.at(span))?;
        Ok((result, std::mem::replace(&mut self.to.block, outer)))
    }

    fn copies(&self, action: &Action) -> Vec<[FieldId; 2]> {
        let Action::Step { step, selections } = action else { return Vec::new() };
        let (ir, stencil) = (&*self.to.ir, &self.to.ir.steps[step.0]);
        let lines = stencil
            .assignments
            .iter()
            .filter(|_| stencil.sweep.is_none())
            .into_group_map_by(|it| it.field);
        let original = |copy: FieldId| {
            let (own, lines) = (self.to.field(copy), &lines[&copy]);
            let mut originals = lines.iter().map(|line| match ir.graph[line.value].op {
                Op::Input(Input::Read(of, component))
                    if component == line.component
                        && is_whole(&ir.program.grids, own.space, &selections[line.selection]) =>
                {
                    Some(of)
                }
                _ => None,
            });
            let is_all =
                lines.iter().map(|it| it.component).unique().count() == own.component_count();
            originals
                .all_equal_value()
                .ok()
                .flatten()
                .filter(|&of| is_all && of != copy && own.is_stored_like(self.to.field(of)))
        };
        let targets = lines
            .keys()
            .copied()
            .sorted()
            .map(|it| (it, original(it).filter(|of| lines.contains_key(of))))
            .collect_vec();
        let copy_of = |of: &FieldId| targets.iter().find(|it| it.1 == Some(*of)).map(|it| it.0);
        let chains = targets
            .iter()
            .filter(|it| it.1.is_none())
            .map(|it| std::iter::successors(Some(it.0), copy_of));
        chains.flat_map(|chain| chain.tuple_windows().map(|(of, copy)| [of, copy])).collect()
    }
}

/// Follows the fields whose present values the way back will read, and notes each statement that replaces such.
pub fn find_wanted(parts: &mut [Part], needed: &mut IndexSet<FieldId>) {
    for part in parts {
        match part {
            Part::Simple(simple) => simple.pass(needed),
            Part::If { branches: [then, otherwise], .. } => {
                let mut other = needed.clone();
                find_wanted(then, needed);
                find_wanted(otherwise, &mut other);
                needed.extend(other);
            }
            Part::Loop { body, wanted, .. } => {
                let mut own = IndexSet::new();
                loop {
                    let (mut after, known) = (own.clone(), own.len());
                    find_wanted(body, &mut after);
                    own.extend(after);
                    if own.len() == known {
                        break;
                    }
                }
                let is_lost = |&field: &FieldId| {
                    let first = body.iter().find(|it| it.writes(field));
                    !own.contains(&field) && first.is_some_and(|it| !it.puts_back(field))
                };
                wanted.extend(needed.iter().copied().filter(is_lost));
                needed.retain(|it| !wanted.contains(it));
                needed.extend(own);
            }
        }
    }
}

impl Part {
    fn writes(&self, field: FieldId) -> bool {
        match self {
            Self::Simple(simple) => simple.writes.contains(&field),
            Self::If { branches, .. } => branches.iter().flatten().any(|it| it.writes(field)),
            Self::Loop { body, .. } => body.iter().any(|it| it.writes(field)),
        }
    }

    /// Whether its way back surely gives the field its old values.
    fn puts_back(&self, field: FieldId) -> bool {
        match self {
            Self::Simple(simple) => {
                simple.wanted.contains(&field) || simple.twins.iter().any(|it| it[0] == field)
            }
            Self::If { .. } => false,
            Self::Loop { wanted, .. } => wanted.contains(&field),
        }
    }
}

impl Simple {
    fn pass(&mut self, needed: &mut IndexSet<FieldId>) {
        needed.extend(
            self.reads
                .iter()
                .filter_map(|it| if let Quantity::Field(field) = *it { Some(field) } else { None }),
        );
        let replaced =
            self.writes.iter().copied().filter(|field| needed.swap_remove(field)).collect_vec();
        if let Action::Swap(a, b) = self.statement.action {
            needed.extend(replaced.iter().map(|&it| if it == a { b } else { a }));
        }
        self.wanted.extend(
            replaced.into_iter().filter(|&field| self.twins.iter().all(|it| it[0] != field)),
        );
        needed.extend(self.copies.iter().filter(|it| self.wanted.contains(&it[0])).map(|it| it[1]));
        needed.extend(self.twins.iter().map(|it| it[0]));
    }
}
