//! Device memory.

use std::sync::Arc;

use cudarc::driver::{result, sys};
use tokenrail_error::{Code, Result};

use super::Context;

/// It never moves or changes size.
struct Allocation {
    context: Arc<Context>,
    address: sys::CUdeviceptr,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: no span is left, so no launch or graph is, and a stream holds what it has queued.
        let free = || unsafe { result::free_sync(self.address) };
        _ = self.context.bind("freeing memory", free);
    }
}

/// Bytes of an allocation, which it keeps alive.
#[derive(Clone)]
pub(crate) struct Span {
    allocation: Arc<Allocation>,
    offset: usize,
    len: usize,
}

impl Span {
    /// What every allocation is aligned to.
    pub(crate) const ALIGNMENT: usize = 256;

    /// New memory, which may hold anything.
    pub(crate) fn allocate(context: &Arc<Context>, len: usize, purpose: &str) -> Result<Self> {
        let doing = format!("allocating {} MiB for {purpose}", len.div_ceil(1 << 20));
        // SAFETY: only the device reads it. The driver refuses a size of zero.
        let address = context.bind(&doing, || unsafe { result::malloc_sync(len.max(4)) })?;
        let context = Arc::clone(context);
        Ok(Self {
            allocation: Arc::new(Allocation { context, address }),
            offset: 0,
            len,
        })
    }

    pub(crate) fn part(&self, offset: usize, len: usize) -> Result<Self> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(Code::Internal.error("the bytes are outside their device buffer"));
        }
        Ok(Self {
            allocation: Arc::clone(&self.allocation),
            offset: self.offset + offset,
            len,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Only this module's siblings see an address, and they keep the span beside it.
    pub(super) fn address(&self) -> sys::CUdeviceptr {
        self.allocation.address + self.offset as u64
    }
}
