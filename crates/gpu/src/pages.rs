//! Reads a cache on the host, for a trace. `attention/cache.wgsl` has the layout.

use std::ops::Range;

use tokenrail_plan::{Cache, Slot};
use tokenrail_shaders::PAGE_SLOTS;

const PAGE: usize = PAGE_SLOTS as usize;

/// An entry: four 16-bit fractions, or the key's peak and the value's.
type Entry = [f32; 2];

/// The pages of each head that hold some slots.
pub(crate) struct Pages {
    wanted: Range<usize>,
    /// All the slots of those pages.
    held: Range<usize>,
    heads: usize,
    quads: usize,
    /// Slots that each head has on the device.
    capacity: u64,
}

impl Pages {
    pub(crate) fn holding(slots: Range<usize>, shape: Cache, capacity: u64) -> Self {
        Self {
            held: slots.start / PAGE * PAGE..slots.end.next_multiple_of(PAGE),
            wanted: slots,
            heads: shape.heads,
            quads: shape.head_size / 4,
            capacity,
        }
    }

    /// Where each head's pages lie in the buffer of keys.
    pub(crate) fn key_bytes(&self) -> Vec<Range<u64>> {
        self.bytes(self.quads + 1)
    }

    /// Where they lie in the buffer of values.
    pub(crate) fn value_bytes(&self) -> Vec<Range<u64>> {
        self.bytes(self.quads)
    }

    fn bytes(&self, slot_entries: usize) -> Vec<Range<u64>> {
        let slot_bytes = (slot_entries * size_of::<Entry>()) as u64;
        let at =
            |head: usize, slot: usize| (head as u64 * self.capacity + slot as u64) * slot_bytes;
        let part = |head| at(head, self.held.start)..at(head, self.held.end);
        (0..self.heads).map(part).collect()
    }

    /// The wanted slots, from the bytes of those two lists.
    pub(crate) fn decode(&self, keys: &[f32], values: &[f32]) -> Vec<Slot> {
        let (keys, values): (&[Entry], &[Entry]) = (keys.as_chunks().0, values.as_chunks().0);
        let decode = |slot: usize| {
            let mut decoded = Slot::default();
            for head in 0..self.heads {
                let at = head * self.held.len() + slot - self.held.start;
                let key = |quad| keys[(at / PAGE * (self.quads + 1) + quad) * PAGE + at % PAGE];
                let [key_peak, value_peak] = key(self.quads);
                for quad in 0..self.quads {
                    let value = values[at * self.quads + quad];
                    decoded.key.extend(unpack(key(quad), key_peak));
                    decoded.value.extend(unpack(value, value_peak));
                }
            }
            decoded
        };
        self.wanted.clone().map(decode).collect()
    }
}

fn unpack(entry: Entry, peak: f32) -> [f32; 4] {
    bytemuck::cast::<_, [i16; 4]>(entry).map(|code| f32::from(code) / f32::from(i16::MAX) * peak)
}
