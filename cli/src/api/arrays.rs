//! Shows fields and buffers as arrays: in place where the host can reach them, and else as copies.
//!
//! Invariant: a view borrows the simulation, so no kernel runs and no allocation moves under it.

use std::ops::Range;

use ndarray::{
    ArrayD, ArrayRef, ArrayViewD, ArrayViewMutD, CowArray, Dimension, IxDyn, ShapeBuilder,
    StrideShape,
};
use stencilc_plan::{Diagnostic, LoadTarget, Ranks, Result, Type};
use stencilc_runtime::Direction;

use super::part::{Located, locate};
use super::{ElementType, Error, Part, RawArray, Simulation};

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
    /// On the CPU only a part that spans several tiles, or of a bound field, is copied. On a GPU every part is.
    pub fn view<'a, T: Element>(
        &self,
        part: impl Into<Part<'a>>,
    ) -> Result<CowArray<'_, T, IxDyn>, Error> {
        let part = self.locate_as::<T>(part.into())?;
        // An earlier view of the copy may still be alive, so a bound field is not shown in place.
        if matches!(part.target, LoadTarget::Field(field) if self.bindings.has(field)) {
            self.synchronise(part.target, Direction::IntoField).map_err(Error::of)?;
            return Ok(self.download(&part).map_err(Error::of)?.into());
        }
        Ok(match self.in_place(&part) {
            // SAFETY: see `in_place`. Whatever writes there needs `&mut self`.
            Some((shape, first)) => unsafe { ArrayViewD::from_shape_ptr(shape, first) }.into(),
            None => self.download(&part).map_err(Error::of)?.into(),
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
        self.changing(&part, |this| match this.in_place(&part) {
            Some((shape, first)) => {
                // SAFETY: see `in_place`. `&mut self` keeps every other view away.
                unsafe { ArrayViewMutD::from_shape_ptr(shape, first) }.assign(values);
                Ok(())
            }
            None => this.upload(&part, &values.view().into_dyn()),
        })
        .map_err(Error::of)
    }

    /// Collective. A copy of a whole field on every rank, or of each rank's own buffer.
    pub fn gather<T: Element>(&mut self, name: &str) -> Result<ArrayD<T>, Error> {
        let mut whole = ArrayD::from_elem(self.array(name)?.shape, T::zeroed());
        let array =
            RawArray::new(whole.as_mut_ptr().cast(), ElementType::of(T::TYPE), whole.shape());
        // SAFETY: the array is new.
        unsafe { self.gather_raw(name, &array) }.map(|()| whole)
    }

    /// Lets `change` work on a part: where it lies, or on a copy that is then written back.
    pub fn update<'a, T: Element, R>(
        &mut self,
        part: impl Into<Part<'a>>,
        change: impl FnOnce(ArrayViewMutD<'_, T>) -> R,
    ) -> Result<R, Error> {
        let part = self.locate_as::<T>(part.into())?;
        self.changing(&part, |this| {
            if let Some((shape, first)) = this.in_place(&part) {
                // SAFETY: see `in_place`. `&mut self` keeps every other view away.
                return Ok(change(unsafe { ArrayViewMutD::from_shape_ptr(shape, first) }));
            }
            let mut copy = this.download(&part)?;
            let result = change(copy.view_mut());
            this.upload(&part, &copy.view()).map(|()| result)
        })
        .map_err(Error::of)
    }

    /// `change` works on the field's own memory, and its array follows if it is bound.
    pub(super) fn changing<R>(
        &mut self,
        part: &Located,
        change: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        self.note_write(part);
        self.synchronise(part.target, Direction::IntoField)?;
        let result = change(self)?;
        self.synchronise(part.target, Direction::OutOfField).map(|()| result)
    }

    pub(super) fn locate<'a>(&self, part: Part<'a>) -> Result<Located<'a>, Error> {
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
        let allocation = self
            .running
            .with_instance(|instance| Ok(instance.host_address(part.target)))
            .ok()??;
        let shape = IxDyn(&part.shape()).strides(IxDyn(strides));
        Some((shape, allocation.cast::<T>().wrapping_add(*first)))
    }

    pub(super) fn note_write(&mut self, part: &Located) {
        if let LoadTarget::Field(field) = part.target {
            self.written[field.0] = 1;
        }
        _ = self.running.with_instance(|instance| {
            instance.forget_copies();
            Ok(())
        });
    }

    fn download<T: Element>(&self, part: &Located) -> Result<ArrayD<T>> {
        let mut values = ArrayD::from_elem(part.shape(), T::zeroed());
        // SAFETY: the array is new.
        unsafe { self.copy(part, &part.dense(values.as_mut_ptr().cast()), Direction::OutOfField) }
            .map(|()| values)
    }

    fn upload<T: Element>(&self, part: &Located, values: &ArrayViewD<T>) -> Result<()> {
        let array = RawArray {
            strides: values.strides().to_vec(),
            ..part.dense(values.as_ptr().cast_mut().cast())
        };
        // SAFETY: the array is borrowed, and only read.
        unsafe { self.copy(part, &array, Direction::IntoField) }
    }
}
