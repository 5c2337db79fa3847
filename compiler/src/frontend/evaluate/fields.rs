//! Fields, their layouts, and buffers.

use stencilc_grammar::syntax::{self, FieldClause, LayoutClause, Name};
use stencilc_plan::{
    BufferId, Diagnostic, Field, FieldId, Layout, Order, Result, SourceSpan, Space, Type,
};

use super::Evaluator;
use crate::frontend::At;
use crate::frontend::symbols::builtins::type_named;
use crate::frontend::symbols::{FieldSymbol, Meaning, one_of};
use crate::frontend::terms::{Kind, Op, Store, Value};
use crate::limits;
use crate::wording::counted;

impl<'a> Evaluator<'a> {
    /// The field's value in a cell: the list of its components, if it has any.
    pub fn field_value(&mut self, field: FieldId) -> Result<Value> {
        self.prepare_field(field)?;
        let (Field { element, components, .. }, site) =
            (&self.fields[field.0], self.field_symbols[field.0].site);
        let (element, components) = (*element, *components);
        if let Some(&known) = self.constants.get(&site) {
            return Ok(known);
        }
        let reads = (0..components.unwrap_or(1))
            .map(|at| self.make(Op::Read(field, at), &[], Kind::Typed(element)));
        let reads = reads.collect::<Result<Vec<_>>>()?;
        let value = if components.is_some() { self.list(&reads)? } else { reads[0] };
        self.constants.insert(site, value);
        Ok(value)
    }

    /// The field that a value is all of.
    pub fn as_field(&self, value: Value) -> Option<FieldId> {
        let first = if self[value].op == Op::List { *self[value].operands.first()? } else { value };
        let Op::Read(field, _) = self[first].op else { return None };
        (self.constants.get(&self.field_symbols[field.0].site) == Some(&value)).then_some(field)
    }

    pub fn demand_field(&mut self, value: Value) -> Result<FieldId> {
        self.as_field(value).ok_or_else(|| {
            self.blame_loops(value);
            match self[value].op {
                Op::Read(field, _) => Diagnostic::error(format!(
                    "expected a whole field, found one component of `{}`",
                    self.field_name(field)
                )),
                _ => self.mismatch("a field", value),
            }
        })
    }

    pub fn buffer_value(&mut self, buffer: BufferId) -> Result<Value> {
        self.prepare_buffer(buffer)?;
        let (shape, start) = (self.buffers[buffer.0].shape.clone(), self.constant(0)?);
        self.elements.borrow_mut().insert(Store::Buffer(buffer), self.buffers[buffer.0].element);
        self.array(Store::Buffer(buffer), &shape, start)
    }

    fn element_type(&mut self, name: &'a Name) -> Result<Type> {
        let span = self.locate(name.span);
        if self.global(&name.text).is_none() {
            return type_named(&name.text).at(span);
        }
        let value = self.eval_name(name).at(span)?;
        if let Op::Type(ty) = self[value].op {
            Ok(ty)
        } else {
            Err(self.mismatch("a type", value).at(span))
        }
    }

    pub fn prepare_buffer(&mut self, buffer: BufferId) -> Result<()> {
        let (syntax::Buffer { ty, .. }, span) = self.buffer_symbols[buffer.0];
        if self.prepared.contains(&span.into()) {
            return Ok(());
        }
        self.in_declaration(span, |this| {
            let element = this.element_type(&ty.element)?;
            if element.is_half() {
                return Err(this
                    .error(ty.span, format!("a buffer cannot hold {element}"))
                    .help("only fields can; declare it as `f32`"));
            }
            if ty.shape.is_empty() {
                return Err(this
                    .error(ty.span, "a buffer needs a shape")
                    .help(format!("write `{}[1]` for one element", ty.element.text)));
            }
            let shape = ty
                .shape
                .iter()
                .map(|it| this.eval_count("a buffer's length", it, 1..=limits::BYTES));
            let shape = shape.collect::<Result<Vec<_>>>()?;
            check_bytes(element, shape.iter().copied())?;
            let entry = &mut this.buffers[buffer.0];
            (entry.element, entry.shape) = (element, shape.iter().map(|&it| it as usize).collect());
            this.prepared.insert(span.into());
            Ok(())
        })
    }

    pub fn prepare_field(&mut self, field: FieldId) -> Result<()> {
        let FieldSymbol { syntax, site, space, .. } = self.field_symbols[field.0];
        if self.prepared.contains(&site) {
            return Ok(());
        }
        self.in_declaration(site, |this| {
            let element = this.element_type(&syntax.ty.element)?;
            let components = match &syntax.ty.shape[..] {
                [] => None,
                [count] => Some(this.eval_count(
                    "the count of components",
                    count,
                    1..=limits::COMPONENTS,
                )?),
                _ => {
                    return Err(this
                        .error(syntax.ty.span, "a field's components are one flat list")
                        .help("multiply the lengths, as in `f64[3 * 3]`"));
                }
            };
            let (mut layout, mut manual_halo) = (None, None);
            for clause in &syntax.clauses {
                match &clause.kind {
                    FieldClause::Layout(name) => layout = Some(this.layout_on(name, space)?),
                    FieldClause::ManualHalo(_) if space != this.whole_space(space.grid) => {
                        return Err(this.error(
                            clause.span,
                            "a field with a manual halo must have all its grid's axes",
                        ));
                    }
                    FieldClause::ManualHalo(width) => {
                        manual_halo = Some(this.eval_count(
                            "a manual halo's width",
                            width,
                            0..=limits::SHIFT,
                        )?);
                        this.sees_ranks = true;
                        this.seen.insert(space.grid);
                    }
                    FieldClause::Attributes(all) => {
                        this.fields[field.0].attributes = this.eval_attributes(all)?
                    }
                    FieldClause::Boundary(_) => {}
                }
            }
            let mut factors = vec![components.unwrap_or(1)];
            for axis in space.axes() {
                let tile = layout.as_ref().map_or(1, |layout| layout.tile[axis]);
                factors
                    .push(this.extent(space.grid, axis)? + 2 * manual_halo.unwrap_or(0) + tile - 1);
            }
            check_bytes(element, factors)?;
            let entry = &mut this.fields[field.0];
            (entry.element, entry.components) = (element, components.map(|count| count as usize));
            (entry.layout, entry.manual_halo) = (layout, manual_halo);
            this.prepared.insert(site);
            Ok(())
        })
    }

    /// A named layout, with a tile size for each axis of the space's grid.
    fn layout_on(&mut self, name: &'a Name, space: Space) -> Result<Layout> {
        let (syntax, span) =
            self.global_of_kind(name, "a layout", |global| match global.meaning {
                Meaning::Layout(layout) => Some((layout, global.span)),
                _ => None,
            })?;
        let layout = self.layout(syntax, span)?;
        if !layout.tile.is_empty() && layout.tile.len() != space.axes().count() {
            let (tiled, axes) = (counted(layout.tile.len(), "axis", "axes"), space.axes().count());
            return Err(self
                .error(
                    name.span,
                    format!("the layout `{}` tiles {tiled}, but the field has {axes}", name.text),
                )
                .label(span, "the layout is declared here")
                .help("give `tile` one size for each axis of the field"));
        }
        let mut tile = vec![1; self.axes_of(space.grid).len()];
        for (axis, &size) in space.axes().zip(&layout.tile) {
            tile[axis] = size;
        }
        Ok(Layout { tile, ..layout })
    }

    /// A layout with its tile as written, which is empty without `tile(...)`.
    pub fn layout(&mut self, syntax: &'a syntax::Layout, span: SourceSpan) -> Result<Layout> {
        self.in_declaration(span, |this| {
            this.refuse_repeated_clauses(&syntax.clauses)?;
            let is_tiled = syntax.clauses.iter().any(|it| matches!(it.kind, LayoutClause::Tile(_)));
            let mut layout = Layout { tile: Vec::new(), outer: Order::Right, inner: Order::Right, interleaved: false };
            for clause in &syntax.clauses {
                let order = |word: &Name| {
                    let orders = [("left", Order::Left), ("right", Order::Right)];
                    one_of("order", &word.text, &orders).at(this.locate(word.span))
                };
                match (&clause.kind, is_tiled) {
                    (LayoutClause::Order(word), false) => (layout.outer, layout.inner) = (order(word)?, order(word)?),
                    (LayoutClause::Outer(word), true) => layout.outer = order(word)?,
                    (LayoutClause::Inner(word), true) => layout.inner = order(word)?,
                    (LayoutClause::Components(word), _) => {
                        let words = [("soa", false), ("aos", true)];
                        layout.interleaved = one_of("order of components", &word.text, &words).at(this.locate(word.span))?;
                    }
                    (LayoutClause::Tile(sizes), _) if sizes.is_empty() => {
                        return Err(this.error(clause.span, "`tile` needs one size for each axis"));
                    }
                    (LayoutClause::Tile(sizes), _) => {
                        let sizes = sizes.iter().map(|it| this.eval_count("a tile's size", it, 1..=limits::SHIFT));
                        layout.tile = sizes.collect::<Result<_>>()?;
                    }
                    _ => {
                        let (word, how) = (&clause.keyword.text, if is_tiled { "with" } else { "without" });
                        return Err(this
                            .error(clause.span, format!("`{word}` has no meaning {how} `tile`"))
                            .help("write `order(...)`, or `tile(...)` with `outer(...)` and `inner(...)`"));
                    }
                }
            }
            Ok(layout)
        })
    }

    pub fn storage_value(&mut self, value: Value) -> Result<Value> {
        let field = self.demand_field(value)?;
        let entry = self.fields[field.0].clone();
        let (Some(layout), Some(0)) = (&entry.layout, entry.manual_halo) else {
            return Err(Diagnostic::error(format!(
                "the storage of `{}` is the compiler's",
                entry.name
            ))
            .help("give the field a named `layout(...)` and `manual_halo(0)`"));
        };
        let (grid, mut length) = (entry.space.grid, entry.component_count());
        self.relies_on_blocks = true;
        for (axis, blocks) in self.declared_blocks(grid)?.into_iter().enumerate() {
            let extent = self.extent(grid, axis)?;
            if extent % blocks != 0 {
                return Err(Diagnostic::error(format!(
                    "`storage` needs blocks of one size, but the {extent} cells along `{}` are split in {blocks}",
                    self.name_at(grid, axis)
                ))
                .help("run on a number of ranks that divides the grid evenly"));
            }
            length *= ((extent / blocks) as usize).next_multiple_of(layout.tile[axis] as usize);
        }
        let start = self.constant(0)?;
        self.elements.borrow_mut().insert(Store::Storage(field), entry.element);
        self.array(Store::Storage(field), &[length], start)
    }
}

fn check_bytes(element: Type, factors: impl IntoIterator<Item = i64>) -> Result<()> {
    if factors.into_iter().fold(element.bytes() as i64, i64::saturating_mul) <= limits::BYTES {
        return Ok(());
    }
    Err(Diagnostic::error(format!(
        "this is too large: it has more than 2**{} bytes",
        limits::BYTES.ilog2()
    )))
}
