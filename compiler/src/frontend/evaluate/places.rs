//! Finds the grid that a value is on, and binds it there. What it reads on other grids, or at a
//! place, is bound to its own.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Diagnostic, GridId, Result, SourceSpan, Space};

use super::Evaluator;
use crate::frontend::At;
use crate::frontend::algebra::Spot;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{Check, Flags, Op, Placed, Stage, Value, Variation};

impl<'a> Evaluator<'a> {
    /// The grid of a value's fields, if they have but one and are read where the cell is.
    pub fn sole_grid(&self, value: Value) -> Option<GridId> {
        self.facts(value).grid.filter(|_| !self.has(value, Flags::MIXED | Flags::PLACED))
    }

    /// The grid that a value's fields tell, which should have these axes too. If none suits, it is
    /// the one on which binding fails with the most telling words.
    pub fn told_grid(
        &mut self,
        variation: &Variation,
        also: &[AxisName],
    ) -> Result<Option<GridId>> {
        let grids = variation.reads.iter().map(|space| space.grid).unique();
        let grids = grids.sorted_by_key(|&grid| (self.axes_of(grid).len(), grid)).collect_vec();
        self.budget.spend(grids.len() * variation.reads.len())?;
        for &grid in &grids {
            let mut suits =
                variation.axes.iter().chain(also).all(|it| self.axes_of(grid).contains(it));
            for &space in &variation.reads {
                suits &= self.unmatched(space, grid)?.is_none();
            }
            if suits {
                return Ok(Some(grid));
            }
        }
        Ok(grids.into_iter().rev().max_by_key(|&grid| self.axes_of(grid).len()))
    }

    /// The first axis of a space that a grid lacks, or has with another extent.
    pub fn unmatched(&mut self, space: Space, grid: GridId) -> Result<Option<usize>> {
        for (axis, name) in space.axes().zip(self.algebra.names_in(space)) {
            match self.position(grid, name) {
                Ok(at) if self.extent(grid, at)? == self.extent(space.grid, axis)? => {}
                _ => return Ok(Some(axis)),
            }
        }
        Ok(None)
    }

    /// Refuses a space whose axes are not all those of the `reader`. `what` is on that space.
    pub fn demand_matching(&mut self, what: &str, space: Space, reader: GridId) -> Result<()> {
        let Some(axis) = self.unmatched(space, reader)? else { return Ok(()) };
        let (own, other, name) =
            (self.grid_name(space.grid), self.grid_name(reader), self.name_at(space.grid, axis));
        let fault = match self.position(reader, self.axes_of(space.grid)[axis]) {
            Ok(at) => format!(
                "`{name}` has {} cells there, and {} here",
                self.extent(space.grid, axis)?,
                self.extent(reader, at)?
            ),
            Err(_) => format!("`{other}` has no axis `{name}`"),
        };
        Err(Diagnostic::error(format!("{what} is on the grid `{own}`, which does not match `{other}`: {fault}"))
            .help(format!("axes match by name and extent; give any other a place, as in `[{name} = 0]` or `[{name} ~ p]`")))
    }

    pub fn mask_of(&self, grid: GridId, axes: &[AxisName]) -> Result<u8> {
        axes.iter().try_fold(0, |mask, &axis| Ok(mask | 1 << self.position(grid, axis)?))
    }

    /// The axes along which a bound value varies. Where no field is read, `random` does along all.
    pub fn varying(&self, value: Value, grid: GridId) -> Result<u8> {
        let is_all = self.has(value, Flags::RANDOM) && !self.has(value, Flags::READS);
        Ok(self.survey(&[value], grid)?.varies
            | if is_all { self.whole_space(grid).mask } else { 0 })
    }

    /// The cells over which a value is reduced or shown.
    pub fn space_of(&mut self, value: Value, region: Option<Value>) -> Result<Space> {
        match region.map(|region| &self.algebra[region].op) {
            Some(Op::Region { axes, .. }) => {
                self.space_with(value, &axes.iter().map(|it| it.0).collect_vec())
            }
            _ => self.space_with(value, &[]),
        }
    }

    fn space_with(&mut self, value: Value, axes: &[AxisName]) -> Result<Space> {
        let (grid, bound) = match self.sole_grid(value) {
            Some(grid) => (grid, value),
            None => {
                let variation = self.variation(value)?;
                let told = self.told_grid(&variation, axes)?;
                let grid = told.map_or_else(|| self.only_grid(&variation, axes), Ok)?;
                if !self.has(value, Flags::READS) {
                    return Ok(self.whole_space(grid));
                }
                (grid, self.bind(value, grid)?)
            }
        };
        Ok(Space { grid, mask: self.survey(&[bound], grid)?.varies | self.mask_of(grid, axes)? })
    }

    /// `value[spots]`, of which some place is per cell or between cells.
    pub fn read_at(&mut self, value: Value, spots: &[Spot], span: SourceSpan) -> Result<Value> {
        let axes = spots.iter().map(|spot| spot.axis).collect_vec();
        let is_one_place = spots.iter().all(|spot| self.stage(spot.place) < Stage::Cell);
        self.algebra.map_leaves(value, &mut |leaf| {
            let mut spots = spots.to_vec();
            if let Some(grid) = self.told_grid(&self.variation(leaf)?, &axes)? {
                for spot in spots.iter_mut() {
                    spot.place = self.bind_measures(spot.place, grid)?;
                }
            }
            let read = self.at(leaf, &spots, span)?;
            match is_one_place.then(|| self.space_with(leaf, &axes)) {
                Some(Ok(space)) if space.axes().count() == axes.len() => {
                    let read = self.fetched(read)?;
                    let cells = self.cells_on(Space { mask: 0, ..space }, read, None, span)?;
                    self.make(Op::Probe, &[cells], self.kind(read))
                }
                _ => Ok(read),
            }
        })
    }

    /// Gives the `len` and `spacing` in a scalar a grid's values, and leaves any other value alone.
    pub fn bind_measures(&mut self, value: Value, grid: GridId) -> Result<Value> {
        if self.stage(value) < Stage::Cell { self.bind(value, grid) } else { Ok(value) }
    }

    /// Puts in what a value leaves to its grid.
    pub fn bind(&mut self, value: Value, grid: GridId) -> Result<Value> {
        self.bind_parts(value, grid, &mut FxHashMap::default())
    }

    fn bind_parts(
        &mut self,
        value: Value,
        grid: GridId,
        bound: &mut FxHashMap<(Value, GridId), Value>,
    ) -> Result<Value> {
        let foreign = self.facts(value).grid.filter(|&other| other != grid);
        if foreign.is_none() && !self.has(value, Flags::NEEDS_GRID | Flags::MIXED) {
            return Ok(value);
        }
        if let Some(&known) = bound.get(&(value, grid)) {
            return Ok(known);
        }
        let result = match self[value].op.clone() {
            Op::Wall(_, at) => self.constant(at),
            Op::Extent(axis) => {
                self.extent(grid, self.position(grid, axis)?).and_then(|it| self.constant(it))
            }
            Op::Spacing(axis) => {
                self.spacing(grid, self.position(grid, axis)?).and_then(|it| self.constant(it))
            }
            Op::OverSpacing(power, place) => {
                let total = self.bind_parts(self.operand(value, 0), grid, bound)?;
                let spacing = self.bind_parts(self.operand(value, 1), grid, bound)?;
                self.over_spacing(total, spacing, power, place)
            }
            Op::Read(..) | Op::Over(..) => {
                self.place(&[value], foreign.unwrap_or(grid), &[], grid, self.site.get())
            }
            Op::At(axes, span) => self.bind_places(value, &axes, grid, span, bound).at(span),
            _ => self.algebra.rebuild(value, |operand| self.bind_parts(operand, grid, bound)),
        }?;
        bound.insert((value, grid), result);
        Ok(result)
    }

    fn bind_places(
        &mut self,
        value: Value,
        axes: &[(AxisName, bool)],
        reader: GridId,
        span: SourceSpan,
        bound: &mut FxHashMap<(Value, GridId), Value>,
    ) -> Result<Value> {
        let (inner, names) = (self.operand(value, 0), axes.iter().map(|it| it.0).collect_vec());
        let own = self.told_grid(&self.variation(inner)?, &names)?.unwrap_or(reader);
        let (mut operands, mut placed) = (vec![self.bind_parts(inner, own, bound)?], Vec::new());
        for (&(name, is_strict), &place) in axes.iter().zip(&self.operands(value)[1..]) {
            let (axis, is_scalar) = (self.position(own, name)?, self.stage(place) < Stage::Cell);
            let place = self.bind_parts(place, if is_scalar { own } else { reader }, bound)?;
            self.refuse_per_rank(place, reader, "a place")?;
            operands.push(if is_strict { self.inside(place, own, axis, span)? } else { place });
            placed.push((axis, is_strict));
        }
        self.place(&operands, own, &placed, reader, span)
    }

    /// A scalar that must be a coordinate of the grid.
    pub fn inside(
        &mut self,
        place: Value,
        grid: GridId,
        axis: usize,
        span: SourceSpan,
    ) -> Result<Value> {
        let check = Check::Place(grid, axis, self.extent(grid, axis)?);
        self.checked(check, place, span)
    }

    /// The operands are bound: a value on its `own` grid, then its places.
    fn place(
        &mut self,
        operands: &[Value],
        own: GridId,
        axes: &[(usize, bool)],
        reader: GridId,
        span: SourceSpan,
    ) -> Result<Value> {
        let (value, survey) = (operands[0], self.survey(&operands[..1], own)?);
        let what = if axes.is_empty() {
            "what is read from another grid"
        } else {
            "what is read at a place"
        };
        self.refuse_per_rank(value, own, what)?;
        let mask = axes.iter().fold(self.varying(value, own)?, |mask, axis| mask | 1 << axis.0);
        let placed = Placed { space: Space { grid: own, mask }, axes: axes.into(), span };
        let name = survey.reads.keys().next().map(|&field| format!("`{}`", self.field_name(field)));
        self.demand_matching(name.as_deref().unwrap_or("this value"), placed.matched(), reader)?;
        self.make(Op::Placed(placed), operands, self.kind(value))
    }

    /// Refuses a bound value that another rank than the cell's own could not compute.
    pub fn refuse_per_rank(&self, value: Value, grid: GridId, what: &str) -> Result<()> {
        let mut fields = self.survey(&[value], grid)?.reads.into_keys();
        let cause = match fields.find(|field| self.fields[field.0].manual_halo.is_some()) {
            Some(field) => format!("`{}`, which has a manual halo", self.field_name(field)),
            None if self.has(value, Flags::LOCAL) => "`local`".into(),
            None if self.has(value, Flags::PER_RANK) => self.per_rank_cause(value),
            None => return Ok(()),
        };
        Err(Diagnostic::error(format!("{what} cannot use {cause}"))
            .help("it may lie on another rank; assign it to an ordinary field first, and use that"))
    }
}
