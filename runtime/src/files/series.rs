//! The .pvd index of numbered .vti files: `out_0010.vti` is time 10 of `out.pvd`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stencilc_plan::Result;

use super::vti::escaped;
use super::writing::{Section, publish};
use super::{Context, Rendered, plain_path};

/// Checkpoints hold these.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    time: String,
    /// Relative to the index.
    pub file: String,
}

/// The index that lists a file of this name, and its entry there.
pub fn membership(name: &Rendered) -> Option<(PathBuf, Member)> {
    const SEPARATORS: [char; 5] = ['_', '-', '.', ' ', '='];
    let number = name.number.as_ref()?;
    let (before, after) =
        (name.text.get(..number.bytes.start)?, name.text.get(number.bytes.end..)?);
    let (folder, before) = before.split_at(before.rfind('/').map_or(0, |slash| slash + 1));
    let after = after.rsplit_once('.')?.0.replace('/', "_");
    let stem = format!("{}{after}", before.trim_end_matches(SEPARATORS));
    let stem = Some(stem.trim_matches(SEPARATORS)).filter(|stem| !stem.is_empty());
    let index = plain_path(&format!("{folder}{}.pvd", stem.unwrap_or("series")));
    Some((index, Member { time: number.value.clone(), file: name.text[folder.len()..].to_owned() }))
}

/// Collective.
pub fn save(context: &mut Context, members: &[Member], index: &Path) -> Result<()> {
    let mut xml = String::from(
        "<?xml version=\"1.0\"?>\n<VTKFile type=\"Collection\" version=\"1.0\">\n  <Collection>\n",
    );
    for Member { time, file } in members {
        xml +=
            &format!("    <DataSet timestep=\"{}\" file=\"{}\"/>\n", escaped(time), escaped(file));
    }
    xml += "  </Collection>\n</VTKFile>\n";
    publish(context, index, &[Section::Bytes(xml.into())])
}
