//! One layer's keys and values.
//!
//! A page is reserved when its sequence gets room for it, and first written when a step reaches it,
//! so unused context costs no physical memory, in wasm too.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use tokenrail_cpu_kernels::{Head, PAGE, Span, decode_slot, pack_slot, unpack_slot};
use tokenrail_error::Result;
use tokenrail_plan::{Cache, Rooms, Row, Slot};

use crate::memory::{CACHE_LINE, reserve};

const WHAT: &str = "the key-value cache";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; CACHE_LINE]);

/// A page for each head, of the same `PAGE` slots.
#[derive(Default)]
struct Block {
    /// Empty if they have no room.
    lines: Vec<UnsafeCell<MaybeUninit<Line>>>,
    is_initialised: bool,
}

// SAFETY: only a `Writer` changes a shared block, and it has borrowed all of them mutably.
unsafe impl Sync for Block {}

pub(crate) struct Pages {
    pub(crate) shape: Cache,
    pub(crate) head: Head,
    blocks: Vec<Block>,
    page_lines: usize,
}

impl Pages {
    pub(crate) fn new(shape: Cache, rooms: &Rooms) -> Result<Self> {
        let head = Head {
            size: shape.head_size,
            narrow: shape.format.code_bytes() == 1,
            key_group: shape.format.key_group(),
        };
        let mut pages = Self {
            shape,
            head,
            blocks: Vec::new(),
            page_lines: head.page_bytes() / CACHE_LINE,
        };
        pages.resize(rooms).map(|()| pages)
    }

    /// Frees the pages outside these rooms, and reserves those inside.
    pub(crate) fn resize(&mut self, rooms: &Rooms) -> Result<()> {
        let used = rooms.slots().filter(|slots| !slots.is_empty());
        let used = Vec::from_iter(used.map(|it| it.start / PAGE..it.end.div_ceil(PAGE)));
        let count = used.last().map_or(0, |blocks| blocks.end);
        let mut blocks = reserve(count, WHAT)?;
        blocks.resize_with(count, Block::default);
        for (index, block) in std::mem::take(&mut self.blocks).into_iter().enumerate() {
            if used.iter().any(|blocks| blocks.contains(&index)) {
                blocks[index] = block;
            }
        }
        let len = self.shape.heads * self.page_lines;
        for index in used.into_iter().flatten() {
            let lines = &mut blocks[index].lines;
            if lines.is_empty() {
                *lines = reserve(len, WHAT)?;
                // SAFETY: there is room for that many, and `MaybeUninit` needs no value.
                unsafe { lines.set_len(len) };
            }
        }
        self.blocks = blocks;
        Ok(())
    }

    /// Initialises the pages of those of these slots that have room, and lends all out for writing.
    fn open_slots(&mut self, slots: Range<usize>) -> Writer<'_> {
        let blocks = self.blocks.iter_mut().take(slots.end.div_ceil(PAGE));
        for block in blocks.skip(slots.start / PAGE) {
            if !block.is_initialised && !block.lines.is_empty() {
                (block.lines).fill_with(|| UnsafeCell::new(MaybeUninit::zeroed()));
                block.is_initialised = true;
            }
        }
        Writer(self)
    }

    /// The same for every slot that these rows write or read.
    pub(crate) fn open(&mut self, rows: &[Row]) -> Writer<'_> {
        for row in rows {
            let first = row.first_slot as usize;
            self.open_slots(first..first + row.length as usize);
        }
        Writer(self)
    }

    /// Copies whole pages that have room, given by their first slots.
    pub(crate) fn copy(&mut self, from: usize, to: usize, pages: usize) {
        for offset in 0..pages {
            let indices = [from, to].map(|slot| slot / PAGE + offset);
            if let Ok([from, to]) = self.blocks.get_disjoint_mut(indices) {
                let lines = to.lines.iter_mut().zip(&mut from.lines);
                lines.for_each(|(to, from)| *to.get_mut() = *from.get_mut());
                to.is_initialised = from.is_initialised;
            }
        }
    }

    /// Puts each head's share of some slots, which have room, in `bytes`.
    pub(crate) fn pack(&mut self, slots: Range<usize>, bytes: &mut [u8]) {
        self.open_slots(slots.clone());
        let packed = bytes.chunks_mut(self.shape.slot_bytes() as usize / self.shape.heads);
        for ((head, slot), packed) in self.entries(slots).zip(packed) {
            pack_slot(self.page(slot / PAGE, head), self.head, slot % PAGE, packed);
        }
    }

    /// The reverse of [`Self::pack`].
    pub(crate) fn unpack(&mut self, slots: Range<usize>, bytes: &[u8]) {
        let packed = bytes.chunks(self.shape.slot_bytes() as usize / self.shape.heads);
        let (entries, shape) = (self.entries(slots.clone()), self.head);
        let writer = self.open_slots(slots);
        for ((head, slot), packed) in entries.zip(packed) {
            // SAFETY: this is the only page in use.
            let page = unsafe { writer.page(head, slot) };
            unpack_slot(page, shape, slot % PAGE, packed);
        }
    }

    fn entries(&self, slots: Range<usize>) -> impl Iterator<Item = (usize, usize)> + use<> {
        (0..self.shape.heads).flat_map(move |head| slots.clone().map(move |slot| (head, slot)))
    }

    /// One head of the span that starts at a slot.
    pub(crate) fn span(&self, head: usize, slot: usize) -> Span<'_> {
        Span {
            pages: [0, 1].map(|next| self.page(slot / PAGE + next, head)),
            start: slot % PAGE,
        }
    }

    /// Zeros, unless a step has reached its page.
    pub(crate) fn read(&self, slot: usize) -> Slot {
        let (size, zeros) = (self.shape.head_size, vec![0.0; self.shape.width()]);
        let (mut key, mut value) = (zeros.clone(), zeros);
        let heads = key.chunks_mut(size).zip(value.chunks_mut(size));
        for (head, (key, value)) in heads.enumerate() {
            let page = self.page(slot / PAGE, head);
            if !page.is_empty() {
                decode_slot(page, self.head, slot % PAGE, key, value);
            }
        }
        Slot { key, value }
    }

    /// The lines of a page, if they are initialised.
    fn lines(&self, index: usize, head: usize) -> Option<*mut [Line]> {
        let block = self.blocks.get(index).filter(|it| it.is_initialised)?;
        let lines = &block.lines[head * self.page_lines..][..self.page_lines];
        let first = UnsafeCell::raw_get(lines.as_ptr()).cast();
        Some(std::ptr::slice_from_raw_parts_mut(first, lines.len()))
    }

    /// Empty if no step has reached it.
    fn page(&self, index: usize, head: usize) -> &[u8] {
        // SAFETY: they are initialised, and there is no `Writer` while this borrow lasts.
        let lines = self.lines(index, head).map(|lines| unsafe { &*lines });
        cast_slice(lines.unwrap_or_default())
    }
}

/// Lets each thread write the pages of different heads.
pub(crate) struct Writer<'a>(&'a mut Pages);

impl Writer<'_> {
    /// The page that holds one head of a slot that was opened.
    ///
    /// # Safety
    /// No other page of that head may be in use.
    #[expect(clippy::mut_from_ref, reason = "the caller keeps heads apart")]
    pub(crate) unsafe fn page(&self, head: usize, slot: usize) -> &mut [u8] {
        let lines = self.0.lines(slot / PAGE, head);
        assert!(lines.is_some());
        // SAFETY: they are initialised, and the caller has them to itself.
        let lines = lines.map(|lines| unsafe { &mut *lines });
        cast_slice_mut(lines.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use tokenrail_plan::{Limits, PlanBuilder, Weight};
    use tokenrail_quant::Format;

    use super::*;

    #[test]
    fn only_pages_with_room_are_reserved_and_only_those_that_are_reached_are_touched() {
        let mut plan = PlanBuilder::new(Limits {
            batch: 1,
            outputs: 1,
            slots: 8 * PAGE,
        });
        plan.set_context(4 * PAGE);
        let table = plan.weight(Weight {
            name: "table".to_owned(),
            format: Format::F32,
            rows: 1,
            columns: 4,
        });
        let rows = plan.embed(table);
        let output = plan.select(rows);
        let mut rooms = Rooms::new(&plan.finish(output).unwrap());
        let mut pages = Pages::new(Cache::new(2, 8), &rooms).unwrap();
        let [_, rooms] = rooms.vacate(&[PAGE, 3 * PAGE]).unwrap();
        pages.resize(&rooms).unwrap();
        pages.open(&[Row::new(0, PAGE as u32, 4 * PAGE as u32)]);
        let state = |it: &Block| u8::from(!it.lines.is_empty()) + u8::from(it.is_initialised);
        let states = Vec::from_iter(pages.blocks.iter().map(state));
        assert_eq!(states, [1, 0, 0, 0, 2, 2, 1]);
        assert_eq!(pages.page(5, 1), vec![0; pages.head.page_bytes()]);

        // A sequence may start within a page.
        let mut pages = Pages::new(Cache::new(2, 8), &rooms).unwrap();
        pages.open(&[Row::new(0, 1, 6 * PAGE as u32 - 1)]);
        let states = Vec::from_iter(pages.blocks.iter().map(state));
        assert_eq!(states, [1, 0, 0, 0, 1, 2, 2]);
    }
}
