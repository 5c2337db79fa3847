//! Pictures, with the first axis across and the second up. Ranks turn their cells into shades,
//! and rank 0 encodes them a band of rows at a time.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use stencilc_plan::format::Spec;
use stencilc_plan::{CellBox, Diagnostic, Result, Scalar, Type};

use super::cells::{CHUNK_BYTES, chunks};
use super::convert::Dtype;
use super::npy::tuple;
use super::writing::Draft;
use super::{Context, Data, Fastest, cannot};

/// A small grid is enlarged by the greatest whole factor that keeps it within this many pixels.
const ENLARGED_SIDE: usize = 512;
/// Shades run from 0 to this, which is even so that a diverging map has a middle.
const TOP_SHADE: u8 = 254;
const NOT_FINITE: u8 = 255;
const MAGENTA: [u8; 3] = [255, 0, 255];

pub fn save(context: &mut Context, data: &Data, path: &Path) -> Result<()> {
    let (&[across, up], 1, 1..) = (&data.axes[..], data.component_count(), data.bytes()) else {
        return Err(Diagnostic::error(format!(
            "a .png file shows one number per cell on 2 axes, but this has the shape {}",
            tuple(&data.shape())
        ))
        .help("select a plane as in `u[z = 0]`, or a component as in `f[0]`"));
    };
    let (width, height) = (data.cells.extent(across) as usize, data.cells.extent(up) as usize);
    let share = data.share_of(context.program, context.ranks.rank());
    let mut reader = Reader { data, dense: Vec::new(), reals: Vec::new() };
    data.prepare(context)?;
    let scale = Scale::of(context, &mut reader, share)?;

    let unwritable = cannot("write", path);
    let draft = Draft::begin(context, path)?;
    let zoom = (ENLARGED_SIDE / width.max(height)).max(1);
    let mut output = draft.file().map(|file| BufWriter::with_capacity(CHUNK_BYTES, file));
    let header = output.as_mut().map(|file| scale.header(file, [width, height], zoom));
    let mut writer = context.agree(header.transpose().map_err(unwritable))?;
    let stream = writer.as_mut().map(|writer| writer.stream_writer_with_size(1 << 16));
    let mut stream = context.agree(stream.transpose().map_err(|cause| unwritable(cause.into())))?;

    let (palette, rows) = (scale.palette(), (CHUNK_BYTES / size_of::<f64>() / width).max(1));
    for below in (0..height).step_by(rows).rev() {
        let mut band = data.cells;
        band.lo[up] += below as i64;
        band.hi[up] = band.hi[up].min(band.lo[up] + rows as i64);
        let mut shades = Vec::new();
        if let Some(share) = share {
            reader
                .each(context, share.intersect(&band), |value| shades.push(scale.shade(value)))?;
        }
        let shares = context.ranks.gather(&shades)?;
        let painted = stream.as_mut().map_or(Ok(()), |stream| {
            let shades = data.assemble(context.program, &band, &shares, 1);
            paint(stream, &shades, width, zoom, &palette)
        });
        context.agree(painted.map_err(unwritable))?;
    }
    let finished = stream.map_or(Ok(()), png::StreamWriter::finish);
    let finished = finished.and_then(|()| writer.map_or(Ok(()), png::Writer::finish));
    context.agree(finished.map_err(|cause| unwritable(cause.into())))?;
    drop(output);
    draft.publish(context)
}

/// Writes a band, whose shades come column by column from the bottom up.
fn paint(
    stream: &mut impl Write,
    shades: &[u8],
    width: usize,
    zoom: usize,
    palette: &[[u8; 3]; 256],
) -> io::Result<()> {
    let height = shades.len() / width;
    let mut line = vec![[0; 3]; width * zoom];
    for row in (0..height).rev() {
        for (pixels, column) in line.chunks_mut(zoom).zip(shades.chunks(height)) {
            pixels.fill(palette[usize::from(column[row])]);
        }
        (0..zoom).try_for_each(|_| stream.write_all(line.as_flattened()))?;
    }
    Ok(())
}

struct Reader<'a> {
    data: &'a Data,
    dense: Vec<u8>,
    reals: Vec<u8>,
}

impl Reader<'_> {
    /// Visits the values in row-major order.
    fn each(
        &mut self,
        context: &mut Context,
        cells: CellBox,
        mut visit: impl FnMut(f64),
    ) -> Result<()> {
        for chunk in chunks(cells, size_of::<f64>(), Fastest::Last) {
            self.data.read(context, &chunk, &mut self.dense)?;
            self.reals.resize(chunk.cells() as usize * size_of::<f64>(), 0);
            Dtype::native(self.data.element).convert(&mut self.dense, Type::F64, &mut self.reals);
            self.reals.as_chunks().0.iter().for_each(|&bytes| visit(f64::from_le_bytes(bytes)));
        }
        Ok(())
    }
}

/// The least and greatest finite value, or 0 and 0 if there is none.
struct Scale {
    least: f64,
    greatest: f64,
}

impl Scale {
    /// Collective.
    fn of(context: &mut Context, reader: &mut Reader, share: Option<CellBox>) -> Result<Self> {
        let (mut least, mut greatest) = (f64::MAX, f64::MIN);
        if let Some(share) = share {
            reader.each(context, share, |value| {
                if value.is_finite() {
                    (least, greatest) = (least.min(value), greatest.max(value));
                }
            })?;
        }
        for (low, high) in context.pool(Ok((least, greatest)))? {
            (least, greatest) = (least.min(low), greatest.max(high));
        }
        let (least, greatest) = if least > greatest { (0.0, 0.0) } else { (least, greatest) };
        // Adding 0 drops the sign of a zero, which depends on the order of the comparisons.
        Ok(Self { least: least + 0.0, greatest: greatest + 0.0 })
    }

    fn is_signed(&self) -> bool {
        self.least < 0.0 && self.greatest > 0.0
    }

    /// The values at the two ends of the colour map.
    fn ends(&self) -> [f64; 2] {
        let reach = self.greatest.max(-self.least);
        if self.is_signed() { [-reach, reach] } else { [self.least, self.greatest] }
    }

    fn shade(&self, value: f64) -> u8 {
        let [low, high] = self.ends();
        let fraction =
            if self.is_signed() { value / high * 0.5 + 0.5 } else { (value - low) / (high - low) };
        // A constant field gives NaN here, and so the shade 0.
        if value.is_finite() { (fraction * f64::from(TOP_SHADE) + 0.5) as u8 } else { NOT_FINITE }
    }

    fn palette(&self) -> [[u8; 3]; 256] {
        std::array::from_fn(|shade| match shade as f64 / f64::from(TOP_SHADE) {
            _ if shade == usize::from(NOT_FINITE) => MAGENTA,
            fraction if self.is_signed() => {
                colorous::RED_BLUE.eval_continuous(1.0 - fraction).as_array()
            }
            fraction => colorous::VIRIDIS.eval_continuous(fraction).as_array(),
        })
    }

    fn header<'a, 'f>(
        &self,
        file: &'a mut BufWriter<&'f File>,
        cells: [usize; 2],
        zoom: usize,
    ) -> io::Result<png::Writer<&'a mut BufWriter<&'f File>>> {
        let [width, height] =
            cells.map(|extent| i32::try_from(extent * zoom).map_err(io::Error::other));
        let mut encoder = png::Encoder::new(file, width? as u32, height? as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        let shown = |value: f64| Spec::default().scalar(Scalar::from(value));
        let notes = [
            ("Minimum", shown(self.least)),
            ("Maximum", shown(self.greatest)),
            ("Colormap", if self.is_signed() { "RdBu_r" } else { "viridis" }.to_owned()),
            ("Range", self.ends().map(shown).join(" ")),
            ("Zoom", zoom.to_string()),
        ];
        for (keyword, text) in notes {
            encoder.add_text_chunk(keyword.to_owned(), text)?;
        }
        Ok(encoder.write_header()?)
    }
}
