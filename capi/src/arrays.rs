//! Fields and buffers: their blocks, views, copies, and the host's own arrays.

use std::ffi::{c_char, c_int, c_void};

use stencilc::{ElementType, RawArray, Simulation};

use crate::boundary::{Outcome, items, live, status, text};
use crate::setup::stencilc_sim;

/// The types of elements.
pub const STENCILC_F64: i32 = 1;
pub const STENCILC_F32: i32 = 2;
pub const STENCILC_F16: i32 = 3;
pub const STENCILC_BF16: i32 = 4;
pub const STENCILC_I64: i32 = 5;
pub const STENCILC_I32: i32 = 6;
pub const STENCILC_U8: i32 = 7;

/// Eight of a grid, and the components.
pub const STENCILC_MAX_AXES: usize = 9;

const TYPES: [(i32, ElementType); 7] = [
    (STENCILC_F64, ElementType::F64),
    (STENCILC_F32, ElementType::F32),
    (STENCILC_F16, ElementType::F16),
    (STENCILC_BF16, ElementType::BF16),
    (STENCILC_I64, ElementType::I64),
    (STENCILC_I32, ElementType::I32),
    (STENCILC_U8, ElementType::U8),
];

/// A field or a buffer. The axes are the grid's, in its order, and then the components.
#[repr(C)]
pub struct stencilc_block {
    pub element: i32,
    pub axes: i32,
    /// Of the whole array.
    pub extents: [i64; STENCILC_MAX_AXES],
    /// This rank has the cells from lo up to hi, which is left out.
    pub lo: [i64; STENCILC_MAX_AXES],
    pub hi: [i64; STENCILC_MAX_AXES],
}

/// An array in memory.
#[repr(C)]
pub struct stencilc_array {
    pub data: *mut c_void,
    pub element: i32,
    pub axes: i32,
    pub shape: [i64; STENCILC_MAX_AXES],
    /// In elements.
    pub strides: [i64; STENCILC_MAX_AXES],
    pub is_on_gpu: bool,
}

fn code_of(element: ElementType) -> i32 {
    TYPES.iter().find(|it| it.1 == element).map_or(0, |it| it.0)
}

fn listed(
    name: &str,
    numbers: impl ExactSizeIterator<Item = i64>,
) -> Outcome<[i64; STENCILC_MAX_AXES]> {
    if numbers.len() > STENCILC_MAX_AXES {
        return Err(format!("`{name}` has more than {STENCILC_MAX_AXES} axes").into());
    }
    let mut list = [0; _];
    list.iter_mut().zip(numbers).for_each(|(place, number)| *place = number);
    Ok(list)
}

unsafe fn with(
    sim: *mut stencilc_sim,
    name: *const c_char,
    work: impl FnOnce(&mut Simulation, &str) -> Outcome,
) -> c_int {
    status(|| unsafe {
        work(&mut live(sim, "the simulation")?.simulation, text(name, "the name")?)
    })
}

/// Of the field's type, and of the shape of its block or of all of it.
unsafe fn shaped(
    simulation: &Simulation,
    name: &str,
    data: *const c_void,
    strides: *const i64,
    is_whole: bool,
) -> Outcome<RawArray> {
    let info = simulation.array(name)?;
    let block: Vec<_> = info.ranges.iter().map(|it| (it.end - it.start) as usize).collect();
    let mut array = RawArray::new(
        data.cast_mut().cast(),
        info.element,
        if is_whole { &info.shape } else { &block },
    );
    if !strides.is_null() {
        array.strides = unsafe { items(strides, info.shape.len(), "the strides") }?
            .iter()
            .map(|&it| it as isize)
            .collect();
    }
    Ok(array)
}

/// Tells the type and shape of a field or a buffer, and which part of it this rank has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_ranges(
    sim: *mut stencilc_sim,
    name: *const c_char,
    block: *mut stencilc_block,
) -> c_int {
    let tell = |simulation: &mut Simulation, name: &str| {
        let info = simulation.array(name)?;
        *unsafe { live(block, "the place for the block") }? = stencilc_block {
            element: code_of(info.element),
            axes: info.shape.len() as i32,
            extents: listed(name, info.shape.iter().map(|&it| it as i64))?,
            lo: listed(name, info.ranges.iter().map(|it| it.start))?,
            hi: listed(name, info.ranges.iter().map(|it| it.end))?,
        };
        Ok(())
    };
    unsafe { with(sim, name, tell) }
}

/// Shows this rank's block where it lies, until the next call. Writes through it count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_view(
    sim: *mut stencilc_sim,
    name: *const c_char,
    view: *mut stencilc_array,
) -> c_int {
    let show = |simulation: &mut Simulation, name: &str| {
        let shared = simulation.share(name)?;
        let array = shared.raw();
        *unsafe { live(view, "the place for the view") }? = stencilc_array {
            data: array.address.cast(),
            element: code_of(array.element),
            axes: array.shape.len() as i32,
            shape: listed(name, array.shape.iter().map(|&it| it as i64))?,
            strides: listed(name, array.strides.iter().map(|&it| it as i64))?,
            is_on_gpu: array.is_on_gpu,
        };
        Ok(())
    };
    unsafe { with(sim, name, show) }
}

/// Copies this rank's block into an array of its type and shape in the host's memory. Here and below,
/// strides are in elements, and NULL means a row-major array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_read(
    sim: *mut stencilc_sim,
    name: *const c_char,
    data: *mut c_void,
    strides: *const i64,
) -> c_int {
    unsafe {
        with(sim, name, |it, name| Ok(it.read_raw(name, &shaped(it, name, data, strides, false)?)?))
    }
}

/// Replaces this rank's block by such an array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_write(
    sim: *mut stencilc_sim,
    name: *const c_char,
    data: *const c_void,
    strides: *const i64,
) -> c_int {
    unsafe {
        with(
            sim,
            name,
            |it, name| Ok(it.write_raw(name, &shaped(it, name, data, strides, false)?)?),
        )
    }
}

/// Collective. Copies a whole field to every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_gather(
    sim: *mut stencilc_sim,
    name: *const c_char,
    data: *mut c_void,
    strides: *const i64,
) -> c_int {
    unsafe {
        with(
            sim,
            name,
            |it, name| Ok(it.gather_raw(name, &shaped(it, name, data, strides, true)?)?),
        )
    }
}

/// Puts this rank's block of a field in such an array. Each call sees what it holds, and leaves its
/// result there. It must last until the field is bound anew or unbound, or the simulation is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_bind(
    sim: *mut stencilc_sim,
    name: *const c_char,
    data: *mut c_void,
    strides: *const i64,
) -> c_int {
    unsafe {
        with(sim, name, |it, name| Ok(it.bind(name, shaped(it, name, data, strides, false)?)?))
    }
}

unsafe fn described(array: *const stencilc_array, name: &str) -> Outcome<RawArray> {
    let given = unsafe { array.as_ref() }.ok_or("the array is NULL")?;
    let element = TYPES.iter().find(|it| it.0 == given.element);
    let element =
        element.ok_or_else(|| format!("the array for `{name}` has no type of the language"))?;
    let shape = given.shape.get(..given.axes as usize).ok_or("the array has too many axes")?;
    let shape = shape.iter().map(|&it| it.max(0) as usize).collect::<Vec<_>>();
    let mut raw = RawArray::new(given.data.cast(), element.1, &shape);
    raw.strides = given.strides[..shape.len()].iter().map(|&it| it as isize).collect();
    raw.is_on_gpu = given.is_on_gpu;
    Ok(raw)
}

/// Like stencilc_bind, but it checks the array's type and shape, and takes one on the GPU too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_bind_array(
    sim: *mut stencilc_sim,
    name: *const c_char,
    array: *const stencilc_array,
) -> c_int {
    unsafe { with(sim, name, |it, name| Ok(it.bind(name, described(array, name)?)?)) }
}

/// Likewise for stencilc_read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_read_array(
    sim: *mut stencilc_sim,
    name: *const c_char,
    array: *const stencilc_array,
) -> c_int {
    unsafe { with(sim, name, |it, name| Ok(it.read_raw(name, &described(array, name)?)?)) }
}

/// Likewise for stencilc_write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_write_array(
    sim: *mut stencilc_sim,
    name: *const c_char,
    array: *const stencilc_array,
) -> c_int {
    unsafe { with(sim, name, |it, name| Ok(it.write_raw(name, &described(array, name)?)?)) }
}

/// Like stencilc_gather, but it checks the array's type and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_gather_array(
    sim: *mut stencilc_sim,
    name: *const c_char,
    array: *const stencilc_array,
) -> c_int {
    unsafe { with(sim, name, |it, name| Ok(it.gather_raw(name, &described(array, name)?)?)) }
}

/// Gives a field its own memory again, with the values of the array that was bound.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_unbind(sim: *mut stencilc_sim, name: *const c_char) -> c_int {
    unsafe { with(sim, name, |simulation, name| Ok(simulation.unbind(name)?)) }
}
