//! The readable form of the IR. `s3` is a slot, `v3` a value of a cell, and a statement's effects
//! follow it after `;`.

mod control;

use std::fmt::{self, Display, Formatter, Write};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Array, FieldId, Program, SIDES, Space, Word};

use self::control::Control;
use super::{
    Assignment, Footprint, Graph, Input, Instance, Ir, LoopNest, Nests, NodeId, Offset, Op,
    StepNests,
};

impl Display for Ir {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let program = &self.program;
        for grid in &program.grids {
            let axes = grid.axes.iter().map(|axis| {
                let periodic = if axis.periodic { " periodic" } else { "" };
                format!("{}: {}{periodic} in {}", axis.name, axis.extent, axis.blocks)
            });
            writeln!(out, "grid {} [{}]", grid.name, axes.format(", "))?;
        }
        for (id, field) in program.fields.iter().enumerate() {
            let components = field.components.map(|count| format!("[{count}]")).unwrap_or_default();
            let (name, space) = (field_name(program, FieldId(id)), space(program, field.space));
            write!(out, "field {name}: {}{components} on {space}", field.element)?;
            field.manual_halo.iter().try_for_each(|width| write!(out, " manual_halo({width})"))?;
            writeln!(out)?;
            for (axis, side) in field.space.axes().cartesian_product(0..2) {
                if field.rules(0)[axis][side].is_none() {
                    continue;
                }
                let rules =
                    field.boundary.iter().filter_map(|it| it[axis][side]).map(word).join(", ");
                let values =
                    self.write_cells(out, field.space, &self.boundaries[id][axis][side])?;
                let (axis, side) = (&program.grid_of(FieldId(id)).axes[axis].name, SIDES[side]);
                writeln!(out, "  {axis}.{side}: {rules}({})", values.join(", "))?;
            }
        }
        for (id, buffer) in program.buffers.iter().enumerate() {
            writeln!(out, "buffer b{id} {:?}: {}{:?}", buffer.name, buffer.element, buffer.shape)?;
        }
        for (id, table) in program.tables.iter().enumerate() {
            writeln!(out, "table t{id}: {} = {:?}", table.element, table.values)?;
        }
        for exchange in &program.exchanges {
            let lines = exchange.lines.iter().map(|line| {
                let (name, sides) = (&program.fields[line.field.0].name, line.directions.len());
                format!("{} {name} on {sides} sides", word(line.combine))
            });
            writeln!(out, "exchange {}: {}", exchange.name, lines.format(", "))?;
        }
        for (id, it) in self.placements.iter().enumerate() {
            let axes =
                it.placed.iter().map(|&(axis, _)| &program.grids[it.space.grid.0].axes[axis].name);
            writeln!(
                out,
                "\nplacement #{id} on {} at [{}]",
                space(program, it.space),
                axes.format(", ")
            )?;
            let value = self.write_cells(out, it.space, &[it.value])?;
            writeln!(out, "  value {}", value.concat())?;
        }
        for (id, it) in self.windows.iter().enumerate() {
            let form = if it.addresses.is_some() { "a box or a list" } else { "a box" };
            writeln!(out, "window w{id}: {form} of {}", field_name(program, it.field))?;
        }
        for (id, stencil) in self.steps.iter().enumerate() {
            write!(out, "\nstencil {}#{id}", stencil.name)?;
            stencil.sweep.iter().try_for_each(|sweep| write!(out, " {sweep:?}"))?;
            writeln!(out, "{}", if stencil.with_ghosts { " with ghosts" } else { "" })?;
            let on = |line: &&Assignment| program.fields[line.field.0].space;
            for (space, lines) in &stencil.assignments.iter().chunk_by(on) {
                let (lines, values): (Vec<&Assignment>, Vec<NodeId>) =
                    lines.map(|it| (it, it.value)).unzip();
                for (line, value) in lines.iter().zip(self.write_cells(out, space, &values)?) {
                    let target = component(program, line.field, line.component);
                    writeln!(out, "  {target} in selection {} = {value}", line.selection)?;
                }
            }
        }
        for (id, (it, term)) in program.reductions.iter().zip(&self.reductions).enumerate() {
            let joined: String = it.joined.iter().map(|it| format!(", with #{}", it.0)).collect();
            writeln!(out, "\nreduction #{id} on {}{joined}", space(program, it.space))?;
            let term = self.write_cells(out, it.space, &[*term])?;
            writeln!(out, "  {:?} {}", it.reducer, term.concat())?;
        }
        for (id, (it, values)) in program.views.iter().zip(&self.views).enumerate() {
            writeln!(out, "\nview #{id} on {}", space(program, it.space))?;
            let values = self.write_cells(out, it.space, values)?;
            writeln!(out, "  output {}", values.join(", "))?;
        }
        Control { ir: self, out }.procs()
    }
}

impl Display for Nests {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mut steps = self.steps.iter().chain(self.swaps.iter().map(|(_, step)| step));
        steps.try_for_each(|step| step.write(out, &self.ir.program))
    }
}

impl StepNests {
    pub fn write(&self, out: &mut Formatter, program: &Program) -> fmt::Result {
        let name = |field: &FieldId| &program.fields[field.0].name;
        writeln!(out, "step {}", self.name)?;
        for buffered in &self.double_buffered {
            let rotated = buffered.rotated.iter().map(|it| format!(" -> {}", name(it))).join("");
            let place = if buffered.reuses_oldest { "the oldest buffer" } else { "a back buffer" };
            writeln!(out, "  double-buffer {}{rotated} in {place}", name(&buffered.field))?;
        }
        for LoopNest { space: on, assignments, .. } in &self.nests {
            let targets = assignments.iter().map(|line| name(&line.field)).unique().join(", ");
            writeln!(out, "  nest on {} writes {targets}", space(program, *on))?;
        }
        Ok(())
    }
}

impl Ir {
    /// Writes the operations behind some values of a cell, and gives the values' names.
    fn write_cells(
        &self,
        out: &mut Formatter,
        on: Space,
        roots: &[NodeId],
    ) -> Result<Vec<String>, fmt::Error> {
        let (program, grid) = (&self.program, &self.program.grids[on.grid.0]);
        let shifted = |name: &str, space: Space, at| {
            let names = &program.grids[space.grid.0].axes;
            let axes = space.axes().map(|axis| (axis, names[axis].name.as_str())).collect();
            Footprint { field: name, axes }.of_box(at, at)
        };
        let leaf = |op, at| match op {
            Op::Input(Input::Read(field, index)) => {
                shifted(&component(program, field, index), program.fields[field.0].space, at)
            }
            Op::Input(Input::Pending(field, index)) => {
                format!("new {}", component(program, field, index))
            }
            Op::Input(Input::Slot(slot)) => format!("s{}", slot.0),
            Op::Input(Input::Array(it)) => array(program, it),
            Op::Input(Input::Memory(field)) => field_name(program, field),
            Op::Input(Input::Window(window)) => format!("w{}", window.0),
            Op::Input(Input::Word(Word::Origin(of, axis))) => {
                format!("origin({}.{axis})", program.grids[of.0].name)
            }
            Op::Input(Input::Word(Word::Window(window, measure))) => {
                format!("w{}.{}", window.0, word(measure))
            }
            Op::Input(Input::Word(Word::Extreme { window, axis, part, end })) => {
                format!("w{}.{}({axis}, {part})", window.0, ["least", "greatest"][usize::from(end)])
            }
            Op::Coordinate(axis) => shifted(&grid.axes[axis].name, on, at),
            Op::Local(axis) => shifted(&format!("local({})", grid.axes[axis].name), on, at),
            _ => shifted("", on, at),
        };
        write_values(out, &self.graph, roots, leaf)
    }
}

/// Writes a line for each operation that the roots need, at each offset, and gives the roots'
/// names. `leaf` names inputs and coordinates, and the place of `random`.
pub fn write_values<I: Copy + Eq + std::hash::Hash>(
    out: &mut impl Write,
    graph: &Graph<I>,
    roots: &[NodeId],
    leaf: impl Fn(Op<I>, Offset) -> String,
) -> Result<Vec<String>, fmt::Error> {
    let (mut names, mut count) = (FxHashMap::<Instance, String>::default(), 0);
    for (id, at) in graph.instances(roots) {
        let op = graph[id].op;
        let operation = match op {
            Op::Constant(value) => Err(format!("{value:?}")),
            Op::Input(_) | Op::Coordinate(_) | Op::Local(_) => Err(leaf(op, at)),
            Op::Unary(op, _) => Ok(word(op)),
            Op::Binary(op, ..) => Ok(word(op)),
            Op::Fma(..) => Ok("fma".into()),
            Op::Select(..) => Ok("select".into()),
            Op::Cast(_) | Op::Shift(..) => Ok("cast".into()),
            Op::InRange { len, .. } => Ok(format!("below {len}")),
            Op::Element(array, _) => Ok(format!("element {}", leaf(Op::Input(array), [0; _]))),
            Op::Random(_) => Ok(format!("random{}", leaf(op, at))),
            Op::Guard { .. } => Ok("guard".into()),
            Op::Placed(id, _) => Ok(format!("placement #{}{} at", id.0, leaf(op, at))),
            Op::Cons(..) | Op::Nil => {
                let items =
                    graph.items(id).into_iter().map(|item| &names[&graph.resolve(item, at)]);
                Err(format!("[{}]", items.format(", ")))
            }
            Op::Gather(of, ..) => Ok(format!("gather {} at", leaf(Op::Input(of), [0; _]))),
            Op::Index(of, ..) => Ok(format!("index of {} at", leaf(Op::Input(of), [0; _]))),
            Op::Load(from, ..) => Ok(format!("load {} at", leaf(Op::Input(from), [0; _]))),
            Op::Narrowed { .. } => Ok("narrowed".into()),
            Op::Near(op, _, by) => Ok(format!("{} {by} of", word(op))),
            Op::Bounce(..) => Ok("bounce".into()),
            Op::Philox(..) => Ok("philox".into()),
        };
        let name = match operation {
            Err(leaf) => leaf,
            Ok(operation) => {
                let operands = op.operands().map(|id| &names[&graph.resolve(id, at)]).join(", ");
                count += 1;
                writeln!(out, "  v{count}: {} = {operation} {operands}", graph[id].ty)?;
                format!("v{count}")
            }
        };
        names.insert((id, at), name);
    }
    Ok(roots.iter().map(|&root| names[&graph.resolve(root, [0; _])].clone()).collect())
}

fn word(kind: impl fmt::Debug) -> String {
    format!("{kind:?}").to_lowercase()
}

fn space(program: &Program, space: Space) -> String {
    let grid = &program.grids[space.grid.0];
    format!("{}[{}]", grid.name, space.axes().map(|axis| &grid.axes[axis].name).format(", "))
}

fn component(program: &Program, field: FieldId, component: usize) -> String {
    let name = field_name(program, field);
    program.fields[field.0].components.map_or(name.clone(), |_| format!("{name}.{component}"))
}

fn field_name(program: &Program, id: FieldId) -> String {
    let field = &program.fields[id.0];
    if field.is_temporary() { format!("temporary{}", id.0) } else { field.name.clone() }
}

fn array(program: &Program, array: Array) -> String {
    match array {
        Array::Buffer(id) => format!("b{}", id.0),
        Array::Table(id) => format!("t{}", id.0),
        Array::Storage(id) => format!("storage({})", program.fields[id.0].name),
    }
}
