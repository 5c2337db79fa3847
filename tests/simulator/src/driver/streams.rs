//! Streams, events and captured graphs: what each piece of work must come after.
//!
//! The default stream is the legacy one: it and the streams without `CU_STREAM_NON_BLOCKING` wait
//! for each other.

use super::queue::{Ticket, Work};
use super::{Context, Handle, new_handle, unknown_handle};
use crate::fault::{Outcome, Status};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

#[derive(Default)]
pub struct Streams {
    default: Stream,
    created: HashMap<Handle, Stream>,
    events: HashMap<Handle, Event>,
    /// The events that were made with `CU_EVENT_DISABLE_TIMING`.
    untimed: HashSet<Handle>,
    graphs: HashMap<Handle, Vec<Node>>,
}

#[derive(Default)]
struct Stream {
    blocking: bool,
    last: Ticket,
    capture: Option<Captured>,
    began_capture: bool,
}

#[derive(Clone, Copy)]
enum Event {
    Submitted(Ticket),
    Captured(Captured),
}

/// A node of a graph that is being captured.
#[derive(Clone, Copy)]
struct Captured {
    graph: Handle,
    node: usize,
}

#[derive(Clone)]
struct Node {
    work: Arc<Work>,
    after: Vec<usize>,
}

/// The null stream and `CU_STREAM_LEGACY`.
fn is_default(stream: Handle) -> bool {
    stream <= 1
}

impl Streams {
    fn stream(&mut self, stream: Handle) -> Outcome<&mut Stream> {
        if is_default(stream) {
            Ok(&mut self.default)
        } else {
            self.created.get_mut(&stream).ok_or_else(|| unknown_handle("stream"))
        }
    }

    fn event(&mut self, event: Handle) -> Outcome<&mut Event> {
        self.events.get_mut(&event).ok_or_else(|| unknown_handle("event"))
    }

    fn graph(&mut self, graph: Handle) -> Outcome<&mut Vec<Node>> {
        self.graphs.get_mut(&graph).ok_or_else(|| unknown_handle("graph"))
    }

    fn capture(
        &mut self,
        stream: Handle,
        Captured { graph, node }: Captured,
        work: Work,
        also: Option<usize>,
    ) -> Outcome {
        let nodes = self.graph(graph)?;
        nodes.push(Node { work: Arc::new(work), after: also.into_iter().chain([node]).collect() });
        let node = nodes.len() - 1;
        self.stream(stream)?.capture = Some(Captured { graph, node });
        Ok(())
    }
}

impl Context {
    pub fn create_stream(&mut self, blocking: bool) -> Handle {
        let handle = new_handle();
        self.streams.created.insert(handle, Stream { blocking, ..Stream::default() });
        handle
    }

    pub fn destroy_stream(&mut self, stream: Handle) -> Outcome {
        let stream =
            self.streams.created.remove(&stream).ok_or_else(|| unknown_handle("stream"))?;
        if stream.blocking {
            self.enqueue(0, Work::Marker, vec![stream.last])?;
        }
        Ok(())
    }

    pub fn submit(&mut self, stream: Handle, work: Work) -> Outcome {
        match self.streams.stream(stream)?.capture {
            Some(last) => self.streams.capture(stream, last, work, None),
            None => self.enqueue(stream, work, Vec::new()).map(drop),
        }
    }

    /// Submits work that cannot be captured.
    pub fn enqueue(
        &mut self,
        handle: Handle,
        work: Work,
        mut after: Vec<Ticket>,
    ) -> Outcome<Ticket> {
        if is_default(handle) {
            after.extend(
                self.streams
                    .created
                    .values()
                    .filter(|stream| stream.blocking)
                    .map(|stream| stream.last),
            );
        }
        let last_default = self.streams.default.last;
        let stream = self.streams.stream(handle)?;
        if stream.capture.is_some() {
            return Err(Status::CaptureUnsupported.because("the stream is being captured"));
        }
        after.push(stream.last);
        after.extend(stream.blocking.then_some(last_default));
        stream.last = self.queue.push(Arc::new(work), after);
        Ok(stream.last)
    }

    pub fn synchronise_stream(&mut self, stream: Handle) -> Outcome {
        let ticket = self.enqueue(stream, Work::Marker, Vec::new())?;
        self.complete(ticket)
    }

    pub fn poll_stream(&mut self, stream: Handle) -> Outcome {
        let last = self.streams.stream(stream)?.last;
        self.poll(last)?;
        self.synchronise_stream(stream)
    }

    pub fn create_event(&mut self, is_timed: bool) -> Handle {
        let handle = new_handle();
        self.streams.untimed.extend((!is_timed).then_some(handle));
        self.streams.events.insert(handle, Event::Submitted(0));
        handle
    }

    pub fn destroy_event(&mut self, event: Handle) -> Outcome {
        self.streams.events.remove(&event).map(drop).ok_or_else(|| unknown_handle("event"))
    }

    pub fn record_event(&mut self, event: Handle, stream: Handle) -> Outcome {
        *self.streams.event(event)? = match self.streams.stream(stream)?.capture {
            Some(last) => Event::Captured(last),
            None => Event::Submitted(self.enqueue(stream, Work::Stamp(event), Vec::new())?),
        };
        Ok(())
    }

    pub fn event_ticket(&mut self, event: Handle) -> Outcome<Ticket> {
        match *self.streams.event(event)? {
            Event::Submitted(ticket) => Ok(ticket),
            Event::Captured(_) => {
                Err(Status::CapturedEvent.because("the event was recorded during a capture"))
            }
        }
    }

    /// The made-up seconds at which an event was passed.
    pub fn event_time(&mut self, event: Handle) -> Outcome<f64> {
        let ticket = self.event_ticket(event)?;
        if !self.is_complete(ticket) {
            return Err(Status::NotReady.quietly());
        }
        let stamp = self.stamps.get(&event).filter(|_| !self.streams.untimed.contains(&event));
        stamp.copied().ok_or_else(|| Status::InvalidHandle.because("the event has no time"))
    }

    pub fn wait_for_event(&mut self, stream: Handle, event: Handle) -> Outcome {
        let streams = &mut self.streams;
        let ongoing = |streams: &Streams, graph| {
            streams
                .created
                .values()
                .any(|stream| stream.capture.is_some_and(|last| last.graph == graph))
        };
        match (streams.stream(stream)?.capture, *streams.event(event)?) {
            (None, Event::Submitted(ticket)) => {
                self.enqueue(stream, Work::Marker, vec![ticket]).map(drop)
            }
            (None, Event::Captured(point))
                if !is_default(stream) && ongoing(streams, point.graph) =>
            {
                streams.stream(stream).map(|stream| stream.capture = Some(point))
            }
            (Some(last), Event::Captured(point)) if last.graph == point.graph => {
                streams.capture(stream, last, Work::Marker, Some(point.node))
            }
            _ => Err(Status::CaptureIsolation.because("the wait crosses the border of a capture")),
        }
    }

    pub fn is_capturing(&mut self, stream: Handle) -> Outcome<bool> {
        Ok(self.streams.stream(stream)?.capture.is_some())
    }

    pub fn begin_capture(&mut self, stream: Handle) -> Outcome {
        if is_default(stream) {
            return Err(Status::CaptureUnsupported.because("the default stream cannot be captured"));
        }
        if self.is_capturing(stream)? {
            return Err(Status::IllegalState.because("the stream is already being captured"));
        }
        let graph = new_handle();
        self.streams
            .graphs
            .insert(graph, vec![Node { work: Arc::new(Work::Marker), after: Vec::new() }]);
        let stream = self.streams.stream(stream)?;
        (stream.capture, stream.began_capture) = (Some(Captured { graph, node: 0 }), true);
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Handle) -> Outcome<Handle> {
        let stream = self.streams.stream(stream)?;
        let last = stream.capture.filter(|_| std::mem::take(&mut stream.began_capture));
        let last =
            last.ok_or_else(|| Status::IllegalState.because("no capture began on this stream"))?;
        for stream in self.streams.created.values_mut() {
            stream.capture.take_if(|captured| captured.graph == last.graph);
        }
        let nodes = self.streams.graph(last.graph)?;
        let mut joined: Vec<bool> = (0..nodes.len()).map(|node| node == last.node).collect();
        nodes.iter().flat_map(|node| &node.after).for_each(|&earlier| joined[earlier] = true);
        if joined.contains(&false) {
            return Err(Status::CaptureUnjoined
                .because("another stream of the capture has not rejoined this one"));
        }
        Ok(last.graph)
    }

    pub fn instantiate_graph(&mut self, graph: Handle) -> Outcome<Handle> {
        let (handle, nodes) = (new_handle(), self.streams.graph(graph)?.clone());
        self.streams.graphs.insert(handle, nodes);
        Ok(handle)
    }

    pub fn destroy_graph(&mut self, graph: Handle) -> Outcome {
        self.streams.graphs.remove(&graph).map(drop).ok_or_else(|| unknown_handle("graph"))
    }

    pub fn launch_graph(&mut self, graph: Handle, stream: Handle) -> Outcome {
        let start = self.enqueue(stream, Work::Marker, Vec::new())?;
        let mut tickets = Vec::new();
        for node in self.streams.graph(graph)? {
            let after = node.after.iter().map(|&earlier| tickets[earlier]).chain([start]).collect();
            tickets.push(self.queue.push(node.work.clone(), after));
        }
        self.enqueue(stream, Work::Marker, tickets).map(drop)
    }
}
