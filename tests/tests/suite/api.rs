//! The Rust API, as a host program uses it.

use std::path::PathBuf;

use stencilc::ndarray::{Array2, ArrayD, Dimension, arr0, arr1, s};
use stencilc::{Device, ElementType, Error, Part, RawArray, Setup, Simulation, Value};
use stencilc_tests::{Command, Program, repository};

/// `the_same_holds_on_a_gpu` sets this, since the simulator must be in place when a process starts.
const ON_GPU: &str = "STENCILC_TEST_ON_GPU";

fn device() -> Device {
    std::env::var_os(ON_GPU).map_or(Device::Cpu, |_| Device::Cuda)
}

fn setup(text: &str) -> Setup {
    Setup::from_source("test.stn", text).device(device()).threads(1).tune(false)
}

fn message<T>(result: Result<T, Error>) -> String {
    result.err().expect("an error").message().into()
}

#[test]
fn calls_take_their_arguments_and_see_what_the_host_wrote() {
    let text = r#"
        grid g [x: 4] periodic(x)
        field u: f64 on g
        buffer gain: f64[2]
        stencil shift { u = u[x-1] * gain[1] }
        proc advance(steps, add, twice) { repeat steps { shift() }; u += if twice then 2*add else add }
        proc note(step) { append step, total = sum(u), gain[0] to log }
        param log = ""
        run { u = 100 }"#;
    let folder = Program::new("");
    let exporting = setup(text).export("shift").export(" advance(i64, f64, bool) ");
    let log = folder.file("log.csv");
    let mut ring = exporting.export("note(i64)").define("log", log.display()).start().unwrap();
    let u = |ring: &Simulation| ring.read::<f64>("u").unwrap().into_iter().collect::<Vec<_>>();
    assert_eq!(u(&ring), [0.0; 4], "the `run` block has not run");

    ring.write("u", &arr1(&[1.0, 2.0, 3.0, 4.0])).unwrap();
    ring.write("gain", &arr1(&[5.0, 1.0])).unwrap();
    ring.call("shift", &[]).unwrap();
    ring.call("note", &[1.into()]).unwrap();
    assert_eq!(u(&ring), [4.0, 1.0, 2.0, 3.0]);
    ring.update::<f64, _>("gain", |mut gain| gain.fill(2.0)).unwrap();
    ring.call("advance", &[2.into(), 1.into(), true.into()]).unwrap();
    ring.call("note", &[2.into()]).unwrap();
    assert_eq!(u(&ring), [10.0, 14.0, 18.0, 6.0]);
    let rows = std::fs::read_to_string(log).unwrap();
    assert_eq!(rows, "step,total,gain[0]\n1,10.0,5.0\n2,48.0,2.0\n");
    ring.run().unwrap();
    assert_eq!(u(&ring), [100.0; 4]);
}

#[test]
fn calls_need_no_export_and_work_on_the_hosts_arrays() {
    let text = "grid g [x: 3]; field u, v: f64 on g; var t = 1.0
        proc add(a, b) { a += t * b; t += 1; return [sum(a), t] }";
    let program = stencilc::Program::parse("test.stn", text, &[]).unwrap();
    let (mut line, mut own) = (program.setup().device(device()).start().unwrap(), [1.0, 2.0, 3.0]);
    let array = RawArray::new(own.as_mut_ptr().cast(), ElementType::F64, &[3]);
    // SAFETY: `own` outlives the simulation, and is read only after that.
    unsafe { line.bind("u", array) }.unwrap();
    line.write("v", &arr1(&[1.0, 0.0, 0.5])).unwrap();
    line.set_variable("t", 2).unwrap();
    let fields = ["u", "v"].map(|name| line.argument(name).unwrap());
    assert_eq!(line.evaluate("add", &fields).unwrap(), Value::List(vec![9.0.into(), 3.0.into()]));
    assert_eq!(line.gather::<f64>("u").unwrap()[2], 4.0);
    drop(line);
    assert_eq!(own, [3.0, 2.0, 4.0]);
}

#[test]
fn a_gradient_gives_derivatives_and_leaves_the_state_of_the_call() {
    let text = "grid g [x: 3]; field u: f64 on g; var t = 2.0
        proc grow(steps) { repeat steps { u = t * u**2 }; return sum(u) }";
    let (mut line, mut own) =
        (setup(text).export("grow(i64) by u, t").start().unwrap(), [1.0, 2.0, -1.0]);
    let array = RawArray::new(own.as_mut_ptr().cast(), ElementType::F64, &[3]);
    // SAFETY: `own` outlives the simulation, and is read only after that.
    unsafe { line.bind("u", array) }.unwrap();
    // The sum of `t**3 * u**4`.
    let gradient = line.gradient("grow", &[2.into()], &["u", "t"]).unwrap();
    assert_eq!(gradient.value, 144.0);
    assert_eq!(
        gradient.derivatives,
        [arr1(&[32.0, 256.0, -32.0]).into_dyn(), arr0(216.0).into_dyn()]
    );
    drop(line);
    assert_eq!(own, [8.0, 128.0, 8.0]);
}

#[test]
fn a_write_makes_ghost_cells_stale() {
    let text = "grid g [x: 3] periodic(x); field u, v: i32 on g; stencil look { v = u[x-1] }";
    let mut ring = setup(text).export("look").start().unwrap();
    for last in [7, 8] {
        ring.update::<i32, _>("u", |mut u| u[2] = last).unwrap();
        ring.call("look", &[]).unwrap();
        assert_eq!(ring.view::<i32>("v").unwrap()[0], last);
    }
}

#[test]
fn every_layout_gives_the_same_arrays() {
    let layouts = ["order(right)", "order(left) components(aos)", "tile(2, 4) inner(left)"];
    for layout in layouts {
        let text = format!(
            "grid g [x: 5, y: 6] periodic(x, y); layout l = {layout}
             field f, h: f32[2] on g layout(l)
             run {{ h = [a[x+1, y-1] for a in f] }}"
        );
        let mut plate = setup(&text).start().unwrap();
        let value = |x: usize, y: usize, q: usize| (100 * x + 10 * y + q) as f32;
        let values = ArrayD::from_shape_fn(vec![5, 6, 2], |at| value(at[0], at[1], at[2]));
        plate.write("f", &values).unwrap();
        plate.run().unwrap();
        for (at, &shifted) in plate.read::<f32>("h").unwrap().indexed_iter() {
            let &[x, y, q] = at.slice() else { panic!("{at:?}") };
            assert_eq!(shifted, value((x + 1) % 5, (y + 5) % 6, q), "{layout}");
        }
        let (is_tiled, on_cpu) = (layout.starts_with("tile"), device() == Device::Cpu);
        assert_eq!(plate.view::<f32>("f").unwrap().is_view(), on_cpu && !is_tiled, "{layout}");
        if !is_tiled {
            assert!(message(plate.view::<f32>(Part::tile("f", &[0, 0]))).contains("has no tiles"));
            continue;
        }
        for (index, cells) in [([1, 0], s![2..4, 0..4, ..]), ([2, 1], s![4..5, 4..6, ..])] {
            let tile = plate.view::<f32>(Part::tile("f", &index)).unwrap();
            assert_eq!(tile.is_view(), on_cpu);
            assert_eq!(tile, values.slice(cells).into_dyn());
        }
        assert_eq!(plate.ranges(Part::tile("f", &[2, 1])).unwrap(), [4..5, 4..6, 0..2]);
        assert!(message(plate.ranges(Part::tile("f", &[3, 0]))).contains("3 x 2 tiles"));
    }
}

#[test]
fn an_exchange_fills_ghost_cells() {
    let text =
        "grid g [x: 3] periodic(x); field a: u8 on g manual_halo(1); exchange sync { copy a }";
    let mut ring = setup(text).export("sync").start().unwrap();
    ring.write("a", &arr1(&[1_u8, 2, 3])).unwrap();
    ring.call("sync", &[]).unwrap();
    assert_eq!(ring.read::<u8>(Part::with_ghosts("a")).unwrap(), arr1(&[3, 1, 2, 3, 1]).into_dyn());
    assert_eq!(ring.ranges(Part::with_ghosts("a")).unwrap()[0], -1..4);
}

#[test]
fn the_same_holds_on_a_gpu() {
    let tests = ["api::calls_take", "api::a_write_makes", "api::every_layout", "api::an_exchange"];
    let again = Command::new(tests).binary(std::env::current_exe().unwrap()).env(ON_GPU, "1");
    let exit = again.args(["--test-threads", "1"]).with_simulator().succeed();
    assert!(exit.stdout.contains(" 4 passed"), "{}", exit.stdout);
}

#[test]
fn a_deeply_nested_program_needs_no_large_stack_of_the_host() {
    let calls = (0..450).map(|n| format!("proc p{n} {{ if clock() >= 0 {{ p{}() }} }}\n", n + 1));
    let calls = calls.collect::<String>();
    let text = format!("grid g [x: 2]; field u: i32 on g\n{calls}proc p450 {{ u = 7 }}");
    let mut line = setup(&text).export("p0").start().unwrap();
    line.call("p0", &[]).unwrap();
    assert_eq!(line.view::<i32>("u").unwrap()[1], 7);
}

#[test]
fn mistakes_are_errors() {
    let text = "grid g [x: 3]; field u: f64 on g\nproc need(n) { assert n > 0 }\nrun { }";
    for (export, cause) in [
        ("u", "no stencil, exchange or proc"),
        ("need", "has 1 parameter"),
        ("need(int)", "cannot read the export"),
        ("need(bool)", "truth value"),
    ] {
        let error = message(setup(text).export(export).start());
        assert!(error.contains(cause), "{export}: {error}");
    }
    assert!(message(setup(text).threads(0).start()).contains("from 1 to"));

    let mut line = setup(text).export("need(i64)").start().unwrap();
    assert_eq!(
        message(line.call("nede", &[])),
        "the program has no stencil, exchange or proc `nede`"
    );
    assert_eq!(message(line.call("need", &[])), "`need` takes (n), but is given 0 arguments");
    assert!(message(line.call("need", &[true.into()])).contains("truth value"));
    assert_eq!(message(line.view::<f32>("u")), "`u` holds f64, not f32");
    assert!(message(line.view::<f64>("")).contains("no field or buffer"));
    assert!(message(line.view::<f64>(Part::with_ghosts("u"))).contains("no `manual_halo`"));
    assert!(message(line.write("u", &Array2::<f64>::zeros((1, 3)))).contains("shape [3]"));
    line.call("need", &[1.into()]).unwrap();
    let error = line.call("need", &[0.into()]).unwrap_err().to_string();
    assert!(error.starts_with("error") && error.contains("test.stn:2:"), "{error}");
    assert_eq!(message(line.run()), "an earlier call has failed");
}

#[test]
fn a_plan_of_format_1_loads() {
    let setup = Setup::from_path(repository("tests/fixtures/built-format-1"));
    let mut model = setup.device(Device::Cpu).output(std::io::sink()).start().unwrap();
    assert_eq!(model.recompiled(), Some("it was built by stencilc 0.0.1"));
    model.run().unwrap();
    assert_eq!(model.read::<f64>("u").unwrap(), arr1(&[5.5, 0.5, 1.5, 2.5, 3.5, 4.5]).into_dyn());
}

/// `scripts/test` builds the examples beside the tests.
fn example(name: &str) -> Command {
    let tests = std::env::current_exe().expect("the test has a path");
    let path: PathBuf = tests.ancestors().nth(2).expect("a target folder").join("examples");
    assert!(path.join(name).exists(), "run `cargo build --workspace --all-targets` first");
    Command::new([""; 0]).binary(path.join(name))
}

/// The temperature at a wall, where the left half of 64 cells starts at 1: a sum of the scheme's modes.
fn wall(cell: usize, rate: f64, steps: i32) -> f64 {
    let angle = |mode: usize| std::f64::consts::PI * mode as f64 / 64.0;
    let shape = |mode, x: usize| (angle(mode) * (x as f64 + 0.5)).cos();
    let term = |mode| {
        let weight = (0..32).map(|x| shape(mode, x)).sum::<f64>() / 32.0;
        weight * shape(mode, cell) * (1.0 - 2.0 * rate * (1.0 - angle(mode).cos())).powi(steps)
    };
    0.5 + (1..64).map(term).sum::<f64>()
}

#[test]
fn the_heat_example_follows_the_modes() {
    let line = |steps| format!("step {steps}: far wall {:.4}, heat 2048.0\n", wall(63, 0.2, steps));
    assert_eq!(example("heat").succeed().stdout, [500, 1000, 1500, 2000].map(line).concat());
}

#[test]
fn two_communicators_run_side_by_side() {
    let output = example("ensemble").ranks(3).succeed().stdout;
    let line = |rate| format!("rate {rate}: near wall {:.4}, heat 2048.0", wall(0, rate, 500));
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, [0.1, 0.2].map(line));
}

#[test]
fn a_built_program_keeps_its_exports() {
    let folder = Program::new("");
    let build = Command::new(["build".into(), repository("cli/examples/heat.stn")]);
    let options = ["-o", "plate", "-D", "n=16", "--arch", "sm_70", "--export", "advance(i64, f64)"];
    build.args(options).folder(folder.folder()).succeed();
    let host = example("built").args(["plate"]).folder(folder.folder());
    // 64 becomes 32 with four neighbours of 8, and then 32 + (32 - 128) / 8.
    let on_gpu = host.with_simulator().succeed();
    assert_eq!((on_gpu.stdout.as_str(), on_gpu.stderr.as_str()), ("peak 20, heat 64\n", ""));

    let mut on_cpu = Setup::from_path(folder.file("plate")).device(Device::Cpu).start().unwrap();
    on_cpu.update::<f64, _>("u", |mut u| u.fill(1.0)).unwrap();
    on_cpu.call("advance", &[1.into(), 0.125.into()]).unwrap();
    assert_eq!(on_cpu.view::<f64>("heat").unwrap()[0], 256.0, "recompiling keeps them too");
    assert!(Command::run(folder.file("plate")).fail(1).contains("nothing to run but its exports"));
}

#[test]
fn ranks_that_disagree_get_errors_and_do_not_hang() {
    let rank = Command::new(["--exact", "api::one_of_two_ranks", "--ignored", "--nocapture"]);
    let exit = rank.binary(std::env::current_exe().unwrap()).ranks(2).succeed();
    assert_eq!(exit.stdout.matches("1 passed").count(), 2, "{}", exit.stdout);
}

#[test]
#[ignore = "a rank of `ranks_that_disagree_get_errors_and_do_not_hang`"]
fn one_of_two_ranks() {
    use stencilc::mpi::traits::{Communicator, CommunicatorCollectives};

    let threading = stencilc::mpi::Threading::Funneled;
    let (universe, _) = stencilc::mpi::initialize_with_threading(threading).unwrap();
    let (world, rank) = (universe.world(), universe.world().rank());
    let text = "grid g [x: 4] periodic(x); field u, v: i32 on g; buffer b: i32[1]
        stencil look { v = u[x-1] }
        proc turn(n) { repeat n { look() } }
        proc divide { b[0] = 1 // b[0]; u = v[x+1] }";
    let start = || setup(text).export("turn(i64)").export("divide").start_on(&world).unwrap();

    let mut ring = start();
    for value in [7, 8] {
        if rank == 0 {
            ring.update::<i32, _>("u", |mut u| u[1] = value).unwrap();
        }
        ring.call("turn", &[1.into()]).unwrap();
        assert_eq!(ring.view::<i32>("v").unwrap()[0], value * rank, "one rank's write is sent");
    }
    let error = message(ring.call("turn", &[rank.into()]));
    assert_eq!(error, "rank 0 asks for `turn(0)`, but rank 1 for `turn(1)`");
    drop(ring);

    let mut ring = start();
    ring.write("b", &arr1(&[rank])).unwrap();
    let error = message(ring.call("divide", &[]));
    assert_eq!(error == "another rank has failed", rank == 1, "{error}");
    drop(ring);

    let untuned = setup(text).export("divide").tune(rank == 0).start_on(&world);
    assert_eq!(message(untuned), "rank 1 has other options than rank 0");
    let text_of_rank = format!("param n = 1; {text}");
    let unlike = setup(&text_of_rank).export("divide").define("n", rank).start_on(&world);
    assert_eq!(message(unlike), "rank 1 has other params than rank 0");

    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let mut ring = start();
        assert_eq!(rank, 0, "the other rank's host fails");
        message(ring.call("turn", &[1.into()]))
    }));
    assert_eq!(outcome.ok().as_deref(), (rank == 0).then_some("another rank has failed"));

    struct Panicking;
    impl std::io::Write for Panicking {
        fn write(&mut self, _: &[u8]) -> std::io::Result<usize> {
            panic!("the host's own output fails")
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let talking = setup(&format!("{text}\nrun {{ print \"1\"; look() }}")).output(Panicking);
    let mut ring = talking.start_on(&world).unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| message(ring.run())));
    assert_eq!(outcome.ok().as_deref(), (rank == 1).then_some("another rank has failed"));
    world.barrier();
    drop(ring);

    let mut ring = start();
    if rank == 1 {
        assert!(message(ring.call("divide", &[])).contains("the end of the simulation"));
    }
    drop(ring);

    let mut ring = start();
    drop(universe);
    assert_eq!(message(ring.run()), "MPI has been finalised");
}
