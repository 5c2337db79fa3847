//! Arrays by their addresses, for hosts that know types only as they run, and for a GPU's memory.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use itertools::Itertools;
use stencilc_plan::{Diagnostic, FieldId, LoadTarget, Machine, Ranks, Result};
use stencilc_runtime::device::Memory;
use stencilc_runtime::{Direction, Strided};

use super::part::{Located, locate};
use super::{ElementType, Error, Part, Simulation};

/// Where the elements of an array lie.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawArray {
    /// That of the element whose indices are all 0.
    pub address: *mut u8,
    /// The type of each.
    pub element: ElementType,
    /// With a field's components last.
    pub shape: Vec<usize>,
    /// In elements.
    pub strides: Vec<isize>,
    /// Whether the address is in the memory of the simulation's GPU.
    pub is_on_gpu: bool,
}

impl RawArray {
    /// A row-major array in the host's memory. Set the fields for any other.
    pub fn new(address: *mut u8, element: ElementType, shape: &[usize]) -> Self {
        let strides = (1..=shape.len())
            .map(|next| shape[next..].iter().fold(1_isize, |a, &b| a.wrapping_mul(b as isize)));
        Self {
            address,
            element,
            shape: shape.to_vec(),
            strides: strides.collect(),
            is_on_gpu: false,
        }
    }

    fn bytes(&self) -> Range<i128> {
        let reaches = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(&cells, &stride)| (cells as i128 - 1) * stride as i128);
        let (below, above): (Vec<_>, Vec<_>) = reaches.partition(|&reach| reach < 0);
        let at = |elements: i128| {
            self.address as usize as i128 + elements * self.element.bytes() as i128
        };
        at(below.iter().sum())..at(above.iter().sum::<i128>() + 1)
    }

    pub(super) fn may_overlap(&self, other: &Self) -> bool {
        let (own, other) = (self.bytes(), other.bytes());
        own.start < other.end && other.start < own.end
    }

    /// Whether each stride clears all that the shorter ones reach.
    fn has_distinct_elements(&self) -> bool {
        let axes = self
            .strides
            .iter()
            .map(|it| it.unsigned_abs() as u128)
            .zip(&self.shape)
            .filter(|it| *it.1 > 1);
        axes.sorted()
            .try_fold(0, |reach, (stride, &cells)| {
                (stride > reach).then(|| reach + stride * (cells as u128 - 1))
            })
            .is_some()
    }

    /// # Safety
    /// Both are valid arrays of one type and shape in the host's memory.
    unsafe fn copy_to(&self, to: &Self) {
        let size = self.element.bytes();
        let is_dense = self.strides.last() == Some(&1) && to.strides.last() == Some(&1);
        let (outer, run) = self.shape.split_at(self.shape.len() - usize::from(is_dense));
        for index in ndarray::indices(outer) {
            let at = |array: &Self| {
                let elements: isize =
                    (0..outer.len()).map(|axis| index[axis] as isize * array.strides[axis]).sum();
                array.address.wrapping_offset(elements * size as isize)
            };
            // SAFETY: passed on to the caller.
            unsafe { std::ptr::copy(at(self), at(to), size * run.iter().product::<usize>()) };
        }
    }
}

/// A rank's block where it lies. The memory lives as long as this does, even beyond the simulation, but
/// after the next call the field may be elsewhere.
pub struct SharedArray {
    array: RawArray,
    gpu: Option<usize>,
    _memory: Arc<Guarded<Arc<Memory>>>,
}

// SAFETY: it gives out only numbers, and the memory is dropped under a lock.
unsafe impl Send for SharedArray {}
// SAFETY: as above.
unsafe impl Sync for SharedArray {}

impl SharedArray {
    /// Where it lies.
    pub fn raw(&self) -> &RawArray {
        &self.array
    }

    /// The driver's number for the GPU that holds it, if one does.
    pub fn gpu(&self) -> Option<usize> {
        self.gpu
    }
}

/// A GPU's allocations count their references to its context, and hosts drop them on any thread.
pub(super) static RELEASING: Mutex<()> = Mutex::new(());

/// Is dropped under that lock.
pub(super) struct Guarded<T>(pub Option<T>);

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        if self.0.is_some() {
            let _alone = RELEASING.lock().unwrap_or_else(PoisonError::into_inner);
            self.0 = None;
        }
    }
}

/// The arrays that a host may write through at any time.
#[derive(Default)]
pub(super) struct Sharers {
    alive: Vec<(FieldId, Weak<Guarded<Arc<Memory>>>)>,
    has_given: bool,
}

impl Sharers {
    pub fn fields(&mut self) -> impl Iterator<Item = FieldId> {
        self.alive.retain(|it| it.1.strong_count() > 0);
        self.alive.iter().map(|it| it.0)
    }

    pub fn have_been_given_any(&self) -> bool {
        self.has_given
    }
}

/// # Arrays by their addresses
///
/// A GPU is idle between calls, and a call first waits for all work in its primary context. So arrays on
/// it need no events or streams.
impl Simulation {
    /// A part where it lies, on any device. Writes through it count. It fails for a part that spans several tiles.
    pub fn share<'a>(&mut self, part: impl Into<Part<'a>>) -> Result<SharedArray, Error> {
        let part = self.locate(part.into())?;
        let found = self
            .running
            .with_instance(|it| Ok((it.memory(part.target), it.device().gpu_ordinal())));
        let (memory, gpu) = found.map_err(Error::of)?;
        let bound = if let LoadTarget::Field(field) = part.target {
            self.bindings.array(field)
        } else {
            None
        };
        let array = match (bound, &part.strided) {
            (Some(array), _) if array.shape == part.shape() => array.clone(),
            (Some(_), _) => {
                return Err(Error::saying(format!(
                    "`{}` is bound, and so shared only as a whole block",
                    part.name
                )));
            }
            (None, Some((first, strides))) => RawArray {
                strides: strides.iter().map(|&it| it as isize).collect(),
                is_on_gpu: gpu.is_some(),
                ..part.dense((memory.address() as usize + first * part.element.bytes()) as *mut u8)
            },
            (None, None) => {
                let refusal = Diagnostic::error(format!(
                    "`{}` lies in tiles, which no strides describe",
                    part.name
                ));
                return Err(Error::of(
                    refusal.help("take a copy of it, or give it a layout without `tile`"),
                ));
            }
        };
        #[expect(clippy::arc_with_non_send_sync, reason = "`SharedArray` is")]
        let memory = Arc::new(Guarded(Some(memory)));
        if let LoadTarget::Field(field) = part.target {
            self.sharers.fields().for_each(drop);
            self.sharers.alive.push((field, Arc::downgrade(&memory)));
        }
        self.sharers.has_given = true;
        self.note_write(&part);
        Ok(SharedArray { gpu: gpu.filter(|_| array.is_on_gpu), array, _memory: memory })
    }

    /// Copies a part into an array of its type and shape.
    ///
    /// # Safety
    /// The array is valid, and nothing else uses it meanwhile.
    pub unsafe fn read_raw<'a>(
        &self,
        part: impl Into<Part<'a>>,
        to: &RawArray,
    ) -> Result<(), Error> {
        let part = self.locate(part.into())?;
        self.check_array(&part, to, Direction::OutOfField).map_err(Error::of)?;
        self.synchronise(part.target, Direction::IntoField).map_err(Error::of)?;
        // SAFETY: passed on to the caller.
        unsafe { self.copy(&part, to, Direction::OutOfField) }.map_err(Error::of)
    }

    /// Replaces a part by an array of its type and shape. A stride of 0 repeats an element.
    ///
    /// # Safety
    /// The array is valid and no view of the part, and nothing writes it meanwhile.
    pub unsafe fn write_raw<'a>(
        &mut self,
        part: impl Into<Part<'a>>,
        from: &RawArray,
    ) -> Result<(), Error> {
        let part = self.locate(part.into())?;
        self.check_array(&part, from, Direction::IntoField).map_err(Error::of)?;
        // SAFETY: passed on to the caller.
        self.changing(&part, |this| unsafe { this.copy(&part, from, Direction::IntoField) })
            .map_err(Error::of)
    }

    /// Collective. Copies a whole field to every rank, or gives each its own buffer.
    ///
    /// # Safety
    /// As for [`read_raw`](Self::read_raw).
    pub unsafe fn gather_raw(&mut self, name: &str, to: &RawArray) -> Result<(), Error> {
        let (info, part) = (self.array(name)?, self.locate(name.into())?);
        if self.ranks() == 1 || info.axes.is_none() {
            // SAFETY: passed on to the caller.
            return unsafe { self.read_raw(name, to) };
        }
        let whole = Located {
            ranges: info.shape.iter().map(|&cells| 0..cells as i64).collect(),
            ..self.locate(name.into())?
        };
        self.check_array(&whole, to, Direction::OutOfField).map_err(Error::of)?;
        if to.is_on_gpu {
            return Err(Error::saying("a whole field is gathered in the host's memory only"));
        }
        self.together(|this| {
            this.agree(|_| format!("the whole of `{name}`"), false)?;
            this.synchronise(part.target, Direction::IntoField)?;
            let mut own = vec![0; part.bytes()];
            this.running.with_instance(|instance| read_dense(instance, &part, &mut own))?;
            for (rank, mut dense) in this.world().all_gather(&own)?.into_iter().enumerate() {
                let block = locate(name.into(), this.code().plan(), rank)?;
                let first: isize = block
                    .ranges
                    .iter()
                    .zip(&to.strides)
                    .map(|(cells, stride)| cells.start as isize * stride)
                    .sum();
                let address = to.address.wrapping_offset(first * to.element.bytes() as isize);
                // SAFETY: the block is a part of the array.
                unsafe {
                    block.dense(dense.as_mut_ptr()).copy_to(&RawArray { address, ..to.clone() })
                };
            }
            Ok(())
        })
    }

    pub(super) fn is_on_gpu(&self) -> bool {
        self.running.with_instance(|it| Ok(it.device().gpu_capability().is_some())).unwrap_or(false)
    }

    pub(super) fn check_array(
        &self,
        part: &Located,
        array: &RawArray,
        direction: Direction,
    ) -> Result<()> {
        let (name, own, shape) = (part.name, part.element, part.shape());
        let is_field = matches!(part.target, LoadTarget::Field(_));
        Err(Diagnostic::error(if array.element.own() != own {
            format!("`{name}` holds {own}, not {}", array.element)
        } else if array.shape != shape || array.strides.len() != shape.len() {
            format!("`{name}` has the shape {shape:?} here, but is given {:?}", array.shape)
        } else if array.address.is_null() || !(array.address as usize).is_multiple_of(own.bytes()) {
            format!(
                "the array for `{name}` does not lie at a multiple of {} bytes, other than 0",
                own.bytes()
            )
        } else if array.bytes().start < 0 || array.bytes().end > isize::MAX as i128 {
            format!("the strides {:?} for `{name}` lead out of memory", array.strides)
        } else if direction == Direction::OutOfField && !array.has_distinct_elements() {
            format!(
                "with the strides {:?}, elements of the array for `{name}` overlap",
                array.strides
            )
        } else if array.is_on_gpu && !(is_field && self.is_on_gpu()) {
            format!(
                "the array for `{name}` is on a GPU, which serves only for a field of a simulation on it"
            )
        } else {
            return Ok(());
        }))
    }

    /// # Safety
    /// The array is valid, and has been checked.
    pub(super) unsafe fn copy(
        &self,
        part: &Located,
        array: &RawArray,
        direction: Direction,
    ) -> Result<()> {
        let is_reached = array.is_on_gpu == self.is_on_gpu();
        self.running.with_instance(|instance| {
            if array.is_on_gpu || self.sharers.has_given {
                instance.device().await_host()?;
                instance.forget_copies();
            }
            if let (LoadTarget::Field(field), true) = (part.target, is_reached) {
                let mut bytes =
                    array.strides.iter().map(|&it| it as i64 * array.element.bytes() as i64);
                let mut strides = [0; _];
                self.program().fields[field.0]
                    .space
                    .axes()
                    .zip(&mut bytes)
                    .for_each(|(axis, it)| strides[axis] = it);
                let array = Strided {
                    address: array.address as u64,
                    strides,
                    component_stride: bytes.next().unwrap_or(0),
                };
                // SAFETY: passed on to the caller.
                return unsafe { instance.copy_cells(field, &part.cells, array, direction) };
            }
            let is_dense = array.strides == part.dense(array.address).strides;
            let mut staged = vec![0; if is_dense { 0 } else { part.bytes() }];
            let dense = part.dense(if is_dense { array.address } else { staged.as_mut_ptr() });
            // SAFETY: the caller vouches for the array, and the staged one has room.
            let dense = unsafe {
                if direction == Direction::OutOfField {
                    read_dense(
                        instance,
                        part,
                        std::slice::from_raw_parts_mut(dense.address, part.bytes()),
                    )?;
                    (!is_dense).then(|| dense.copy_to(array));
                    return Ok(());
                }
                (!is_dense).then(|| array.copy_to(&dense));
                std::slice::from_raw_parts(dense.address, part.bytes())
            };
            match part.target {
                LoadTarget::Field(field) => instance.write_field(field, &part.cells, dense),
                LoadTarget::Buffer(buffer) => instance.write_buffer(buffer, 0, dense),
            }
        })
    }
}

fn read_dense(machine: &mut dyn Machine, part: &Located, dense: &mut [u8]) -> Result<()> {
    match part.target {
        LoadTarget::Field(field) => machine.read_field(field, &part.cells, dense),
        LoadTarget::Buffer(buffer) => machine.read_buffer(buffer, 0, dense),
    }
}
