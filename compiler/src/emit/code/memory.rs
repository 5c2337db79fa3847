//! Addresses, loads and stores.

use inkwell::module::Linkage;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValue, InstructionOpcode, InstructionValue};
use inkwell::{AtomicOrdering, AtomicRMWBinOp};
use stencilc_plan::Type;

use super::{Code, Value, built, lanes_of, vector_of};
use crate::target::Entry;

impl<'c> Code<'_, 'c> {
    /// The pointers whose addresses are in these words.
    pub fn pointer(&self, word: Value<'c>) -> Value<'c> {
        let pointer = vector_of(self.context.ptr_type(self.memory).into(), lanes_of(word));
        built(self.builder.build_cast(InstructionOpcode::IntToPtr, word, pointer, ""))
    }

    pub fn word(&self, address: Value<'c>) -> Value<'c> {
        self.convert(InstructionOpcode::PtrToInt, address, Type::I64)
    }

    /// The address of `base[index]`, for each lane of `index`.
    pub fn element(&self, base: Value<'c>, ty: Type, index: Value<'c>) -> Value<'c> {
        if index.is_vector_value() {
            let base = self.splat(self.word(base), lanes_of(index));
            let bytes =
                self.with(InstructionOpcode::Mul, self.resize(index, Type::I64), ty.bytes() as i64);
            return self.pointer(self.op(InstructionOpcode::Add, base, bytes));
        }
        let (base, index) = (base.into_pointer_value(), index.into_int_value());
        // SAFETY: one index suits any element type.
        built(unsafe { self.builder.build_gep(self.ty(ty, 1), base, &[index], "") }).into()
    }

    /// `words[index]`, from a table in the module unless they are all the same.
    pub fn look_up(&self, words: &[u64], index: Value<'c>) -> Value<'c> {
        if words.iter().all(|&word| word == words[0]) {
            return self.constant(words[0] as i64, 1);
        }
        let ty = self.context.i64_type();
        let values = words.iter().map(|&word| ty.const_int(word, false)).collect::<Vec<_>>();
        let values = ty.const_array(&values);
        // LLVM would tell equal names apart with a dot, which PTX does not allow.
        let name = format!("table${}", self.module.get_globals().count());
        let table = self.module.add_global(values.get_type(), Some(self.memory), &name);
        table.set_linkage(Linkage::Internal);
        table.set_initializer(&values);
        table.set_constant(true);
        table.set_alignment(8);
        let address = self.element(table.as_pointer_value().into(), Type::I64, index);
        self.load(address, ty.into(), 8, true)
    }

    /// `unchanging` promises that nothing writes there during the launch, which in a bundle is
    /// only a part of the kernel's.
    pub fn load(
        &self,
        address: Value<'c>,
        ty: BasicTypeEnum<'c>,
        alignment: usize,
        unchanging: bool,
    ) -> Value<'c> {
        let value = built(self.builder.build_load(ty, address.into_pointer_value(), ""));
        let is_invariant = unchanging && self.team.get().is_none();
        if let Some(load) = value.as_instruction_value() {
            self.annotate(load, alignment, is_invariant.then_some(("invariant.load", None)));
        }
        value
    }

    pub fn store(&self, address: Value<'c>, value: Value<'c>, alignment: usize, streaming: bool) {
        let store = built(self.builder.build_store(address.into_pointer_value(), value));
        self.annotate(store, alignment, streaming.then_some(("nontemporal", Some(1))));
    }

    /// Touches no memory for the lanes outside `mask`, which get 0.
    pub fn load_lanes(&self, address: Value<'c>, ty: Type, mask: Value<'c>) -> Value<'c> {
        let zero = self.ty(ty, lanes_of(mask)).const_zero();
        let arguments = [address, self.number(ty.bytes() as i32), mask, zero];
        self.intrinsic("llvm.masked.load", &[zero.get_type(), address.get_type()], &arguments)
            .expect("a load has a value")
    }

    /// Stores the lanes in `mask`, from one address on or each at its own.
    pub fn store_lanes(
        &self,
        address: Value<'c>,
        value: Value<'c>,
        ty: Type,
        mask: Option<Value<'c>>,
    ) {
        let Some(mask) =
            mask.or(address.is_vector_value().then(|| self.constant(true, lanes_of(value))))
        else {
            return self.store(address, value, ty.bytes(), false);
        };
        let name =
            if address.is_vector_value() { "llvm.masked.scatter" } else { "llvm.masked.store" };
        let alignment = self.number(ty.bytes() as i32);
        self.intrinsic(
            name,
            &[value.get_type(), address.get_type()],
            &[value, address, alignment, mask],
        );
    }

    /// The lanes of a vector, by way of a CPU's stack: a load is cheaper than taking a lane out.
    pub fn lanes_apart(&self, vector: Value<'c>, ty: Type) -> Vec<Value<'c>> {
        if self.isa.entry == Entry::Grid {
            return (0..lanes_of(vector)).map(|lane| self.lane(vector, lane)).collect();
        }
        let buffer = self.buffer(i64::from(lanes_of(vector)) * ty.bytes() as i64);
        self.store(buffer, vector, ty.bytes(), false);
        let lane = |lane| self.load_anew(self.element(buffer, ty, self.constant(lane, 1)), ty);
        (0..i64::from(lanes_of(vector))).map(lane).collect()
    }

    /// A load that LLVM does not replace by what has just been stored or loaded there.
    pub fn load_anew(&self, address: Value<'c>, ty: Type) -> Value<'c> {
        let value = self.load(address, self.ty(ty, 1), ty.bytes(), false);
        value.as_instruction_value().inspect(|load| load.set_volatile(true).expect("it is a load"));
        value
    }

    pub fn copy_bytes(&self, from: Value<'c>, to: Value<'c>, bytes: Value<'c>) {
        let types = [to, from, bytes].map(|value| value.get_type());
        self.intrinsic("llvm.memcpy", &types, &[to, from, bytes, self.constant(false, 1)]);
    }

    pub(super) fn annotate(
        &self,
        access: InstructionValue<'c>,
        alignment: usize,
        tag: Option<(&str, Option<u64>)>,
    ) {
        access.set_alignment(alignment as u32).expect("a load or store of a power-of-two size");
        if let Some((name, number)) = tag {
            let number =
                number.map(|number| self.context.i32_type().const_int(number, false).into());
            let node = self.context.metadata_node(number.as_slice());
            access.set_metadata(node, self.context.get_kind_id(name)).expect("a metadata node");
        }
    }

    pub fn raise_atomically(&self, address: Value<'c>, word: Value<'c>) {
        let (address, word) = (address.into_pointer_value(), word.into_int_value());
        built(self.builder.build_atomicrmw(
            AtomicRMWBinOp::UMax,
            address,
            word,
            AtomicOrdering::Monotonic,
        ));
    }
}
