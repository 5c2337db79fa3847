//! The kernels of a plan: each distinct body once, under a name that PTX accepts.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    BUNDLE_THREADS, Combine, FieldId, Kernel, KernelId, KernelShape, PackKernels, StorageId, Tiling,
};

use crate::kernel::{KernelBody, Nest, Schedule, brick_size};

const REGION_THREADS: u32 = 256;
const MERGE_THREADS: u32 = 256;

/// Which pack kernels the run is likely to need.
pub struct Expected {
    pub pack: bool,
    pub unpack: bool,
    pub copy: bool,
}

pub struct KernelTable<'a> {
    storage_of: &'a [StorageId],
    /// A cell kernel is not shared between stencils, so that it carries its own stencil's name.
    kernels: IndexMap<(KernelBody, Option<String>), Kernel>,
    names: FxHashMap<String, usize>,
}

impl<'a> KernelTable<'a> {
    pub fn new(storage_of: &'a [StorageId]) -> Self {
        Self { storage_of, kernels: IndexMap::new(), names: FxHashMap::default() }
    }

    pub fn add(&mut self, name: &str, body: KernelBody, expected: bool) -> KernelId {
        let ((threads, shape), shared_bytes) = (shape(&body), dynamic_shared_bytes(&body));
        let has_scratch = matches!(&body, KernelBody::Cells(_, it @ Schedule { nest: Nest::Host(_), .. }) if it.has_stages());
        let owner = matches!(body, KernelBody::Cells(..)).then(|| name.to_owned());
        let entry = self.kernels.entry((body, owner));
        let id = KernelId(entry.index());
        let kernel = entry.or_insert_with(|| {
            // The number also keeps a name apart from PTX's words and the C library's.
            let name = name.chars().map(ascii).join("");
            let number = self.names.entry(name.clone()).and_modify(|n| *n += 1).or_default();
            Kernel {
                name: format!("{name}_{number}"),
                threads,
                shared_bytes,
                has_scratch,
                expected,
                shape,
            }
        });
        kernel.expected |= expected;
        id
    }

    pub fn get(&self, kernel: KernelId) -> (&KernelBody, &Kernel) {
        let ((body, _), kernel) = self.kernels.get_index(kernel.0).expect("it has been added");
        (body, kernel)
    }

    /// Leaves a kernel to be compiled at its first use.
    pub fn postpone(&mut self, kernel: KernelId) {
        self.kernels[kernel.0].expected = false;
    }

    pub fn pack_kernels(
        &mut self,
        name: &str,
        lines: &[(FieldId, Combine)],
        expected: Expected,
    ) -> PackKernels {
        let combined =
            lines.iter().map(|&(field, how)| (self.storage_of[field.0], how)).collect_vec();
        let storages = combined.iter().map(|&(storage, _)| storage).collect_vec();
        PackKernels {
            fields: lines.iter().map(|&(field, _)| field).collect(),
            pack: self.add(
                &format!("{name}_pack"),
                KernelBody::Pack(storages.clone()),
                expected.pack,
            ),
            unpack: self.add(
                &format!("{name}_unpack"),
                KernelBody::Unpack(combined),
                expected.unpack,
            ),
            copy: self.add(&format!("{name}_copy"), KernelBody::Copy(storages), expected.copy),
        }
    }

    pub fn finish(self) -> (Vec<Kernel>, Vec<KernelBody>) {
        self.kernels.into_iter().map(|((body, _), kernel)| (kernel, body)).unzip()
    }
}

fn ascii(letter: char) -> String {
    match letter {
        // As in `u[2]`, a level's field.
        '[' => "_".into(),
        ']' => String::new(),
        _ if letter.is_ascii() => letter.into(),
        _ => format!("u{:04x}", u32::from(letter)),
    }
}

fn dynamic_shared_bytes(body: &KernelBody) -> u32 {
    match body {
        KernelBody::Cells(_, Schedule { nest: Nest::Stream(nest), .. })
            if nest.shared.is_dynamic =>
        {
            nest.shared.bytes() as u32
        }
        _ => 0,
    }
}

pub fn shape(body: &KernelBody) -> (u32, KernelShape) {
    let (body, schedule) = match body {
        KernelBody::Cells(body, schedule) => (body, schedule),
        KernelBody::Scalars(_) => return (1, KernelShape::Block),
        KernelBody::Merge(..) => return (MERGE_THREADS, KernelShape::Block),
        KernelBody::Bundle(members) => {
            return (BUNDLE_THREADS, KernelShape::Bundle(members.clone()));
        }
        _ => return (REGION_THREADS, KernelShape::Regions),
    };
    let threads = match &schedule.nest {
        Nest::Host(_) => 1,
        Nest::Gpu(nest) => nest.threads.iter().product::<i64>() as u32,
        Nest::Stream(nest) => nest.all_threads() as u32,
        Nest::Staged(nest) => nest.threads as u32,
        Nest::Along(nest) => {
            nest.team.map_or(1, |team| team * schedule.tile.iter().product::<i64>()) as u32
        }
    };
    let tiling = Tiling {
        axes: body.domain.extents.len(),
        tile: schedule.tile,
        order: schedule.order.clone(),
        serial: body.domain.sweep.map(|sweep| sweep.axis),
        together: match &schedule.nest {
            Nest::Host(nest) => nest.jam.first().map_or(1, |jam| jam.1.into()),
            _ => 1,
        },
        grain: std::array::from_fn(|axis| match &schedule.nest {
            Nest::Host(nest) if nest.window.is_none() && nest.stages.is_empty() => {
                brick_size(&nest.bricks, axis).unwrap_or(1)
            }
            _ => 1,
        }),
        reduces: body.reduces() && !matches!(schedule.nest, Nest::Along(_)),
    };
    (threads, KernelShape::Cells(tiling))
}
