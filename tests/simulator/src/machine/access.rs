//! A warp's loads, stores and atomics: finds each lane's memory, checks it and counts the traffic.

use super::call::Frame;
use super::warp::lanes;
use super::{Launch, Statistics};
use crate::fault::{Fault, Outcome, Status};
use crate::memory::{Access, Allocation, Clock, Memory};
use crate::ptx::{Kind, LOCAL_WINDOW, Lanes, Operation, Place, SHARED_WINDOW, Space, Type, WARP};

/// The memory that the running block sees.
pub struct Spaces<'a> {
    pub launch: &'a Launch,
    pub global: &'a mut Memory,
    pub shared: Memory,
    /// One allocation, in which each thread has a stretch.
    pub local: Memory,
    /// For each device function.
    pub frames: Vec<Frame>,
    pub clock: Clock,
    pub statistics: &'a mut Statistics,
    pub largest_store: Option<Stored>,
}

/// Ordered so that the greatest is the float of greatest magnitude, which no tolerance hides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    float: bool,
    magnitude: u64,
    address: u64,
    bytes: usize,
}

impl Spaces<'_> {
    /// A fault comes with the thread that caused it.
    pub fn execute(
        &mut self,
        operation: &Operation,
        registers: &mut [Lanes],
        active: u32,
        first_thread: u32,
    ) -> Result<(), (u32, Fault)> {
        match operation {
            Operation::Load { place, destinations } => {
                let bases = registers[place.base];
                self.visit(
                    place,
                    destinations.len(),
                    &bases,
                    active,
                    first_thread,
                    |allocation, address, by, lane, element| {
                        let value =
                            allocation.access(address, place.element.bytes(), by, |old| old)?;
                        let register = destinations[element];
                        registers[register.slot][lane] = place.element.widen_into(register, value);
                        Ok(())
                    },
                )
            }
            Operation::Store { place, sources } => {
                let bases = &registers[place.base];
                self.visit(
                    place,
                    sources.len(),
                    bases,
                    active,
                    first_thread,
                    |allocation, address, by, lane, element| {
                        allocation
                            .access(address, place.element.bytes(), by, |_| {
                                registers[sources[element]][lane]
                            })
                            .map(drop)
                    },
                )?;
                if self.launch.corrupt {
                    for lane in lanes(active) {
                        self.note_store(
                            place,
                            bases[lane].wrapping_add(place.offset),
                            registers[sources[0]][lane],
                        );
                    }
                }
                Ok(())
            }
            Operation::Atomic { place, destination, operands: [first, second], combine } => {
                let bases = registers[place.base];
                self.visit(
                    place,
                    1,
                    &bases,
                    active,
                    first_thread,
                    |allocation, address, by, lane, _| {
                        let update =
                            |old| combine(old, registers[*first][lane], registers[*second][lane]);
                        registers[*destination][lane] =
                            allocation.access(address, place.element.bytes(), by, update)?;
                        Ok(())
                    },
                )
            }
            Operation::Copy(copy) => self.copy(copy, registers, active, first_thread),
            _ => unreachable!("only loads, stores, atomics and copies have a place"),
        }
    }

    /// Calls `touch` for each active lane and each of its `count` elements.
    #[inline(always)]
    fn visit(
        &mut self,
        place: &Place,
        count: usize,
        bases: &Lanes,
        active: u32,
        first_thread: u32,
        mut touch: impl FnMut(&mut Allocation, u64, (Access, &Clock, u32), usize, usize) -> Outcome,
    ) -> Result<(), (u32, Fault)> {
        let size = (count * place.element.bytes()) as u64;
        let local_stride = self.local_stride();
        let mut sectors = Sectors::default();
        for lane in lanes(active) {
            let thread = first_thread + lane as u32;
            let (space, given) = resolve(place.space, bases[lane].wrapping_add(place.offset));
            let blame = |fault| (thread, describe(fault, place.access, space, given, size));
            check_alignment(given, size).map_err(blame)?;
            let (memory, address) = match space {
                Space::Shared => (&mut self.shared, given),
                Space::Local if given.saturating_add(size) > self.launch.kernel.local_bytes => {
                    return Err(blame(Status::IllegalAddress.because("outside any allocation")));
                }
                Space::Local => (&mut self.local, given + u64::from(thread) * local_stride),
                _ => (&mut *self.global, given),
            };
            let allocation = memory.find(address, size).map_err(blame)?;
            if place.space != Space::Generic && allocation.constant != (space == Space::Constant) {
                return Err(blame(other_space()));
            }
            if space == Space::Global && !allocation.constant {
                sectors.insert(address, size);
            }
            for element in 0..count {
                let address = address + (element * place.element.bytes()) as u64;
                touch(allocation, address, (place.access, &self.clock, thread), lane, element)
                    .map_err(blame)?;
            }
        }
        let Statistics { loaded, stored, .. } = self.statistics;
        for (traffic, counts) in [(loaded, place.access.reads()), (stored, place.access.writes())] {
            if counts {
                traffic.sectors += sectors.count as u64;
                traffic.bytes += sectors.bytes();
            }
        }
        Ok(())
    }

    pub fn local_stride(&self) -> u64 {
        self.launch.kernel.local_bytes.next_multiple_of(16)
    }

    fn note_store(&mut self, place: &Place, address: u64, value: u64) {
        if resolve(place.space, address).0 == Space::Global {
            let element @ Type { kind, .. } = place.element;
            let stored = Stored {
                float: kind == Kind::Float,
                magnitude: value & element.mask() >> 1,
                address,
                bytes: element.bytes(),
            };
            self.largest_store = self.largest_store.max(Some(stored));
        }
    }

    pub fn corrupt_largest_store(&mut self) -> Outcome {
        let Some(Stored { address, bytes, .. }) = self.largest_store else { return Ok(()) };
        let bit = match bytes {
            8 => 51,
            4 => 22,
            _ => 0,
        };
        let (address, mut byte) = (address + bit / 8, [0]);
        let allocation = self.global.find(address, 1)?;
        allocation.read(address, &mut byte)?;
        allocation.write(address, &[byte[0] ^ 1 << (bit % 8)]);
        Ok(())
    }
}

#[inline(always)]
fn resolve(space: Space, address: u64) -> (Space, u64) {
    match (space, address & !u64::from(u32::MAX)) {
        (Space::Generic, SHARED_WINDOW) => (Space::Shared, address - SHARED_WINDOW),
        (Space::Generic, LOCAL_WINDOW) => (Space::Local, address - LOCAL_WINDOW),
        (Space::Generic, _) => (Space::Global, address),
        _ => (space, address),
    }
}

#[inline(always)]
pub fn check_alignment(address: u64, size: u64) -> Outcome {
    if address & (size - 1) == 0 {
        Ok(())
    } else {
        Err(Status::MisalignedAddress.because("misaligned"))
    }
}

pub fn other_space() -> Fault {
    Status::IllegalAddress.because("the address is in another state space")
}

#[cold]
pub fn describe(fault: Fault, access: Access, space: Space, address: u64, size: u64) -> Fault {
    let space = match space {
        Space::Generic | Space::Global => "global",
        Space::Constant => "constant",
        Space::Shared => "shared",
        Space::Local => "local",
    };
    let deed = match (access.reads(), access.writes()) {
        _ if access.copies() => "copy",
        (true, true) => "atomic",
        (true, false) => "load",
        _ => "store",
    };
    fault.at(format!("{space} {deed} of {size} bytes at {address:#x}"))
}

/// What one warp instruction touches of global memory.
#[derive(Default)]
pub struct Sectors {
    seen: [u64; WARP],
    /// For each sector, a bit for each byte.
    touched: [u32; WARP],
    pub count: usize,
    highest: u64,
}

impl Sectors {
    /// An aligned access lies in one sector. Lanes mostly ascend, which needs no search.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, bytes: u64) {
        let (sector, seen) = (address / 32, &self.seen[..self.count]);
        let known = (sector <= self.highest).then(|| seen.iter().rposition(|&it| it == sector));
        let position = known.flatten().unwrap_or(self.count);
        self.seen[position] = sector;
        self.touched[position] |= (((1u64 << bytes) - 1) << (address % 32)) as u32;
        self.count = self.count.max(position + 1);
        self.highest = self.highest.max(sector);
    }

    /// A byte that several lanes touch counts once.
    pub fn bytes(&self) -> u64 {
        self.touched[..self.count].iter().map(|bits| u64::from(bits.count_ones())).sum()
    }
}
