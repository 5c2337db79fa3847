//! Gives `load` an array or a variable of a checkpoint, whatever program wrote it.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use itertools::Itertools;
use stencilc_plan::{Diagnostic, Result, Scalar, Type};

use super::container::damaged;
use super::manifest::{Entry, Variable};
use crate::files::convert::Dtype;
use crate::files::dataset::{Opened, Stored, runs_of};
use crate::files::{Context, Wanted};

/// Collective.
pub fn open_array(context: &Context, folder: &Path, wanted: &Wanted) -> Result<Opened> {
    let ((container, manifest), name) = (super::open(context, folder)?, wanted.name());
    let type_of = |element: &str| {
        let types = [
            Type::Bool,
            Type::U8,
            Type::I32,
            Type::I64,
            Type::F16,
            Type::BF16,
            Type::F32,
            Type::F64,
        ];
        types
            .into_iter()
            .find(|it| it.to_string() == element)
            .ok_or_else(|| damaged(&container.path, "a type is unknown"))
    };
    let stored = |shape, ty, read| {
        Opened::Array(Stored {
            shape,
            dimensions: Vec::new(),
            chunk: None,
            dtype: Dtype::native(ty),
            packing: Default::default(),
            read,
        })
    };
    if let Some(Entry { rank, element, shape, offset, .. }) =
        manifest.arrays.iter().find(|it| it.name == name)
    {
        if rank.is_some() {
            return Err(Diagnostic::error(format!(
                "`{}` holds `{name}` once for each rank",
                folder.display()
            ))
            .help("resume the program that wrote it, and `save` the values there"));
        }
        let (ty, start) = (type_of(element)?, container.arrays.start.saturating_add(*offset));
        let shape = shape.iter().map(|&it| it as u64).collect_vec();
        let (all, file, size) = (shape.clone(), container.file, ty.bytes());
        let read = move |slab: &[_], raw: &mut Vec<u8>| -> io::Result<()> {
            raw.clear();
            runs_of(&all, slab).try_for_each(|run| {
                let filled = raw.len();
                raw.resize(filled + (run.end - run.start) as usize * size, 0);
                file.read_exact_at(
                    &mut raw[filled..],
                    start.saturating_add(run.start * size as u64),
                )
            })
        };
        return Ok(stored(shape, ty, Box::new(read)));
    }
    // Those of the program, and those of `run` itself.
    let variables = manifest.variables.iter().take(1).flatten().filter(|it| !it.0.contains('/'));
    let variables = variables
        .filter_map(|(key, value)| {
            Some((key.split_once('@').filter(|it| !it.1.contains(['[', '#']))?.0, value))
        })
        .collect_vec();
    match variables.iter().filter(|it| it.0 == name).at_most_one() {
        Ok(Some((_, Variable::Scalar { element, bits }))) => {
            let value = Scalar { ty: type_of(element)?, bits: *bits };
            let read = move |_: &[_], raw: &mut Vec<u8>| {
                raw.resize(value.ty.bytes(), 0);
                value.write(raw);
                Ok(())
            };
            Ok(stored(Vec::new(), value.ty, Box::new(read)))
        }
        Ok(Some(_)) => Ok(Opened::NoNumbers),
        Ok(None) => {
            let names = manifest
                .arrays
                .iter()
                .map(|it| it.name.as_str())
                .chain(variables.iter().map(|it| it.0));
            Ok(Opened::Missing(names.unique().map_into().collect()))
        }
        Err(_) => Err(Diagnostic::error(format!(
            "`{}` holds several variables called `{name}`",
            folder.display()
        ))),
    }
}
