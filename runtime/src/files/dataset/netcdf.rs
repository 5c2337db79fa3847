//! NetCDF. Its library reads all kinds, and lays out new files. Those are HDF5, and get their values as such.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use itertools::Itertools;
use netcdf::types::{FloatType, IntType, NcVariableType};
use netcdf::{AttributeValue, Group, Variable};
use stencilc_plan::{Attribute, Scalar, Type};

use super::hdf5::{Hdf5, chunk_of};
use super::packing::{Given, Packing};
use super::schema::Schema;
use super::{Edit, Library, Mark, Opened, Slab, Stored};
use crate::files::Wanted;
use crate::files::convert::Dtype;

pub struct Netcdf;

impl Library for Netcdf {
    fn open(&self, path: &Path, wanted: &Wanted) -> io::Result<Opened> {
        // The library would take `a://b` for a URL.
        let path = path.canonicalize()?;
        let damaged =
            |cause| io::Error::other(format!("it is cut off, damaged or no NetCDF file ({cause})"));
        let file = hdf5::sync::sync(|| netcdf::open(&path)).map_err(damaged)?;
        // A classic file that ends within its header seems to be empty.
        if file.root().is_none() && file.variables().next().is_none() {
            return Err(io::Error::other("it is cut off, or has no arrays"));
        } else if file.root().is_none() && !is_whole(&path)? {
            return Err(io::Error::other("it is cut off"));
        }
        let (name, mut names) = (wanted.name().trim_start_matches('/').to_owned(), Vec::new());
        match file.root() {
            Some(root) => list(&root, "", &mut names),
            None => names.extend(file.variables().map(|it| it.name())),
        }
        let Some(variable) = names.contains(&name).then(|| file.variable(&name)).flatten() else {
            return Ok(Opened::Missing(names));
        };
        let ty = variable.vartype();
        let letter = match ty {
            NcVariableType::Float(_) => 'f',
            NcVariableType::Int(IntType::I8 | IntType::I16 | IntType::I32 | IntType::I64) => 'i',
            NcVariableType::Int(_) => 'u',
            _ => return Ok(Opened::NoNumbers),
        };
        let Some(mut dtype) = Dtype::sized(letter, ty.size(), false) else {
            return Ok(Opened::NoNumbers);
        };
        let packing = Packing::new(&mut dtype, |name| given(&variable, name));
        let (dimensions, shape) =
            variable.dimensions().iter().map(|it| (it.name(), it.len() as u64)).unzip();
        let chunk = variable
            .chunking()
            .ok()
            .flatten()
            .map(|it| it.into_iter().map(|it| it as u64).collect());
        let read = move |slab: &Slab, raw: &mut Vec<u8>| {
            let slab = slab.iter().map(|it| it.start as usize..it.end as usize).collect_vec();
            raw.resize(slab.iter().map(|it| it.len()).product::<usize>() * dtype.bytes, 0);
            let variable = file.variable(&name).ok_or(io::ErrorKind::NotFound)?;
            variable.get_raw_values_into(raw, slab).map_err(damaged)
        };
        Ok(Opened::Array(Stored { shape, dimensions, chunk, dtype, packing, read: Box::new(read) }))
    }

    fn create(&self, draft: &Path, schema: &Schema) -> io::Result<()> {
        // The library cannot tell why a write failed, and may not recover, so the room is tried first.
        let attributes =
            schema.arrays.iter().flat_map(|it| &it.attributes).map(|it| format!("{it:?}").len());
        let objects = schema.arrays.len() + schema.dimensions.len();
        fs::write(draft, vec![0; 8192 + 2048 * objects + 2 * attributes.sum::<usize>()])?;
        let draft = draft.canonicalize()?;
        hdf5::sync::sync(|| lay_out(&draft, schema)).map_err(io::Error::other)
    }

    fn edit(
        &self,
        path: &Path,
        growing: &[&str],
        records: u64,
        back_to: Option<&Mark>,
    ) -> io::Result<Box<dyn Edit>> {
        Hdf5.edit(path, growing, records, back_to)
    }
}

fn lay_out(path: &Path, schema: &Schema) -> netcdf::Result<()> {
    let mut file = netcdf::create(path)?;
    for dimension in &schema.dimensions {
        match dimension.length {
            Some(length) => file.add_dimension(&dimension.name, length as usize)?,
            None => file.add_unlimited_dimension(&dimension.name)?,
        };
    }
    for array in &schema.arrays {
        let ty = match array.element() {
            Type::F64 => NcVariableType::Float(FloatType::F64),
            Type::I64 => NcVariableType::Int(IntType::I64),
            Type::I32 => NcVariableType::Int(IntType::I32),
            Type::U8 => NcVariableType::Int(IntType::U8),
            _ => NcVariableType::Float(FloatType::F32),
        };
        let mut variable =
            file.add_variable_with_type(&array.name, &schema.names_of(array).collect_vec(), &ty)?;
        // SAFETY: every value is written before the file has its name.
        unsafe { variable.set_nofill() }?;
        if array.grows {
            variable.set_chunking(&chunk_of(array))?;
        }
        for (name, attribute) in &array.attributes {
            variable.put_attribute(name, value_of(attribute))?;
        }
    }
    file.close()
}

fn value_of(attribute: &Attribute) -> AttributeValue {
    match attribute {
        Attribute::Text(text) => text.as_str().into(),
        Attribute::Number(it @ Scalar { ty, .. }) => match ty {
            Type::F64 => it.as_f64().into(),
            Type::I64 => it.as_i64().into(),
            Type::I32 => (it.as_i64() as i32).into(),
            Type::U8 => (it.as_i64() as u8).into(),
            _ => (it.as_f64() as f32).into(),
        },
        Attribute::List(all) if all[0].ty.is_real() => {
            all.iter().map(|it| it.as_f64()).collect_vec().into()
        }
        Attribute::List(all) => all.iter().map(|it| it.as_i64()).collect_vec().into(),
    }
}

fn given(variable: &Variable, name: &str) -> Option<Given> {
    macro_rules! numbers {
        ($($one:ident $many:ident),*) => {
            match variable.attribute_value(name)?.ok()? {
                AttributeValue::Str(text) => Given::Text(text),
                AttributeValue::Strs(texts) => Given::Text(texts.concat()),
                AttributeValue::Float(it) => Given::Singles(vec![it.into()]),
                AttributeValue::Floats(all) => Given::Singles(all.into_iter().map_into().collect()),
                AttributeValue::Double(it) => Given::Doubles(vec![it]),
                AttributeValue::Doubles(all) => Given::Doubles(all),
                $(AttributeValue::$one(it) => Given::Doubles(vec![it as f64]),
                AttributeValue::$many(all) => Given::Doubles(all.into_iter().map(|it| it as f64).collect()),)*
            }
        };
    }
    Some(
        numbers!(Uchar Uchars, Schar Schars, Ushort Ushorts, Short Shorts, Uint Uints, Int Ints, Ulonglong Ulonglongs, Longlong Longlongs),
    )
}

fn list(group: &Group, folder: &str, names: &mut Vec<String>) {
    names.extend(group.variables().map(|it| format!("{folder}{}", it.name())));
    group.groups().for_each(|inner| list(&inner, &format!("{folder}{}/", inner.name()), names));
}

/// Beyond the end of a classic file the library reads zeros. From memory it refuses to.
fn is_whole(path: &Path) -> io::Result<bool> {
    // SAFETY: it is only read, and only for a moment.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
    // That also refuses some whole files, whose header is nearly all of them.
    let Ok(file) = netcdf::open_mem(None, &bytes) else { return Ok(true) };
    let has_end = |variable: Variable| {
        let last = variable
            .dimensions()
            .iter()
            .map(|it| it.len().checked_sub(1))
            .collect::<Option<Vec<_>>>();
        last.is_none_or(|last| variable.get_raw_values(last).is_ok())
    };
    Ok(file.variables().all(has_end))
}
