//! Builds the IR from values: statements for their scalars, and nodes for their cells. Nothing here
//! walks the syntax of a statement.

mod buffers;
mod cells;
mod hazards;
mod outputs;
mod readings;
mod reads;
mod rules;
mod scalars;
mod selections;
mod temporaries;

pub use self::hazards::Written;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use stencilc_plan::{
    Action, Atom, FieldId, GridId, Proc, ProcId, Program, Result, Role, Slot, SourceSpan, Statement,
};

use crate::analysis::places;
use crate::frontend::At;
use crate::frontend::evaluate::Evaluator;
use crate::frontend::terms::{Flags, Held, INTEGER, Kind, Op, Value};
use crate::ir::{Ir, NodeId, Placement};
use crate::limits;

pub struct Builder<'a> {
    evaluator: Evaluator<'a>,
    /// Without the declarations, until it is finished.
    pub ir: Ir,
    /// The place of the statements that are being emitted.
    pub statement: SourceSpan,
    pub block: Vec<Statement>,
    depth: usize,
    /// What the current statement has computed on the way to here, by settling or by hoisting.
    pub computed: IndexMap<(Value, scalars::Goal), Value, FxBuildHasher>,
    nodes: FxHashMap<(Value, GridId), NodeId>,
    /// The lists behind the program's tables.
    table_lists: IndexSet<Value, FxBuildHasher>,
    placements: IndexSet<Placement, FxBuildHasher>,
    /// By field, axis and side.
    live_rules: FxHashMap<(FieldId, usize, usize), rules::LiveRule>,
    /// The temporary fields that the current statement has taken.
    pub temporaries: Vec<FieldId>,
}

layer!(Builder on &mut evaluator: Evaluator);

/// Blocks of statements, for the builder and the layer on it.
pub trait Nested<'a>: Sized {
    fn builder(&mut self) -> &mut Builder<'a>;

    fn at_span<T>(
        &mut self,
        span: SourceSpan,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.builder().statement, span);
        let result = check(self);
        self.builder().statement = outer;
        result.at(span)
    }

    /// Collects the statements that `check` emits, for a block that may or may not be run.
    fn nested<T>(
        &mut self,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Vec<Statement>, T)> {
        let Builder { depth, block, computed, .. } = self.builder();
        if *depth == limits::BLOCK_DEPTH {
            return Err(limits::too_deep("conditions, loops and calls", limits::BLOCK_DEPTH));
        }
        *depth += 1;
        let (outer, known) = (std::mem::take(block), computed.len());
        let result = check(self);
        let Builder { depth, block, computed, .. } = self.builder();
        *depth -= 1;
        computed.truncate(known);
        let block = std::mem::replace(block, outer);
        Ok((block, result?))
    }

    /// Undoes all that `check` adds to the program, unless `keep` accepts its result.
    fn tentatively<T>(
        &mut self,
        check: impl FnOnce(&mut Self) -> T,
        keep: impl FnOnce(&T) -> bool,
    ) -> T {
        let Builder { evaluator, ir, block, placements, .. } = self.builder();
        let Program { slots, tables, procs, scatters, .. } = &ir.program;
        let (fields, scatters, placed) = (evaluator.fields.len(), scatters.len(), placements.len());
        let (slots, tables, procs, buffers) =
            (slots.len(), tables.len(), procs.len(), evaluator.buffers.len());
        let (steps, reductions, views, statements) =
            (ir.steps.len(), ir.reductions.len(), ir.views.len(), block.len());
        let result = check(self);
        if !keep(&result) {
            let Builder {
                evaluator,
                ir,
                block,
                computed,
                nodes,
                table_lists,
                placements,
                temporaries,
                ..
            } = self.builder();
            if table_lists.len() > tables || placements.len() > placed {
                nodes.clear();
            }
            table_lists.truncate(tables);
            ir.program.tables.truncate(tables);
            ir.program.slots.truncate(slots);
            ir.program.procs.truncate(procs);
            ir.program.reductions.truncate(reductions);
            ir.program.views.truncate(views);
            ir.reductions.truncate(reductions);
            ir.views.truncate(views);
            ir.steps.truncate(steps);
            evaluator.buffers.truncate(buffers);
            evaluator.fields.truncate(fields);
            temporaries.retain(|field| field.0 < fields);
            placements.truncate(placed);
            ir.program.scatters.truncate(scatters);
            block.truncate(statements);
            computed.clear();
        }
        result
    }
}

impl<'a> Nested<'a> for Builder<'a> {
    fn builder(&mut self) -> &mut Self {
        self
    }
}

impl<'a> Builder<'a> {
    pub fn new(evaluator: Evaluator<'a>) -> Self {
        let (ir, statement, block, depth, computed, nodes, table_lists) = Default::default();
        let (placements, live_rules, temporaries) = Default::default();
        Self {
            evaluator,
            ir,
            statement,
            block,
            depth,
            computed,
            nodes,
            table_lists,
            placements,
            live_rules,
            temporaries,
        }
    }

    /// The whole program, with its grids still in one block.
    pub fn finish(&mut self) -> Result<Ir> {
        let (grids, splits) = self.finish_grids()?;
        let (mut ir, declared) = (std::mem::take(&mut self.ir), &mut self.evaluator);
        ir.program = Program {
            sources: declared.sources.to_vec(),
            ranks: declared.request.ranks,
            sees_ranks: declared.sees_ranks,
            params: std::mem::take(&mut declared.params),
            fields: std::mem::take(&mut declared.fields),
            buffers: std::mem::take(&mut declared.buffers),
            grids,
            ..ir.program
        };
        ir.placements = std::mem::take(&mut self.placements).into_iter().collect();
        let temporaries = &ir.program.fields[ir.boundaries.len()..];
        ir.boundaries
            .extend(temporaries.iter().map(|it| vec![Default::default(); it.rules(0).len()]));
        ir.drop_unused_nodes();
        places::check(&ir)?;
        Ok(Ir { splits, warnings: self.take_warnings(), ..ir })
    }

    /// Emits a loop of the compiler's own, which holds no statement of the program.
    pub fn count(
        &mut self,
        from: usize,
        to: usize,
        body: impl FnOnce(&mut Self, Value) -> Result<()>,
    ) -> Result<()> {
        let counter = self.new_slot(INTEGER);
        let index = self.held(counter, self.constant(0)?)?;
        let (body, ()) = self.nested(|this| body(this, index))?;
        let [from, to] = [from, to].map(|bound| Atom::Constant((bound as i64).into()));
        self.emit(Action::For { counter, from, to, body })
    }

    pub fn add_proc(&mut self, name: &str, role: Role, body: Vec<Statement>) -> ProcId {
        let (signature, parameters, result, differentiated, derivatives) = Default::default();
        self.ir.program.procs.push(Proc {
            name: name.into(),
            role,
            signature,
            parameters,
            body,
            result,
            differentiated,
            derivatives,
        });
        ProcId(self.ir.program.procs.len() - 1)
    }

    pub fn emit(&mut self, action: Action) -> Result<()> {
        self.budget.spend(limits::STATEMENT_WORK)?;
        self.block.push(Statement { span: self.statement, action });
        Ok(())
    }

    pub fn splice(&mut self, statements: Vec<Statement>) -> Result<()> {
        self.budget.spend(statements.len() / 8)?;
        self.block.extend(statements);
        Ok(())
    }

    pub fn new_slot(&mut self, kind: Kind) -> Slot {
        self.ir.program.slots.push(kind.machine());
        Slot(self.ir.program.slots.len() - 1)
    }

    /// The contents of a slot that is set once, to `value`.
    pub fn held(&mut self, slot: Slot, value: Value) -> Result<Value> {
        let (per_rank, level) = (self.has(value, Flags::PER_RANK), self.facts(value).level);
        self.make(Op::Slot(Held { slot, changes: false, per_rank, level }), &[], self.kind(value))
    }
}
