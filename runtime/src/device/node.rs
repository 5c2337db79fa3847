//! One rank's share of its node.

use serde::{Deserialize, Serialize};
use stencilc_plan::{Diagnostic, Ranks, Result};
use sysinfo::{CGroupLimits, ProcessRefreshKind, ProcessesToUpdate, System};

pub(super) struct Node {
    /// This rank's position among the `members`.
    pub rank: usize,
    /// The ranks on this node.
    pub members: Vec<usize>,
    pub cores: usize,
    pub memory: u64,
    /// This rank's even share of the cores that the launcher has left to it and its rivals.
    pub own_cores: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct Seat {
    host: Option<String>,
    /// The cores that the launcher has left to the rank.
    cores: Vec<usize>,
}

impl Node {
    /// Collective.
    pub fn survey(world: &impl Ranks) -> Result<Self> {
        // Measured before the ranks meet, and so before any of them allocates.
        let memory = free_memory();
        let bug = |error| Diagnostic::bug("the survey of the node", error);
        let own = Seat { host: System::host_name().ok(), cores: allowed_cores() };
        let seats = world.all_gather(&serde_json::to_vec(&own).map_err(bug)?)?;
        let seats = seats.iter().map(|bytes| serde_json::from_slice(bytes).map_err(bug));
        let seats = seats.collect::<Result<Vec<Seat>>>()?;
        let usable = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self::share(&seats, world.rank(), usable, memory))
    }

    /// `usable` is less than the rank's cores under a quota, which the node's ranks share too.
    fn share(seats: &[Seat], rank: usize, usable: usize, memory: u64) -> Self {
        let own = &seats[rank];
        let is_local = |seat: &&Seat| seat.host == own.host;
        let ranks = seats.iter().filter(is_local).count();
        let competes = |seat: &&Seat| seat.cores.iter().any(|core| own.cores.contains(core));
        let rivals = seats.iter().filter(is_local).filter(competes).count();
        let sharers = if usable == own.cores.len() { rivals } else { ranks };
        let earlier = seats[..rank].iter().filter(is_local).filter(competes).count();
        let is_shared_alike =
            seats.iter().filter(is_local).filter(competes).all(|seat| seat.cores == own.cores);
        let each = if is_shared_alike { own.cores.len() / rivals.max(1) } else { 0 };
        Self {
            own_cores: own.cores[earlier * each..][..each].to_vec(),
            rank: seats[..rank].iter().filter(is_local).count(),
            members: (0..seats.len()).filter(|&other| is_local(&&seats[other])).collect(),
            cores: (usable / sharers).max(1),
            memory: memory / ranks as u64,
        }
    }
}

/// Without a limit if the system does not say.
fn free_memory() -> u64 {
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory();
    // A container's own count of free memory leaves out file caches, which can be reclaimed.
    let limit = own_cgroup(&mut system).map_or(u64::MAX, |limits| limits.total_memory);
    Some(system.available_memory()).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX).min(limit)
}

/// A batch system limits a job's own group, far below the root that `System` reports on.
fn own_cgroup(system: &mut System) -> Option<CGroupLimits> {
    let id = sysinfo::get_current_pid().ok()?;
    let (processes, details) = (ProcessesToUpdate::Some(&[id]), ProcessRefreshKind::nothing());
    system.refresh_processes_specifics(processes, false, details.without_tasks());
    system.process(id)?.cgroup_limits()
}

pub(super) fn allowed_cores() -> Vec<usize> {
    // SAFETY: zeroes are an empty set, which the call fills in or leaves alone.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_what_the_launcher_left_them() {
        let seat = |host: &str, cores: std::ops::Range<usize>| Seat {
            host: Some(host.into()),
            cores: cores.collect(),
        };
        let seats = [seat("a", 0..8), seat("b", 0..8), seat("a", 8..16), seat("a", 0..8)];
        let share = |rank, usable| {
            let node = Node::share(&seats, rank, usable, 900);
            (node.rank, node.members.len(), node.cores, node.memory)
        };
        assert_eq!(share(0, 8), (0, 3, 4, 300));
        assert_eq!(share(1, 8), (0, 1, 8, 900));
        assert_eq!(share(2, 8), (1, 3, 8, 300));
        assert_eq!(share(3, 8), (2, 3, 4, 300));
        let cores = |rank| Node::share(&seats, rank, 8, 900).own_cores;
        assert_eq!([0, 3, 2].map(cores), [0..4, 4..8, 8..16].map(Vec::from_iter));
        let overlapping = [seat("a", 0..8), seat("a", 4..12)];
        assert!(Node::share(&overlapping, 1, 8, 900).own_cores.is_empty());
        assert_eq!(share(2, 6), (1, 3, 2, 300), "under a quota of six cores");
    }
}
