//! Tables for the kernel that moves listed runs of elements from one flat array to another.

use itertools::Itertools;
use stencilc_plan::{CellBox, KernelId, Region, Result};

use super::{Launcher, RegionTable, region};
use crate::device::Memory;

/// In elements.
#[derive(Clone, Copy)]
pub struct Run {
    pub from: i64,
    pub to: i64,
    pub len: i64,
}

/// It is `None` if there is nothing to move.
pub struct Moves(Option<(RegionTable, Memory)>);

/// The region of a list kernel with this offset and these two extents.
pub fn list_region(offset: usize, extents: [i64; 2]) -> Region {
    let mut region = Region { offset: offset as i64, ..region(0, 0, &CellBox::UNIT) };
    region.extent[..2].copy_from_slice(&extents);
    region
}

impl Moves {
    pub fn new(
        launcher: &mut Launcher,
        kernel: KernelId,
        runs: impl IntoIterator<Item = Run>,
    ) -> Result<Self> {
        let most = launcher.device.region_cells();
        let joined = runs.into_iter().coalesce(|a, b| {
            match (a.from + a.len, a.to + a.len) == (b.from, b.to) {
                true => Ok(Run { len: a.len + b.len, ..a }),
                false => Err((a, b)),
            }
        });
        let cut = |Run { from, to, len }| {
            (0..len).step_by(most as usize).map(move |done| Run {
                from: from + done,
                to: to + done,
                len: most.min(len - done),
            })
        };
        // The runs of a region are of one length.
        let runs = joined.flat_map(cut).sorted_by_key(|run| run.len).collect_vec();
        let (mut regions, mut offset) = (Vec::new(), 0);
        for part in runs
            .chunk_by(|a, b| a.len == b.len)
            .flat_map(|alike| alike.chunks((most / alike[0].len) as usize))
        {
            regions.push(list_region(offset, [part.len() as i64, part[0].len]));
            offset += part.len();
        }
        let Some(table) = launcher.uncut_table(kernel, &regions)? else { return Ok(Self(None)) };
        let list = runs.iter().map(|run| [run.from, run.to]).collect_vec();
        Ok(Self(Some((table, launcher.upload(bytemuck::cast_slice(&list))?))))
    }

    /// # Safety
    /// The runs lie within the arrays at these addresses.
    pub unsafe fn run(&self, launcher: &mut Launcher, from: u64, to: u64) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.0.as_ref().map_or(Ok(()), |(table, list)| unsafe {
            launcher.regions(table, list.address, [from, to])
        })
    }
}
