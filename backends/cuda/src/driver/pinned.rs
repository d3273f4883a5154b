//! Host memory that the device writes directly. The driver copies to any other kind in two steps.

use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::result;
use tokenrail_error::Result;

use super::Context;

pub(crate) struct Pinned {
    context: Arc<Context>,
    start: *mut f32,
    len: usize,
}

impl Pinned {
    /// So many zeros.
    pub(crate) fn allocate(context: &Arc<Context>, len: usize) -> Result<Self> {
        // SAFETY: it is filled before anything reads it. The driver refuses a size of zero.
        let allocate = || unsafe { result::malloc_host(4 * len.max(1), 0) };
        let start: *mut f32 = context.bind("allocating host memory", allocate)?.cast();
        // SAFETY: it has that room, and is aligned to a page.
        unsafe { start.write_bytes(0, len) };
        let context = Arc::clone(context);
        Ok(Self {
            context,
            start,
            len,
        })
    }

    pub(crate) fn values(&mut self) -> &mut [f32] {
        // SAFETY: it owns so many values, and the device writes them only while a stream borrows them.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// # Safety
    ///
    /// The range must be within the memory, and the device must not be copying to or from it.
    pub(super) unsafe fn bytes(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the caller vouches for the range.
        unsafe {
            std::slice::from_raw_parts_mut(self.start.cast::<u8>().add(range.start), range.len())
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the driver gave it, and nothing borrows it.
        let free = || unsafe { result::free_host(self.start.cast()) };
        _ = self.context.bind("freeing host memory", free);
    }
}
