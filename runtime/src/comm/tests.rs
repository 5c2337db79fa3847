use stencilc_plan::Operator;

use super::*;

fn on_ranks<T: Send>(count: usize, body: impl Fn(&World) -> Result<T> + Sync) -> Vec<Outcome<T>> {
    std::thread::scope(|scope| {
        let body = &body;
        let spawn = |world: World| scope.spawn(move || world.conclude(body(&world)));
        let ranks: Vec<_> = World::in_process(count).into_iter().map(spawn).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

fn results<T: Send>(count: usize, body: impl Fn(&World) -> Result<T> + Sync) -> Vec<T> {
    let done = |outcome| match outcome {
        Outcome::Done(value) => value,
        _ => panic!("a rank failed"),
    };
    on_ranks(count, body).into_iter().map(done).collect()
}

/// The ranks that report, with their messages. All others must be silent.
fn reports(outcomes: Vec<Outcome<()>>) -> Vec<(usize, String)> {
    let report = |(rank, outcome)| match outcome {
        Outcome::Done(()) => panic!("rank {rank} did not hear of the failure"),
        Outcome::Report(cause) => Some((rank, cause.message)),
        Outcome::Silent => None,
    };
    outcomes.into_iter().enumerate().filter_map(report).collect()
}

#[test]
fn gathers_parts_of_any_length_in_rank_order() {
    let part = |rank: usize| vec![rank as u8; [64, 0, 65, 3, 5000][rank % 5]];
    for count in 1..=7 {
        let all: Vec<_> = (0..count).map(part).collect();
        let both = |world: &World| {
            Ok((world.all_gather(&part(world.rank))?, world.gather(&part(world.rank))?))
        };
        for (rank, (everywhere, on_first)) in results(count, both).into_iter().enumerate() {
            assert_eq!(everywhere, all);
            assert_eq!(on_first, if rank == 0 { all.clone() } else { Vec::new() });
        }
    }
}

#[test]
fn collectives_give_what_mpi_defines() {
    let run = |kind, sent: usize, received: usize| {
        results(3, |world| {
            let send: Vec<i32> = (1..=sent as i32).map(|i| 10 * world.rank as i32 + i).collect();
            let mut receive = vec![-1_i32; received];
            let (from, to) = (bytemuck::cast_slice(&send), bytemuck::cast_slice_mut(&mut receive));
            world.collective(kind, Type::I32, from, to, 1).map(|()| receive)
        })
    };
    assert_eq!(run(Collective::Reduce(Operator::Sum), 1, 1), [[-1], [33], [-1]]);
    assert_eq!(run(Collective::AllReduce(Operator::Max), 2, 2), [[21, 22]; 3]);
    assert_eq!(run(Collective::Scan(Operator::Product), 1, 1), [[1], [11], [231]]);
    assert_eq!(run(Collective::ExScan(Operator::Min), 1, 1), [[-1], [1], [1]]);
    assert_eq!(run(Collective::Gather, 1, 3), [[-1; 3], [1, 11, 21], [-1; 3]]);
    assert_eq!(run(Collective::AllGather, 1, 3), [[1, 11, 21]; 3]);
    assert_eq!(run(Collective::Scatter, 3, 1), [[11], [12], [13]]);
    assert_eq!(run(Collective::Broadcast, 2, 2), [[11, 12]; 3]);
    assert_eq!(run(Collective::AllToAll, 3, 3), [[1, 11, 21], [2, 12, 22], [3, 13, 23]]);
}

#[test]
fn the_first_failure_is_reported_once_and_all_ranks_get_as_far_as_it() {
    for (count, culprit, round) in itertools::iproduct!([2, 5], 0..2, 0..4) {
        let rounds = std::sync::Mutex::new(Vec::new());
        let outcomes = on_ranks(count, |world| {
            for now in 0.. {
                if (world.rank, now) == (culprit, round) {
                    break;
                }
                world.gather(&[0; 100]).inspect_err(|_| rounds.lock().unwrap().push(now))?;
            }
            Err(Diagnostic::error("planted"))
        });
        assert_eq!(reports(outcomes), [(culprit, "planted".into())]);
        assert_eq!(rounds.into_inner().unwrap(), vec![round; count - 1]);
    }
}

#[test]
fn of_ranks_that_fail_together_the_lowest_reports() {
    let outcomes = on_ranks(4, |world| match world.rank {
        0 => Ok(()),
        rank => Err(Diagnostic::error(format!("rank {rank}"))),
    });
    assert_eq!(reports(outcomes), [(1, "rank 1".into())]);
}

#[test]
fn a_rank_that_needs_no_other_notices_a_failure() {
    let outcomes = on_ranks(2, |world| match world.rank {
        0 => std::iter::repeat(()).try_for_each(|()| world.keep_pace()),
        _ => Err(Diagnostic::error("planted")),
    });
    assert_eq!(reports(outcomes), [(1, "planted".into())]);
}
