//! Puts fields in a host's own arrays. Kernels work on such an array itself if the plan has its
//! storage. Otherwise a call copies in what it uses, and copies out what it changes.
//!
//! Invariant: between two calls the array holds the field's values.

use std::cmp::Reverse;

use itertools::Itertools;
use stencilc_plan::{AxisMap, FieldId, LoadTarget, ProcId, Result, Storage, Use};
use stencilc_runtime::Direction;

use super::part::{Located, locate};
use super::{Error, RawArray, Simulation};

#[derive(Default)]
pub(super) struct Bindings {
    bound: Vec<Binding>,
    /// Whether any has changed since the last call.
    are_new: bool,
    /// The layouts for which the plan was made.
    planned: Vec<(FieldId, Layout)>,
    /// By entry point, what it does with each field.
    uses: Vec<Option<Vec<Use>>>,
}

struct Binding {
    field: FieldId,
    array: RawArray,
    layout: Layout,
    is_lent: bool,
}

/// As in the compiler's `HostArray`.
#[derive(Clone, Default, PartialEq)]
struct Layout {
    order: Vec<usize>,
    storage: Option<Storage>,
}

impl Bindings {
    pub fn fields(&self) -> impl Iterator<Item = FieldId> {
        self.bound.iter().map(|it| it.field)
    }

    pub fn has(&self, field: FieldId) -> bool {
        self.array(field).is_some()
    }

    pub fn array(&self, field: FieldId) -> Option<&RawArray> {
        self.bound.iter().find(|it| it.field == field).map(|it| &it.array)
    }

    pub fn note_plan(&mut self) {
        self.planned = self.bound.iter().map(|it| (it.field, it.layout.clone())).collect();
        self.bound.iter_mut().for_each(|it| it.is_lent = false);
        (self.are_new, self.uses) = (true, Vec::new());
    }
}

/// # A host's own arrays
impl Simulation {
    /// Puts this rank's block of a field in an array of that shape, with any strides. Each call sees what
    /// the array holds, and leaves its result there. The field's present values are dropped.
    ///
    /// On the CPU, kernels work on the array itself if the field needs no ghost cells and no second copy,
    /// and an axis has a stride of 1. Otherwise a call copies it. New strides make the next call compile again.
    ///
    /// # Safety
    /// The array stays valid until the field is bound anew or [unbound](Self::unbind), or the simulation is
    /// dropped. Nothing else uses it during a method of the simulation, or writes it while a view is alive.
    pub unsafe fn bind(&mut self, field: &str, array: RawArray) -> Result<(), Error> {
        let part = self.locate(field.into())?;
        let LoadTarget::Field(id) = part.target else {
            return Err(Error::saying(format!(
                "`{field}` is a buffer, and only a field can be bound"
            )));
        };
        self.check_array(&part, &array, Direction::OutOfField).map_err(Error::of)?;
        self.release(id).map_err(Error::of)?;
        self.bindings.bound.push(Binding {
            field: id,
            array,
            layout: Layout::default(),
            is_lent: false,
        });
        Ok(())
    }

    /// Gives a field memory of its own again, with the array's values. It does nothing if none is bound.
    pub fn unbind(&mut self, field: &str) -> Result<(), Error> {
        let part = self.locate(field.into())?;
        let LoadTarget::Field(id) = part.target else { return Ok(()) };
        if let Some(array) = self.release(id).map_err(Error::of)? {
            self.written[id.0] = 1;
            // SAFETY: the array has been bound until now.
            unsafe { self.copy(&part, &array, Direction::IntoField) }.map_err(Error::of)?;
        }
        Ok(())
    }

    fn release(&mut self, field: FieldId) -> Result<Option<RawArray>> {
        self.bindings.are_new = true;
        self.running.with_instance(|instance| {
            // SAFETY: no address is given.
            unsafe { instance.lend(field, None) };
            Ok(())
        })?;
        Ok(self.bindings.bound.extract_if(.., |it| it.field == field).next().map(|it| it.array))
    }

    /// Whether the arrays call for another plan.
    pub(super) fn review_bindings(&mut self) -> bool {
        if !self.bindings.are_new {
            return false;
        }
        let layouts = self.bindings.bound.iter().map(|it| self.layout_of(it)).collect_vec();
        self.bindings.bound.iter_mut().zip(layouts).for_each(|(it, layout)| it.layout = layout);
        let is_served = |Binding { field, layout, .. }: &Binding| {
            let storage = self.code().plan().storage(*field);
            match self.bindings.planned.iter().find(|it| it.0 == *field) {
                Some((_, planned)) if planned == layout => true,
                // The plan could not use that array, and so cannot use this one.
                Some((_, planned)) if planned.storage.is_some() && !storage.is_lent => {
                    planned.order == layout.order
                }
                _ => layout.storage.is_none() && storage.axis_order() == layout.order,
            }
        };
        cfg!(feature = "compiler") && !self.bindings.bound.iter().all(is_served)
    }

    fn layout_of(&self, Binding { field, array, .. }: &Binding) -> Layout {
        let program = self.program();
        let declared = &program.fields[field.0];
        let span: isize = array
            .shape
            .iter()
            .zip(&array.strides)
            .map(|(&cells, stride)| (cells as isize - 1) * stride.abs())
            .sum();
        // Any stride serves along an axis of one cell, which is best taken for the outermost.
        let stride = |at: usize| {
            if array.shape[at] > 1 { array.strides[at] as i64 } else { span as i64 + 2 }
        };
        let axes =
            declared.space.axes().enumerate().map(|(at, axis)| (axis, stride(at))).collect_vec();
        let order = axes.iter().sorted_by_key(|it| Reverse(it.1.abs())).map(|it| it.0).collect();
        let map = |axis: usize| {
            let tile_stride = axes.iter().find(|it| it.0 == axis).map_or(0, |it| it.1);
            AxisMap { ghosts: [0; 2], before: 0, tile: 1, tile_stride, stride: 0 }
        };
        let storage = Storage {
            element: declared.element,
            components: declared.component_count(),
            component_stride: declared.components.map_or(span as i64 + 2, |_| stride(axes.len())),
            axes: (0..program.grid_of(*field).axes.len()).map(map).collect(),
            start: 0,
            len: span as i64 + 1,
            is_lent: true,
        };
        let mut others = self.bindings.bound.iter().filter(|it| it.field != *field);
        let is_fit = !self.is_on_gpu()
            && axes.iter().any(|it| it.1 == 1)
            && (0..array.shape.len()).all(|at| stride(at) > 0)
            && others.all(|other| !other.array.may_overlap(array));
        Layout { order, storage: is_fit.then_some(storage) }
    }

    /// Collective. Ranks must plan alike, so an array is worked on only if that suits all of them.
    #[cfg(feature = "compiler")]
    pub(super) fn agreed_arrays(&self) -> Result<Vec<stencilc_compiler::ir::HostArray>> {
        use stencilc_plan::{Diagnostic, Ranks};
        type Wish = (FieldId, Vec<usize>, bool);
        let bug = |cause| Diagnostic::bug("a message between ranks", cause);
        let own = self
            .bindings
            .bound
            .iter()
            .map(|it| (it.field, &it.layout.order, it.layout.storage.is_some()));
        let all = self.world().all_gather(&serde_json::to_vec(&own.collect_vec()).map_err(bug)?)?;
        let all: Vec<Vec<Wish>> =
            all.iter().map(|it| serde_json::from_slice(it).map_err(bug)).try_collect()?;
        let array = |wish @ (field, order, _): &Wish| {
            let own =
                self.bindings.bound.iter().find(|it| {
                    it.field == *field && all.iter().all(|theirs| theirs.contains(wish))
                });
            stencilc_compiler::ir::HostArray {
                field: *field,
                order: order.clone(),
                storage: own.and_then(|it| it.layout.storage.clone()),
            }
        };
        Ok(all[0].iter().map(array).collect())
    }

    pub(super) fn lend_arrays(&mut self) -> Result<()> {
        let Self { running, bindings, .. } = self;
        if !std::mem::take(&mut bindings.are_new) {
            return Ok(());
        }
        running.with_instance(|instance| {
            for Binding { field, array, layout, is_lent } in &mut bindings.bound {
                let storage = running.borrow_owner().code.plan().storage(*field);
                *is_lent = layout.storage.as_ref() == Some(storage);
                // SAFETY: the array has that storage, and the host vouches for it while it is bound.
                unsafe { instance.lend(*field, is_lent.then_some(array.address as u64)) };
            }
            Ok(())
        })
    }

    /// Before a call, or after it.
    pub(super) fn copy_bound(&mut self, entry: ProcId, direction: Direction) -> Result<()> {
        if self.bindings.bound.iter().all(|it| it.is_lent) {
            return Ok(());
        }
        let (plan, uses) = (self.running.borrow_owner().code.plan(), &mut self.bindings.uses);
        uses.resize(plan.program.procs.len(), None);
        let uses = uses[entry.0].get_or_insert_with(|| plan.uses(entry)).clone();
        let least = if direction == Direction::IntoField { Use::Read } else { Use::Written };
        let mut used = self.bindings.fields().filter(|field| uses[field.0] >= least);
        used.try_for_each(|field| self.synchronise(LoadTarget::Field(field), direction))
    }

    /// Copies between a field and its array, if it has one on which the kernels do not work.
    pub(super) fn synchronise(&self, target: LoadTarget, direction: Direction) -> Result<()> {
        let is_copied = |it: &&Binding| LoadTarget::Field(it.field) == target && !it.is_lent;
        let Some(Binding { field, array, .. }) = self.bindings.bound.iter().find(is_copied) else {
            return Ok(());
        };
        let name = self.program().fields[field.0].name.as_str();
        let block: Located = locate(name.into(), self.code().plan(), self.rank())?;
        // SAFETY: the host vouches for the array while it is bound.
        unsafe { self.copy(&block, array, direction) }
    }
}
