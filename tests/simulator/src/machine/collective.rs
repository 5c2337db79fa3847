//! Shuffles and votes, once all their members have arrived.

use super::warp::{assign, lanes, true_lanes};
use crate::ptx::{Lanes, Operation, ShuffleMode, Tally, WARP};

/// What a shuffle reads from a lane that takes no part. The ISA leaves it undefined, and a correct
/// kernel may discard it; it is a NaN as an `f32` and as the high half of an `f64`.
const UNDEFINED: u64 = 0x7ffb_adba;

/// The lanes that any of the active lanes names in its member mask.
pub fn named(members: &Lanes, active: u32) -> u32 {
    lanes(active).fold(0, |mask, lane| mask | members[lane] as u32)
}

pub fn execute(operation: &Operation, registers: &mut [Lanes], active: u32) {
    let mut result = [0; WARP];
    match *operation {
        Operation::Shuffle {
            mode,
            destination,
            in_range,
            sources: [value, distance, bounds],
            members,
        } => {
            let mut found = [0; WARP];
            for lane in lanes(active) {
                let source = source_lane(
                    mode,
                    lane as i32,
                    registers[distance][lane] as i32,
                    registers[bounds][lane] as i32,
                );
                found[lane] = source.is_some().into();
                let source = source.unwrap_or(lane);
                let takes_part = (active & registers[members][lane] as u32) >> source & 1 == 1;
                result[lane] = if takes_part { registers[value][source] } else { UNDEFINED };
            }
            assign(&mut registers[destination], &result, active);
            assign(&mut registers[in_range], &found, active);
        }
        Operation::Vote { poll, destination, members } => {
            let ayes = true_lanes(&registers[poll.predicate]);
            for lane in lanes(active) {
                let voters = active & registers[members][lane] as u32;
                result[lane] = tally(
                    poll.tally,
                    (ayes & voters).count_ones(),
                    voters.count_ones(),
                    ayes & voters,
                );
            }
            assign(&mut registers[destination], &result, active);
        }
        _ => unreachable!("only shuffles and votes have members"),
    }
}

pub fn tally(tally: Tally, ayes: u32, voters: u32, ballot: u32) -> u64 {
    match tally {
        Tally::All => (ayes == voters).into(),
        Tally::Any => (ayes > 0).into(),
        Tally::Uniform => (ayes == 0 || ayes == voters).into(),
        Tally::Ballot => ballot.into(),
        Tally::Count => ayes.into(),
    }
}

fn source_lane(mode: ShuffleMode, lane: i32, distance: i32, bounds: i32) -> Option<usize> {
    let (distance, segment) = (distance & 31, bounds >> 8 & 31);
    let limit = lane & segment | bounds & 31 & !segment;
    let source = match mode {
        ShuffleMode::Up => lane - distance,
        ShuffleMode::Down => lane + distance,
        ShuffleMode::Butterfly => lane ^ distance,
        ShuffleMode::Index => lane & segment | distance & !segment,
    };
    let in_range = if matches!(mode, ShuffleMode::Up) { source >= limit } else { source <= limit };
    in_range.then_some(source as usize)
}
