//! Writes HDF5. Coordinates are dimension scales, as h5py and NetCDF have them.

mod driver;
mod reading;

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_uint};
use std::io;
use std::path::Path;
use std::rc::Rc;

use hdf5::dataset::FillTime;
use hdf5::sync::sync;
use hdf5::types::{FloatSize, IntSize, TypeDescriptor, VarLenUnicode};
use hdf5::{
    Dataset, Dataspace, Extent, Extents, File, Hyperslab, Selection, SimpleExtents, SliceOrIndex,
    h5check,
};
use hdf5_sys::h5d::{H5Dread, H5Dwrite};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use itertools::Itertools;
use stencilc_plan::{Attribute, Type};

use self::driver::Transaction;
use super::schema::{Array, Schema};
use super::{Edit, Library, Mark, Opened, Slab};
use crate::files::Wanted;

/// Smaller records share a chunk.
const SMALL_CHUNK_BYTES: u64 = 4096;

unsafe extern "C" {
    fn H5DSset_scale(scale: hid_t, name: *const c_char) -> c_int;
    fn H5DSattach_scale(array: hid_t, scale: hid_t, axis: c_uint) -> c_int;
    fn H5DSset_label(array: hid_t, axis: c_uint, label: *const c_char) -> c_int;
}

pub struct Hdf5;

impl Library for Hdf5 {
    fn open(&self, path: &Path, wanted: &Wanted) -> io::Result<Opened> {
        reading::open(path, wanted.name()).map_err(damaged)
    }

    fn create(&self, draft: &Path, schema: &Schema) -> io::Result<()> {
        let change = Change::begin(draft, None)?;
        lay_out(&change.file, schema).map_err(io::Error::other)?;
        Box::new(change).commit().map(drop)
    }

    fn edit(
        &self,
        path: &Path,
        growing: &[&str],
        records: u64,
        back_to: Option<&Mark>,
    ) -> io::Result<Box<dyn Edit>> {
        let change = Change::begin(path, back_to)?;
        // A mark has its own count of records.
        for name in growing.iter().filter(|_| back_to.is_none()) {
            let array = change.file.dataset(name).map_err(damaged)?;
            let shape = [records as usize].into_iter().chain(array.shape().into_iter().skip(1));
            array.resize(shape.collect_vec()).map_err(damaged)?;
        }
        Ok(Box::new(change))
    }
}

fn damaged(cause: hdf5::Error) -> io::Error {
    io::Error::other(format!("it is cut off, damaged or no HDF5 file ({cause})"))
}

struct Change {
    file: File,
    transaction: Rc<RefCell<Transaction>>,
}

impl Change {
    fn begin(path: &Path, back_to: Option<&Mark>) -> io::Result<Self> {
        let transaction = Transaction::begin(path, back_to)?;
        Ok(Self { file: driver::open(&transaction).map_err(damaged)?, transaction })
    }
}

impl Edit for Change {
    fn read(&mut self, array: &str, slab: &Slab, dense: &mut Vec<u8>) -> io::Result<()> {
        self.file.dataset(array).and_then(|array| read(&array, slab, dense)).map_err(damaged)
    }

    fn write(&mut self, array: &str, slab: &Slab, dense: &[u8]) -> io::Result<()> {
        let write = |array: Dataset| {
            let (ty, (own, within)) = (array.dtype()?, spaces(&array, slab)?);
            if own.size() * ty.size() != dense.len() {
                return Err("an array has another type".into());
            }
            let _alone = hdf5_sys::LOCK.lock();
            // SAFETY: there are as many bytes as the slab takes.
            h5check(unsafe {
                H5Dwrite(
                    array.id(),
                    ty.id(),
                    own.id(),
                    within.id(),
                    H5P_DEFAULT,
                    dense.as_ptr().cast(),
                )
            })
        };
        let written = self.file.dataset(array).and_then(write);
        self.transaction.borrow_mut().check().and(written.map(drop).map_err(damaged))
    }

    fn commit(self: Box<Self>) -> io::Result<Mark> {
        let closed = self.file.close();
        let mut transaction = self.transaction.borrow_mut();
        transaction.check().and(closed.map_err(damaged))?;
        transaction.commit()
    }
}

/// In the file's own type and byte order.
fn read(array: &Dataset, slab: &Slab, raw: &mut Vec<u8>) -> hdf5::Result<()> {
    let (ty, (own, within)) = (array.dtype()?, spaces(array, slab)?);
    raw.resize(own.size() * ty.size(), 0);
    let _alone = hdf5_sys::LOCK.lock();
    // SAFETY: there is room for the slab.
    h5check(unsafe {
        H5Dread(array.id(), ty.id(), own.id(), within.id(), H5P_DEFAULT, raw.as_mut_ptr().cast())
    })
    .map(drop)
}

/// That of a slab by itself, and its place in the array.
fn spaces(array: &Dataset, slab: &Slab) -> hdf5::Result<(Dataspace, Dataspace)> {
    let ranges = slab.iter().map(|it| it.start as usize..it.end as usize);
    let own = Dataspace::try_new(ranges.clone().map(|it| it.len()).collect_vec())?;
    let place = Hyperslab::from(ranges.map(SliceOrIndex::from).collect_vec());
    Ok((own, array.space()?.select(if slab.is_empty() { Selection::All } else { place.into() })?))
}

/// Of an array that grows.
pub fn chunk_of(array: &Array) -> Vec<usize> {
    let mut chunk = array.chunk();
    chunk[0] = (SMALL_CHUNK_BYTES / array.data.bytes()).max(1);
    chunk.into_iter().map(|it| it as usize).collect()
}

fn lay_out(file: &File, schema: &Schema) -> hdf5::Result<()> {
    let mut made = Vec::new();
    for array in &schema.arrays {
        let extent = |&index: &usize| {
            schema.dimensions[index]
                .length
                .map_or(Extent::resizable(0), |it| Extent::fixed(it as usize))
        };
        let extents = array.dimensions.iter().map(extent).collect_vec();
        let extents = if extents.is_empty() {
            Extents::Scalar
        } else {
            SimpleExtents::from_vec(extents).into()
        };
        let builder = file.new_dataset_builder().obj_track_times(false).fill_time(FillTime::Never);
        let builder = if array.grows { builder.chunk(chunk_of(array)) } else { builder.no_chunk() };
        let dataset = builder
            .empty_as(descriptor(array.element()))
            .shape(extents)
            .create(array.name.as_str())?;
        array.attributes.iter().try_for_each(|(name, value)| attach(&dataset, name, value))?;
        made.push(dataset);
    }
    let scale = |name: &str| {
        schema.arrays.iter().position(|it| it.name == name && schema.names_of(it).eq([name]))
    };
    let text = |name: &str| CString::new(name).map_err(|_| "a name has a zero byte");
    sync(|| {
        for (name, index) in
            schema.dimensions.iter().filter_map(|it| Some((&it.name, scale(&it.name)?)))
        {
            // SAFETY: the array is open, and the name ends in a zero.
            h5check(unsafe { H5DSset_scale(made[index].id(), text(name)?.as_ptr()) })?;
        }
        for (index, array) in schema.arrays.iter().enumerate() {
            for (axis, name) in schema.names_of(array).enumerate() {
                // SAFETY: as above.
                unsafe {
                    h5check(H5DSset_label(made[index].id(), axis as c_uint, text(name)?.as_ptr()))?;
                    if let Some(scale) = scale(name).filter(|&it| it != index) {
                        h5check(H5DSattach_scale(
                            made[index].id(),
                            made[scale].id(),
                            axis as c_uint,
                        ))?;
                    }
                }
            }
        }
        Ok(())
    })
}

fn descriptor(element: Type) -> TypeDescriptor {
    match element {
        Type::F64 => TypeDescriptor::Float(FloatSize::U8),
        Type::F32 | Type::BF16 => TypeDescriptor::Float(FloatSize::U4),
        Type::F16 => TypeDescriptor::Float(FloatSize::U2),
        Type::I64 => TypeDescriptor::Integer(IntSize::U8),
        Type::I32 => TypeDescriptor::Integer(IntSize::U4),
        Type::U8 | Type::Bool => TypeDescriptor::Unsigned(IntSize::U1),
    }
}

fn attach(array: &Dataset, name: &str, attribute: &Attribute) -> hdf5::Result<()> {
    let (numbers, extents) = match attribute {
        Attribute::Text(text) => {
            let text: VarLenUnicode = text.parse().map_err(|_| "an attribute has a zero byte")?;
            return array.new_attr::<VarLenUnicode>().create(name)?.write_scalar(&text);
        }
        Attribute::Number(number) => (std::slice::from_ref(number), Extents::Scalar),
        Attribute::List(numbers) => (&numbers[..], numbers.len().into()),
    };
    let attribute =
        array.new_attr_builder().empty_as(descriptor(numbers[0].ty)).shape(extents).create(name)?;
    match numbers[0].ty.is_real() {
        true => attribute.write_raw(&numbers.iter().map(|it| it.as_f64()).collect_vec()),
        false => attribute.write_raw(&numbers.iter().map(|it| it.as_i64()).collect_vec()),
    }
}
