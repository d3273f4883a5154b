//! Keeps command buffers in flight, and the host away from the memory that they use.
//!
//! The host could reach every buffer in place, but an earlier step may still be using it. So each
//! command buffer has a staging buffer to itself. It starts by copying the host's writes out of that,
//! and ends by copying into it what the host is to read.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use tokenrail_dispatch::{Allocation, Memory, Region};
use tokenrail_error::{Code, Error, Result};

use crate::device::{Call, Commands, Device, Transfer};

/// Twice what four steps take, each with its shortlist. Metal's own queue blocks at 64.
pub(crate) const MAX_IN_FLIGHT: usize = 16;
/// The sizes of staging buffers that are used again: from a page, to a few rows of logits.
const REUSED: Range<u64> = 16 << 10..4 << 20;

/// Gets the bytes that a command buffer read, once it has been waited for.
pub(crate) type Answer = Rc<Cell<Option<Result<Vec<u8>>>>>;

struct Flight<D: Device> {
    running: D::Running,
    staging: D::Buffer,
    /// Where its reads end up in `staging`, and who wants them.
    fetch: Option<(Range<usize>, Answer)>,
}

/// One back end's buffers, and the work on them.
pub(crate) struct Queue<D: Device> {
    device: Rc<D>,
    buffers: Vec<D::Buffer>,
    sizes: Vec<u64>,
    /// The writes that the next command buffer starts with, and their bytes.
    writes: Vec<Transfer>,
    written: Vec<u8>,
    /// Oldest first.
    flights: VecDeque<Flight<D>>,
    /// Staging buffers that nothing uses, smallest first.
    spare: Vec<D::Buffer>,
    /// The first failure since the last fetch, which the next one gives.
    fault: Option<Error>,
}

impl<D: Device> Queue<D> {
    pub(crate) fn new(device: &Rc<D>, allocations: &[Allocation]) -> Result<Self> {
        let sizes: Vec<_> = allocations.iter().map(|it| it.bytes).collect();
        let buffers = sizes.iter().map(|&bytes| device.buffer(bytes));
        Ok(Self {
            device: Rc::clone(device),
            buffers: buffers.collect::<Result<_>>()?,
            sizes,
            writes: Vec::new(),
            written: Vec::new(),
            flights: VecDeque::new(),
            spare: Vec::new(),
            fault: None,
        })
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        self.device.abilities().free_bytes
    }

    /// Writes after all the work so far, without waiting for it.
    pub(crate) fn write(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        let place = offset..offset + bytes.len() as u64;
        let write = self.transfer(memory, &place, self.written.len() as u64)?;
        self.writes.extend(write);
        self.written.extend_from_slice(bytes);
        Ok(())
    }

    /// Waits for all work, and gives a buffer's bytes in place.
    pub(crate) fn settled(&mut self, memory: Memory) -> Result<&mut [u8]> {
        if !self.writes.is_empty() {
            self.start(&[], None)?;
        }
        while self.land_oldest() {}
        Ok(self.buffers[memory.0].as_mut())
    }

    /// As [`Executor::replace`](tokenrail_dispatch::Executor::replace).
    pub(crate) fn replace(
        &mut self,
        memory: Memory,
        size: u64,
        kept: &[(Range<u64>, u64)],
    ) -> Result<()> {
        let mut new = self.device.buffer(size)?;
        let old = self.settled(memory)?;
        for (bytes, offset) in kept {
            let bytes = &old[bytes.start as usize..bytes.end as usize];
            new.as_mut()[*offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        (self.buffers[memory.0], self.sizes[memory.0]) = (new, size);
        Ok(())
    }

    /// Starts one command buffer, which may end by reading some regions for an answer.
    pub(crate) fn start(
        &mut self,
        launches: &[(&Call<D>, [u32; 3])],
        fetch: Option<(&[Region], Answer)>,
    ) -> Result<()> {
        let (writes, written) = (
            std::mem::take(&mut self.writes),
            std::mem::take(&mut self.written),
        );
        let (mut reads, mut end) = (Vec::new(), written.len() as u64);
        for Region { memory, bytes } in fetch.iter().flat_map(|fetch| fetch.0) {
            reads.extend(self.transfer(*memory, bytes, end)?);
            end += bytes.end - bytes.start;
        }
        if self.flights.len() == MAX_IN_FLIGHT {
            self.land_oldest();
        }
        let mut staging = self.staging(end)?;
        staging.as_mut()[..written.len()].copy_from_slice(&written);
        let running = self.device.start(&Commands {
            buffers: &self.buffers,
            staging: &staging,
            writes: &writes,
            launches,
            reads: &reads,
        })?;
        self.flights.push_back(Flight {
            running,
            staging,
            fetch: fetch.map(|(_, answer)| (written.len()..end as usize, answer)),
        });
        Ok(())
    }

    /// Waits for the command buffer that has this answer, and for no later one.
    pub(crate) fn wait_for(&mut self, answer: &Answer) -> Result<Vec<u8>> {
        loop {
            if let Some(outcome) = answer.take() {
                return outcome;
            }
            if !self.land_oldest() {
                return Err(Code::Internal.error("a fetch was lost"));
            }
        }
    }

    /// Waits for the oldest command buffer, and says whether there was one.
    fn land_oldest(&mut self) -> bool {
        let Some(mut flight) = self.flights.pop_front() else {
            return false;
        };
        let failure = self.device.wait(flight.running).err();
        self.fault = self.fault.take().or(failure);
        let staged = flight.staging.as_mut();
        // A fault waits for a fetch that somebody still holds.
        if let Some((bytes, answer)) = flight.fetch.filter(|(_, it)| Rc::strong_count(it) > 1) {
            let fault = self.fault.take();
            answer.set(Some(fault.map_or_else(|| Ok(staged[bytes].to_vec()), Err)));
        }
        let size = staged.len();
        if size as u64 <= REUSED.end {
            let smaller = self.spare.iter_mut().map(|it| it.as_mut().len());
            let place = smaller.filter(|&other| other < size).count();
            self.spare.insert(place, flight.staging);
        }
        true
    }

    /// The smallest spare buffer with so many bytes, or else a new one.
    fn staging(&mut self, bytes: u64) -> Result<D::Buffer> {
        let fits = |buffer: &mut D::Buffer| buffer.as_mut().len() as u64 >= bytes;
        if let Some(index) = self.spare.iter_mut().position(fits) {
            return Ok(self.spare.remove(index));
        }
        if bytes > REUSED.end {
            return self.device.buffer(bytes);
        }
        // It takes the place of a smaller one, so there are never more than were in flight at once.
        self.spare.pop();
        (self.device).buffer(bytes.next_power_of_two().max(REUSED.start))
    }

    /// There is none for no bytes. Metal checks nothing of a copy, so this does.
    fn transfer(
        &self,
        memory: Memory,
        place: &Range<u64>,
        staged_at: u64,
    ) -> Result<Option<Transfer>> {
        let is_inside = place.start <= place.end && place.end <= self.sizes[memory.0];
        if !is_inside || !(place.start | place.end).is_multiple_of(4) {
            return Err(Code::Internal.error("a copy is not of whole words inside its buffer"));
        }
        Ok((!place.is_empty()).then_some(Transfer {
            memory,
            offset: place.start,
            staged_at,
            bytes: place.end - place.start,
        }))
    }
}
