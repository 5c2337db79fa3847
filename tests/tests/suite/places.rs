//! What places cost: which cells travel, and when their owners are looked for.

use itertools::Itertools;
use stencilc_tests::{Backend, Job, Program, repository};

const CPU: Backend = Backend::Cpu { threads: 1 };

/// By rank.
fn bytes_sent(text: &str, ranks: usize) -> Vec<u64> {
    let finished = Job::text(text).ranks(ranks).strict_fp().validate().run(CPU);
    finished.statistics.iter().map(|rank| rank.bytes_sent).collect()
}

#[test]
fn nas_mg_verifies_with_the_same_bits_on_any_ranks() {
    let job = Job::file(&repository("bench/applications/nas_mg.stn")).define("depth", 5);
    let runs = [1, 3, 5, 16].map(|ranks| job.clone().ranks(ranks).run(CPU));
    assert!(runs[0].output.contains("checksum 5.307707006e-05"), "{}", runs[0].output);
    assert!(runs.iter().map(|run| &run.fields).all_equal());
}

#[test]
fn transfers_between_levels_send_only_faces() {
    let text = "
        grid fine [x: 256, y: 64] periodic(x, y) split(x); field u: f64 on fine
        grid coarse [x: 128, y: 32] periodic(x, y); field c: f64 on coarse
        run { u = x + y; c = u[x = 2*x + 2, y = 2*y]; u += c[x ~ (x - 1) / 2, y = y//2] }";
    assert_eq!(bytes_sent(text, 4), [64 * 8 + 32 * 8; 4]);
}

#[test]
fn near_places_get_as_many_layers_as_they_reach() {
    for layers in [1, 5] {
        let text = format!(
            "grid g [x: 120, y: 10] periodic(x) split(x); field q, w: f64 on g
            run {{ q = x * y; w = {layers} - 0.5; q = q[x ~ x - w] }}"
        );
        assert_eq!(bytes_sent(&text, 3), [layers * 10 * 8; 3]);
    }
}

#[test]
fn far_places_fetch_single_cells() {
    let text = "
        grid g [x: 600, y: 600] split(x); field u: f64 on g
        grid list [i: 30]; field at: i32 on list; field found: f64 on list
        run { u = x + y; at = 211 * i % 600; found = u[x = at, y = 599 - at] }";
    assert!(bytes_sent(text, 3).iter().all(|bytes| (1..=2 * 30 * 8).contains(bytes)));
}

/// The simulator fails at the given call of the driver, so the runs show how many waits there are.
#[test]
fn steady_places_never_wait_for_the_gpu_in_a_loop() {
    let program = Program::new(
        "param moving = false
        grid g [x: 12, y: 12]; field u: f32 on g; field mean: f64 on g[x]
        grid survey [t: 60, r: 4]; field traces, wavelet: f32 on survey; field rx: f32 on survey[r]
        run {
          rx = 2.3 * r + 0.5; wavelet = t + r
          for i in 0..60 {
            u[x ~ rx, y ~ 3.25] += wavelet[t = i]
            traces[t = i] = u[x ~ rx, y ~ rx + 1]
            mean += sum(u, over = y)
            if moving { rx += 0.01 }
          }
        }",
    );
    let command = program.run().on_simulator().env("STENCILC_SIM_FAIL", "cuMemcpyDtoHAsync_v2:10");
    command.succeed();
    assert!(command.define("moving", true).fail(1).contains("cuMemcpyDtoHAsync"));
}

/// Two sources share cells, receivers lie at the walls and on the ranks' borders, and move once.
const SHOT: &str = "
    grid g [x: 150, y: 330] periodic(y)
    field u, prev: f32 on g boundary(constant(0))
    grid survey [t: 40, r: 30]; field traces: f32 on survey; field rx, ry: f32 on survey[r]
    grid line [t: 40, x: 150]; field film: f32 on line
    stencil advance { u = 2*u - prev + 0.2 * (u[x-1] + u[x+1] + u[y-1] + u[y+1] - 4*u); prev = old(u) }
    run {
      rx = 5.1 * r - 0.4; ry = 164.5 + 170 * sin(r); u = random(1)
      for i in 0..40 {
        traces[t = i] = u[x ~ rx, y ~ ry] - prev[x ~ rx, y = 3]
        advance()
        u[x ~ 74.5 + r % 2 / 8, y ~ 164.2] += sin(i + r) * rx
        film[t = i] = u[y = 44]
        if i == 25 { rx = 149 - rx }
      }
    }";

#[test]
fn sources_and_receivers_go_through_the_tiles() {
    for (ranks, threads) in [(1, 2), (2, 1), (6, 1)] {
        let job = Job::text(SHOT).ranks(ranks).schedule("skew").strict_fp().validate();
        let blocks = job.run(Backend::Cpu { threads }).statistics[0].scheduled_blocks;
        // Only a run of several steps counts as one.
        assert!(blocks >= 5, "{blocks} time blocks on {ranks} ranks");
    }
}

#[test]
fn places_that_drift_by_uneven_amounts_give_the_interpreters_bits() {
    let text = "
        grid g [x: 9, y: 11, z: 150] periodic(x, z)
        field q, w: f32 on g boundary(edge); field d: f64 on g boundary(reflect); field jump: i32 on g
        run {
          q = random(1); d = random(2); jump = i32(random(3) * 5)
          for noise in [0, 0.1, 40] {
            w = 3 * sin(z / 20) + noise * random(4)
            q = q[x ~ x - w, y ~ y + w / 2, z ~ z - w]
            d = d[y = y + jump, z = z - jump] + d[z ~ z + w]
          }
        }";
    for ranks in [1, 3] {
        Job::text(text).ranks(ranks).strict_fp().validate().run(CPU);
    }
}

/// The places first fit the ghost layers, then outgrow them, and come back. The wind changes once.
fn advection(clauses: &str, rules: &str, times: &str) -> String {
    format!(
        "grid g [x: 130, y: 70, z: 40] {clauses}
        field q: f32[2] on g {rules}; field u, v: f32 on g
        const times = {times}
        run {{
          q = [random(1), random(2)]; u = sin(x / 9 + z / 7); v = if y < 30 then 0 else cos(z / 5)
          for i in 0..len(times) {{
            let t = times[i]
            q = q[x ~ x - t * u, y ~ y - (t * v + u) / 2, z ~ z + t * v]
            if i == 2 {{ u *= 2 }}
          }}
        }}"
    )
}

#[test]
fn places_that_drift_are_read_from_ghost_layers_or_a_window() {
    let sides = [("periodic(x, y, z)", ""), ("periodic(y)", "boundary(reflect, z: constant(3))")];
    for ((clauses, rules), ranks) in sides.into_iter().cartesian_product([1, 2, 4]) {
        bytes_sent(&advection(clauses, rules, "[0.4, 0, -1.5, 1.9, 11, 300, 0.7]"), ranks);
    }
}

#[test]
fn a_wind_that_is_not_finite_stops_the_run_on_any_ranks() {
    let text = "
        grid g [x: 64, y: 64] periodic(x, y); field q, u: f32 on g
        run { u[x = 40, y = 7] = 1/0; for i in 0..2 { q = q[x ~ x - i * u, y ~ y - i * u] } }";
    for ranks in [1, 2] {
        let failure = Job::text(text).ranks(ranks).try_run(CPU).error;
        assert!(
            failure.as_ref().is_some_and(|it| it.contains("the place in `q` is nan")),
            "{failure:?}"
        );
    }
}

#[test]
fn reads_of_other_grids_go_through_the_tiles() {
    let text = "
        grid fine [x: 96, y: 80] periodic(x); field u: f64 on fine boundary(edge)
        grid coarse [x: 48, y: 40] periodic(x); field c, d: f64 on coarse boundary(reflect)
        run {
          u = random(1); c = random(2); d = random(3)
          for i in 0..30 {
            u = (u[x-1] + u[y+1] + c[x ~ (x - 1) / 2, y ~ (y - 1) / 2]) / 3
            if i % 7 == 3 { swap c, d }
            if i % 11 == 5 { c = u[x = 2*x, y = 2*y + 1] }
          }
        }";
    for ranks in [1, 4] {
        let finished =
            Job::text(text).ranks(ranks).schedule("skew").strict_fp().validate().run(CPU);
        assert!(finished.statistics.iter().all(|rank| rank.scheduled_blocks > 2));
    }
}

/// A wind of whole cells moves the tracer exactly. It blows from one side, and dies down.
#[test]
fn long_layers_travel_unpacked_and_only_as_far_as_the_wind_reaches() {
    const ROW: u64 = 40_000;
    let text = format!(
        "grid g [x: 160, y: {ROW}] periodic(x) split(x); field q, w: f32 on g
        fn tracer(x) = x % 160 * 7 + y % 7
        const winds = [4, 1, 1, -2]
        run {{
          q = tracer(x); w = 1
          for i in 0..4 {{ let wind = winds[i]; q = q[x ~ x - wind * w] }}
          assert max(abs(q - tracer(x - 4))) == 0
        }}"
    );
    let finished = Job::text(&text).ranks(2).run(CPU);
    // One spare layer costs less than a new route.
    let layers = finished.statistics.iter().map(|rank| rank.bytes_sent / (4 * ROW));
    assert_eq!(layers.collect_vec(), [4 + 1 + 1 + 3; 2]);
    Program::new(&text).run().on_cpu().ranks(2).succeed();
}

#[test]
fn a_gpu_packs_long_layers_as_messages_of_their_own() {
    let program = Program::new(
        "grid g [x: 8, y: 9000] periodic(x) split(x); field q, w: f64 on g
        run { q = random(1); w = sin(y); q = q[x ~ x - w] }",
    );
    program.run().args(["--validate"]).on_simulator().ranks(2).succeed();
}
