//! Streams, events and graphs.

use super::{Out, give};
use crate::driver::{Handle, settings};
use crate::fault::Status;

const NON_BLOCKING: u32 = 1;
const DISABLE_TIMING: u32 = 2;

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

    fn cuEventCreate(event: Out<Handle>, flags: u32) {
        give(event, driver.context()?.create_event(flags & DISABLE_TIMING == 0))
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

    /// A number could be taken for a GPU's timing, so there is none unless the device's name warns of it.
    fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) {
        let context = driver.context()?;
        settings()?.clock.as_ref().ok_or(Status::NotSupported.quietly())?;
        give(milliseconds, ((context.event_time(end)? - context.event_time(start)?) * 1e3) as f32)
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
