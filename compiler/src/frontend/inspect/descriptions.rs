//! Says what a name stands for: its type, its value if it is constant, and its footprint.
//!
//! Invariant: all of it comes from checking the program, with its params' defaults.

use itertools::Itertools;
use stencilc_grammar::syntax::{File, Name};
use stencilc_plan::{Buffer, Field, FieldId, Result, SourceSpan, Space, Type};

use crate::frontend::algebra::Algebra;
use crate::frontend::symbols::{Global, Meaning};
use crate::frontend::terms::Terms;
use crate::frontend::terms::{Kind, Op, Stage, Value};
use crate::frontend::translate::Translator;
use crate::frontend::{Parsed, Request, symbols};
use crate::limits::Budget;

/// The most items of a list, and the most values of one name, that are shown.
const SHOWN: usize = 27;
const WIDEST_VALUE: usize = 400;

impl Parsed {
    /// Lines about the name that is defined at this place; the first is like its declaration.
    pub fn describe(&self, name: SourceSpan, ranks: usize) -> Vec<String> {
        let request = Request {
            is_hosted: false,
            main: self.sources[0].clone(),
            defines: Vec::new(),
            exports: Vec::new(),
            ranks,
        };
        let (spellings, budget) = (Default::default(), Budget::default());
        let Ok(symbols) = symbols(&request, self, &spellings, &budget) else { return Vec::new() };
        let algebra = Algebra::new(Terms::new(&symbols, &budget));
        let mut translator = Translator::new(&algebra);
        translator.watch.name = Some(name);
        translator.tell(&self.files, name).unwrap_or_default()
    }
}

impl<'a> Translator<'a> {
    fn tell(&mut self, files: &'a [File], name: SourceSpan) -> Result<Vec<String>> {
        let global = self.globals().find(|global| global.span == name);
        if self.check_all_declarations(files).is_ok() {
            let _ = self.check_run(files);
            // What `run` does not reach, or not before its error, is tried by itself.
            for global in self.globals().flat_map(|it| self.each_turn(it)).collect_vec() {
                if self.watch.values.is_empty() {
                    let _ = self.without_effect(|this| this.try_out(global));
                }
            }
        }
        let watch = std::mem::take(&mut self.watch);
        let mut values = Vec::from_iter(watch.values);
        let mut lines = vec![match global {
            Some(global) => self.declaration(global, &mut values)?,
            None => self.binding(self.text_at(name), &values),
        }];
        if !watch.targets.is_empty() {
            let targets = watch.targets.iter().map(|&field| self.field_name(field));
            lines.push(format!("writes {}", targets.format(", ")));
        }
        lines.extend(self.footprint(&values).unwrap_or_default());
        Ok(lines)
    }

    fn declaration(&mut self, global: Global<'a>, values: &mut Vec<Value>) -> Result<String> {
        let name = self.text_at(global.span);
        let called = |parameters: &[Name]| {
            format!("{name}({})", parameters.iter().map(|it| &it.text).join(", "))
        };
        Ok(match global.meaning {
            Meaning::Constant { binding, is_param } => {
                values.extend(self.constant_value(global, binding, is_param));
                format!(
                    "{} {}",
                    if is_param { "param" } else { "const" },
                    self.binding(name, values)
                )
            }
            Meaning::Let(_) => format!("let {}", self.binding(name, values)),
            Meaning::Variable(binding) => {
                let variable = self.variable_value(global, binding)?;
                format!("var {}", self.typed(name, &[variable]))
            }
            Meaning::Turn(_) => self.binding(name, values),
            Meaning::Levels(_) => {
                let (turns, mut lines) = (self.each_turn(global), Vec::new());
                for &turn in turns.iter().take(SHOWN) {
                    lines.push(self.declaration(turn, values)?);
                }
                let last = if let Some(Meaning::Grid(_) | Meaning::Field(_)) =
                    turns.first().map(|it| it.meaning)
                {
                    0
                } else {
                    lines.len().saturating_sub(1)
                };
                lines[last..].join("\n")
            }
            Meaning::Function(it) => format!("fn {}", self.typed(&called(&it.parameters), values)),
            Meaning::Stencil(it) => format!("stencil {}", called(&it.parameters)),
            Meaning::Proc(it) => format!("proc {}", called(&it.parameters)),
            Meaning::Layout(_) => format!("layout {name}"),
            Meaning::Region(_) => format!("region {name}"),
            Meaning::Exchange(_) => format!("exchange {name}"),
            Meaning::Grid(grid) => format!("grid {}", self.show_space(self.whole_space(grid))?),
            Meaning::Field(field) => {
                format!("field {}: {}", self.field_name(field), self.field_type(field)?)
            }
            Meaning::Axis(axis) => {
                let grids: Vec<_> =
                    self.grid_ids().filter(|&it| self.axes_of(it).contains(&axis)).collect();
                let grids = grids.into_iter().map(|grid| self.show_space(self.whole_space(grid)));
                format!("axis {name} of {}", grids.collect::<Result<Vec<_>>>()?.join(", "))
            }
            Meaning::Buffer(buffer) => {
                self.buffer_value(buffer)?;
                let Buffer { element, shape, .. } = &self.buffers[buffer.0];
                format!("buffer {name}: {element}{shape:?}")
            }
        })
    }

    fn field_type(&mut self, field: FieldId) -> Result<String> {
        self.field_value(field)?;
        let Field { element, components, space, manual_halo, .. } = self.fields[field.0];
        let components = components.map(|count| format!("[{count}]")).unwrap_or_default();
        let halo = manual_halo.map(|width| format!(" manual_halo({width})")).unwrap_or_default();
        Ok(format!("{element}{components} on {}{halo}", self.show_space(space)?))
    }

    fn show_space(&mut self, space: Space) -> Result<String> {
        let grid = space.grid;
        let axes = space
            .axes()
            .map(|axis| Ok(format!("{}: {}", self.name_at(grid, axis), self.extent(grid, axis)?)));
        let axes = axes.collect::<Result<Vec<_>>>()?.join(", ");
        let periodic = space.axes().filter(|&axis| self.is_periodic(grid, axis));
        let periodic = periodic.map(|axis| self.name_at(grid, axis)).join(", ");
        let periodic =
            if periodic.is_empty() { periodic } else { format!(" periodic({periodic})") };
        Ok(format!("{} [{axes}]{periodic}", self.grid_name(grid)))
    }

    /// Such as `q: integer = 0 | 1 | 2`, for a name that takes these values in turn.
    fn binding(&self, name: &str, values: &[Value]) -> String {
        let mut line = self.typed(name, values);
        if !values.is_empty() && values.iter().all(|&it| self.stage(it) == Stage::Constant) {
            line = format!("{line} = {}", self.show_values(values, " | "));
        }
        line
    }

    fn typed(&self, name: &str, values: &[Value]) -> String {
        if values.is_empty() { name.into() } else { format!("{name}: {}", self.types(values)) }
    }

    fn types(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.type_of(value)).unique().take(SHOWN).join(" | ")
    }

    fn type_of(&self, value: Value) -> String {
        let noun = match (&self[value].op, self.kind(value)) {
            (&Op::Coordinate(axis), _) => return format!("axis {}", self.axis_name(axis)),
            (Op::List, _) if !self[value].operands.is_empty() => {
                let items = &self[value].operands;
                return format!("[{} x {}]", items.len(), self.types(items));
            }
            (_, Kind::Plain(Type::I64)) => "integer".into(),
            (_, Kind::Plain(_)) => "real".into(),
            (_, Kind::Typed(ty)) => ty.to_string(),
            (_, Kind::Truth) => "truth value".into(),
            (_, Kind::Text) => "string".into(),
            (_, Kind::Type) => "type".into(),
            _ => return self.describe(value),
        };
        if self.stage(value) == Stage::Cell { format!("per-cell {noun}") } else { noun }
    }

    fn show_values(&self, values: &[Value], separator: &str) -> String {
        let mut shown = String::new();
        for (index, &value) in values.iter().enumerate() {
            shown += if index > 0 { separator } else { "" };
            if index == SHOWN || shown.len() > WIDEST_VALUE {
                return shown + "...";
            }
            shown += &match &self[value].op {
                Op::Constant(scalar) => format!("{scalar:?}"),
                Op::Type(ty) => ty.to_string(),
                Op::Literal(text) => format!("{text:?}"),
                Op::List => format!("[{}]", self.show_values(&self[value].operands, ", ")),
                _ => "...".into(),
            };
        }
        shown
    }
}
