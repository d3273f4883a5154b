//! The device memory that a program needs.

use std::num::NonZeroU64;
use std::ops::Range;

use tokenrail_error::{Code, Result};

/// An index into [`Program::allocations`](crate::Program::allocations).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory(pub usize);

/// A buffer on the device, which starts as zeros.
pub struct Allocation {
    /// What it holds, for errors and debuggers.
    pub label: String,
    /// A multiple of 16, and not 0.
    pub bytes: u64,
}

/// Some bytes of a buffer. Both ends are multiples of 4.
#[derive(Clone)]
pub struct Region {
    /// The buffer.
    pub memory: Memory,
    /// The bytes.
    pub bytes: Range<u64>,
}

impl Region {
    pub(crate) fn len(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }
}

/// What a kernel sees at a binding number.
#[derive(Clone, Copy)]
pub struct Binding {
    /// As in the WGSL.
    pub number: u32,
    /// The buffer.
    pub memory: Memory,
    /// The first byte: a multiple of 256.
    pub offset: u64,
    /// The count of bytes, unless they last to the buffer's end.
    pub size: Option<NonZeroU64>,
}

impl Binding {
    pub(crate) fn whole(number: u32, memory: Memory) -> Self {
        Self {
            number,
            memory,
            offset: 0,
            size: None,
        }
    }
}

/// The list of allocations, while it grows.
pub(crate) struct Allocator {
    pub(crate) made: Vec<Allocation>,
    pub(crate) max_binding: u64,
}

impl Allocator {
    /// A buffer of zeros, or an error that says `what` is too large.
    pub(crate) fn buffer(&mut self, what: &str, bytes: u64) -> Result<Memory> {
        let max = self.max_binding;
        if bytes > max {
            return Err(Code::BackendUnavailable.error(format!(
                "{what} needs a buffer of {bytes} bytes, and this GPU allows {max}; use a shorter \
                 context, fewer image tokens or the cpu back end"
            )));
        }
        self.made.push(Allocation {
            label: what.to_owned(),
            bytes: bytes.max(1).next_multiple_of(16),
        });
        Ok(Memory(self.made.len() - 1))
    }
}
