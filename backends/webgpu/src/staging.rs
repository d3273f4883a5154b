//! Brings bytes to the host, through buffers that are used again and again.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use tokenrail_error::Result;

use crate::api::{Buffer, Device, Encoder, Mapping, Usage};
use crate::faults;

/// So that all small results can share buffers.
const LEAST_BYTES: u64 = 16 << 10;

/// A buffer whose memory is freed when it is dropped. A browser would keep it until its next garbage
/// collection.
pub(crate) struct Owned(pub(crate) Buffer);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.destroy();
    }
}

struct Staging {
    buffer: Owned,
    bytes: u64,
    /// Until its end has been seen.
    mapping: Option<Mapping>,
}

/// The staging buffers that no [`Reading`] holds.
#[derive(Clone, Default)]
pub(crate) struct Pool(Rc<RefCell<Vec<Staging>>>);

impl Pool {
    /// Ends a submission by copying some bytes of these buffers, and asks for them.
    pub(crate) fn submit(
        &self,
        device: &Device,
        mut encoder: Encoder,
        sources: &[(&Buffer, Range<u64>)],
    ) -> Reading {
        let bytes = sources.iter().map(|(_, it)| it.end - it.start).sum();
        let mut staging = self.take(device, bytes);
        let (target, mut offset) = (&staging.buffer.0, 0);
        for (source, range) in sources.iter().filter(|(_, range)| !range.is_empty()) {
            encoder.copy(source, range.clone(), target, offset);
            offset += range.end - range.start;
        }
        staging.mapping = Some(device.submit_and_map(encoder, target, bytes));
        Reading {
            staging: Some(staging),
            bytes,
            pool: self.clone(),
        }
    }

    fn take(&self, device: &Device, bytes: u64) -> Staging {
        let mut idle = self.0.borrow_mut();
        // Those of abandoned readings are free once their mappings end.
        idle.retain_mut(|staging| {
            let outcome = staging.mapping.as_mut().and_then(Mapping::outcome);
            if outcome == Some(true) {
                staging.buffer.0.unmap();
                staging.mapping = None;
            }
            outcome != Some(false)
        });
        let is_free = |staging: &Staging| staging.mapping.is_none();
        let fitting = (0..idle.len()).filter(|&i| is_free(&idle[i]) && idle[i].bytes >= bytes);
        if let Some(smallest) = fitting.min_by_key(|&i| idle[i].bytes) {
            return idle.swap_remove(smallest);
        }
        // The new one replaces one that is too small, so there are no more than were ever in flight.
        if let Some(too_small) = idle.iter().position(is_free) {
            idle.swap_remove(too_small);
        }
        let bytes = bytes.max(LEAST_BYTES);
        Staging {
            buffer: Owned(device.buffer("a result", bytes, Usage::Staging)),
            bytes,
            mapping: None,
        }
    }

    #[cfg(test)]
    pub(crate) fn idle(&self) -> usize {
        self.0.borrow().len()
    }
}

/// Bytes that have been asked for. It can be dropped at any point.
pub(crate) struct Reading {
    staging: Option<Staging>,
    bytes: u64,
    pool: Pool,
}

impl Reading {
    pub(crate) async fn wait(mut self, device: &Device) -> Result<Vec<u8>> {
        if let Some(staging) = &mut self.staging
            && let Some(mapping) = &mut staging.mapping
            && mapping.wait(device).await
            && let Some(bytes) = device.read(&staging.buffer.0, self.bytes)
        {
            staging.buffer.0.unmap();
            staging.mapping = None;
            return Ok(bytes);
        }
        self.staging = None;
        // A browser may refuse the mapping before it reports the loss.
        Err(faults::lost("its output can't be read"))
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.pool.0.borrow_mut().extend(self.staging.take());
    }
}
