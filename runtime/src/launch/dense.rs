//! Moves cells between fields or views and the host's dense arrays, slab by slab. Kernels work on
//! the host's array itself where they can reach it, and else on a scratch memory of one slab.

use std::ops::Range;

use stencilc_plan::{
    CellBox, Diagnostic, FieldId, KernelId, Point, Region, Result, Scalar, Space, Type, ViewId,
};

use super::{RegionKind, Subdomain, region};
use crate::boxes::{cut, dense_strides, dot, extents, grown};

const SLAB_BYTES: usize = 8 << 20;

/// Moves cells between a subdomain and the host.
pub struct Dense<'s, 'a> {
    pub own: &'s mut Subdomain<'a>,
}

/// Values of cells at an address that kernels can reach. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct Strided {
    pub address: u64,
    pub strides: Point,
    pub component_stride: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    IntoField,
    OutOfField,
}

/// What a dense array holds.
struct Shape {
    space: Space,
    element: Type,
    /// For each cell.
    values: usize,
    halo: i64,
}

impl Dense<'_, '_> {
    pub fn read_view(
        &mut self,
        id: ViewId,
        cells: &CellBox,
        slots: &[Scalar],
        dense: &mut [u8],
    ) -> Result<()> {
        let (view, launch) =
            (&self.own.plan.program.views[id.0], &self.own.plan.views[id.0].launch);
        let shape =
            Shape { space: view.space, element: view.element, values: view.values(), halo: 0 };
        self.fill_dense(&shape, cells, dense, |this, slab, address| {
            this.own.write_view(id, slab, slots, address)
        })?;
        self.own.await_checks(
            launch,
            &cells.relative_to(&view.space.block(&self.own.plan.program.grids, self.own.rank).lo),
            slots,
        )
    }

    pub fn read_field(&mut self, field: FieldId, cells: &CellBox, dense: &mut [u8]) -> Result<()> {
        let pack = self.own.plan.fields[field.0].pack_kernels.pack;
        self.fill_dense(&self.shape_of(field), cells, dense, |this, slab, address| {
            this.move_slab(field, pack, slab, address)
        })
    }

    pub fn write_field(&mut self, field: FieldId, cells: &CellBox, dense: &[u8]) -> Result<()> {
        let (shape, unpack) =
            (self.shape_of(field), self.own.plan.fields[field.0].pack_kernels.unpack);
        for (slab, bytes) in self.slabs(&shape, cells, dense.len())? {
            let part = &dense[bytes];
            let address = match self.address_of(part.as_ptr(), shape.element) {
                Some(address) => address,
                None => {
                    let scratch = self.scratch(part.len())?;
                    // SAFETY: the scratch memory has room for the part.
                    unsafe { self.own.launcher.device.write(part, scratch)? };
                    scratch
                }
            };
            self.move_slab(field, unpack, &slab, address)?;
        }
        Ok(())
    }

    /// Has `produce` write each local slab's values to an address.
    fn fill_dense(
        &mut self,
        shape: &Shape,
        cells: &CellBox,
        dense: &mut [u8],
        produce: impl Fn(&mut Self, &CellBox, u64) -> Result<()>,
    ) -> Result<()> {
        for (slab, bytes) in self.slabs(shape, cells, dense.len())? {
            self.fetch(&mut dense[bytes], shape.element, |this, address| {
                produce(this, &slab, address)
            })?;
        }
        Ok(())
    }

    /// Has `produce` write all of `dense` to an address.
    pub fn fetch(
        &mut self,
        dense: &mut [u8],
        element: Type,
        produce: impl FnOnce(&mut Self, u64) -> Result<()>,
    ) -> Result<()> {
        if let Some(address) = self.address_of(dense.as_mut_ptr(), element) {
            produce(self, address)?;
            return self.own.launcher.device.finish();
        }
        let scratch = self.scratch(dense.len())?;
        produce(self, scratch)?;
        // SAFETY: the scratch memory has room for it.
        unsafe { self.own.launcher.device.read(scratch, dense) }
    }

    /// Cuts a global box into local ones, each with its bytes of the dense array.
    fn slabs(
        &self,
        shape: &Shape,
        cells: &CellBox,
        len: usize,
    ) -> Result<Vec<(CellBox, Range<usize>)>> {
        let block = shape.space.block(&self.own.plan.program.grids, self.own.rank);
        let cell = shape.values * shape.element.bytes();
        let held = cells.intersect(&grown(&block, shape.space, shape.halo));
        if len != cells.cells() as usize * cell || held.cells() != cells.cells() {
            return Err(Diagnostic::bug("a dense copy", format!("{len} bytes for {cells:?}")));
        }
        let (local, axes) = (cells.relative_to(&block.lo), shape.space.axes().collect::<Vec<_>>());
        let mut end = 0;
        let with_bytes = |slab: CellBox| {
            let start = end;
            end += slab.cells() as usize * cell;
            (slab, start..end)
        };
        let limit = (SLAB_BYTES / cell.max(1)) as i64;
        Ok(cut(&local, &axes, limit)
            .map(with_bytes)
            .filter(|(_, bytes)| !bytes.is_empty())
            .collect())
    }

    fn move_slab(
        &mut self,
        id: FieldId,
        kernel: KernelId,
        slab: &CellBox,
        dense: u64,
    ) -> Result<()> {
        let Shape { space, element, values, .. } = self.shape_of(id);
        let (size, axes) = (element.bytes() as i64, space.axes().collect::<Vec<_>>());
        let strides = dense_strides(&extents(slab), &axes, values as i64 * size);
        // SAFETY: the slab lies in the field's block or halo, and `dense` has room for it.
        unsafe {
            self.move_cells(
                id,
                kernel,
                slab,
                Strided { address: dense, strides, component_stride: size },
            )
        }
    }

    /// # Safety
    /// The local box lies in the field's block or halo, and the array has its cells.
    pub unsafe fn move_cells(
        &mut self,
        id: FieldId,
        kernel: KernelId,
        slab: &CellBox,
        array: Strided,
    ) -> Result<()> {
        let (Strided { address, strides: other, component_stride }, values) =
            (array, self.shape_of(id).values);
        let order = self.own.plan.storage(id).axis_order();
        // A part's components follow each other, while its dense values are in the cache.
        let mut regions = Vec::new();
        for part in cut(slab, &order, self.own.launcher.device.region_cells()) {
            let first = dot(&part.relative_to(&slab.lo).lo, &other);
            regions.extend((0..values).map(|component| {
                let offset = first + component as i64 * component_stride;
                Region { offset, other, ..region(0, component, &part) }
            }));
        }
        match self.own.launcher.table(kernel, RegionKind::Linear, &regions, |_| order.clone())? {
            // SAFETY: passed on to the caller.
            Some(table) => unsafe { self.own.regions(&table, address, &[id], 1) },
            None => Ok(()),
        }
    }

    fn shape_of(&self, field: FieldId) -> Shape {
        let field = &self.own.plan.program.fields[field.0];
        let (values, halo) = (field.component_count(), field.manual_halo.unwrap_or(0));
        Shape { space: field.space, element: field.element, values, halo }
    }

    fn address_of(&self, host: *const u8, element: Type) -> Option<u64> {
        self.own
            .launcher
            .device
            .address_of(host)
            .filter(|address| address % element.bytes() as u64 == 0)
    }

    fn scratch(&mut self, bytes: usize) -> Result<u64> {
        self.own.launcher.room(&mut self.own.scratch, bytes)
    }
}
