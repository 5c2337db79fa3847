//! A terse LLVM builder on which scalars and vectors look alike, with structured control flow.
//!
//! No instruction gets a fast-math flag, so LLVM rounds exactly as it is told to.

mod control;
mod memory;
mod subroutine;

use std::cell::{Cell, RefCell};

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicMetadataTypeEnum, BasicType, BasicTypeEnum, IntType, VectorType};
use inkwell::values::{
    BasicMetadataValueEnum, BasicValueEnum, CallSiteValue, FunctionValue, InstructionOpcode,
    InstructionValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use stencilc_plan::{Scalar, Type};

pub use self::control::Variable;
use crate::target::Isa;

pub type Value<'c> = BasicValueEnum<'c>;

pub struct Code<'a, 'c> {
    pub context: &'c Context,
    pub module: &'a Module<'c>,
    pub isa: &'a Isa,
    /// Where fields lie.
    memory: AddressSpace,
    /// The one that is being written.
    function: Cell<FunctionValue<'c>>,
    builder: Builder<'c>,
    spare_buffers: RefCell<Vec<(i64, Value<'c>)>>,
    /// Set while the code is that of one launch in a bundle.
    pub team: Cell<Option<Team<'c>>>,
}

/// Some threads that stand in for a block. The numbers are `I32`s.
#[derive(Clone, Copy)]
pub struct Team<'c> {
    pub thread: Value<'c>,
    pub block: Value<'c>,
}

/// The builder fails only without a position or on mismatched types: never because of a program.
fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the emitter builds well-typed instructions inside a block")
}

pub fn instructions(function: FunctionValue<'_>) -> impl Iterator<Item = InstructionValue<'_>> {
    function.get_basic_block_iter().flat_map(|block| block.get_instructions())
}

pub fn attribute(context: &Context, name: &str, value: u64) -> Attribute {
    context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value)
}

pub fn lanes_of(value: Value) -> u32 {
    if value.is_vector_value() { value.into_vector_value().get_type().get_size() } else { 1 }
}

fn element_of(value: Value) -> BasicTypeEnum {
    match value.get_type() {
        BasicTypeEnum::VectorType(vector) => vector.get_element_type(),
        scalar => scalar,
    }
}

fn vector_of(element: BasicTypeEnum, lanes: u32) -> BasicTypeEnum {
    match element {
        BasicTypeEnum::IntType(ty) if lanes > 1 => ty.vec_type(lanes).into(),
        BasicTypeEnum::FloatType(ty) if lanes > 1 => ty.vec_type(lanes).into(),
        BasicTypeEnum::PointerType(ty) if lanes > 1 => ty.vec_type(lanes).into(),
        _ => element,
    }
}

impl<'a, 'c> Code<'a, 'c> {
    pub fn new(
        context: &'c Context,
        module: &'a Module<'c>,
        function: FunctionValue<'c>,
        isa: &'a Isa,
    ) -> Self {
        let code = Self {
            context,
            module,
            isa,
            memory: isa.memory.into(),
            function: function.into(),
            builder: context.create_builder(),
            spare_buffers: RefCell::default(),
            team: Cell::default(),
        };
        code.begin();
        code
    }

    fn begin(&self) {
        let aligned = self.isa.stack_alignment.map(|bytes| ("alignstack", bytes));
        for (name, value) in aligned.into_iter().chain([("nounwind", 0)]) {
            let attribute = attribute(self.context, name, value);
            self.function.get().add_attribute(AttributeLoc::Function, attribute);
        }
        self.builder.position_at_end(self.new_block());
    }

    fn new_block(&self) -> BasicBlock<'c> {
        self.context.append_basic_block(self.function.get(), "")
    }

    pub fn finish(self) {
        built(self.builder.build_return(None));
    }

    pub fn ty(&self, ty: Type, lanes: u32) -> BasicTypeEnum<'c> {
        let element = match ty {
            Type::Bool => self.context.bool_type().into(),
            Type::U8 => self.context.i8_type().into(),
            // As mere bits, so that LLVM does no arithmetic in them.
            Type::F16 | Type::BF16 => self.context.i16_type().into(),
            Type::I32 => self.context.i32_type().into(),
            Type::I64 => self.context.i64_type().into(),
            Type::F32 => self.context.f32_type().into(),
            Type::F64 => self.context.f64_type().into(),
        };
        vector_of(element, lanes)
    }

    pub fn constant(&self, value: impl Into<Scalar>, lanes: u32) -> Value<'c> {
        let value = value.into();
        self.splat(
            self.of_bits(value.ty, self.context.i64_type().const_int(value.bits, false).into()),
            lanes,
        )
    }

    /// The scalar whose `Scalar::bits` are in a word.
    pub fn of_bits(&self, ty: Type, word: Value<'c>) -> Value<'c> {
        let integer = match ty {
            Type::F32 => Type::I32,
            Type::F64 => Type::I64,
            _ => ty,
        };
        self.convert(InstructionOpcode::BitCast, self.resize(word, integer), ty)
    }

    /// A constant of the same type and width as `like`.
    pub fn like(&self, like: Value<'c>, value: i64) -> Value<'c> {
        let scalar = match element_of(like) {
            BasicTypeEnum::FloatType(ty) => ty.const_float(value as f64).into(),
            ty => ty.into_int_type().const_int(value as u64, true).into(),
        };
        self.splat(scalar, lanes_of(like))
    }

    /// One `I32`.
    pub fn number(&self, number: i32) -> Value<'c> {
        self.numbers([number as u32].into_iter())
    }

    /// The vector of these `I32`s.
    pub fn numbers(&self, numbers: impl Iterator<Item = u32>) -> Value<'c> {
        let numbers: Vec<_> =
            numbers.map(|n| self.context.i32_type().const_int(n.into(), false)).collect();
        if let [one] = numbers[..] { one.into() } else { VectorType::const_vector(&numbers).into() }
    }

    pub fn splat(&self, value: Value<'c>, lanes: u32) -> Value<'c> {
        if lanes_of(value) == lanes {
            return value;
        }
        let first = self.insert(vector_of(value.get_type(), lanes).const_zero(), 0, value);
        self.shuffle(first, first, (0..lanes).map(|_| 0))
    }

    pub fn vector(&self, values: &[Value<'c>]) -> Value<'c> {
        let empty = vector_of(values[0].get_type(), values.len() as u32).const_zero();
        (0..).zip(values).fold(empty, |vector, (lane, &value)| self.insert(vector, lane, value))
    }

    fn insert(&self, vector: Value<'c>, lane: u32, value: Value<'c>) -> Value<'c> {
        let Value::VectorValue(vector) = vector else { return value };
        let lane = self.context.i32_type().const_int(lane.into(), false);
        built(self.builder.build_insert_element(vector, value, lane, "")).into()
    }

    pub fn lane(&self, value: Value<'c>, lane: u32) -> Value<'c> {
        let Value::VectorValue(vector) = value else { return value };
        let lane = self.context.i32_type().const_int(lane.into(), false);
        built(self.builder.build_extract_element(vector, lane, ""))
    }

    pub fn shuffle(
        &self,
        a: Value<'c>,
        b: Value<'c>,
        lanes: impl Iterator<Item = u32>,
    ) -> Value<'c> {
        let [a, b, lanes] = [a, b, self.numbers(lanes)].map(Value::into_vector_value);
        built(self.builder.build_shuffle_vector(a, b, lanes, "")).into()
    }

    pub fn op(&self, op: InstructionOpcode, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        built(self.builder.build_binop(op, a, b, ""))
    }

    /// An operation with a constant on its right.
    pub fn with(&self, op: InstructionOpcode, a: Value<'c>, b: i64) -> Value<'c> {
        self.op(op, a, self.like(a, b))
    }

    pub fn fma(&self, a: Value<'c>, b: Value<'c>, c: Value<'c>) -> Value<'c> {
        self.apply("llvm.fma", &[a, b, c])
    }

    pub fn negate_real(&self, value: Value<'c>) -> Value<'c> {
        match value {
            Value::VectorValue(vector) => built(self.builder.build_float_neg(vector, "")).into(),
            _ => built(self.builder.build_float_neg(value.into_float_value(), "")).into(),
        }
    }

    pub fn compare(&self, how: IntPredicate, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        match a {
            Value::VectorValue(a) => {
                built(self.builder.build_int_compare(how, a, b.into_vector_value(), "")).into()
            }
            _ => built(self.builder.build_int_compare(
                how,
                a.into_int_value(),
                b.into_int_value(),
                "",
            ))
            .into(),
        }
    }

    pub fn compare_reals(&self, how: FloatPredicate, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        match a {
            Value::VectorValue(a) => {
                built(self.builder.build_float_compare(how, a, b.into_vector_value(), "")).into()
            }
            _ => built(self.builder.build_float_compare(
                how,
                a.into_float_value(),
                b.into_float_value(),
                "",
            ))
            .into(),
        }
    }

    pub fn select(&self, condition: Value<'c>, then: Value<'c>, otherwise: Value<'c>) -> Value<'c> {
        built(match condition {
            Value::VectorValue(lanes) => self.builder.build_select(lanes, then, otherwise, ""),
            _ => self.builder.build_select(condition.into_int_value(), then, otherwise, ""),
        })
    }

    pub fn convert(&self, op: InstructionOpcode, value: Value<'c>, to: Type) -> Value<'c> {
        built(self.builder.build_cast(op, value, self.ty(to, lanes_of(value)), ""))
    }

    /// Between `F16` and `F32`, by the processor's own instructions.
    pub fn convert_half(&self, value: Value<'c>, to: Type) -> Value<'c> {
        let half = vector_of(self.context.f16_type().into(), lanes_of(value));
        let through = |op| built(self.builder.build_cast(op, value, half, ""));
        match to {
            Type::F16 => {
                self.convert(InstructionOpcode::BitCast, through(InstructionOpcode::FPTrunc), to)
            }
            _ => self.convert(InstructionOpcode::FPExt, through(InstructionOpcode::BitCast), to),
        }
    }

    /// Truncates or sign-extends an integer.
    pub fn resize(&self, value: Value<'c>, to: Type) -> Value<'c> {
        let [from_bits, to_bits] =
            [element_of(value), self.ty(to, 1)].map(|ty| ty.into_int_type().get_bit_width());
        let op =
            if from_bits > to_bits { InstructionOpcode::Trunc } else { InstructionOpcode::SExt };
        self.convert(op, value, to)
    }

    /// Calls an intrinsic that is overloaded on `types`.
    pub fn intrinsic(
        &self,
        name: &str,
        types: &[BasicTypeEnum<'c>],
        arguments: &[Value<'c>],
    ) -> Option<Value<'c>> {
        let declaration =
            Intrinsic::find(name).and_then(|found| found.get_declaration(self.module, types));
        self.call(
            declaration.expect("LLVM 19 has every intrinsic that the emitter names"),
            arguments,
        )
    }

    /// Calls an intrinsic that is overloaded on its first argument's type and gives a value.
    pub fn apply(&self, name: &str, arguments: &[Value<'c>]) -> Value<'c> {
        self.intrinsic(name, &[arguments[0].get_type()], arguments).unwrap_or(arguments[0])
    }

    pub fn call(&self, function: FunctionValue<'c>, arguments: &[Value<'c>]) -> Option<Value<'c>> {
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.into()).collect();
        built(self.builder.build_call(function, &arguments, "")).try_as_basic_value().basic()
    }

    /// Instructions in the target's own language, which have an effect and no value.
    pub fn assembly(&self, text: String, constraints: String, operands: &[Value<'c>]) {
        self.call_assembly(text, constraints, operands, None);
    }

    /// Likewise, but with no effect, and a value of the first operand's type.
    pub fn opaque(&self, text: String, constraints: String, operands: &[Value<'c>]) -> Value<'c> {
        let call = self.call_assembly(text, constraints, operands, Some(operands[0].get_type()));
        for name in ["memory", "nounwind", "willreturn"] {
            call.add_attribute(AttributeLoc::Function, attribute(self.context, name, 0));
        }
        call.try_as_basic_value().basic().expect("it has a type")
    }

    fn call_assembly(
        &self,
        text: String,
        constraints: String,
        operands: &[Value<'c>],
        result: Option<BasicTypeEnum<'c>>,
    ) -> CallSiteValue<'c> {
        let (types, operands): (Vec<_>, Vec<_>) = operands
            .iter()
            .map(|&it| {
                (BasicMetadataTypeEnum::from(it.get_type()), BasicMetadataValueEnum::from(it))
            })
            .unzip();
        let ty = result.map_or_else(
            || self.context.void_type().fn_type(&types, false),
            |it| it.fn_type(&types, false),
        );
        let text = self.context.create_inline_asm(
            ty,
            text,
            constraints,
            result.is_none(),
            false,
            None,
            false,
        );
        built(self.builder.build_indirect_call(ty, text, &operands, ""))
    }

    /// An `I64` with a bit for each lane, the first lane's lowest.
    pub fn bits(&self, lanes: Value<'c>) -> Value<'c> {
        let bits =
            built(self.builder.build_bit_cast(lanes, self.bit_for_each(lanes_of(lanes)), ""));
        self.convert(InstructionOpcode::ZExt, bits, Type::I64)
    }

    /// The reverse of [`Self::bits`].
    pub fn mask(&self, bits: Value<'c>, lanes: u32) -> Value<'c> {
        let narrow =
            self.builder.build_int_truncate(bits.into_int_value(), self.bit_for_each(lanes), "");
        built(self.builder.build_bit_cast(built(narrow), self.ty(Type::Bool, lanes), ""))
    }

    fn bit_for_each(&self, lanes: u32) -> IntType<'c> {
        let ty =
            lanes.try_into().ok().and_then(|bits| self.context.custom_width_int_type(bits).ok());
        ty.expect("a vector has a few lanes")
    }

    /// The number of the lowest bit that is set. There must be one.
    pub fn first_bit(&self, bits: Value<'c>) -> Value<'c> {
        self.apply("llvm.cttz", &[bits, self.constant(true, 1)])
    }

    /// Folds the lanes of an integer with `add`, `and`, `or`, `smin` or `smax`.
    pub fn across_lanes(&self, op: &str, value: Value<'c>) -> Value<'c> {
        if lanes_of(value) == 1 {
            value
        } else {
            self.apply(&format!("llvm.vector.reduce.{op}"), &[value])
        }
    }
}
