//! `repeat`, `while` and `for`. A `for` over a constant range is tried as a loop, and unrolled if
//! that fails for want of its variable as a constant.

use itertools::izip;
use stencilc_grammar::syntax::{Block, Expr, ForClause, Iterable};
use stencilc_plan::{Action, Binary, Result, Statement, Unary};

use super::Translator;
use super::statements::Flow;
use crate::frontend::At;
use crate::frontend::build::Nested;
use crate::frontend::evaluate::Readings;
use crate::frontend::terms::{Held, INTEGER, LoopLevel, NO_LOOP, Op, Stage, Value};

impl<'a> Translator<'a> {
    pub fn check_repeat(&mut self, count: &'a Expr, body: &'a Block) -> Result<()> {
        self.within("", |this| {
            let range = [this.constant(0)?, this.bound("count", count)?];
            this.counted_loop(range, NO_LOOP, |this, _| this.check_block(body))
        })
    }

    pub fn check_while(&mut self, condition: &'a Expr, body: &'a Block) -> Result<()> {
        let (statements, _) = self.loop_body(|this| {
            let condition = this.condition(condition)?;
            match this.as_constant(condition) {
                Some(known) if known.is_true() => this.check_block(body),
                Some(_) => this.emit(Action::Break).map(|()| Flow::Breaks),
                None => {
                    let (otherwise, ()) = this.nested(|this| this.emit(Action::Break))?;
                    let condition = this.atom(condition)?;
                    this.emit(Action::If { condition, then: Vec::new(), otherwise })?;
                    this.algebra.perhaps(|| this.check_block(body))
                }
            }
        })?;
        self.emit(Action::Loop(statements))
    }

    pub fn check_for(&mut self, clause: &'a ForClause, body: &'a Block) -> Result<()> {
        self.within("", |this| match &clause.iterable {
            Iterable::Range { start, end, stride } => {
                let range = [this.bound("start", start)?, this.bound("end", end)?];
                if let ([Some(from), Some(to)], None) =
                    (range.map(|bound| this.as_constant(bound)), stride)
                {
                    this.note_range(
                        this.locate(start.span.to(end.span)),
                        from.as_i64(),
                        to.as_i64(),
                    );
                }
                let stride = this.paying(|this| this.eval_stride(stride.as_deref()))?;
                this.check_range(range, stride, clause, body)
            }
            Iterable::List(list) => {
                let span = this.locate(list.span);
                let key = this.key(&clause.variable.text, span)?;
                let lists = this.capture_readings(&key, span, |this| {
                    this.algebra.eval_with_plain_twins(|| {
                        this.iterated(clause).and_then(|it| this.list(&it))
                    })
                })?;
                let [items, rolled, numbered] = lists.map(|list| this.operands(list));
                let iterations = izip!(&*items, &*rolled, &*numbered);
                this.unroll(iterations, clause, body, |this, (&item, &rolled, &numbered)| {
                    Ok([item, rolled, this.disguise_numbers(numbered, span)?])
                })
            }
        })
    }

    fn bound(&mut self, name: &str, expr: &'a Expr) -> Result<Value> {
        let key = self.key(name, self.locate(expr.span))?;
        self.evaluate_control(expr, |this, value| {
            let value = this.demand_integer("a loop's bound", value)?;
            let value = this.demand_uniform("a loop's bound", value)?;
            let value = this.settle(value)?;
            this.capture(value, &key)
        })
    }

    fn check_range(
        &mut self,
        range: [Value; 2],
        stride: i64,
        clause: &'a ForClause,
        body: &'a Block,
    ) -> Result<()> {
        let counted = if stride == 1 { range } else { self.turns_of(range, stride, clause)? };
        let iteration = |this: &mut Self, mut counter| {
            if stride != 1 {
                let distance = this.binary(Binary::Mul, counter, this.constant(stride)?)?;
                counter = this.binary(Binary::Add, range[0], distance)?;
            }
            this.define(&clause.variable, counter)?;
            this.check_block(body)
        };
        let [Some(start), Some(end)] = range.map(|bound| self.as_constant(bound)) else {
            // Unrolling a loop further out may yet make these bounds constants.
            let outer = self.facts(range[0]).level.min(self.facts(range[1]).level);
            return self.counted_loop(counted, outer, iteration);
        };
        let level = self.rolled_loops;
        self.rolled_loops += 1;
        let attempt =
            self.tentatively(|this| this.counted_loop(counted, level, iteration), Result::is_ok);
        self.rolled_loops -= 1;
        if attempt.is_ok() || self.wanted_loop.get() != level {
            return attempt;
        }
        self.wanted_loop.set(NO_LOOP);
        let iterations = self
            .count_through(start.as_i64(), end.as_i64(), stride)
            .at(self.locate(clause.span))
            .map_err(|mut error| {
                let needs =
                    attempt.err().and_then(|needs| needs.labels.first().map(|label| label.0));
                error.labels.extend(
                    needs.map(|span| (span, "this needs the variable as a constant".into())),
                );
                error
            })?;
        self.unroll(iterations, clause, body, |this, iteration| {
            let counter = this.disguise(iteration, this.locate(clause.span), iteration)?;
            Ok([iteration, counter, counter])
        })
    }

    /// The range from 0 that has as many iterations as one with a stride.
    fn turns_of(
        &mut self,
        [start, end]: [Value; 2],
        stride: i64,
        clause: &'a ForClause,
    ) -> Result<[Value; 2]> {
        // Rounding down the negative rounds up, for a stride of either sign.
        let back = self.binary(Binary::Sub, start, end)?;
        let count =
            self.unary(Unary::Neg, self.binary(Binary::FloorDiv, back, self.constant(stride)?)?)?;
        let key = self.key("turns", self.locate(clause.span))?;
        Ok([self.constant(0)?, self.capture(count, &key)?])
    }

    fn counted_loop(
        &mut self,
        range: [Value; 2],
        level: LoopLevel,
        body: impl FnOnce(&mut Self, Value) -> Result<Flow>,
    ) -> Result<()> {
        let (from, to, counter) =
            (self.atom(range[0])?, self.atom(range[1])?, self.new_slot(INTEGER));
        let known = range.map(|bound| self.as_constant(bound).map(|it| it.as_i64()));
        let surely_iterations =
            range.iter().all(|&it| self.stage(it) == Stage::Constant) && known[0] < known[1];
        let key = self.key("counter", self.statement)?;
        let (body, _) = self.loop_body(|this| {
            this.is_conditional.update(|it| it || !surely_iterations);
            this.live.push((key, counter));
            let held = Held { slot: counter, changes: false, per_rank: false, level };
            this.make(Op::Slot(held), &[], INTEGER).and_then(|counter| body(this, counter))
        })?;
        self.emit(Action::For { counter, from, to, body })
    }

    fn unroll<T>(
        &mut self,
        iterations: impl IntoIterator<Item = T>,
        clause: &'a ForClause,
        body: &'a Block,
        variable: impl Fn(&mut Self, T) -> Result<Readings>,
    ) -> Result<()> {
        let span = self.locate(clause.span);
        let position = self.line_and_column(span);
        let (mut statements, breaks) = self.loop_body(|this| {
            for (index, iteration) in iterations.into_iter().enumerate() {
                // Checkpoints store this word.
                let flow = this.within(&format!("turn {index}@{position}/"), |this| {
                    let readings = variable(this, iteration)?;
                    this.define_readings(&clause.variable, readings)?;
                    this.check_block(body)
                })?;
                if flow == Flow::Breaks {
                    break;
                }
            }
            Ok(Flow::Continues)
        })?;
        if !breaks {
            return self.splice(statements);
        }
        // A loop of one iteration gives `break` something to leave.
        statements.push(Statement { span, action: Action::Break });
        self.emit(Action::Loop(statements))
    }

    /// The statements of a loop, and whether a `break` is among them.
    fn loop_body(
        &mut self,
        check: impl FnOnce(&mut Self) -> Result<Flow>,
    ) -> Result<(Vec<Statement>, bool)> {
        let outer = (self.breaks.replace(0), self.is_conditional.get());
        let body = self.within("", |this| this.nested(check));
        let breaks = self.breaks != Some(0);
        self.breaks = outer.0;
        self.is_conditional.set(outer.1);
        Ok((body?.0, breaks))
    }
}
