//! `cp.async`, and the instructions that group its copies and wait for them.

use super::{Decoder, Operand};
use crate::memory::Access;
use crate::ptx::tokens::Parsed;
use crate::ptx::{AsyncCopy, Operation, Slot, Space, Type};

impl Decoder<'_, '_> {
    pub(super) fn copy(&mut self) -> Parsed {
        self.require(&["async"])?;
        self.since("it", 70, 80)?;
        let form = self.require(&["ca", "cg", "commit_group", "wait_group", "wait_all"])?;
        let operation = match (form, self.operands.clone().as_slice()) {
            ("commit_group", []) => Operation::CommitCopies,
            ("wait_group", &[Operand::Number(pending @ ..=0x7fff_ffff, None)]) => {
                Operation::WaitForCopies { pending: pending as u32 }
            }
            ("wait_all", []) => {
                self.emit(Operation::CommitCopies);
                Operation::WaitForCopies { pending: 0 }
            }
            ("ca" | "cg", [destination, source, Operand::Number(size, None), rest @ ..])
                if rest.len() <= 1 =>
            {
                if !matches!((form, size), ("ca", 4 | 8) | (_, 16)) {
                    return Err("a copy has 16 bytes, or with `.ca` 4 or 8".into());
                }
                if self.take_any(&["L2::64B", "L2::128B", "L2::256B"]).is_some() {
                    self.since("a prefetch size", 74, 80)?;
                }
                let destination = self.place(destination, Type::B32, Access::CopyTo)?;
                let source = self.place(source, Type::B32, Access::CopyFrom)?;
                if (destination.space, source.space) != (Space::Shared, Space::Global) {
                    return Err("it needs .shared.global".into());
                }
                let source_size = self.source_size(rest.first(), *size)?;
                Operation::Copy(Box::new(AsyncCopy {
                    destination,
                    source,
                    size: *size,
                    source_size,
                }))
            }
            _ => return Err("wrong operands".into()),
        };
        self.emit(operation);
        Ok(())
    }

    /// The last operand is a number of bytes, or a predicate that says to read none.
    fn source_size(&mut self, operand: Option<&Operand>, size: u64) -> Parsed<Slot> {
        match operand {
            None => Ok(self.symbols.constant(size)),
            Some(&Operand::Number(bytes, None)) if bytes > size => {
                Err(format!("a source size of {bytes} is more than the copy's"))
            }
            Some(operand) => {
                let Ok(ignore) = self.register(operand, Type::PREDICATE, false) else {
                    return self.source(operand, Type::U32);
                };
                self.since("a predicate that ignores the source", 75, 80)?;
                let bytes = self.symbols.temporary(Type::U32);
                self.compute(
                    bytes,
                    [ignore.slot],
                    move |[ignore]| if ignore == 0 { size } else { 0 },
                );
                Ok(bytes)
            }
        }
    }
}
