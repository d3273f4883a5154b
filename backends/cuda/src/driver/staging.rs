//! A ring of slots in pinned memory, through which small copies pass while neither side waits.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::{result, sys};
use tokenrail_error::Result;

use super::{Context, Pinned};

/// A step takes three or four, so these serve twice as many steps as are ever in flight.
pub(super) const SLOTS: usize = 32;
/// Room for any mask, for a small step's records, or for ten of the longest shortlists.
pub(super) const SLOT_BYTES: usize = 64 << 10;

/// Where the bytes of a copy from the device are put, once it has ended.
pub(super) type Arrival = Rc<Cell<Option<Vec<u8>>>>;

struct Slot {
    context: Arc<Context>,
    /// Recorded after the slot's last copy.
    event: sys::CUevent,
    /// If that copy is from the device, its length and who waits for it.
    awaited: Option<(usize, Arrival)>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: it was created, and nothing uses it after this.
        let destroy = || unsafe { result::event::destroy(self.event) };
        _ = self.context.bind("destroying an event", destroy);
    }
}

pub(super) struct Staging {
    memory: Pinned,
    slots: Vec<Slot>,
    /// The slot that was claimed last.
    current: usize,
}

impl Staging {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let slot = |_| {
            let create = || result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING);
            Ok(Slot {
                event: context.bind("making an event", create)?,
                context: Arc::clone(context),
                awaited: None,
            })
        };
        Ok(Self {
            memory: Pinned::allocate(context, SLOTS * SLOT_BYTES / 4)?,
            slots: (0..SLOTS).map(slot).collect::<Result<_>>()?,
            current: 0,
        })
    }

    /// Waits for a slot's last copy, and so for all the work before it. Gives the slot's bytes.
    pub(super) fn settle(&mut self, index: usize) -> Result<&mut [u8]> {
        let slot = &mut self.slots[index];
        // SAFETY: the event lives until the slot is dropped.
        let wait = || unsafe { result::event::synchronize(slot.event) };
        slot.context.bind("running a step", wait)?;
        // SAFETY: the slot's last copy has ended.
        let bytes = unsafe {
            self.memory
                .bytes(index * SLOT_BYTES..(index + 1) * SLOT_BYTES)
        };
        if let Some((len, arrival)) = slot.awaited.take() {
            arrival.set(Some(bytes[..len].to_vec()));
        }
        Ok(bytes)
    }

    /// Has `copy` queue a copy to or from the next slot, and gives that slot's number.
    ///
    /// # Safety
    ///
    /// The stream must be the copy's, and must be waited for before this is dropped.
    pub(super) unsafe fn pass(
        &mut self,
        stream: sys::CUstream,
        awaited: Option<(usize, Arrival)>,
        copy: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<usize> {
        self.current = (self.current + 1) % SLOTS;
        copy(self.settle(self.current)?)?;
        let slot = &mut self.slots[self.current];
        // SAFETY: the event lives until the slot is dropped, and the caller vouches for the stream.
        let record = || unsafe { result::event::record(slot.event, stream) };
        slot.context.bind("marking a copy", record)?;
        slot.awaited = awaited;
        Ok(self.current)
    }
}
