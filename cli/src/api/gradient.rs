//! The derivatives of a proc's result, for a host program.

use itertools::Itertools;
use ndarray::{ArrayD, ArrayViewD, Slice, arr0};
use stencilc_plan::{CellBox, Diagnostic, FieldId, LoadTarget, Machine, Quantity, Ranks, Result};

use super::calls::Call;
use super::{Argument, Error, Simulation, Value};

/// What [`Simulation::gradient`] gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gradient {
    /// The proc's result.
    pub value: f64,
    /// One for each name: of the whole field's shape, or without axes for a variable.
    pub derivatives: Vec<ArrayD<f64>>,
}

/// # Gradients
impl Simulation {
    /// Collective. Calls a proc that returns a real, and gives every rank the derivatives of that by the
    /// values which some real fields or variables have now. The state afterwards is that of the call alone.
    ///
    /// To leave a derivative in a field, and so on its device and ranks, write `gradient` in the program.
    pub fn gradient(
        &mut self,
        name: &str,
        arguments: &[Argument],
        by: &[&str],
    ) -> Result<Gradient, Error> {
        if by.is_empty() {
            return Err(Error::saying("a gradient needs something to differentiate by"));
        }
        let by: Vec<_> = by.iter().map(|name| self.quantity(name)).try_collect()?;
        let request = Some(Call { name, arguments, by: &by });
        let Value::List(results) = self.execute(request)? else { return Err(Error::of(lost())) };
        let mut numbers = results
            .into_iter()
            .filter_map(|it| if let Value::Real(it) = it { Some(it) } else { None });
        self.together(|this| {
            let (value, proc) = numbers.next().zip(this.entry(request)).ok_or_else(lost)?;
            let derivatives = this.program().procs[proc.0].derivatives.iter().map(|&it| match it {
                Quantity::Field(field) => this.whole_derivative(field),
                Quantity::Variable(_) => Ok(arr0(numbers.next().ok_or_else(lost)?).into_dyn()),
            });
            Ok(Gradient { value, derivatives: derivatives.try_collect()? })
        })
    }

    fn quantity(&self, name: &str) -> Result<Quantity, Error> {
        let variable = self.program().variables.iter().find(|it| it.name == name);
        match (variable, self.locate(name.into()).map(|it| it.target)) {
            (Some(variable), _) => Ok(Quantity::Variable(variable.slot)),
            (_, Ok(LoadTarget::Field(field))) => Ok(Quantity::Field(field)),
            _ => Err(Error::saying(format!("the program has no field or variable `{name}`"))),
        }
    }

    /// Collective.
    fn whole_derivative(&self, id: FieldId) -> Result<ArrayD<f64>> {
        let (grids, field) = (&self.program().grids, &self.program().fields[id.0]);
        let ranges = |cells: CellBox| {
            let axes = field
                .space
                .axes()
                .map(move |axis| cells.lo[axis] as usize..cells.hi[axis] as usize);
            axes.chain(field.components.map(|count| 0..count)).collect_vec()
        };
        let shape = |cells| ranges(cells).iter().map(ExactSizeIterator::len).collect_vec();
        let cells = field.space.block(grids, self.world().rank());
        let mut own = vec![0.0; shape(cells).iter().product()];
        self.running.with_instance(|it| {
            it.read_field(id, &cells, bytemuck::cast_slice_mut::<f64, u8>(&mut own))
        })?;
        let mut whole = ArrayD::zeros(shape(field.space.whole(grids)));
        for (rank, bytes) in self.world().all_gather(bytemuck::cast_slice(&own))?.iter().enumerate()
        {
            let (cells, values) =
                (field.space.block(grids, rank), bytemuck::pod_collect_to_vec::<u8, f64>(bytes));
            let (block, ranges) =
                (ArrayViewD::from_shape(shape(cells), &values).map_err(|_| lost())?, ranges(cells));
            whole
                .slice_each_axis_mut(|it| Slice::from(ranges[it.axis.index()].clone()))
                .assign(&block);
        }
        Ok(whole)
    }
}

fn lost() -> Box<Diagnostic> {
    Diagnostic::bug("a gradient", "its results are missing")
}
