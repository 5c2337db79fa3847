//! Undoes what the CF conventions' attributes say of stored numbers, in the arithmetic of xarray.

use stencilc_plan::Type;

use super::schema::FILL_VALUE;
use crate::files::convert::Dtype;

/// An attribute in a file.
pub enum Given {
    Text(String),
    Singles(Vec<f64>),
    Doubles(Vec<f64>),
}

#[derive(Default)]
pub struct Packing {
    /// The stored values that stand for NaN.
    missing: Vec<f64>,
    scale: Option<f64>,
    offset: Option<f64>,
    /// Whether those are applied in `f32`.
    is_single: bool,
}

impl Packing {
    /// Classic files have no integers without a sign, so this may change the type.
    pub fn new(dtype: &mut Dtype, attribute: impl Fn(&str) -> Option<Given>) -> Self {
        let numbers = |name| match attribute(name) {
            Some(Given::Singles(all)) => (all, true),
            Some(Given::Doubles(all)) => (all, false),
            _ => (Vec::new(), false),
        };
        let mut missing = [numbers(FILL_VALUE).0, numbers("missing_value").0].concat();
        missing.retain(|it| !it.is_nan());
        if let (Some(Given::Text(word)), false) = (attribute("_Unsigned"), dtype.is_real()) {
            *dtype = dtype.signed(word != "true");
            let range = 256_f64.powi(dtype.bytes as i32);
            missing = missing.iter().flat_map(|&it| [it - range, it, it + range]).collect();
        }
        let ((scale, is_scale_single), (offset, is_offset_single)) =
            (numbers("scale_factor"), numbers("add_offset"));
        let is_wide_integer = !dtype.is_real() && dtype.bytes == 4;
        let is_single =
            is_scale_single && (offset.is_empty() || is_offset_single && !is_wide_integer);
        Self { missing, scale: scale.first().copied(), offset: offset.first().copied(), is_single }
    }

    pub fn is_scaled(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    pub fn changes_nothing(&self) -> bool {
        self.missing.is_empty() && !self.is_scaled()
    }

    /// Like [`Dtype::convert`]. It fails if a value is missing, which no integer can say.
    pub fn convert(
        &self,
        dtype: Dtype,
        raw: &mut [u8],
        target: Type,
        dense: &mut [u8],
    ) -> Option<()> {
        if !self.changes_nothing() {
            let mut values = vec![0.0_f64; raw.len() / dtype.bytes];
            dtype.convert(&mut raw.to_vec(), Type::F64, bytemuck::cast_slice_mut(&mut values));
            if target.is_real() {
                values.iter_mut().for_each(|value| *value = self.unpacked(*value));
                Dtype::native(Type::F64).convert(
                    bytemuck::cast_slice_mut(&mut values),
                    target,
                    dense,
                );
                return Some(());
            } else if values.iter().any(|value| self.missing.contains(value)) {
                return None;
            }
        }
        dtype.convert(raw, target, dense);
        Some(())
    }

    fn unpacked(&self, stored: f64) -> f64 {
        // Adding -0 changes nothing, not even a zero's sign.
        let (scale, offset) = (self.scale.unwrap_or(1.0), self.offset.unwrap_or(-0.0));
        if self.missing.contains(&stored) {
            f64::NAN
        } else if self.is_single {
            (stored as f32 * scale as f32 + offset as f32).into()
        } else {
            stored * scale + offset
        }
    }
}
