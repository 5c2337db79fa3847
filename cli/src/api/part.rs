//! Names some of a rank's values, and finds where they lie.

use itertools::Itertools;
use stencilc_plan::{
    BufferId, CellBox, Diagnostic, Field, FieldId, LoadTarget, Plan, Result, Storage, Type,
};

use super::{ElementType, RawArray};

/// Some of one rank's values. A name converts to the rank's block of that field, or to its buffer.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    name: &'a str,
    extent: Extent<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Extent<'a> {
    Block,
    WithGhosts,
    Tile(&'a [usize]),
}

impl<'a> From<&'a str> for Part<'a> {
    fn from(name: &'a str) -> Self {
        Self { name, extent: Extent::Block }
    }
}

impl<'a> Part<'a> {
    /// The rank's block of a field with a `manual_halo`, and the ghost layers around it.
    pub fn with_ghosts(field: &'a str) -> Self {
        Self { name: field, extent: Extent::WithGhosts }
    }

    /// One tile of a field whose layout has `tile(...)`.
    ///
    /// The index counts tiles along each of the field's axes, from the first cell of the rank's
    /// block. A tile ends where the block does.
    pub fn tile(field: &'a str, index: &'a [usize]) -> Self {
        Self { name: field, extent: Extent::Tile(index) }
    }
}

/// A part, found.
pub(super) struct Located<'a> {
    pub name: &'a str,
    pub target: LoadTarget,
    pub element: Type,
    /// Global, and without meaning for a buffer.
    pub cells: CellBox,
    /// Those of the array, with the components last.
    pub ranges: Vec<std::ops::Range<i64>>,
    /// The first element in the allocation and each axis's stride, unless it spans several tiles.
    pub strided: Option<(usize, Vec<usize>)>,
}

impl Located<'_> {
    pub fn bytes(&self) -> usize {
        self.shape().iter().product::<usize>() * self.element.bytes()
    }

    /// A row-major array of its type and shape.
    pub fn dense(&self, address: *mut u8) -> RawArray {
        RawArray::new(address, ElementType::of(self.element), &self.shape())
    }

    pub fn shape(&self) -> Vec<usize> {
        self.ranges.iter().map(|range| (range.end - range.start) as usize).collect()
    }
}

pub(super) fn locate<'a>(part: Part<'a>, plan: &Plan, rank: usize) -> Result<Located<'a>> {
    let (Part { name, extent }, program) = (part, &plan.program);
    if let Some((index, field)) =
        program.fields.iter().find_position(|it| it.name == name && !it.is_temporary())
    {
        let block = field.space.block(&program.grids, rank);
        let cells = cells_of(field, &block, extent)?;
        let storage = plan.storage(FieldId(index));
        let ranges = field.space.axes().map(|axis| cells.lo[axis]..cells.hi[axis]);
        return Ok(Located {
            name,
            target: LoadTarget::Field(FieldId(index)),
            element: field.element,
            cells,
            ranges: ranges.chain(field.components.map(|count| 0..count as i64)).collect(),
            strided: strided(field, storage, &cells.relative_to(&block.lo)),
        });
    }
    let buffer = program.buffers.iter().find_position(|it| it.name == name && !name.is_empty());
    let Some((index, buffer)) = buffer else {
        return Err(Diagnostic::error(format!("the program has no field or buffer `{name}`")));
    };
    if !matches!(extent, Extent::Block) {
        return Err(Diagnostic::error(format!(
            "`{name}` is a buffer, without tiles or ghost cells"
        )));
    }
    let strides = (1..=buffer.shape.len()).map(|next| buffer.shape[next..].iter().product());
    Ok(Located {
        name,
        target: LoadTarget::Buffer(BufferId(index)),
        element: buffer.element,
        cells: CellBox::UNIT,
        ranges: buffer.shape.iter().map(|&len| 0..len as i64).collect(),
        strided: Some((0, strides.collect())),
    })
}

fn cells_of(field: &Field, block: &CellBox, extent: Extent) -> Result<CellBox> {
    let (name, mut cells) = (&field.name, *block);
    match extent {
        Extent::Block => {}
        Extent::WithGhosts => {
            let refusal = || Diagnostic::error(format!("`{name}` has no `manual_halo`"));
            let layers = field.manual_halo.ok_or_else(refusal)?;
            for axis in field.space.axes() {
                cells.lo[axis] -= layers;
                cells.hi[axis] += layers;
            }
        }
        Extent::Tile(index) => {
            let sizes = field.layout.as_ref().map(|layout| &layout.tile);
            let Some(sizes) = sizes.filter(|sizes| sizes.iter().any(|&size| size > 1)) else {
                return Err(Diagnostic::error(format!("the layout of `{name}` has no tiles")));
            };
            let count = |axis: usize| (block.extent(axis) as usize).div_ceil(sizes[axis] as usize);
            let counts = field.space.axes().map(count).collect_vec();
            if index.len() != counts.len() || index.iter().zip(&counts).any(|(at, n)| at >= n) {
                let counts = counts.iter().join(" x ");
                let message = format!("`{name}` has {counts} tiles here, and none at {index:?}");
                return Err(Diagnostic::error(message));
            }
            for (axis, &at) in field.space.axes().zip(index) {
                cells.lo[axis] += at as i64 * sizes[axis];
                cells.hi[axis] = cells.hi[axis].min(cells.lo[axis] + sizes[axis]);
            }
        }
    }
    Ok(cells)
}

fn strided(field: &Field, storage: &Storage, local: &CellBox) -> Option<(usize, Vec<usize>)> {
    let stride = |axis: usize| {
        let map = &storage.axes[axis];
        let tile = |cell: i64| (cell + map.before) / map.tile;
        (map.tile == 1 || tile(local.lo[axis]) == tile(local.hi[axis] - 1)).then_some(map.step())
    };
    let components = field.components.map(|_| Some(storage.component_stride));
    let strides = field.space.axes().map(stride).chain(components);
    let strides = strides.map(|stride| Some(stride? as usize)).collect::<Option<_>>()?;
    Some((storage.index(0, &local.lo) as usize, strides))
}
