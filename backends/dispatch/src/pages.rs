//! Reads a cache on the host, for a trace. `attention/cache.wgsl` has the layout.

use std::ops::Range;

use bytemuck::{cast_slice, pod_read_unaligned};
use tokenrail_plan::{Cache, CacheFormat, Slot};
use tokenrail_shaders::PAGE_SLOTS;

use crate::Region;
use crate::lower::Layer;

const PAGE: usize = PAGE_SLOTS as usize;

/// The bytes that one head of a slot has among the keys, which hold all peaks, and among the values.
pub(crate) fn slot_bytes(shape: &Cache) -> [usize; 2] {
    let codes = shape.head_size * shape.format.code_bytes();
    [codes + 4 * (shape.key_scales() + 1), codes]
}

/// The pages of each head that hold some slots.
pub struct Pages {
    /// Where those slots are kept.
    wanted: Vec<usize>,
    /// All the slots of those pages.
    held: Range<usize>,
    shape: Cache,
    layer: Layer,
}

impl Pages {
    pub(crate) fn holding(slots: Range<usize>, shape: Cache, layer: Layer) -> Self {
        let place = |slot| layer.ring.map_or(slot, |ring| ring.place_of(slot));
        let wanted: Vec<_> = slots.map(place).collect();
        let first = wanted.iter().min().map_or(0, |first| first / PAGE * PAGE);
        let end = wanted.iter().max().map_or(0, |last| last + 1);
        Self {
            held: first..end.next_multiple_of(PAGE),
            wanted,
            shape,
            layer,
        }
    }

    /// Where each head's pages lie: the keys of all heads, and then their values.
    pub fn regions(&self) -> Vec<Region> {
        let mut regions = Vec::new();
        for (memory, slot_bytes) in self.layer.memory.into_iter().zip(slot_bytes(&self.shape)) {
            for head in 0..self.shape.heads as u64 {
                let at = |slot: usize| (head * self.layer.slots + slot as u64) * slot_bytes as u64;
                let bytes = at(self.held.start)..at(self.held.end);
                regions.push(Region { memory, bytes });
            }
        }
        regions
    }

    /// The wanted slots, from the contents of those regions, end to end.
    pub fn decode(&self, contents: &[f32]) -> Vec<Slot> {
        let (format, [key_bytes, value_bytes]) = (self.shape.format, slot_bytes(&self.shape));
        let all_keys = self.shape.heads * self.held.len() * key_bytes;
        let (keys, values) = cast_slice::<_, u8>(contents).split_at(all_keys);
        let entry = 4 * format.code_bytes();
        let decode = |slot: usize| {
            let mut decoded = Slot::default();
            for head in 0..self.shape.heads {
                let at = head * self.held.len() + slot - self.held.start;
                let page = &keys[at / PAGE * PAGE * key_bytes..][..PAGE * key_bytes];
                let entries = page.chunks(entry).skip(at % PAGE).step_by(PAGE);
                let key: Vec<u8> = entries.flatten().copied().collect();
                let (codes, peaks) = key.split_at(value_bytes);
                let mut peaks = peaks.chunks(4).map(pod_read_unaligned::<f32>);
                for codes in codes.chunks(format.key_group() * format.code_bytes()) {
                    decoded.key.extend(unpack(format, codes, peaks.next()));
                }
                let codes = &values[at * value_bytes..][..value_bytes];
                decoded.value.extend(unpack(format, codes, peaks.next()));
            }
            decoded
        };
        self.wanted.iter().copied().map(decode).collect()
    }
}

fn unpack(format: CacheFormat, codes: &[u8], peak: Option<f32>) -> impl Iterator<Item = f32> {
    codes.chunks(format.code_bytes()).map(move |code| {
        let fraction = match format {
            CacheFormat::Q16 => f32::from(pod_read_unaligned::<i16>(code)) / f32::from(i16::MAX),
            CacheFormat::Q8 => f32::from(code[0].cast_signed()) / f32::from(i8::MAX),
        };
        fraction * peak.unwrap_or(f32::NAN)
    })
}
