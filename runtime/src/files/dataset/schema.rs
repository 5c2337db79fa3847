//! Names the arrays of a `save` or an `append`, their dimensions and their coordinates.

use std::ops::Range;

use itertools::Itertools;
use stencilc_plan::{Attribute, Axis, Diagnostic, Program, Result, Type};

use crate::files::data::Keeper;
use crate::files::npy::tuple;
use crate::files::{Data, Holder, Output, Value};

const SLAB_BYTES: u64 = 4 << 20;
/// NetCDF's limit, and that of a file's name.
const LONGEST_NAME: usize = 255;
pub const FILL_VALUE: &str = "_FillValue";

pub struct Schema {
    pub dimensions: Vec<Dimension>,
    /// The coordinates first.
    pub arrays: Vec<Array>,
}

pub struct Dimension {
    pub name: String,
    /// `None` for that of the records.
    pub length: Option<u64>,
    meaning: Meaning,
}

/// Arrays share a dimension if this is the same.
#[derive(Clone, PartialEq)]
enum Meaning {
    Records,
    Axis { name: String, cells: Range<i64>, origin: f64, spacing: f64 },
    Plain(&'static str, usize),
}

pub struct Array {
    pub name: String,
    pub data: Data,
    /// With that of the records first, if it grows.
    pub dimensions: Vec<usize>,
    pub grows: bool,
    pub attributes: Vec<(String, Attribute)>,
}

impl Array {
    /// A truth value is a byte.
    pub fn element(&self) -> Type {
        if self.data.element == Type::Bool { Type::U8 } else { self.data.element }
    }

    /// Of one record.
    pub fn shape(&self) -> Vec<u64> {
        self.data.shape().into_iter().map(|extent| extent as u64).collect()
    }

    /// With one record.
    pub fn chunk(&self) -> Vec<u64> {
        self.grows
            .then_some(1)
            .into_iter()
            .chain(slab_shape(&self.shape(), self.element().bytes()))
            .collect()
    }
}

/// A few MiB that lie in one piece in a row-major array.
fn slab_shape(shape: &[u64], element_bytes: usize) -> Vec<u64> {
    let (mut slab, mut room) = (shape.to_vec(), SLAB_BYTES / element_bytes as u64);
    for extent in slab.iter_mut().rev() {
        let pieces = extent.div_ceil(room.max(1));
        (room, *extent) = (room / *extent, extent.div_ceil(pieces));
    }
    slab
}

/// Those that cover an array in order, each with its bytes in a row-major one.
pub fn slabs(
    shape: &[u64],
    element_bytes: usize,
) -> impl Iterator<Item = (Range<u64>, Vec<Range<u64>>)> + use<> {
    let along = shape.iter().zip(slab_shape(shape, element_bytes)).map(|(&extent, size)| {
        (0..extent).step_by(size as usize).map(move |start| start..extent.min(start + size))
    });
    along.collect_vec().into_iter().multi_cartesian_product().scan(0, move |at, slab| {
        let start = *at;
        *at += slab.iter().map(|it| it.end - it.start).product::<u64>() * element_bytes as u64;
        Some((start..*at, slab))
    })
}

impl Schema {
    pub fn new(program: &Program, outputs: Vec<Output>, grows: bool) -> Result<Self> {
        let items: Vec<Array> =
            outputs.into_iter().map(|it| item(program, it, grows)).try_collect()?;
        if let Some(name) = items.iter().map(|it| &it.name).duplicates().next() {
            return Err(Diagnostic::error(format!("two items are called `{name}`"))
                .help("label them, as in `speed = e`"));
        }
        let spanned = items
            .iter()
            .flat_map(|it| axes_of(program, &it.data))
            .map(|it| &it.0.name)
            .collect_vec();
        let (mut replacements, mut items): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|it| spanned.contains(&&it.name));
        let mut schema = Self { dimensions: Vec::new(), arrays: Vec::new() };
        if grows {
            // A scalar of that name is the records' coordinate.
            let is_taken = |name: &String| {
                spanned.contains(&name)
                    || items.iter().any(|it| it.name == *name && !it.shape().is_empty())
            };
            let name =
                ["time".into()].into_iter().chain(numbered("record")).find(|it| !is_taken(it));
            schema.dimensions.push(Dimension {
                name: name.unwrap_or_default(),
                length: None,
                meaning: Meaning::Records,
            });
        }
        let names = items.iter().map(|it| it.name.clone()).collect_vec();
        for item in &mut items {
            item.dimensions.extend(grows.then_some(0));
            schema.place(program, item, &names);
        }
        for item in &mut replacements {
            item.grows = false;
            match schema.dimensions.iter().position(|it| it.name == item.name) {
                Some(index) => schema.dimensions[index]
                    .fit(program, item)
                    .map(|()| item.dimensions.push(index))?,
                None => schema.place(program, item, &names),
            }
        }
        for (index, Dimension { name, meaning, .. }) in schema.dimensions.iter().enumerate() {
            let Meaning::Axis { ref cells, origin, spacing, .. } = *meaning else { continue };
            if replacements.iter().all(|it| it.name != *name) {
                let mut data = Data::flat(Holder::Coordinates { origin, spacing }, Type::F64, &[1]);
                (data.cells.lo[0], data.cells.hi[0]) = (cells.start, cells.end);
                schema.arrays.push(Array {
                    name: name.clone(),
                    data,
                    dimensions: vec![index],
                    grows: false,
                    attributes: Vec::new(),
                });
            }
        }
        schema.arrays.extend(replacements.into_iter().chain(items));
        Ok(schema)
    }

    /// Finds or adds an item's dimensions. None is called as one of the `items`, or stands twice in it.
    fn place(&mut self, program: &Program, item: &mut Array, items: &[String]) {
        let axes =
            axes_of(program, &item.data).map(|(Axis { name, origin, spacing, .. }, cells)| {
                Meaning::Axis { name: name.clone(), cells, origin: *origin, spacing: *spacing }
            });
        let (mut meanings, shape) = (axes.collect_vec(), item.data.shape());
        let word =
            if matches!(item.data.keeper, Keeper::Blocks(_)) { "component" } else { "index" };
        meanings.extend(shape[meanings.len()..].iter().map(|&length| Meaning::Plain(word, length)));
        for (meaning, length) in meanings.into_iter().zip(shape) {
            let serves = |&index: &usize| {
                self.dimensions[index].meaning == meaning && !item.dimensions.contains(&index)
            };
            let index = (0..self.dimensions.len()).find(serves).unwrap_or(self.dimensions.len());
            if index == self.dimensions.len() {
                let stem = if let Meaning::Axis { name, .. } = &meaning { name } else { word };
                let is_free = |name: &String| {
                    !items.contains(name) && self.dimensions.iter().all(|it| it.name != *name)
                };
                let name = numbered(stem).find(is_free).unwrap_or_default();
                self.dimensions.push(Dimension { name, length: Some(length as u64), meaning });
            }
            item.dimensions.push(index);
        }
    }

    pub fn names_of<'a>(&'a self, array: &'a Array) -> impl Iterator<Item = &'a str> {
        array.dimensions.iter().map(|&index| self.dimensions[index].name.as_str())
    }
}

impl Dimension {
    /// Makes an item its coordinates. Those of a whole axis are cut to a selection.
    fn fit(&self, program: &Program, item: &mut Array) -> Result<()> {
        if let (Meaning::Axis { name, cells, .. }, Holder::View(_), Ok((own, held))) =
            (&self.meaning, &item.data.holder, axes_of(program, &item.data).exactly_one())
            && own.name == *name
            && held.start <= cells.start
            && cells.end <= held.end
        {
            let axis = item.data.axes[0];
            (item.data.cells.lo[axis], item.data.cells.hi[axis]) = (cells.start, cells.end);
        }
        if item.shape() == self.length.as_slice() {
            return Ok(());
        }
        let (name, length, shape) =
            (&self.name, tuple(self.length.as_slice()), tuple(&item.shape()));
        Err(Diagnostic::error(format!(
            "the coordinates of `{name}` have the shape {length}, not {shape}"
        ))
        .help(
            "an item with an axis's name varies along that axis alone; else give it another label",
        ))
    }
}

fn numbered(stem: &str) -> impl Iterator<Item = String> {
    [stem.into()].into_iter().chain((1..).map(move |number| format!("{stem}_{number}")))
}

/// Those of a grid that count in the shape, each with its cells.
pub fn axes_of<'p>(
    program: &'p Program,
    data: &Data,
) -> std::vec::IntoIter<(&'p Axis, Range<i64>)> {
    let Keeper::Blocks(space) = data.keeper else { return Vec::new().into_iter() };
    let axes = &program.grids[space.grid.0].axes;
    data.axes
        .iter()
        .map(|&it| (&axes[it], data.cells.lo[it]..data.cells.hi[it]))
        .collect_vec()
        .into_iter()
}

fn item(program: &Program, Output { label, value, field }: Output, grows: bool) -> Result<Array> {
    // Without a label it is any expression's text, and `/` would lead into a group.
    let mut name = label
        .split_whitespace()
        .join(" ")
        .replace(|it: char| "/\\".contains(it) || it.is_control(), "_");
    if !name.starts_with(|first: char| first.is_alphanumeric() || first == '_') {
        name.insert(0, '_');
    }
    let refusal =
        |cause: &str, help: &str| Err(Diagnostic::error(format!("`{label}` {cause}")).help(help));
    let data = match value {
        Value::Text(_) => {
            return refusal(
                "is a text, but this file holds numbers",
                "append texts to a .csv file",
            );
        }
        Value::Data(data) if data.bytes() == 0 => {
            return refusal("has no cells", "test its bounds with an `if` first");
        }
        _ if name.len() > LONGEST_NAME => {
            return refusal("is too long for a name", "label it, as in `speed = e`");
        }
        Value::Data(data) => *data,
    };
    let attributes = field.map_or(Vec::new(), |field| program.fields[field.0].attributes.clone());
    let mut array = Array { name, data, dimensions: Vec::new(), grows, attributes };
    let element = array.element();
    if let Some((_, Attribute::Number(fill))) =
        array.attributes.iter_mut().find(|it| it.0 == FILL_VALUE)
    {
        *fill = fill.cast(element);
    }
    Ok(array)
}
