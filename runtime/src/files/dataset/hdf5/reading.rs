//! Finds an array in an HDF5 file, with the names of its dimensions.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;

use hdf5::datatype::ByteOrder;
use hdf5::sync::sync;
use hdf5::types::{FixedAscii, TypeDescriptor, VarLenAscii, VarLenUnicode};
use hdf5::{Dataset, File, Group, LinkType};
use hdf5_sys::h5i::{H5Iget_name, hid_t};

use super::{damaged, read};
use crate::files::convert::Dtype;
use crate::files::dataset::packing::{Given, Packing};
use crate::files::dataset::{Opened, Slab, Stored};

/// A group may hold itself, so a listing ends here.
const MOST_GROUPS: usize = 1000;
type Name = [u8; 1024];
type Visitor = unsafe extern "C" fn(hid_t, c_uint, hid_t, *mut c_void) -> c_int;

unsafe extern "C" {
    fn H5DSget_label(array: hid_t, axis: c_uint, label: *mut c_char, size: usize) -> isize;
    fn H5DSiterate_scales(
        array: hid_t,
        axis: c_uint,
        first: *mut c_int,
        visit: Visitor,
        data: *mut c_void,
    ) -> c_int;
}

pub fn open(path: &Path, name: &str) -> hdf5::Result<Opened> {
    let file = File::open(path)?;
    let Ok(array) = file.dataset(name) else { return Ok(Opened::Missing(list(&file))) };
    let ty = array.dtype()?;
    let letter = match ty.to_descriptor() {
        _ if array.space()?.is_null() => return Ok(Opened::NoNumbers),
        Ok(TypeDescriptor::Float(_)) => 'f',
        Ok(TypeDescriptor::Integer(_)) => 'i',
        Ok(TypeDescriptor::Unsigned(_)) => 'u',
        Ok(TypeDescriptor::Boolean) => 'b',
        _ => return Ok(Opened::NoNumbers),
    };
    let Some(mut dtype) = Dtype::sized(letter, ty.size(), ty.byte_order() == ByteOrder::BigEndian)
    else {
        return Ok(Opened::NoNumbers);
    };
    let wide = |extents: Vec<usize>| extents.into_iter().map(|it| it as u64).collect();
    Ok(Opened::Array(Stored {
        packing: Packing::new(&mut dtype, |name| given(&array, name)),
        dtype,
        shape: wide(array.shape()),
        dimensions: (0..array.ndim()).map(|axis| dimension(&array, axis as c_uint)).collect(),
        chunk: array.chunk().map(wide),
        read: Box::new(move |slab: &Slab, raw: &mut Vec<u8>| {
            read(&array, slab, raw).map_err(damaged)
        }),
    }))
}

/// An axis's label, or else the name of its scale.
fn dimension(array: &Dataset, axis: c_uint) -> String {
    unsafe extern "C" fn note(_: hid_t, _: c_uint, scale: hid_t, name: *mut c_void) -> c_int {
        // SAFETY: the data is a `Name`.
        unsafe { H5Iget_name(scale, name.cast(), size_of::<Name>()) };
        1
    }
    let mut name: Name = [0; _];
    // SAFETY: the array is open, and both write at most a `Name`.
    sync(|| unsafe {
        if H5DSget_label(array.id(), axis, name.as_mut_ptr().cast(), name.len()) <= 0 {
            H5DSiterate_scales(
                array.id(),
                axis,
                std::ptr::null_mut(),
                note,
                name.as_mut_ptr().cast(),
            );
        }
    });
    String::from_utf8_lossy(&name)
        .trim_end_matches('\0')
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .into()
}

fn given(array: &Dataset, name: &str) -> Option<Given> {
    let attribute = array.attr(name).ok()?;
    let ty = attribute.dtype().ok()?;
    Some(match ty.to_descriptor().ok()? {
        TypeDescriptor::VarLenUnicode => {
            Given::Text(attribute.read_raw::<VarLenUnicode>().ok()?.first()?.to_string())
        }
        TypeDescriptor::VarLenAscii => {
            Given::Text(attribute.read_raw::<VarLenAscii>().ok()?.first()?.to_string())
        }
        TypeDescriptor::FixedAscii(_) => {
            Given::Text(attribute.read_raw::<FixedAscii<8>>().ok()?.first()?.to_string())
        }
        TypeDescriptor::Float(_) if ty.size() == 4 => Given::Singles(attribute.read_raw().ok()?),
        _ => Given::Doubles(attribute.read_raw().ok()?),
    })
}

fn list(root: &Group) -> Vec<String> {
    let (mut names, mut groups) = (Vec::new(), vec![String::new()]);
    for _ in 0..MOST_GROUPS {
        let Some(folder) = groups.pop() else { break };
        for member in
            root.group(&format!("/{folder}")).and_then(|it| it.member_names()).unwrap_or_default()
        {
            let name = format!("{folder}{member}");
            match root.link_info(&name).map(|it| it.link_type) {
                Ok(LinkType::Hard) if root.group(&name).is_ok() => groups.push(name + "/"),
                _ => names.push(name),
            }
        }
    }
    names
}
