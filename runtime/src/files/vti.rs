//! VTK's image data: an XML head, then the raw arrays with their first axis contiguous.
//!
//! A cell is a point of the image, at the grid's origin plus its coordinates times the spacing.

use std::path::Path;

use itertools::Itertools;
use stencilc_plan::{Diagnostic, MAX_AXES, Program, Result, Type};

use super::data::Keeper;
use super::npy::tuple;
use super::writing::{Section, publish};
use super::{Context, Data, Fastest, Output};

/// The first and last point along each of VTK's axes, and their spacing.
#[derive(PartialEq)]
struct Frame {
    extent: [[i64; 2]; 3],
    spacing: [f64; 3],
    origin: [f64; 3],
}

pub fn save(context: &mut Context, outputs: &[Output], path: &Path) -> Result<()> {
    if let Some(label) = outputs.iter().map(|output| &output.label).duplicates().next() {
        return Err(Diagnostic::error(format!("two items are called `{label}`"))
            .help("label them apart, as in `save before = u, after = v`"));
    }
    let labelled = outputs.iter().map(|output| Ok((output.label.as_str(), output.numbers("vti")?)));
    let items: Vec<(&str, &Data)> = labelled.collect::<Result<_>>()?;
    // Beside cells, scalars and buffers describe the whole image. Alone, buffers are the image.
    let is_on_grid = |data: &Data| matches!(data.keeper, Keeper::Blocks(_));
    let has_grid = items.iter().any(|(_, data)| is_on_grid(data));
    let (points, notes): (Vec<_>, Vec<_>) = items
        .into_iter()
        .partition(|(_, data)| if has_grid { is_on_grid(data) } else { !data.axes.is_empty() });
    let frame = common_frame(context.program, &points)?;

    let mut offset = 0;
    let mut declare = |label: &str, data: &Data, size: String| {
        let line = format!(
            "<DataArray type=\"{}\" Name=\"{}\" {size} format=\"appended\" offset=\"{offset}\"/>",
            type_name(data.element),
            escaped(label),
        );
        offset += size_of::<u64>() as u64 + data.bytes();
        line
    };
    let extent = frame.extent.as_flattened().iter().join(" ");
    let spacing = frame.spacing.iter().map(|spacing| format!("{spacing:?}")).join(" ");
    let origin = frame.origin.iter().join(" ");
    let mut xml = format!(
        r#"<?xml version="1.0"?>
<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">
  <ImageData WholeExtent="{extent}" Origin="{origin}" Spacing="{spacing}">
    <FieldData>
"#
    );
    for (label, data) in &notes {
        let count: usize = data.shape().iter().product();
        xml += &format!("      {}\n", declare(label, data, format!("NumberOfTuples=\"{count}\"")));
    }
    xml += &format!("    </FieldData>\n    <Piece Extent=\"{extent}\">\n      <PointData");
    for (role, components) in [("Scalars", 1), ("Vectors", 3)] {
        if let Some((label, _)) =
            points.iter().find(|(_, data)| data.component_count() == components)
        {
            xml += &format!(" {role}=\"{}\"", escaped(label));
        }
    }
    xml += ">\n";
    for (label, data) in &points {
        let components = format!("NumberOfComponents=\"{}\"", data.component_count());
        xml += &format!("        {}\n", declare(label, data, components));
    }
    xml += "      </PointData>\n    </Piece>\n  </ImageData>\n  <AppendedData encoding=\"raw\">\n_";

    let mut sections = vec![Section::Bytes(xml.into())];
    for (items, fastest) in [(&notes, Fastest::Last), (&points, Fastest::First)] {
        for (_, data) in items {
            sections.push(Section::Bytes(data.bytes().to_le_bytes().into()));
            sections.push(Section::Data(data, fastest));
        }
    }
    sections.push(Section::Bytes("\n  </AppendedData>\n</VTKFile>\n".into()));
    publish(context, path, &sections)
}

fn common_frame(program: &Program, items: &[(&str, &Data)]) -> Result<Frame> {
    let Some(((label, first), others)) = items.split_first() else {
        return Err(Diagnostic::error("a .vti file needs an item with cells")
            .help("append scalars to a .csv file"));
    };
    let frame = Frame::of(program, label, first)?;
    for (other_label, other) in others {
        if Frame::of(program, other_label, other)? != frame {
            return Err(Diagnostic::error(format!(
                "`{other_label}`, of shape {}, does not lie on the cells of `{label}`, of shape {}",
                tuple(&other.shape()),
                tuple(&first.shape())
            ))
            .help(
                "the items of a .vti file share their cells, spacing and origin; save these apart",
            ));
        }
    }
    Ok(frame)
}

impl Frame {
    fn of(program: &Program, label: &str, data: &Data) -> Result<Self> {
        if data.axes.len() > 3 || data.bytes() == 0 {
            return Err(Diagnostic::error(format!(
                "`{label}` has the shape {}, but a .vti file needs cells, on at most 3 axes",
                tuple(&data.shape())
            ))
            .help("fix axes as in `u[t = 0]`, or save to .npy"));
        }
        let grid_axes = match data.keeper {
            Keeper::Blocks(space) => &program.grids[space.grid.0].axes[..],
            Keeper::Rank(_) => &[],
        };
        // A slice keeps its place in a grid that VTK can show whole.
        let shown = (0..MAX_AXES).filter(|axis| grid_axes.len() <= 3 || data.axes.contains(axis));
        let mut frame = Self { extent: [[0; 2]; 3], spacing: [1.0; 3], origin: [0.0; 3] };
        for (index, axis) in shown.take(3).enumerate() {
            frame.extent[index] = [data.cells.lo[axis], data.cells.hi[axis] - 1];
            frame.spacing[index] = grid_axes.get(axis).map_or(1.0, |axis| axis.spacing);
            frame.origin[index] = grid_axes.get(axis).map_or(0.0, |axis| axis.origin);
        }
        if frame.extent.as_flattened().iter().any(|&end| end >= i32::MAX.into()) {
            let message = format!(
                "`{label}` lies beyond the coordinates of a .vti file, which end at 2**31 - 2"
            );
            return Err(Diagnostic::error(message).help("save it to .npy"));
        }
        Ok(frame)
    }
}

fn type_name(element: Type) -> &'static str {
    match element {
        Type::Bool | Type::U8 => "UInt8",
        Type::I32 => "Int32",
        Type::I64 => "Int64",
        Type::F16 | Type::BF16 | Type::F32 => "Float32",
        Type::F64 => "Float64",
    }
}

/// A text as the value of an XML attribute. What XML cannot hold becomes U+FFFD.
pub fn escaped(text: &str) -> String {
    let escape = |letter| match letter {
        '&' | '<' | '>' | '"' | '\t' | '\n' | '\r' => format!("&#{};", u32::from(letter)),
        '\0'..' ' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER.to_string(),
        _ => letter.to_string(),
    };
    text.chars().map(escape).collect()
}
