//! Counts the bytes that exchanges send.

use itertools::Itertools;
use stencilc_plan::FieldId;
use stencilc_runtime::Statistics;
use stencilc_tests::{Backend, Job, repository};

const CPU: Backend = Backend::Cpu { threads: 1 };

fn statistics(text: &str, ranks: usize) -> Vec<Statistics> {
    Job::text(text).ranks(ranks).strict_fp().validate().run(CPU).statistics
}

fn bytes_sent(statistics: &Statistics, field: usize) -> u64 {
    let of_field = statistics.traffic.iter().filter(|traffic| traffic.field == FieldId(field));
    of_field.map(|traffic| traffic.bytes_sent).sum()
}

#[test]
fn lbm19_sends_five_components_through_a_face_one_through_an_edge_and_none_through_a_corner() {
    let (side, steps, size) = (4, 3, 4);
    let text = std::fs::read_to_string(repository("bench/programs/lbm19.stn")).unwrap();
    let text = text.replace("periodic(x, y, z)", "periodic(x, y, z) split(x: 2, y: 2, z: 2)");
    let job = Job::text(&text).define("n", 2 * side).define("steps", steps);
    for rank in job.ranks(8).run(CPU).statistics {
        let through = |crossed_axes: usize| {
            let crosses = |side: &[i64]| side.iter().filter(|&&sign| sign != 0).count();
            let all = rank.traffic.iter().filter(|t| crosses(&t.direction) == crossed_axes);
            all.map(|traffic| traffic.bytes_sent / steps).collect_vec()
        };
        assert_eq!(through(1), [5 * side * side * size; 6]);
        assert_eq!(through(2), [side * size; 12]);
        assert_eq!(through(3), [0_u64; 0]);
        // Opposite sides have the same neighbour.
        assert_eq!(rank.messages_sent, steps * (3 + 3));
    }
}

#[test]
fn a_coefficient_that_never_changes_is_sent_once_and_in_the_same_message() {
    let text = "
        grid g [x: 12, y: 5] periodic(x, y) split(x)
        field u, k: f64 on g
        run {
          u = x + y; k = 1 / (1 + x)
          repeat 7 { u = (k*u)[x-1] + (k*u)[x+1] }
        }";
    for rank in statistics(text, 3) {
        assert_eq!(bytes_sent(&rank, 0), 7 * 2 * 5 * 8);
        assert_eq!(bytes_sent(&rank, 1), 2 * 5 * 8);
        assert_eq!(rank.messages_sent, 7 * 2);
    }
}

#[test]
fn a_rank_that_is_its_own_neighbour_copies() {
    let text = "
        grid g [x: 6, y: 5] periodic(x, y) split(x)
        field u: f32 on g
        run { u = y; u = u[y-2] }";
    for rank in statistics(text, 2) {
        assert_eq!((rank.messages_sent, rank.bytes_sent), (0, 0));
        let copied = rank.traffic.iter().map(|t| (t.direction[1], t.bytes_copied)).collect_vec();
        assert_eq!(copied, [(-1, 3 * 2 * 4)]);
    }
}

#[test]
fn only_what_a_write_spoils_and_a_read_reaches_is_sent() {
    let faces_sent = |between: &str, read: &str| {
        let text = format!(
            "grid g [x: 40, y: 1] periodic(x) split(x)
             field u: f64[2] on g
             field v: f64 on g
             run {{ u = [x, -x]; repeat 3 {{ {between}; {read} }} }}"
        );
        statistics(&text, 2)[1].bytes_sent / 8
    };
    let both = "v = u[0, x+1] + u[1, x+1]";
    assert_eq!(faces_sent("u[0, x = 10] += 1", both), 2);
    assert_eq!(faces_sent("u[0, x = 20] += 1", both), 1 + 3);
    assert_eq!(faces_sent("u += 1", both), 2 * 3);
    assert_eq!(faces_sent("u += 1", "v[x in 3..19] = u[0, x+1]"), 0);
    assert_eq!(faces_sent("u += 1", "v[x in 3..20] = u[0, x+1]"), 3);
    assert_eq!(faces_sent("u += 1", "v[x in 23..40] = u[0, x+1]"), 0);
}

#[test]
fn the_lines_of_a_declared_exchange_share_messages_until_a_field_repeats() {
    let sent = |lines: &str| {
        let text = format!(
            "grid g [x: 9] periodic(x)
             field a: u8 on g manual_halo(1)
             field b: f64 on g manual_halo(2)
             exchange e {{ {lines} }}
             run {{ a = x; b = x; e() }}"
        );
        let rank = &statistics(&text, 3)[1];
        (rank.messages_sent, rank.bytes_sent)
    };
    assert_eq!(sent("copy a; add b"), (2, 2 * (1 + 16)));
    assert_eq!(sent("add b; copy a; copy b"), (4, 2 * (16 + 1 + 16)));
}
