//! Zarr. A record has chunks of its own, so nothing that readers can see is ever written in place.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::{Itertools, izip};
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde_json::{Value, json};
use stencilc_plan::{Attribute, Scalar, Type};
use zarrs::array::{
    ArrayBuilder, ArrayBytes, ArrayCreateError, ArrayMetadata, ArrayMetadataOptions,
    ArrayShardedExt, ArraySubset, ArrayToBytesCodecTraits, FillValue, data_type,
};
use zarrs::filesystem::FilesystemStore;
use zarrs::group::Group;
use zarrs::node::NodeMetadata;
use zarrs::plugin::ExtensionName;

use super::packing::{Given, Packing};
use super::schema::{FILL_VALUE, Schema};
use super::{Edit, Library, Mark, Opened, Slab, Stored};
use crate::files::convert::Dtype;
use crate::files::drafts::drafts;
use crate::files::paths::folder_of;
use crate::files::{OwnDraft, Wanted};

type Array = zarrs::array::Array<FilesystemStore>;

const METADATA: &str = "zarr.json";
/// Where xarray keeps the names of dimensions in version 2.
const DIMENSIONS: &str = "_ARRAY_DIMENSIONS";
const MOST_THREADS: usize = 8;

pub struct Zarr;

impl Library for Zarr {
    fn open(&self, path: &Path, wanted: &Wanted) -> io::Result<Opened> {
        let (store, name) = (store(path)?, wanted.name().trim_matches('/'));
        if name.split('/').any(|part| part == "..") {
            return Err(io::Error::other(format!("the name `{name}` leads out of the store")));
        }
        let is_array = |name: &str| {
            path.join(name).join(".zarray").is_file()
                || path.join(name).join(METADATA).is_file()
                    && Group::open(store.clone(), &format!("/{name}")).is_err()
        };
        // A store may be one array, which has no name.
        let name = if is_array("") && wanted.name.is_none() { "" } else { name };
        if !is_array(name) {
            let nodes = Group::open(store, "/")
                .ok()
                .and_then(|root| root.traverse().ok())
                .unwrap_or_default();
            let arrays = nodes.iter().filter(|it| matches!(it.1, NodeMetadata::Array(_)));
            return Ok(Opened::Missing(arrays.map(|it| it.0.as_str()[1..].into()).collect()));
        }
        let array = match Array::open(store, &format!("/{name}")) {
            // xarray gives strings no fill value, without which the library refuses them.
            Err(ArrayCreateError::InvalidFillValueMetadata { data_type_name, .. })
                if Dtype::named(&data_type_name).is_err() =>
            {
                return Ok(Opened::NoNumbers);
            }
            opened => opened.map_err(damaged)?,
        };
        let dtype = array.data_type().name_v3().and_then(|name| Dtype::named(&name).ok());
        let Some(mut dtype) = dtype else { return Ok(Opened::NoNumbers) };
        let stated = array
            .attributes()
            .get(DIMENSIONS)
            .and_then(|it| serde_json::from_value(it.clone()).ok());
        let dimensions = array.dimension_names().clone().or(stated).unwrap_or_default();
        let chunk = array
            .subchunk_shape()
            .or_else(|| array.chunk_shape(&vec![0; array.dimensionality()]).ok());
        let (threads, stored) = (threads()?, dtype);
        Ok(Opened::Array(Stored {
            packing: Packing::new(&mut dtype, |name| given(&array, stored, name)),
            dtype,
            shape: array.shape().into(),
            dimensions: dimensions
                .into_iter()
                .map(Option::unwrap_or_default)
                .pad_using(array.dimensionality(), |_| String::new())
                .collect(),
            chunk: chunk.map(|it| it.iter().map(|extent| extent.get()).collect()),
            read: Box::new(move |slab: &Slab, raw: &mut Vec<u8>| {
                threads.install(|| read(&array, slab, raw))
            }),
        }))
    }

    fn create(&self, draft: &Path, schema: &Schema) -> io::Result<()> {
        let (store, mut arrays) = (store(draft)?, Vec::new());
        for array in &schema.arrays {
            let shape = array.grows.then_some(0).into_iter().chain(array.shape()).collect_vec();
            let ty = match array.element() {
                Type::F64 => data_type::float64(),
                Type::F32 | Type::BF16 => data_type::float32(),
                Type::F16 => data_type::float16(),
                Type::I64 => data_type::int64(),
                Type::I32 => data_type::int32(),
                Type::U8 | Type::Bool => data_type::uint8(),
            };
            let attributes =
                array.attributes.iter().map(|(name, value)| (name.clone(), value_of(name, value)));
            let built = ArrayBuilder::new(
                shape,
                array.chunk(),
                ty,
                FillValue::new(vec![0; array.element().bytes()]),
            )
            .attributes(attributes.collect())
            .dimension_names(Some(schema.names_of(array)))
            .build(store.clone(), &format!("/{}", array.name));
            arrays.push((array.name.clone(), built.map_err(io::Error::other)?));
        }
        let root = json!({
            "zarr_format": 3,
            "node_type": "group",
            "attributes": {},
            "consolidated_metadata": { "kind": "inline", "must_understand": false, "metadata": {} },
        });
        publish(draft, root, &arrays)
    }

    fn edit(
        &self,
        path: &Path,
        growing: &[&str],
        records: u64,
        back_to: Option<&Mark>,
    ) -> io::Result<Box<dyn Edit>> {
        let root = serde_json::from_slice(&fs::read(path.join(METADATA))?).map_err(damaged)?;
        let mut change = Change {
            path: path.into(),
            root,
            grown: Vec::new(),
            threads: None,
            unwanted: None,
            goes_back: back_to.is_some(),
        };
        for &name in growing {
            let mut array = change.open(name)?;
            let mut shape = array.shape().to_vec();
            let first = shape
                .first_mut()
                .filter(|it| if back_to.is_some() { **it >= records } else { **it + 1 == records });
            *first.ok_or_else(|| {
                io::Error::other("something else has changed its count of records")
            })? = records;
            array.set_shape(shape).map_err(damaged)?;
            change.grown.push((name.into(), array));
        }
        if back_to.is_none() {
            change.unwanted = Some(records - 1);
        }
        Ok(Box::new(change))
    }
}

struct Change {
    path: PathBuf,
    root: Value,
    grown: Vec<(String, Array)>,
    threads: Option<ThreadPool>,
    goes_back: bool,
    /// The first record whose chunks go when this is dropped.
    unwanted: Option<u64>,
}

impl Change {
    fn open(&self, name: &str) -> io::Result<Array> {
        if name.contains('/') || name.starts_with('.') {
            return Err(io::Error::other(format!("the name `{name}` leads out of the store")));
        }
        Array::open(store(&self.path)?, &format!("/{name}")).map_err(damaged)
    }

    fn with<T>(&self, name: &str, work: impl FnOnce(&Array) -> io::Result<T>) -> io::Result<T> {
        match self.grown.iter().find(|it| it.0 == name) {
            Some((_, array)) => work(array),
            None => work(&self.open(name)?),
        }
    }
}

impl Edit for Change {
    fn read(&mut self, array: &str, slab: &Slab, dense: &mut Vec<u8>) -> io::Result<()> {
        let threads = self.threads.take().map_or_else(threads, Ok)?;
        self.with(array, |array| threads.install(|| read(array, slab, dense)))?;
        self.threads = Some(threads);
        Ok(())
    }

    /// A slab is a chunk, or the start of one.
    fn write(&mut self, array: &str, slab: &Slab, dense: &[u8]) -> io::Result<()> {
        self.with(array, |array| {
            let chunk = array.chunk_shape(&vec![0; slab.len()]).map_err(damaged)?;
            let index =
                izip!(slab, &chunk).map(|(it, extent)| it.start / extent.get()).collect_vec();
            let size = chunk.iter().map(|it| it.get() as usize).product::<usize>()
                * array.fill_value().size();
            let padded =
                (dense.len() < size).then(|| [dense, &vec![0; size - dense.len()]].concat());
            let cells = ArrayBytes::new_flen(padded.as_deref().unwrap_or(dense));
            let _undisturbed = drafts();
            if cells.is_fill_value(array.fill_value()) {
                return array.erase_chunk(&index).map_err(io::Error::other);
            }
            // The library's own `store_chunk` waits for the disk each time.
            let (ty, fill, options) = (array.data_type(), array.fill_value(), Default::default());
            let encoded = array.codecs().encode(cells, &chunk, ty, fill, &options);
            let file = array.storage().key_to_fspath(&array.chunk_key(&index));
            fs::create_dir_all(folder_of(&file))?;
            fs::write(file, encoded.map_err(io::Error::other)?)
        })
    }

    fn commit(mut self: Box<Self>) -> io::Result<Mark> {
        let (records, unwanted) =
            (self.grown.first().map(|it| it.1.shape()[0]), self.unwanted.take());
        let published = publish(&self.path, self.root.clone(), &self.grown);
        self.unwanted = records;
        if let (Err(_), Some(records)) = (&published, unwanted) {
            // The first failure is the one to report.
            for (_, array) in &mut self.grown {
                let _ = array.set_shape([&[records], &array.shape()[1..]].concat());
            }
            self.unwanted =
                publish(&self.path, self.root.clone(), &self.grown).ok().map(|()| records);
        }
        published.map(|()| Mark::default())
    }
}

impl Drop for Change {
    /// A record of zeros has no chunks, so after a checkpoint there may be gaps among them.
    fn drop(&mut self) {
        let Some(first) = self.unwanted else { return };
        for (name, _) in &self.grown {
            let chunks = self.path.join(name).join("c");
            let later = match self.goes_back {
                false => vec![first],
                true => {
                    let all = chunks.read_dir().into_iter().flatten().flatten();
                    all.filter_map(|it| it.file_name().to_str()?.parse().ok())
                        .filter(|&it| it >= first)
                        .collect()
                }
            };
            for record in later.into_iter().map(|it: u64| chunks.join(it.to_string())) {
                // No reader looks beyond an array's shape, so one that stays does no harm.
                let _ = fs::remove_file(&record).or_else(|_| fs::remove_dir_all(&record));
            }
        }
    }
}

/// The root comes last. It repeats what the arrays say, and readers take it from there.
fn publish(path: &Path, mut root: Value, arrays: &[(String, Array)]) -> io::Result<()> {
    let draft = |file: PathBuf, value: &Value| {
        let draft = OwnDraft::begin(&file)?;
        draft.file().write_all(&serde_json::to_vec_pretty(value)?).map(|()| draft)
    };
    let (mut all, options) =
        (Vec::new(), ArrayMetadataOptions::default().with_include_zarrs_metadata(false));
    for (name, array) in arrays {
        let metadata = serde_json::to_value(array.metadata_opt(&options))?;
        all.push(draft(path.join(name).join(METADATA), &metadata)?);
        if let Some(Value::Object(repeated)) = root.pointer_mut("/consolidated_metadata/metadata") {
            repeated.insert(name.clone(), metadata);
        }
    }
    all.push(draft(path.join(METADATA), &root)?);
    OwnDraft::publish_all(all)
}

fn store(path: &Path) -> io::Result<Arc<FilesystemStore>> {
    FilesystemStore::new(path.canonicalize()?).map(Arc::new).map_err(io::Error::other)
}

/// The library's own would be missing in a forked process.
fn threads() -> io::Result<ThreadPool> {
    let count = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    ThreadPoolBuilder::new().num_threads(count).build().map_err(io::Error::other)
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("a part of it is cut off, damaged or of an unknown kind ({cause})"))
}

fn read(array: &Array, slab: &Slab, raw: &mut Vec<u8>) -> io::Result<()> {
    let bytes: ArrayBytes =
        array.retrieve_array_subset(&ArraySubset::new_with_ranges(slab)).map_err(damaged)?;
    *raw = bytes.into_fixed().map_err(damaged)?.into_owned();
    Ok(())
}

fn value_of(name: &str, attribute: &Attribute) -> Value {
    let number =
        |it: &Scalar| if it.ty.is_real() { json!(it.as_f64()) } else { json!(it.as_i64()) };
    match attribute {
        Attribute::Text(text) => json!(text),
        // As xarray spells it, since JSON has no NaN.
        Attribute::Number(it) if name == FILL_VALUE && it.ty.is_real() => {
            json!(BASE64_STANDARD.encode(it.as_f64().to_le_bytes()))
        }
        Attribute::Number(it) => number(it),
        Attribute::List(all) => all.iter().map(number).collect(),
    }
}

fn given(array: &Array, dtype: Dtype, name: &str) -> Option<Given> {
    // In version 2, xarray takes the value of missing chunks for that of missing cells.
    if let (ArrayMetadata::V2(metadata), FILL_VALUE) = (array.metadata(), name)
        && array.attributes().contains_key(DIMENSIONS)
        && !metadata.fill_value.is_null()
    {
        let mut fill = [0.0];
        dtype.convert(
            &mut array.fill_value().as_ne_bytes().to_vec(),
            Type::F64,
            bytemuck::cast_slice_mut(&mut fill),
        );
        return Some(Given::Doubles(fill.into()));
    }
    let numbers = match array.attributes().get(name)? {
        Value::String(text) if name == FILL_VALUE => {
            vec![f64::from_le_bytes(BASE64_STANDARD.decode(text).ok()?.try_into().ok()?)]
        }
        Value::String(text) => return Some(Given::Text(text.clone())),
        Value::Array(all) => all.iter().filter_map(Value::as_f64).collect(),
        one => vec![one.as_f64()?],
    };
    // JSON's numbers have no type, and are compared in the array's.
    let is_compared =
        [FILL_VALUE, "missing_value"].contains(&name) && dtype == Dtype::native(Type::F32);
    Some(Given::Doubles(
        numbers.into_iter().map(|it| if is_compared { (it as f32).into() } else { it }).collect(),
    ))
}
