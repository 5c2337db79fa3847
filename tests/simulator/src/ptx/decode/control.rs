//! Branches, barriers and the instructions that a warp executes together.

use super::{Decoder, Operand};
use crate::ptx::symbols::Symbol;
use crate::ptx::tokens::Parsed;
use crate::ptx::{Operation, Poll, ShuffleMode, Tally, Type};

impl Decoder<'_, '_> {
    pub(super) fn jump(&mut self, name: &str) -> Parsed {
        self.take("uni");
        let operation = match (name, self.operands.clone().as_slice()) {
            ("ret" | "exit", []) => Operation::Exit,
            ("trap", []) => Operation::Trap,
            ("bra", [Operand::Name(label, 0)]) => {
                Operation::Branch { label: self.symbols.label(label) }
            }
            ("brx", [index, Operand::Name(table, 0)]) => {
                self.require(&["idx"])?;
                let Symbol::BranchTargets(labels) = self.symbols.resolve(table)? else {
                    return Err(format!("`{table}` is not a list of branch targets"));
                };
                Operation::BranchIndexed { index: self.source(index, Type::U32)?, labels }
            }
            _ => return Err("wrong operands".into()),
        };
        self.emit(operation);
        Ok(())
    }

    pub(super) fn barrier(&mut self) -> Parsed {
        self.take("cta");
        self.take("aligned");
        let reduction = match (self.require(&["sync", "red"])?, self.operands.clone().as_slice()) {
            ("sync", [Operand::Number(0..16, None)]) => None,
            ("red", [destination, Operand::Number(0..16, None), predicate]) => {
                let tally = match self.require(&["and", "or", "popc"])? {
                    "and" => Tally::All,
                    "or" => Tally::Any,
                    _ => Tally::Count,
                };
                let (poll, result) = (
                    Poll { predicate: self.source(predicate, Type::PREDICATE)?, tally },
                    self.take_type()?,
                );
                Some((poll, self.destination(destination, result)?))
            }
            _ => {
                return Err(
                    "only barriers of the whole block, numbered 0 to 15, are supported".into()
                );
            }
        };
        self.emit(Operation::Barrier { reduction });
        Ok(())
    }

    /// Accesses happen in program order here, so a fence has nothing to do.
    pub(super) fn fence(&mut self) -> Parsed {
        self.take_any(&["sc", "acq_rel"]);
        self.require(&["cta", "gl", "gpu", "sys"]).map(drop)
    }

    pub(super) fn shuffle(&mut self) -> Parsed {
        self.require(&["sync"])?;
        self.require(&["b32"])?;
        let mode = match self.require(&["up", "down", "bfly", "idx"])? {
            "up" => ShuffleMode::Up,
            "down" => ShuffleMode::Down,
            "bfly" => ShuffleMode::Butterfly,
            _ => ShuffleMode::Index,
        };
        let mut in_range = "_";
        if let Some(&Operand::Pair(value, predicate)) = self.operands.first() {
            (self.operands[0], in_range) = (Operand::Name(value, 0), predicate);
        }
        let in_range = self.destination(&Operand::Name(in_range, 0), Type::PREDICATE)?;
        let (destination, [value, distance, bounds, members]) =
            self.signature(Type::B32, [Type::B32; 4])?;
        self.emit(Operation::Shuffle {
            mode,
            destination,
            in_range,
            sources: [value, distance, bounds],
            members,
        });
        Ok(())
    }

    pub(super) fn vote(&mut self) -> Parsed {
        self.require(&["sync"])?;
        let tally = match self.require(&["all", "any", "uni", "ballot"])? {
            "all" => Tally::All,
            "any" => Tally::Any,
            "uni" => Tally::Uniform,
            _ => Tally::Ballot,
        };
        let result = self.take_type()?;
        let (destination, [predicate, members]) =
            self.signature(result, [Type::PREDICATE, Type::B32])?;
        self.emit(Operation::Vote { poll: Poll { predicate, tally }, destination, members });
        Ok(())
    }
}
