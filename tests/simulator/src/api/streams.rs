//! Streams, events and graphs.

use super::{Out, give};
use crate::driver::Handle;
use crate::fault::Status;

const NON_BLOCKING: u32 = 1;

exports! { |driver|
    fn cuStreamCreate(stream: Out<Handle>, flags: u32) {
        give(stream, driver.context()?.create_stream(flags & NON_BLOCKING == 0))
    }

    fn cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32, _priority: i32) {
        give(stream, driver.context()?.create_stream(flags & NON_BLOCKING == 0))
    }

    fn cuStreamDestroy_v2(stream: Handle) {
        driver.context()?.destroy_stream(stream)
    }

    fn cuStreamSynchronize(stream: Handle) {
        driver.context()?.synchronise_stream(stream)
    }

    fn cuStreamQuery(stream: Handle) {
        driver.context()?.poll_stream(stream)
    }

    fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) {
        driver.context()?.wait_for_event(stream, event)
    }

    fn cuEventCreate(event: Out<Handle>, _flags: u32) {
        give(event, driver.context()?.create_event())
    }

    fn cuEventDestroy_v2(event: Handle) {
        driver.context()?.destroy_event(event)
    }

    fn cuEventRecord(event: Handle, stream: Handle) {
        driver.context()?.record_event(event, stream)
    }

    fn cuEventSynchronize(event: Handle) {
        let context = driver.context()?;
        context.event_ticket(event).and_then(|ticket| context.complete(ticket))
    }

    fn cuEventQuery(event: Handle) {
        let context = driver.context()?;
        context.event_ticket(event).and_then(|ticket| context.poll(ticket))
    }

    /// Any number given here could be taken for a GPU's timing.
    fn cuEventElapsedTime(_milliseconds: Out<f32>, _start: Handle, _end: Handle) {
        driver.context()?;
        Err(Status::NotSupported.quietly())
    }

    fn cuStreamBeginCapture_v2(stream: Handle, _mode: u32) {
        driver.context()?.begin_capture(stream)
    }

    fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) {
        give(status, driver.context()?.is_capturing(stream)?.into())
    }

    fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) {
        give(graph, driver.context()?.end_capture(stream)?)
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) {
        give(executable, driver.context()?.instantiate_graph(graph)?)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        driver.context()?.launch_graph(executable, stream)
    }

    fn cuGraphDestroy(graph: Handle) {
        driver.context()?.destroy_graph(graph)
    }

    fn cuGraphExecDestroy(executable: Handle) {
        driver.context()?.destroy_graph(executable)
    }
}
