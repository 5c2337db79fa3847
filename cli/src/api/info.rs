//! Tells a host what a program has.

use std::fmt;
use std::ops::Range;

use stencilc_plan::{LoadTarget, Ranks, Type};

use super::{Error, Simulation, Value};

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ElementType {
    F64,
    F32,
    F16,
    BF16,
    I64,
    I32,
    U8,
}

const TYPES: [(ElementType, Type); 7] = [
    (ElementType::F64, Type::F64),
    (ElementType::F32, Type::F32),
    (ElementType::F16, Type::F16),
    (ElementType::BF16, Type::BF16),
    (ElementType::I64, Type::I64),
    (ElementType::I32, Type::I32),
    (ElementType::U8, Type::U8),
];

impl ElementType {
    /// That of one element.
    pub fn bytes(self) -> usize {
        self.own().bytes()
    }

    /// By its name in the language, such as `"f32"`.
    pub fn named(name: &str) -> Option<Self> {
        TYPES.iter().find(|it| it.1.to_string() == name).map(|it| it.0)
    }

    pub(super) fn of(ty: Type) -> Self {
        TYPES.iter().find(|it| it.1 == ty).map_or(Self::U8, |it| it.0)
    }

    pub(super) fn own(self) -> Type {
        TYPES[self as usize].1
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.own().fmt(f)
    }
}

/// A field or a buffer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ArrayInfo {
    /// Such as `"u"`, or `"u[2]"` for a level's field.
    pub name: String,
    /// The declared type.
    pub element: ElementType,
    /// Of the whole array, with a field's components last.
    pub shape: Vec<usize>,
    /// This rank's part of each of those axes.
    pub ranges: Vec<Range<i64>>,
    /// A field's axes, without its components. A buffer has none.
    pub axes: Option<Vec<AxisInfo>>,
    /// As a field declares them.
    pub attributes: Vec<(String, Value)>,
}

/// An axis of a grid.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AxisInfo {
    /// As declared.
    pub name: String,
    /// From one cell to the next.
    pub spacing: f64,
    /// The coordinate of the first cell.
    pub origin: f64,
}

/// A stencil, an exchange or a proc.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Callable {
    /// As declared.
    pub name: String,
    /// Their names.
    pub parameters: Vec<String>,
}

/// # What the program has
impl Simulation {
    /// Its fields, and then its buffers.
    pub fn arrays(&self) -> Vec<ArrayInfo> {
        let program = self.program();
        let names = program
            .fields
            .iter()
            .map(|it| &it.name)
            .chain(program.buffers.iter().map(|it| &it.name));
        names.filter_map(|name| self.array(name).ok()).collect()
    }

    /// One of those.
    pub fn array(&self, name: &str) -> Result<ArrayInfo, Error> {
        let (part, program) = (self.locate(name.into())?, self.program());
        let (mut shape, mut axes, mut attributes) = (part.shape(), None, Vec::new());
        if let LoadTarget::Field(field) = part.target {
            attributes.extend(
                program.fields[field.0]
                    .attributes
                    .iter()
                    .map(|it| (it.0.clone(), Value::of_attribute(&it.1))),
            );
            let own = || {
                program.fields[field.0].space.axes().map(|axis| &program.grid_of(field).axes[axis])
            };
            shape.iter_mut().zip(own()).for_each(|(cells, axis)| *cells = axis.extent as usize);
            axes = Some(
                own()
                    .map(|it| AxisInfo {
                        name: it.name.clone(),
                        spacing: it.spacing,
                        origin: it.origin,
                    })
                    .collect(),
            );
        }
        Ok(ArrayInfo {
            name: name.into(),
            element: ElementType::of(part.element),
            shape,
            ranges: part.ranges,
            attributes,
            axes,
        })
    }

    /// All that [`call`](Self::call) takes.
    pub fn callables(&self) -> Vec<Callable> {
        let all = self.program().callables.iter().cloned();
        all.map(|it| Callable { name: it.name, parameters: it.parameters }).collect()
    }

    /// Each param's name, and its value as `-D` would take it.
    pub fn params(&self) -> Vec<(&str, &str)> {
        self.program().params.iter().map(|it| (it.name.as_str(), it.value.as_str())).collect()
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.world().rank()
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.world().count()
    }
}
