//! Shows fields and buffers as arrays: in place where the host can reach them, and else as copies.
//!
//! Invariant: a view borrows the simulation, so no kernel runs and no allocation moves under it.

use std::ops::Range;

use ndarray::{
    ArrayD, ArrayRef, ArrayViewD, ArrayViewMutD, CowArray, Dimension, IxDyn, ShapeBuilder,
    StrideShape,
};
use stencilc_plan::{Diagnostic, LoadTarget, Machine, Ranks, Type};

use super::part::{Located, locate};
use super::{Error, Part, Simulation};

/// The types of fields and buffers: `f32`, `f64`, `i32`, `i64`, `u8`, [`half::f16`] and [`half::bf16`].
pub trait Element: sealed::Element {}

mod sealed {
    pub trait Element: bytemuck::Pod {
        const TYPE: super::Type;
    }
}

macro_rules! elements {
    ($($rust:ty => $ty:ident),*) => {$(
        impl Element for $rust {}
        impl sealed::Element for $rust {
            const TYPE: Type = Type::$ty;
        }
    )*};
}

elements!(f32 => F32, f64 => F64, i32 => I32, i64 => I64, u8 => U8, half::f16 => F16, half::bf16 => BF16);

/// # Fields and buffers
///
/// An array has the field's axes in the grid's order, whatever its layout, and then its components.
/// `T` must be the declared type. The ranks that hold the same cells of a field on fewer axes must
/// write the same values to them.
impl Simulation {
    /// The global coordinates that a part covers on this rank, for each axis of its array.
    pub fn ranges<'a>(&self, part: impl Into<Part<'a>>) -> Result<Vec<Range<i64>>, Error> {
        Ok(self.locate(part.into())?.ranges)
    }

    /// A copy of a part, in row-major order.
    pub fn read<'a, T: Element>(&self, part: impl Into<Part<'a>>) -> Result<ArrayD<T>, Error> {
        let view = self.view(part)?;
        Ok(if view.is_owned() { view.into_owned() } else { view.as_standard_layout().into_owned() })
    }

    /// A part where it lies, if that is possible, and else a copy.
    ///
    /// On the CPU only a part that spans several tiles is copied. On a GPU every part is.
    pub fn view<'a, T: Element>(
        &self,
        part: impl Into<Part<'a>>,
    ) -> Result<CowArray<'_, T, IxDyn>, Error> {
        let part = self.locate_as::<T>(part.into())?;
        Ok(match self.in_place(&part) {
            // SAFETY: see `in_place`. Whatever writes there needs `&mut self`.
            Some((shape, first)) => unsafe { ArrayViewD::from_shape_ptr(shape, first) }.into(),
            None => self.download(&part)?.into(),
        })
    }

    /// Replaces a part by an array of the same shape.
    pub fn write<'a, T: Element, D: Dimension>(
        &mut self,
        part: impl Into<Part<'a>>,
        values: &ArrayRef<T, D>,
    ) -> Result<(), Error> {
        let part = self.locate_as::<T>(part.into())?;
        if values.shape() != part.shape() {
            let (name, own, given) = (part.name, part.shape(), values.shape());
            let message = format!("`{name}` has the shape {own:?} here, but is given {given:?}");
            return Err(Error::of(Diagnostic::error(message)));
        }
        self.note_write(&part);
        match self.in_place(&part) {
            Some((shape, first)) => {
                // SAFETY: see `in_place`. `&mut self` keeps every other view away.
                unsafe { ArrayViewMutD::from_shape_ptr(shape, first) }.assign(values);
                Ok(())
            }
            None => self.upload(&part, &values.view().into_dyn()),
        }
    }

    /// Lets `change` work on a part: where it lies, or on a copy that is then written back.
    pub fn update<'a, T: Element, R>(
        &mut self,
        part: impl Into<Part<'a>>,
        change: impl FnOnce(ArrayViewMutD<'_, T>) -> R,
    ) -> Result<R, Error> {
        let part = self.locate_as::<T>(part.into())?;
        self.note_write(&part);
        if let Some((shape, first)) = self.in_place(&part) {
            // SAFETY: see `in_place`. `&mut self` keeps every other view away.
            return Ok(change(unsafe { ArrayViewMutD::from_shape_ptr(shape, first) }));
        }
        let mut copy = self.download(&part)?;
        let result = change(copy.view_mut());
        self.upload(&part, &copy.view()).map(|()| result)
    }

    fn locate<'a>(&self, part: Part<'a>) -> Result<Located<'a>, Error> {
        locate(part, self.code().plan(), self.world().rank()).map_err(Error::of)
    }

    fn locate_as<'a, T: Element>(&self, part: Part<'a>) -> Result<Located<'a>, Error> {
        let part = self.locate(part)?;
        if part.element == T::TYPE {
            return Ok(part);
        }
        let (name, own) = (part.name, part.element);
        Err(Error::of(Diagnostic::error(format!("`{name}` holds {own}, not {}", T::TYPE))))
    }

    /// The shape and the first element of a part in the host's memory. Its elements are distinct,
    /// aligned and initialised, and lie in one allocation that lives as long as the simulation.
    fn in_place<T>(&self, part: &Located) -> Option<(StrideShape<IxDyn>, *mut T)> {
        let (first, strides) = part.strided.as_ref().filter(|_| !part.shape().contains(&0))?;
        let allocation = self.with_instance(|instance| instance.host_address(part.target))?;
        let shape = IxDyn(&part.shape()).strides(IxDyn(strides));
        Some((shape, allocation.cast::<T>().wrapping_add(*first)))
    }

    fn note_write(&mut self, part: &Located) {
        if let LoadTarget::Field(field) = part.target {
            self.written[field.0] = 1;
        }
        self.with_instance(|instance| instance.forget_copies());
    }

    fn download<T: Element>(&self, part: &Located) -> Result<ArrayD<T>, Error> {
        let mut values = vec![T::zeroed(); part.shape().iter().product()];
        let dense = bytemuck::cast_slice_mut(&mut values);
        let read = self.with_instance(|instance| match part.target {
            LoadTarget::Field(field) => instance.read_field(field, &part.cells, dense),
            LoadTarget::Buffer(buffer) => instance.read_buffer(buffer, 0, dense),
        });
        read.map_err(Error::of)?;
        let array = ArrayD::from_shape_vec(part.shape(), values);
        array.map_err(|error| Error::of(Diagnostic::bug("a copy", error)))
    }

    fn upload<T: Element>(&mut self, part: &Located, values: &ArrayViewD<T>) -> Result<(), Error> {
        let values = values.as_standard_layout();
        let dense = bytemuck::cast_slice(values.as_slice().unwrap_or_default());
        let written = self.with_instance(|instance| match part.target {
            LoadTarget::Field(field) => instance.write_field(field, &part.cells, dense),
            LoadTarget::Buffer(buffer) => instance.write_buffer(buffer, 0, dense),
        });
        written.map_err(Error::of)
    }
}
