//! The key-value caches, and the ops on them.

use tokenrail_error::Result;
use tokenrail_plan::{BufferId, Cache, CacheId, Op, Pairing, Plan, RopeId};
use tokenrail_shaders::{ATTENDED_BYTES, Kernel, PAGE_SLOTS, binding};
use wgpu::BufferUsages;

use super::Lowering;
use crate::program::{Grid, Work};
use crate::resources::{Binding, Resources};
use crate::step::{MAX_SPLITS, first_turn};

/// Attention's storage, laid out as `attention/cache.wgsl` says.
pub(crate) struct Caches {
    /// The keys and the values of each.
    pub(crate) layers: Vec<[wgpu::Buffer; 2]>,
    /// Where the splits of an attention wait to be merged.
    splits: wgpu::Buffer,
    /// Whole pages of them.
    pub(crate) slots: u64,
}

impl Caches {
    pub(super) fn new(plan: &Plan, gpu: &mut Resources) -> Result<Self> {
        let slots = (plan.limits.slots as u64).next_multiple_of(PAGE_SLOTS.into());
        let what = format!("a layer's cache of {} tokens", plan.limits.slots);
        let layer = |cache: &Cache| {
            let mut buffer = |entries: usize| {
                let bytes = slots.saturating_mul(8 * (cache.heads * entries) as u64);
                gpu.buffer(&what, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC)
            };
            let quads = cache.head_size / 4;
            Ok([buffer(quads + 1)?, buffer(quads)?])
        };
        let layers = plan.caches.iter().map(layer).collect::<Result<_>>()?;

        let quads = plan.body.iter().map(|op| match *op {
            Op::Attention { query, .. } => plan[query].width as u64 / 4,
            _ => 0,
        });
        let bytes = u64::from(MAX_SPLITS) * quads.max().unwrap_or(0) * ATTENDED_BYTES;
        Ok(Self {
            layers,
            splits: gpu.buffer("split attention", bytes, BufferUsages::STORAGE)?,
            slots,
        })
    }

    fn bindings(&self, cache: CacheId) -> [Binding<'_>; 2] {
        let [keys, values] = &self.layers[cache.0];
        [
            Binding::whole(binding::STORED, keys),
            Binding::whole(binding::STORED + 1, values),
        ]
    }
}

impl Lowering<'_> {
    pub(super) fn rotate(
        &mut self,
        [query, key, value]: [BufferId; 3],
        rope: RopeId,
        cache: CacheId,
    ) -> Result<()> {
        let kernel = Kernel::Rotate {
            head_size: self.plan[cache].head_size as u32,
            adjacent: match self.plan[rope].pairing {
                Pairing::Adjacent => true,
                Pairing::Halves => false,
            },
        };
        let [keys, values] = self.caches.bindings(cache);
        let bindings = [
            self.step.records(),
            self.activations(binding::INPUT, key),
            self.activations(binding::INPUT + 1, value),
            keys,
            values,
            self.activations(binding::OUTPUT, query),
        ];
        let shape = self.cache_shape(query, cache, first_turn(self.plan, rope), 0.0);
        let grid = Grid::per_row(self.plan[cache].heads as u32, Work::PerRow(0));
        self.push(kernel, &shape, &bindings, grid)
    }

    pub(super) fn attend(
        &mut self,
        query: BufferId,
        cache: CacheId,
        scale: f32,
        output: BufferId,
    ) -> Result<()> {
        let shape @ [_, all_heads, sharing, ..] = self.cache_shape(query, cache, 0, scale);
        let head_size = self.plan[cache].head_size as u32;
        let heads = (1..=4).rfind(|&n| sharing.is_multiple_of(n)).unwrap_or(1);
        let [keys, values] = self.caches.bindings(cache);
        let bindings = [
            self.activations(binding::OUTPUT, output),
            Binding::whole(binding::OUTPUT + 1, &self.caches.splits),
            self.step.records(),
            self.activations(binding::INPUT, query),
            keys,
            values,
        ];
        let work = Work::PerSlot(2 * self.plan[query].width as u64);
        let grid = Grid::per_row(all_heads / heads, work);
        self.push(Kernel::Attend { head_size, heads }, &shape, &bindings, grid)?;
        let grid = Grid::per_row(all_heads, Work::Merge);
        self.push(Kernel::Merge { head_size }, &shape, &bindings[..2], grid)
    }

    /// `Shape` in `attention/cache.wgsl`.
    fn cache_shape(&self, query: BufferId, cache: CacheId, turn: u32, scale: f32) -> [u32; 5] {
        let cache = self.plan[cache];
        let heads = (self.plan[query].width / cache.head_size) as u32;
        let sharing = heads / cache.heads as u32;
        let slots = self.caches.slots as u32;
        [slots, heads, sharing, turn, scale.to_bits()]
    }
}
