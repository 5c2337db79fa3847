//! Deferred work: a missing wait must show, and the right wait must cure it.

use crate::harness::*;

const SET_A: &str = "st.global.u32 [%a], 7;";
const ADD_A_TO_B: &str = "ld.global.u32 %r1, [%a]; red.global.add.u32 [%b], %r1;";

fn order(first: CUstream, second: CUstream) {
    driver! {
        let event = get(|event| cuEventCreate(event, 0));
        ok(cuEventRecord(event, first));
        ok(cuStreamWaitEvent(second, event, 0));
        ok(cuEventDestroy_v2(event));
    }
}

#[test]
fn pinned_copies_happen_only_when_awaited() {
    simulated(&[], || {
        driver! {
            let gpu = Gpu::open();
            let (stream, a) = (gpu.stream(), gpu.upload([5]));
            let host = get(|host| cuMemHostAlloc(host, 4, 0));
            ok(cuMemcpyDtoHAsync_v2(host, a, 4, stream));
            assert_eq!(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
            assert_eq!(host.cast::<u32>().read(), u32::MAX);
            ok(cuStreamQuery(stream));
            assert_eq!(host.cast::<u32>().read(), 5);

            ok(cuMemcpyHtoDAsync_v2(a, host, 4, stream));
            host.cast::<u32>().write(6);
            let event = get(|event| cuEventCreate(event, 0));
            ok(cuEventRecord(event, stream));
            assert_eq!(cuEventQuery(event), CUDA_ERROR_NOT_READY);
            ok(cuEventSynchronize(event));
            assert_eq!(gpu.download(a, 1), [6], "the buffer was reused too early");
            assert_eq!(cuEventElapsedTime(&mut 0.0, event, event), CUDA_ERROR_NOT_SUPPORTED);
        }
    });
}

#[test]
fn a_missing_event_gives_stale_data() {
    simulated(&[], || {
        for (ordered, expected) in [(true, 7), (false, 1)] {
            let gpu = Gpu::open();
            let (producer, consumer, buffers) =
                (gpu.stream(), gpu.stream(), [gpu.upload([1]), gpu.upload([0])]);
            ok(gpu.launch(gpu.load("", SET_A), [1, 1, 0], producer, buffers));
            if ordered {
                order(producer, consumer);
            }
            ok(gpu.launch(gpu.load("", ADD_A_TO_B), [1, 1, 0], consumer, buffers));
            order(consumer, producer);
            ok(driver! { cuStreamSynchronize(producer) });
            assert_eq!(gpu.download(buffers[1], 1), [expected]);
        }
    });
}

#[test]
fn the_default_stream_waits_only_for_blocking_streams() {
    simulated(&[], || {
        for (flags, expected) in [(0, 7), (1, 1)] {
            let gpu = Gpu::open();
            let (stream, a, b) = (
                get(|stream| driver! { cuStreamCreateWithPriority(stream, flags, -1) }),
                gpu.upload([1]),
                gpu.allocate(1),
            );
            ok(gpu.launch(gpu.load("", SET_A), [1, 1, 0], stream, [a, 0]));
            ok(driver! { cuMemcpyDtoD_v2(b, a, 4) });
            assert_eq!(gpu.download(b, 1), [expected]);
        }
    });
}

#[test]
fn a_graph_replays_both_of_its_streams() {
    simulated(&[], || {
        driver! {
            let gpu = Gpu::open();
            let (main, side, buffers) =
                (gpu.stream(), gpu.stream(), [gpu.upload([1]), gpu.upload([0])]);
            let (set, add) = (gpu.load("", SET_A), gpu.load("", ADD_A_TO_B));
            let fork = || {
                ok(cuStreamBeginCapture_v2(
                    main,
                    CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                ));
                ok(gpu.launch(set, [1, 1, 0], main, buffers));
                order(main, side);
                ok(gpu.launch(add, [1, 1, 0], side, buffers));
            };
            fork();
            assert_eq!(cuStreamEndCapture(main, &mut null_mut()), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
            fork();
            order(side, main);
            let graph = get(|graph| cuStreamEndCapture(main, graph));
            let executable = get(|executable| cuGraphInstantiateWithFlags(executable, graph, 0));
            ok(cuGraphDestroy(graph));
            (0..3).for_each(|_| ok(cuGraphLaunch(executable, main)));
            ok(cuStreamSynchronize(main));
            assert_eq!(gpu.download(buffers[1], 1), [21]);
        }
    });
}
