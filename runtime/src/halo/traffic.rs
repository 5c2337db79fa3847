//! Counts the traffic of a run.

use rustc_hash::FxHashMap;
use stencilc_plan::{FieldId, Point};

/// The cells of one field that this rank has supplied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    pub field: FieldId,
    /// The side of its block on which the ghost region lies: entries of -1, 0 or 1. All are 0
    /// for cells that are read or written at places.
    pub direction: Point,
    pub bytes_sent: u64,
    /// To itself.
    pub bytes_copied: u64,
}

#[derive(Default)]
pub struct Ledger {
    pub messages_sent: u64,
    pub traffic: Vec<Traffic>,
    accounts: FxHashMap<(FieldId, Point), usize>,
}

/// What one exchange adds to one entry of the traffic.
pub struct Charge {
    account: usize,
    bytes: u64,
    is_sent: bool,
}

pub fn bytes_of(charges: &[Charge]) -> u64 {
    charges.iter().map(|charge| charge.bytes).sum()
}

impl Ledger {
    pub fn charge(
        &mut self,
        field: FieldId,
        direction: Point,
        bytes: u64,
        is_sent: bool,
    ) -> Charge {
        let traffic = &mut self.traffic;
        let account = *self.accounts.entry((field, direction)).or_insert_with(|| {
            traffic.push(Traffic { field, direction, bytes_sent: 0, bytes_copied: 0 });
            traffic.len() - 1
        });
        Charge { account, bytes, is_sent }
    }

    pub fn book(&mut self, charges: &[Charge], messages: usize) {
        self.messages_sent += messages as u64;
        for charge in charges {
            let traffic = &mut self.traffic[charge.account];
            if charge.is_sent {
                traffic.bytes_sent += charge.bytes;
            } else {
                traffic.bytes_copied += charge.bytes;
            }
        }
    }
}
