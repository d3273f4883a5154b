//! One layer's keys and values.
//!
//! All of it is reserved at the start, but a page is first written when a step reaches it, so
//! unused context costs no physical memory, in wasm too.

use std::mem::MaybeUninit;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use tokenrail_cpu_kernels::{Head, PAGE, Span, decode_slot};
use tokenrail_error::Result;
use tokenrail_plan::{Cache, Row, Slot};

use crate::memory::{CACHE_LINE, Disjoint, product, reserve};

const WHAT: &str = "the key-value cache";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; CACHE_LINE]);

pub(crate) struct Pages {
    pub(crate) shape: Cache,
    pub(crate) head: Head,
    /// For each `PAGE` slots, a page for each head.
    lines: Vec<MaybeUninit<Line>>,
    page_lines: usize,
    /// For each `PAGE` slots, whether their pages are initialised.
    ready: Vec<bool>,
}

impl Pages {
    pub(crate) fn new(shape: Cache, slots: usize) -> Result<Self> {
        let head = Head {
            size: shape.head_size,
            narrow: shape.format.code_bytes() == 1,
            key_group: shape.format.key_group(),
        };
        let page_lines = head.page_bytes() / CACHE_LINE;
        let len = product([slots.div_ceil(PAGE), shape.heads, page_lines]);
        let mut lines = reserve(len, WHAT)?;
        // SAFETY: there is room for that many, and `MaybeUninit` needs no value.
        unsafe { lines.set_len(len) };
        Ok(Self {
            shape,
            head,
            lines,
            page_lines,
            ready: vec![false; slots.div_ceil(PAGE)],
        })
    }

    /// Initialises every page that these rows write or read, and lends the pages out for writing.
    pub(crate) fn open(&mut self, rows: &[Row]) -> Writer<'_> {
        let stride = self.shape.heads * self.page_lines;
        for row in rows {
            let (first, length) = (row.first_slot as usize, row.length as usize);
            for index in first / PAGE..(first + length).div_ceil(PAGE) {
                if !std::mem::replace(&mut self.ready[index], true) {
                    self.lines[index * stride..][..stride].fill(MaybeUninit::zeroed());
                }
            }
        }
        Writer {
            lines: Disjoint::new(&mut self.lines),
            heads: self.shape.heads,
            page_lines: self.page_lines,
            ready: &self.ready,
        }
    }

    /// Copies whole pages, given by their first slots.
    pub(crate) fn copy(&mut self, from: usize, to: usize, pages: usize) {
        let stride = self.shape.heads * self.page_lines;
        let (from, to) = (from / PAGE, to / PAGE);
        self.ready.copy_within(from..from + pages, to);
        self.lines
            .copy_within(from * stride..(from + pages) * stride, to * stride);
    }

    /// One head of the span that starts at a slot.
    pub(crate) fn span(&self, head: usize, slot: usize) -> Span<'_> {
        Span {
            pages: [0, 1].map(|next| self.page(slot / PAGE + next, head)),
            start: slot % PAGE,
        }
    }

    /// A slot that has been written.
    pub(crate) fn read(&self, slot: usize) -> Slot {
        let (size, zeros) = (self.shape.head_size, vec![0.0; self.shape.width()]);
        let (mut key, mut value) = (zeros.clone(), zeros);
        let heads = key.chunks_mut(size).zip(value.chunks_mut(size));
        for (head, (key, value)) in heads.enumerate() {
            decode_slot(
                self.page(slot / PAGE, head),
                self.head,
                slot % PAGE,
                key,
                value,
            );
        }
        Slot { key, value }
    }

    /// Empty if no step has reached it.
    fn page(&self, index: usize, head: usize) -> &[u8] {
        if self.ready.get(index) != Some(&true) {
            return &[];
        }
        let stride = self.shape.heads * self.page_lines;
        let heads = &self.lines[index * stride..][..stride];
        // SAFETY: these pages are ready.
        let heads = unsafe { heads.assume_init_ref() };
        cast_slice(&heads[head * self.page_lines..][..self.page_lines])
    }
}

/// Lets each thread write the pages of different heads.
pub(crate) struct Writer<'a> {
    lines: Disjoint<'a, MaybeUninit<Line>>,
    heads: usize,
    page_lines: usize,
    ready: &'a [bool],
}

impl Writer<'_> {
    /// The page that holds one head of a slot.
    ///
    /// # Safety
    /// No other page of that head may be in use.
    #[expect(clippy::mut_from_ref, reason = "the caller keeps heads apart")]
    pub(crate) unsafe fn page(&self, head: usize, slot: usize) -> &mut [u8] {
        assert!(self.ready[slot / PAGE] && head < self.heads);
        let start = (slot / PAGE * self.heads + head) * self.page_lines;
        // SAFETY: the page is ready, and the caller has it to itself.
        cast_slice_mut(unsafe { self.lines.part(start, self.page_lines).assume_init_mut() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pages_that_a_sequence_reaches_are_touched() {
        let mut pages = Pages::new(Cache::new(2, 8), 5 * PAGE).unwrap();
        pages.open(&[Row::new(0, 1, 3 * PAGE as u32 - 1)]);
        assert_eq!(pages.ready, [false, false, true, true, false]);
        assert_eq!(pages.page(3, 1), vec![0; pages.head.page_bytes()]);
    }
}
