//! Fills a target from a named array. Each rank reads its own block, in pieces of whole chunks.

use std::io;
use std::ops::Range;
use std::path::Path;

use itertools::{Itertools, izip};
use stencilc_plan::{Diagnostic, Program, Result};

use super::Slab;
use super::packing::Packing;
use super::schema::axes_of;
use crate::files::cells::CHUNK_BYTES;
use crate::files::convert::Dtype;
use crate::files::{Context, Wanted, cannot};

/// Of a piece of several chunks, which threads may unpack side by side.
const CHUNKED_BYTES: usize = 16 << 20;
const MOST_LISTED: usize = 50;

pub enum Opened {
    Array(Stored),
    /// With the names that there are.
    Missing(Vec<String>),
    NoNumbers,
}

/// Replaces the bytes by those of a box, row-major.
type Reader = dyn Fn(&Slab, &mut Vec<u8>) -> io::Result<()>;

pub struct Stored {
    pub shape: Vec<u64>,
    /// Their names, or none.
    pub dimensions: Vec<String>,
    pub chunk: Option<Vec<u64>>,
    pub dtype: Dtype,
    pub packing: Packing,
    pub read: Box<Reader>,
}

/// Collective. Nothing changes unless the array fits the target.
pub fn load(context: &mut Context, wanted: &Wanted, path: &Path, opened: Opened) -> Result<()> {
    let subject = format!("`{}` in `{}`", wanted.name(), path.display());
    let outcome = match opened {
        Opened::Array(stored) => stored
            .order(context.program, wanted, &subject)
            .and_then(|order| stored.fill(context, wanted, &order, (path, &subject))),
        Opened::NoNumbers => Err(wanted.misfit(&subject, "holds no plain numbers".into())),
        Opened::Missing(names) => {
            let listed = names
                .iter()
                .sorted()
                .take(MOST_LISTED)
                .map(|it| format!("`{}`", it.escape_debug()))
                .join(", ");
            let listed = if names.is_empty() {
                "none".into()
            } else {
                listed + if names.len() > MOST_LISTED { ", ..." } else { "" }
            };
            Err(Diagnostic::error(format!(
                "`{}` has no array `{}`; it has {listed}",
                path.display(),
                wanted.name()
            ))
            .help("pick one with `, name = \"...\"`"))
        }
    };
    context.agree(outcome)?;
    wanted.data.written(context)
}

impl Stored {
    /// For each axis of the target's shape, the array's. It is empty if that holds one number.
    fn order(&self, program: &Program, wanted: &Wanted, subject: &str) -> Result<Vec<usize>> {
        let element = wanted.data.element;
        if !element.is_real() && (self.dtype.is_real() || self.packing.is_scaled()) {
            let help = format!("load into reals, and assign those with `{element}(...)`");
            return Err(wanted.misfit(subject, "holds reals".into()).help(help));
        }
        let (_, found) = wanted.rows_of(subject, &self.shape)?;
        let (own, shape) = (self.shape.len() - found.len()..self.shape.len(), wanted.data.shape());
        let named = |name: &String| own.clone().find(|&it| self.dimensions.get(it) == Some(name));
        let by_name: Option<Vec<_>> =
            axes_of(program, wanted.data).map(|it| named(&it.0.name)).collect();
        let mut order = by_name.filter(|_| found.len() == shape.len()).unwrap_or_default();
        order.extend(own.clone().filter(|it| !order.contains(it)).collect_vec());
        let subject = match order.is_sorted() {
            true => subject.into(),
            false => format!(
                "{subject}, taken as ({}),",
                order.iter().map(|&it| &self.dimensions[it]).join(", ")
            ),
        };
        wanted.check_shape(&subject, &order.iter().map(|&it| self.shape[it]).collect_vec())?;
        Ok(if order.len() == shape.len() { order } else { Vec::new() })
    }

    fn fill(
        &self,
        context: &mut Context,
        wanted: &Wanted,
        order: &[usize],
        (path, subject): (&Path, &str),
    ) -> Result<()> {
        let (data, size) = (wanted.data, wanted.data.element.bytes());
        let held = data.held_by(context.program, context.ranks.rank());
        if held.is_empty() {
            return Ok(());
        }
        let mut block = self.shape.iter().map(|&extent| 0..extent).collect_vec();
        wanted.row.into_iter().for_each(|row| block[0] = row as u64..row as u64 + 1);
        let placed = || data.axes.iter().copied().zip(order.iter().copied());
        for (axis, dimension) in placed() {
            let [lo, hi] = [held.lo, held.hi].map(|end| (end[axis] - data.cells.lo[axis]) as u64);
            block[dimension] = lo..hi;
        }
        let (mut raw, mut converted, mut dense) = (Vec::new(), Vec::new(), Vec::new());
        for slab in self.pieces(&block, &order[order.len().min(data.axes.len())..]) {
            (self.read)(&slab, &mut raw).map_err(cannot("read", path))?;
            let mut values = &raw;
            if self.dtype != Dtype::native(data.element) || !self.packing.changes_nothing() {
                converted.resize(raw.len() / self.dtype.bytes * size, 0);
                self.packing
                    .convert(self.dtype, &mut raw, data.element, &mut converted)
                    .ok_or_else(|| {
                        wanted
                            .misfit(subject, "has missing values".into())
                            .help("load it into reals, where they are NaN")
                    })?;
                values = &converted;
            }
            if !order.is_sorted() {
                permute(values, &slab, order, size, &mut dense);
                values = &dense;
            }
            let mut cells = held;
            for (axis, dimension) in placed() {
                let Range { start, end } = slab[dimension];
                [cells.lo[axis], cells.hi[axis]] =
                    [start, end].map(|at| data.cells.lo[axis] + at as i64);
            }
            data.write(context, &cells, values)?;
        }
        Ok(())
    }

    /// They cover the block, and no chunk lies in two. The `uncut` dimensions are components.
    fn pieces(
        &self,
        block: &Slab,
        uncut: &[usize],
    ) -> impl Iterator<Item = Vec<Range<u64>>> + use<> {
        let mut sizes = self.chunk.clone().unwrap_or(vec![1; block.len()]);
        uncut.iter().for_each(|&it| sizes[it] = self.shape[it]);
        let room = (if self.chunk.is_some() { CHUNKED_BYTES } else { CHUNK_BYTES }
            / size_of::<f64>()) as u64;
        for at in (0..sizes.len()).rev() {
            let cells = izip!(&sizes, block)
                .map(|(&size, it)| size.min(it.end - it.start))
                .product::<u64>();
            sizes[at] = sizes[at].max(1).saturating_mul((room / cells.max(1)).max(1));
        }
        let along = izip!(block.iter().cloned(), sizes).map(|(Range { start, end }, size)| {
            let numbers = if end - start <= size { 0..1 } else { start / size..end.div_ceil(size) };
            let is_whole = numbers == (0..1);
            numbers.map(move |it| {
                if is_whole { start..end } else { start.max(it * size)..end.min((it + 1) * size) }
            })
        });
        along.collect_vec().into_iter().multi_cartesian_product()
    }
}

/// Each axis's stride in a row-major array.
fn strides(shape: &[u64]) -> Vec<u64> {
    (1..=shape.len()).map(|next| shape[next..].iter().product()).collect()
}

/// The stretches that a box takes up in a row-major array, in elements.
pub fn runs_of(shape: &[u64], slab: &Slab) -> impl Iterator<Item = Range<u64>> + use<> {
    let (strides, cut) =
        (strides(shape), izip!(shape, slab).rposition(|(&all, it)| *it != (0..all)));
    let run = cut.map_or(0..shape.iter().product(), |cut| {
        slab[cut].start * strides[cut]..slab[cut].end * strides[cut]
    });
    slab[..cut.unwrap_or(0)].iter().cloned().multi_cartesian_product().map(move |index| {
        let start: u64 = izip!(index, &strides).map(|(at, stride)| at * stride).sum();
        start + run.start..start + run.end
    })
}

/// Copies a row-major box to one whose axes are these of it. Any other has one cell.
fn permute(from: &[u8], slab: &Slab, order: &[usize], size: usize, to: &mut Vec<u8>) {
    let shape = slab.iter().map(|it| it.end - it.start).collect_vec();
    let (strides, (&last, outer)) = (strides(&shape), order.split_last().unwrap_or((&0, &[])));
    to.resize(from.len(), 0);
    let rows = outer.iter().map(|&it| 0..shape[it]).multi_cartesian_product();
    for (index, row) in rows.zip(to.chunks_exact_mut(shape[last] as usize * size)) {
        let start: u64 = izip!(index, outer).map(|(at, &axis)| at * strides[axis]).sum();
        let values = from[start as usize * size..].chunks(strides[last] as usize * size);
        row.chunks_exact_mut(size)
            .zip(values)
            .for_each(|(to, from)| to.copy_from_slice(&from[..size]));
    }
}
