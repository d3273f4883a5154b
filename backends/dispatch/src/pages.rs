//! Reads and writes a cache on the host. `attention/cache.wgsl` has the layout.

use std::ops::Range;

use bytemuck::pod_read_unaligned;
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

/// Slots that lie side by side. *Packed*, they are each head of each slot's key, with its peaks, and
/// then the same of the values.
pub(crate) struct Run {
    places: Range<usize>,
    shape: Cache,
    layer: Layer,
}

impl Run {
    pub(crate) fn new(places: Range<usize>, shape: Cache, layer: Layer) -> Self {
        Self {
            places,
            shape,
            layer,
        }
    }

    /// The whole pages that have the keys, and the values.
    pub(crate) fn regions(&self) -> [Region; 2] {
        let Range { start, end } = self.places;
        let held = [start / PAGE * PAGE..end.next_multiple_of(PAGE), start..end];
        [0, 1].map(|i| {
            let size = (self.shape.heads * slot_bytes(&self.shape)[i]) as u64;
            Region {
                memory: self.layer.memory[i],
                bytes: held[i].start as u64 * size..held[i].end as u64 * size,
            }
        })
    }

    /// Gives where each entry of the keys lies in their region, in the packed order.
    fn each_entry(&self, mut each: impl FnMut(Range<usize>)) {
        let (entry, [key, _]) = (4 * self.shape.format.code_bytes(), slot_bytes(&self.shape));
        for slot in (self.places.start % PAGE..).take(self.places.len()) {
            for head in 0..self.shape.heads {
                let page = (slot / PAGE * self.shape.heads + head) * PAGE * key;
                let first = page + slot % PAGE * entry;
                let starts = (first..page + PAGE * key).step_by(PAGE * entry);
                starts.for_each(|start| each(start..start + entry));
            }
        }
    }

    /// Takes its regions off the front of `contents`, and adds them to `packed`.
    pub(crate) fn pack(&self, contents: &mut &[u8], packed: &mut Vec<u8>) {
        let take = |region: Region| contents.split_off(..region.len()).unwrap_or_default();
        let [keys, values] = self.regions().map(take);
        self.each_entry(|entry| packed.extend_from_slice(&keys[entry]));
        packed.extend_from_slice(values);
    }

    /// The reverse: gives the contents of its regions, with zeros for the pages' other slots.
    pub(crate) fn unpack(&self, packed: &mut &[u8]) -> [Vec<u8>; 2] {
        let mut take = |len| packed.split_off(..len).unwrap_or_default();
        let [keys, values] = self.regions().map(|region| region.len());
        let mut keys = vec![0; keys];
        self.each_entry(|entry| keys[entry.clone()].copy_from_slice(take(entry.len())));
        [keys, take(values).to_vec()]
    }

    /// Takes its packed slots off the front of `packed`, and gives them as attention sees them.
    pub(crate) fn decode(&self, packed: &mut &[u8]) -> Vec<Slot> {
        let (format, sizes) = (self.shape.format, slot_bytes(&self.shape));
        let entries = self.places.len() * self.shape.heads;
        let take = |size| {
            packed
                .split_off(..entries * size)
                .unwrap_or_default()
                .chunks(size)
        };
        let [keys, values] = sizes.map(take);
        let mut slots = vec![Slot::default(); self.places.len()];
        for (index, (key, value)) in keys.zip(values).enumerate() {
            let slot = &mut slots[index / self.shape.heads];
            let (codes, peaks) = key.split_at(value.len());
            let mut peaks = peaks.chunks(4).map(pod_read_unaligned::<f32>);
            for codes in codes.chunks(format.key_group() * format.code_bytes()) {
                slot.key.extend(widen(format, codes, peaks.next()));
            }
            slot.value.extend(widen(format, value, peaks.next()));
        }
        slots
    }
}

fn widen(format: CacheFormat, codes: &[u8], peak: Option<f32>) -> impl Iterator<Item = f32> {
    codes.chunks(format.code_bytes()).map(move |code| {
        let fraction = match format {
            CacheFormat::Q16 => f32::from(pod_read_unaligned::<i16>(code)) / f32::from(i16::MAX),
            CacheFormat::Q8 => f32::from(code[0].cast_signed()) / f32::from(i8::MAX),
        };
        fraction * peak.unwrap_or(f32::NAN)
    })
}
