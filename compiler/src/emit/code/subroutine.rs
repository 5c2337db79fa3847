//! Puts a piece of a CPU's kernel into a function of its own.
//!
//! LLVM's time grows faster than a function's size, and it compiles equal functions only once.

use indexmap::IndexSet;
use inkwell::module::Linkage;
use inkwell::values::{BasicValue, FunctionValue, InstructionValue, UnnamedAddress};
use itertools::Itertools;

use super::{Code, Value, built, instructions};

impl<'c> Code<'_, 'c> {
    /// The `work` may use any value of the caller, but must leave none for it.
    pub fn in_subroutine(&self, work: impl FnOnce()) {
        let pointer = self.context.ptr_type(self.memory).into();
        let subroutine = self.module.add_function(
            "subroutine",
            self.context.void_type().fn_type(&[pointer], false),
            Some(Linkage::Internal),
        );
        subroutine.as_global_value().set_unnamed_address(UnnamedAddress::Global);
        let call_site = self.builder.get_insert_block().expect("`new` adds a block");
        let (caller, spare_buffers) =
            (self.function.replace(subroutine), self.spare_buffers.take());
        self.begin();
        work();
        built(self.builder.build_return(None));
        self.function.set(caller);
        self.spare_buffers.replace(spare_buffers);

        // They come in the order of their first use, so pieces that differ only in them are equal.
        let mut captured = IndexSet::new();
        let capture = |(user, position, value)| (user, position, captured.insert_full(value).0);
        let uses = outer_uses(subroutine).into_iter().map(capture).collect_vec();
        let types = captured.iter().map(Value::get_type).collect_vec();
        let record = self.context.struct_type(&types, false);
        let member = |base, number| built(self.builder.build_struct_gep(record, base, number, ""));

        let first = instructions(subroutine).next().expect("it returns");
        self.builder.position_before(&first);
        let parameter = subroutine.get_params()[0].into_pointer_value();
        let load =
            |(number, &ty)| built(self.builder.build_load(ty, member(parameter, number), ""));
        let loaded = (0..).zip(&types).map(load).collect_vec();
        for (user, position, number) in uses {
            user.set_operand(position, loaded[number]);
        }

        self.builder.position_at_end(call_site);
        let argument = self.allocate(record.into());
        for (number, value) in (0..).zip(captured) {
            built(self.builder.build_store(member(argument, number), value));
        }
        self.call(subroutine, &[argument.into()]);
    }
}

/// The operands that another function computes, each with its user and its position there.
fn outer_uses(function: FunctionValue<'_>) -> Vec<(InstructionValue<'_>, u32, Value<'_>)> {
    let mut uses = Vec::new();
    for user in instructions(function) {
        for (position, operand) in (0..).zip(user.get_operands()) {
            let Some(value) = operand.and_then(|it| it.value()) else { continue };
            let owner = value.as_instruction_value().and_then(|it| it.get_parent()?.get_parent());
            if owner.is_some_and(|it| it != function) {
                uses.push((user, position, value));
            }
        }
    }
    uses
}
