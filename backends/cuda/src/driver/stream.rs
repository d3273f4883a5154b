//! A queue of work, and the graphs that it replays.

use std::cell::RefCell;
use std::future::ready;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::{DriverError, result, sys};
use tokenrail_error::{Code, Result};
use tokenrail_plan::Pending;

use super::staging::{Arrival, SLOT_BYTES, SLOTS, Staging};
use super::{Context, Launch, Span};

/// Launches recorded once.
///
/// It owns them, and they own their memory and their kernels. None of those can move or change, so a
/// graph is valid for as long as it exists, and there is nothing to check before a replay.
pub(crate) struct Graph {
    context: Arc<Context>,
    handle: sys::CUgraphExec,
    _launches: Vec<Launch>,
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it was instantiated, and no stream still has it queued.
        let destroy = || unsafe { result::graph::exec_destroy(self.handle) };
        _ = self.context.bind("destroying a graph", destroy);
    }
}

/// What queued work uses.
#[derive(Default)]
struct Held {
    launches: Vec<Launch>,
    graphs: Vec<Rc<Graph>>,
    spans: Vec<Span>,
}

/// Runs work in order, and keeps what that work uses until it has waited for it.
pub(crate) struct Stream {
    context: Arc<Context>,
    handle: sys::CUstream,
    /// Shared with the fetches that are yet to be awaited.
    staging: Rc<RefCell<Staging>>,
    /// For the work up to each slot's copy, and for that since the last.
    held_before: [Held; SLOTS],
    held: Held,
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let create = || result::stream::create(result::stream::StreamKind::NonBlocking);
        Ok(Self {
            staging: Rc::new(RefCell::new(Staging::new(context)?)),
            handle: context.bind("making a stream", create)?,
            context: Arc::clone(context),
            held_before: Default::default(),
            held: Held::default(),
        })
    }

    pub(crate) fn wait(&mut self) -> Result<()> {
        // SAFETY: the stream lives until this is dropped.
        let wait = || unsafe { result::stream::synchronize(self.handle) };
        self.context.bind("running a step", wait)?;
        (self.held_before, self.held) = Default::default();
        Ok(())
    }

    /// Fills a span, and waits.
    pub(crate) fn write(&mut self, to: &Span, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = to.part(offset, bytes.len())?;
        // SAFETY: both are as long, and both outlive the wait.
        let copy = || unsafe { result::memcpy_htod_async(to.address(), bytes, self.handle) };
        let queued = self.context.bind("copying to the device", copy);
        self.wait().and(queued)
    }

    /// Queues a copy through a slot. That waits for the slot's last, so work that nobody waits for
    /// can't pile up.
    fn stage(
        &mut self,
        span: Span,
        awaited: Option<(usize, Arrival)>,
        copy: impl FnOnce(&mut [u8]) -> std::result::Result<(), DriverError>,
    ) -> Result<usize> {
        self.held.spans.push(span);
        let copy = |slot: &mut [u8]| self.context.bind("copying a step's data", || copy(slot));
        // SAFETY: dropping the stream waits for it.
        let slot = unsafe { self.staging.borrow_mut().pass(self.handle, awaited, copy) }?;
        self.held_before[slot] = std::mem::take(&mut self.held);
        Ok(slot)
    }

    /// Fills part of a span, and doesn't wait for that.
    pub(crate) fn send(&mut self, to: &Span, offset: usize, bytes: &[u8]) -> Result<()> {
        for (index, bytes) in bytes.chunks(SLOT_BYTES).enumerate() {
            let to = to.part(offset + index * SLOT_BYTES, bytes.len())?;
            let (address, stream) = (to.address(), self.handle);
            self.stage(to, None, |slot| {
                let slot = &mut slot[..bytes.len()];
                slot.copy_from_slice(bytes);
                // SAFETY: both are as long, and both are left alone until the copy has ended.
                unsafe { result::memcpy_htod_async(address, slot, stream) }
            })?;
        }
        Ok(())
    }

    /// Some bytes of a span, as the work so far leaves them. Awaiting them blocks the thread, but
    /// not for any later work. More than a slot holds are waited for at once.
    pub(crate) fn fetch(&mut self, from: &Span, range: Range<usize>) -> Result<Pending<Vec<u8>>> {
        let len = range.len();
        if len > SLOT_BYTES {
            let mut bytes = vec![0; len];
            let read = self.read(from, range.start, &mut bytes);
            return Ok(Box::pin(ready(read.map(|()| bytes))));
        }
        let (from, arrival) = (from.part(range.start, len)?, Arrival::default());
        let (address, stream) = (from.address(), self.handle);
        let slot = self.stage(from, Some((len, Rc::clone(&arrival))), |slot| {
            // SAFETY: both are as long, and both are left alone until the copy has ended.
            unsafe { result::memcpy_dtoh_async(&mut slot[..len], address, stream) }
        })?;
        let staging = Rc::clone(&self.staging);
        Ok(Box::pin(async move {
            // They have come already if the slot has been used again.
            if let Some(bytes) = arrival.take() {
                return Ok(bytes);
            }
            Ok(staging.borrow_mut().settle(slot)?[..len].to_vec())
        }))
    }

    /// Waits, and fills `bytes` from a span.
    pub(crate) fn read(&mut self, from: &Span, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let from = from.part(offset, bytes.len())?;
        if bytes.is_empty() {
            return self.wait();
        }
        // SAFETY: both are as long, and both outlive the wait.
        let copy = || unsafe { result::memcpy_dtoh_async(bytes, from.address(), self.handle) };
        let queued = self.context.bind("copying from the device", copy);
        self.wait().and(queued)
    }

    /// Between spans that are as long, and apart.
    pub(crate) fn copy(&mut self, from: Span, to: Span) -> Result<()> {
        let (source, target, len) = (from.address(), to.address(), from.len());
        if to.len() != len || source.abs_diff(target) < len as u64 {
            return Err(Code::Internal.error("a copy's ends overlap, or differ in size"));
        }
        self.held.spans.extend([from, to]);
        // SAFETY: that was checked, and both are kept until the next wait.
        let copy = || unsafe { result::memcpy_dtod_async(target, source, len, self.handle) };
        self.context.bind("copying on the device", copy)
    }

    pub(crate) fn launch(&mut self, launches: Vec<Launch>) -> Result<()> {
        // SAFETY: they are kept until the next wait.
        let queue_all = || unsafe { self.queue(&launches) };
        let queued = self.context.bind("launching a kernel", queue_all);
        self.held.launches.extend(launches);
        queued
    }

    /// The first launch is never eager, so every one finds what was copied before them.
    ///
    /// # Safety
    ///
    /// The context must be the thread's, and the launches must outlive their kernels' runs.
    unsafe fn queue(&self, launches: &[Launch]) -> std::result::Result<(), DriverError> {
        let overlaps = self.context.overlaps_kernels();
        (launches.iter().enumerate()).try_for_each(|(index, launch)| {
            // SAFETY: the caller vouches for both.
            unsafe { launch.queue(self.handle, overlaps && index > 0) }
        })
    }

    /// Records launches, and runs none.
    pub(crate) fn capture(&mut self, launches: Vec<Launch>) -> Result<Graph> {
        // Other threads may go on allocating meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the graph keeps the launches. The capture is ended whatever happens, and what it
        // gave is destroyed once, after the executable graph has been made from it.
        let capture = || unsafe {
            result::stream::begin_capture(self.handle, mode)?;
            let queued = self.queue(&launches);
            let ended = result::stream::end_capture(self.handle);
            let recorded = ended.map_err(|error| queued.err().unwrap_or(error))?;
            let flags = sys::CUgraphInstantiate_flags(0);
            let made = queued.and_then(|()| result::graph::instantiate(recorded, flags));
            _ = result::graph::destroy(recorded);
            made
        };
        Ok(Graph {
            handle: self.context.bind("capturing a graph", capture)?,
            context: Arc::clone(&self.context),
            _launches: launches,
        })
    }

    pub(crate) fn replay(&mut self, graph: &Rc<Graph>) -> Result<()> {
        self.held.graphs.push(Rc::clone(graph));
        // SAFETY: the graph, with all that it points at, is kept until the next wait.
        let launch = || unsafe { result::graph::launch(graph.handle, self.handle) };
        self.context.bind("replaying a graph", launch)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        _ = self.wait();
        // SAFETY: nothing uses it after this.
        let destroy = || unsafe { result::stream::destroy(self.handle) };
        _ = self.context.bind("destroying a stream", destroy);
    }
}
