//! Locals, branches and loops.

use inkwell::IntPredicate;
use inkwell::types::{BasicType, BasicTypeEnum};
use inkwell::values::{InstructionOpcode, PointerValue};

use super::{Code, Value, built};

/// A mutable local, which LLVM turns into registers.
#[derive(Clone, Copy)]
pub struct Variable<'c> {
    address: PointerValue<'c>,
    ty: BasicTypeEnum<'c>,
}

impl<'c> Code<'_, 'c> {
    /// The address of so many bytes on the stack, aligned for any vector.
    pub fn buffer(&self, bytes: i64) -> Value<'c> {
        let address = self.allocate(self.context.i8_type().array_type(bytes as u32).into());
        address.as_instruction().inspect(|&allocation| self.annotate(allocation, 64, None));
        address.into()
    }

    /// Like [`Self::buffer`], but one that earlier code is done with, and so is likely in the nearest cache.
    pub fn borrow_buffer(&self, bytes: i64) -> Value<'c> {
        let mut spare = self.spare_buffers.borrow_mut();
        match spare.iter().position(|it| it.0 == bytes) {
            Some(position) => spare.remove(position).1,
            None => self.buffer(bytes),
        }
    }

    /// Each with its bytes.
    pub fn give_back(&self, buffers: Vec<(i64, Value<'c>)>) {
        self.spare_buffers.borrow_mut().splice(..0, buffers);
    }

    pub fn variable(&self, initial: Value<'c>) -> Variable<'c> {
        let ty = initial.get_type().as_basic_type_enum();
        let variable = Variable { address: self.allocate(ty), ty };
        self.set(variable, initial);
        variable
    }

    /// One that lies in a buffer, and keeps what is there.
    pub fn variable_at(&self, address: Value<'c>, ty: BasicTypeEnum<'c>) -> Variable<'c> {
        Variable { address: address.into_pointer_value(), ty }
    }

    pub(super) fn allocate(&self, ty: BasicTypeEnum<'c>) -> PointerValue<'c> {
        let entry = self.function.get().get_first_basic_block().expect("`new` adds a block");
        let at_entry = self.context.create_builder();
        match entry.get_first_instruction() {
            Some(first) => at_entry.position_before(&first),
            None => at_entry.position_at_end(entry),
        }
        built(at_entry.build_alloca(ty, ""))
    }

    pub fn get(&self, variable: Variable<'c>) -> Value<'c> {
        built(self.builder.build_load(variable.ty, variable.address, ""))
    }

    pub fn set(&self, variable: Variable<'c>, value: Value<'c>) {
        built(self.builder.build_store(variable.address, value));
    }

    pub fn branch(&self, condition: Value<'c>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        let [yes, no, after] = [(); 3].map(|()| self.new_block());
        built(self.builder.build_conditional_branch(condition.into_int_value(), yes, no));
        self.builder.position_at_end(yes);
        then();
        built(self.builder.build_unconditional_branch(after));
        self.builder.position_at_end(no);
        otherwise();
        built(self.builder.build_unconditional_branch(after));
        self.builder.position_at_end(after);
    }

    pub fn when(&self, condition: Value<'c>, then: impl FnOnce()) {
        self.branch(condition, then, || {});
    }

    /// Runs `then` if any lane is true, which is expected to be rare.
    pub fn rarely(&self, lanes: Value<'c>, then: impl FnOnce()) {
        self.when(self.seldom(lanes), then);
    }

    /// Whether any lane is true, with the hint that none is.
    pub fn seldom(&self, lanes: Value<'c>) -> Value<'c> {
        let any = self.across_lanes("or", lanes);
        self.apply("llvm.expect", &[any, self.like(any, 0)])
    }

    pub fn repeat_while(&self, condition: impl FnOnce() -> Value<'c>, body: impl FnOnce()) {
        let [test, inside, after] = [(); 3].map(|()| self.new_block());
        built(self.builder.build_unconditional_branch(test));
        self.builder.position_at_end(test);
        built(self.builder.build_conditional_branch(condition().into_int_value(), inside, after));
        self.builder.position_at_end(inside);
        body();
        built(self.builder.build_unconditional_branch(test));
        self.builder.position_at_end(after);
    }

    /// Calls `body` with the number of each bit that is set.
    pub fn each_bit(&self, bits: Value<'c>, body: impl FnOnce(Value<'c>)) {
        use InstructionOpcode::{And, Sub};
        let left = self.variable(bits);
        self.repeat_while(
            || self.compare(IntPredicate::NE, self.get(left), self.like(bits, 0)),
            || {
                let bits = self.get(left);
                body(self.first_bit(bits));
                self.set(left, self.op(And, bits, self.with(Sub, bits, 1)));
            },
        );
    }

    /// Counts on by `step` while the counter is below `end`.
    pub fn advance(
        &self,
        counter: Variable<'c>,
        end: Value<'c>,
        step: Value<'c>,
        body: impl FnOnce(Value<'c>),
    ) {
        self.repeat_while(
            || self.compare(IntPredicate::SLT, self.get(counter), end),
            || {
                let iteration = self.get(counter);
                body(iteration);
                self.set(counter, self.op(InstructionOpcode::Add, iteration, step));
            },
        );
    }

    /// Runs through `from..to`, from its last value down if `backward`.
    pub fn count(&self, [from, to]: [Value<'c>; 2], backward: bool, body: impl FnOnce(Value<'c>)) {
        use InstructionOpcode::{Add, Sub};
        let ends = self.with(Sub, self.op(Add, from, to), 1);
        self.advance(self.variable(from), to, self.like(from, 1), |iteration| {
            body(if backward { self.op(Sub, ends, iteration) } else { iteration });
        });
    }
}
