//! Tries the places that a run will write to before its first step, as far as their names are known.
//!
//! Invariant: only a statement that the run is sure to reach stops it. Any other gets a warning.

use rustc_hash::FxHashMap;
use stencilc_plan::{
    Action, Item, Piece, Proc, Program, Result, Slot, SourceSpan, Statement, Text,
};

use super::Executor;
use crate::files::{CHECKPOINT_FILE, Outline, Prober};

/// No path is longer.
const LONGEST_NAME: usize = 4096;

impl Executor<'_> {
    /// Collective. `resumed_at` is the place of the checkpoint that the run goes on from.
    pub(super) fn foresee_outputs(&mut self, entry: &Proc, resumed_at: Option<&str>) -> Result<()> {
        let program = self.context.program;
        let mut survey = Survey {
            program,
            texts: texts_set_once(program, entry),
            resumed_at,
            outermost_loop: None,
            outputs: Vec::new(),
        };
        survey.visit(&entry.body, true);
        let mut outputs = survey.outputs;
        // A host program may make the same call very often.
        outputs.retain(|output| self.foreseen.insert((output.name.clone(), output.is_sure)));
        if outputs.is_empty() {
            return Ok(());
        }
        let warnings = self.context.ask_first(|| {
            let (mut prober, mut warnings) = (Prober::default(), Vec::new());
            for Output { span, name, is_sure } in outputs {
                match prober.probe(&name) {
                    Ok(()) => {}
                    Err(fault) if is_sure && name.is_decisive() => return Err(fault.at(span)),
                    Err(fault) => warnings.push((span, fault.label(span, "this may fail later"))),
                }
            }
            Ok(warnings)
        })?;
        warnings.into_iter().for_each(|(span, warning)| self.warn(span, Some(warning)));
        Ok(())
    }
}

struct Output {
    span: SourceSpan,
    name: Outline,
    is_sure: bool,
}

struct Survey<'a> {
    program: &'a Program,
    texts: FxHashMap<Slot, Outline>,
    resumed_at: Option<&'a str>,
    /// How many outputs came before it.
    outermost_loop: Option<usize>,
    outputs: Vec<Output>,
}

impl Survey<'_> {
    /// Gives whether the run is sure to get past the statements, and whether they may leave the loop
    /// around them.
    fn visit(&mut self, body: &[Statement], mut is_sure: bool) -> (bool, bool) {
        let mut may_break = false;
        for &Statement { span, ref action } in body {
            match action {
                Action::Call(callee) => {
                    is_sure = self.visit(&self.program.procs[callee.0].body, is_sure).0
                }
                Action::If { then, otherwise, .. } => {
                    may_break |= self.visit(then, false).1 | self.visit(otherwise, false).1;
                }
                Action::Loop(body) => is_sure &= self.visit_loop(body, is_sure),
                Action::For { body, .. } if action.iterations() != Some(0) => {
                    self.visit_loop(body, is_sure && action.iterations().is_some());
                }
                Action::Break => may_break = true,
                Action::Save { path, .. } | Action::Append { path, .. } => {
                    self.outputs.push(Output { span, name: outline(path, &self.texts), is_sure });
                }
                Action::Checkpoint { path, place, .. } => {
                    let mut name = outline(path, &self.texts);
                    name.push(&Outline::known(&format!("/{CHECKPOINT_FILE}")));
                    self.outputs.push(Output { span, name, is_sure });
                    if self.resumed_at == Some(place) {
                        self.outputs.drain(..self.outermost_loop.unwrap_or(self.outputs.len()));
                        self.outputs.iter_mut().for_each(|earlier| earlier.is_sure = false);
                    }
                }
                _ => {}
            }
            is_sure &= !may_break;
        }
        (is_sure, may_break)
    }

    fn visit_loop(&mut self, body: &[Statement], is_sure: bool) -> bool {
        let outer = self.outermost_loop;
        self.outermost_loop.get_or_insert(self.outputs.len());
        let (_, may_break) = self.visit(body, is_sure);
        self.outermost_loop = outer;
        may_break
    }
}

fn texts_set_once(program: &Program, entry: &Proc) -> FxHashMap<Slot, Outline> {
    // A variable of the program has been set before.
    let mut counts: FxHashMap<Slot, usize> =
        program.variables.iter().map(|it| (it.slot, 1)).collect();
    let mut settings = Vec::new();
    program.walk_block(&entry.body, 0, &mut |statement, _| {
        if let Action::SetText(slot, text) = &statement.action {
            settings.push((*slot, text));
            *counts.entry(*slot).or_default() += 1;
        }
    });
    let mut texts = FxHashMap::default();
    for (slot, text) in settings.into_iter().filter(|(slot, _)| counts[slot] == 1) {
        let outline = outline(text, &texts);
        texts.extend((outline.start.len() <= LONGEST_NAME).then_some((slot, outline)));
    }
    texts
}

fn outline(text: &Text, texts: &FxHashMap<Slot, Outline>) -> Outline {
    let mut whole = Outline::known("");
    for piece in text {
        whole.push(&match piece {
            Piece::Literal(literal) => Outline::known(literal),
            Piece::Value { item: Item::Scalar(_), .. } => Outline::NUMBER,
            Piece::Value { item: Item::Text(text), spec } if spec.is_empty() => {
                outline(text, texts)
            }
            Piece::Value { item: Item::TextSlot(slot), spec } if spec.is_empty() => {
                texts.get(slot).cloned().unwrap_or(Outline::UNKNOWN)
            }
            Piece::Value { .. } => Outline::UNKNOWN,
        });
    }
    whole
}
