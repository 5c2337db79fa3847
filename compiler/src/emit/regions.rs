//! Pack, unpack, copy and boundary kernels, which work through a table of `stencilc_plan::Region`s.

use std::mem::offset_of;

use inkwell::IntPredicate::{EQ, SGE};
use inkwell::values::InstructionOpcode::{Add, And, Mul, UDiv, URem};
use stencilc_plan::{Binary, Combine, Region, Storage, StorageId, Type};

use super::cells::Frame;
use super::code::{Code, Value};
use super::gpu::special_register;
use super::prefetch::ask_for;
use crate::kernel::{Body, Effect};

/// In cells: a row that is worth a call.
const LONG_ROW: i64 = 16;
/// The ends of rows lie too far apart for a CPU to foresee them. So many are copied while one comes from memory.
const ROWS_AHEAD: i64 = 32;

/// Takes a field, its storage, a row's first cell and its bytes. With whether one end is the linear memory.
type RowWork<'a, 'c> = (&'a dyn Fn(usize, &Storage, &Cell<'c>, Value<'c>), bool);

pub struct Regions<'a, 'c> {
    pub(super) code: &'a Code<'a, 'c>,
    storages: &'a [Storage],
    /// The block's size, on the GPU.
    pub(super) threads: Option<u32>,
    region: Value<'c>,
    pub(super) linear: Value<'c>,
    pub(super) fields: Vec<Value<'c>>,
}

/// A cell of a region: its local coordinates, and how far it is from the region's first.
struct Cell<'c> {
    position: Vec<Value<'c>>,
    steps: Vec<Value<'c>>,
}

impl<'a, 'c> Regions<'a, 'c> {
    pub fn new(
        code: &'a Code<'a, 'c>,
        arguments: &[Value<'c>],
        storages: &'a [Storage],
        threads: Option<u32>,
    ) -> Self {
        let mut region = arguments[0];
        if threads.is_some() {
            let block = code.resize(special_register(code, "ctaid"), Type::I64);
            region =
                code.element(region, Type::U8, code.with(Mul, block, size_of::<Region>() as i64));
        }
        Self {
            code,
            storages,
            threads,
            region,
            linear: arguments[1],
            fields: arguments[2..].to_vec(),
        }
    }

    pub fn pack(&self, fields: &[StorageId]) {
        let pack_row = |field, storage: &Storage, first: &Cell<'c>, bytes| {
            let from = self.address(field, storage, &first.position);
            self.code.copy_bytes(from, self.linear_address(storage, first), bytes);
        };
        self.for_rows_or_cells(
            fields.iter().copied(),
            Some((&pack_row, true)),
            |field, storage, cell| {
                let value =
                    self.load(self.address(field, storage, &cell.position), storage.element, true);
                self.code.store(
                    self.linear_address(storage, cell),
                    value,
                    storage.element.bytes(),
                    false,
                );
            },
        );
    }

    pub fn unpack(&self, fields: &[(StorageId, Combine)]) {
        let unpack_row = |field, storage: &Storage, first: &Cell<'c>, bytes| {
            let to = self.address(field, storage, &first.position);
            self.code.copy_bytes(self.linear_address(storage, first), to, bytes);
        };
        let rows =
            fields.iter().all(|it| it.1 == Combine::Copy).then_some((&unpack_row as _, true));
        self.for_rows_or_cells(
            fields.iter().map(|&(storage, _)| storage),
            rows,
            |field, storage, cell| {
                let (address, ty) = (self.address(field, storage, &cell.position), storage.element);
                let arrived = self.load(self.linear_address(storage, cell), ty, true);
                let combine = |op| {
                    let [own, arrived] = [self.load(address, ty, false), arrived]
                        .map(|it| self.code.cast(it, ty, ty.computed()));
                    self.code.cast(
                        self.code.binary(op, ty.computed(), own, arrived),
                        ty.computed(),
                        ty,
                    )
                };
                let value = match fields[field].1 {
                    Combine::Copy => arrived,
                    Combine::Add => combine(Binary::Add),
                    Combine::Min => combine(Binary::Min),
                    Combine::Max => combine(Binary::Max),
                };
                self.code.store(address, value, ty.bytes(), false);
            },
        );
    }

    pub fn copy(&self, fields: &[StorageId]) {
        let code = self.code;
        let source = |field: usize, storage: &Storage, cell: &Cell<'c>| {
            self.address(2 * field, storage, &cell.position)
        };
        let target = |field: usize, storage: &Storage, cell: &Cell<'c>| {
            let moved = self.other(storage).into_iter().zip(&cell.steps);
            let moved: Vec<_> = moved.map(|(to, &by)| code.op(Add, to, by)).collect();
            self.address(2 * field + 1, storage, &moved)
        };
        let copy_cell = |field, storage: &Storage, cell: &Cell<'c>| {
            let (from, to) = (source(field, storage, cell), target(field, storage, cell));
            if let (None, [.., next, _]) = (self.threads, &storage.axis_order()[..]) {
                let ahead = code.constant(ROWS_AHEAD * storage.axes[*next].step(), 1);
                [from, to]
                    .into_iter()
                    .for_each(|it| ask_for(code, code.element(it, storage.element, ahead)));
            }
            let value = self.load(from, storage.element, false);
            code.store(to, value, storage.element.bytes(), false);
        };
        let copy_row = |field, storage: &Storage, first: &Cell<'c>, bytes| {
            let to = target(field, storage, first);
            code.copy_bytes(source(field, storage, first), to, bytes);
        };
        self.for_rows_or_cells(fields.iter().copied(), Some((&copy_row, false)), copy_cell);
    }

    pub fn boundary(&self, body: &Body) {
        self.for_rows_or_cells(body.storages(), None, |field, storage, cell| {
            let arguments =
                vec![self.component(field, storage), self.word(offset_of!(Region, component), 0)];
            let (code, storages, origin) = (self.code, self.storages, self.other(storage));
            let frame = Frame {
                code,
                body,
                storages,
                arguments,
                origin,
                bounds: Vec::new(),
                lanes: 1,
                axis: 0,
                loads: Default::default(),
                stored: Default::default(),
                buffered: Default::default(),
                stretch: None,
                overhang: 0,
                is_interior: false,
                multiplied: &[],
                realigned: &[],
            };
            let mut cells = frame.at(&cell.position);
            for &effect in &body.effects {
                if let Effect::Store { field, component, value } = effect {
                    let value = cells.value(value, [0; _]);
                    code.store(
                        cells.address(field, component, [0; _]),
                        value,
                        storage.element.bytes(),
                        false,
                    );
                }
            }
        });
    }

    /// On the CPU, `row_work` takes the rows that are long and consecutive in memory.
    fn for_rows_or_cells(
        &self,
        fields: impl Iterator<Item = StorageId>,
        row_work: Option<RowWork<'_, 'c>>,
        work: impl Fn(usize, &Storage, &Cell<'c>),
    ) {
        let (code, fields) = (self.code, fields.collect::<Vec<_>>());
        let wanted = self.word(offset_of!(Region, field), 0);
        for (field, id) in fields.iter().enumerate() {
            let storage = &self.storages[id.0];
            let cell = |steps: Vec<Value<'c>>| {
                let coordinate = |(axis, &steps): (usize, &Value<'c>)| {
                    let distance = code.op(Mul, self.word(offset_of!(Region, step), axis), steps);
                    code.op(Add, self.word(offset_of!(Region, start), axis), distance)
                };
                Cell { position: steps.iter().enumerate().map(coordinate).collect(), steps }
            };
            let visit = |steps| work(field, storage, &cell(steps));
            let is_wanted = match fields.len() {
                1 => code.constant(true, 1),
                _ => code.compare(EQ, wanted, code.like(wanted, field as i64)),
            };
            let first = vec![code.constant(0i64, 1); storage.axes.len()];
            let order = storage.axis_order();
            let is_consecutive =
                |axis: usize| storage.axes[axis].tile == 1 && storage.axes[axis].step() == 1;
            let rows = order.split_last().filter(|(axis, _)| is_consecutive(**axis)).zip(row_work);
            code.when(is_wanted, || match (self.threads, rows) {
                (Some(threads), _) => self.share_among_threads(threads, &order, first, &visit),
                (None, None) => self.nest(&order, first, &visit),
                (None, Some(((&axis, outer), (row_work, is_linear)))) => {
                    let [step, cells, other] = [
                        offset_of!(Region, step),
                        offset_of!(Region, extent),
                        offset_of!(Region, other),
                    ]
                    .map(|member| self.word(member, axis));
                    let size = code.like(cells, storage.element.bytes() as i64);
                    let mut is_whole = code.op(
                        And,
                        code.compare(EQ, step, code.like(step, 1)),
                        code.compare(SGE, cells, code.like(cells, LONG_ROW)),
                    );
                    if is_linear {
                        is_whole = code.op(And, is_whole, code.compare(EQ, other, size));
                    }
                    let visit_row =
                        |steps| row_work(field, storage, &cell(steps), code.op(Mul, cells, size));
                    code.branch(
                        is_whole,
                        || self.nest(outer, first.clone(), &visit_row),
                        || self.nest(&order, first.clone(), &visit),
                    );
                }
            });
        }
    }

    fn nest(&self, order: &[usize], mut steps: Vec<Value<'c>>, visit: &dyn Fn(Vec<Value<'c>>)) {
        let Some((&axis, inner)) = order.split_first() else { return visit(steps) };
        self.code.count(
            [steps[axis], self.word(offset_of!(Region, extent), axis)],
            false,
            |step| {
                steps[axis] = step;
                self.nest(inner, steps, visit);
            },
        );
    }

    /// Neighbouring threads take neighbouring cells of the field's memory.
    fn share_among_threads(
        &self,
        threads: u32,
        order: &[usize],
        mut steps: Vec<Value<'c>>,
        visit: &dyn Fn(Vec<Value<'c>>),
    ) {
        let (code, thread) = (self.code, special_register(self.code, "tid"));
        let extent = |axis| code.resize(self.word(offset_of!(Region, extent), axis), Type::I32);
        let cells = order
            .iter()
            .fold(code.like(thread, 1), |cells, &axis| code.op(Mul, cells, extent(axis)));
        code.advance(
            code.variable(thread),
            cells,
            code.like(thread, threads.into()),
            |mut number| {
                for (depth, &axis) in order.iter().enumerate().rev() {
                    let step =
                        if depth == 0 { number } else { code.op(URem, number, extent(axis)) };
                    (steps[axis], number) =
                        (code.resize(step, Type::I64), code.op(UDiv, number, extent(axis)));
                }
                visit(steps);
            },
        );
    }

    /// An entry of the region's member at this byte offset. LLVM moves such loads out of the loops.
    pub(super) fn word(&self, member: usize, entry: usize) -> Value<'c> {
        let position = self.code.constant((member / 8 + entry) as i64, 1);
        self.load(self.code.element(self.region, Type::I64, position), Type::I64, true)
    }

    fn other(&self, storage: &Storage) -> Vec<Value<'c>> {
        (0..storage.axes.len()).map(|axis| self.word(offset_of!(Region, other), axis)).collect()
    }

    pub(super) fn load(&self, address: Value<'c>, ty: Type, unchanging: bool) -> Value<'c> {
        self.code.load(address, self.code.ty(ty, 1), ty.bytes(), unchanging)
    }

    /// A field's address, moved on so that the region's component takes the place of the first.
    fn component(&self, field: usize, storage: &Storage) -> Value<'c> {
        let stride = if storage.components > 1 { storage.component_stride } else { 0 };
        let skipped = self.code.with(Mul, self.word(offset_of!(Region, component), 0), stride);
        self.code.element(self.fields[field], storage.element, skipped)
    }

    fn address(&self, field: usize, storage: &Storage, position: &[Value<'c>]) -> Value<'c> {
        self.code.cell(self.component(field, storage), storage, 0, position, [0; _], &[])
    }

    fn linear_address(&self, storage: &Storage, cell: &Cell<'c>) -> Value<'c> {
        let distances = self
            .other(storage)
            .into_iter()
            .zip(&cell.steps)
            .map(|(stride, &by)| self.code.op(Mul, stride, by));
        let bytes = distances.fold(self.word(offset_of!(Region, offset), 0), |sum, term| {
            self.code.op(Add, sum, term)
        });
        self.code.element(self.linear, Type::U8, bytes)
    }
}
