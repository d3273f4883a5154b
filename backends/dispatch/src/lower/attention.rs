//! The key-value caches, and the ops on them.

use bytemuck::{Pod, Zeroable, cast};
use tokenrail_error::Result;
use tokenrail_plan::{
    Attention, BufferId, Cache, CacheId, Op, Pairing, Plan, Rooms, RotateAndCache,
};
use tokenrail_shaders::{Kernel, binding};

use super::Lowering;
use crate::memory::{Allocator, Binding, Memory};
use crate::pages::slot_bytes;
use crate::rings::{self, Ring};
use crate::schedule::{Dispatch, Grid, Work};
use crate::splits::{SMALL_STEP, most_waiting};
use crate::step::first_turn;

/// As in `attention/cache.wgsl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Shape {
    cached_heads: u32,
    heads: u32,
    sharing: u32,
    first_turn: u32,
    turns: u32,
    scale: f32,
    cap: f32,
    window: u32,
    gains: [u32; 2],
    epsilons: [f32; 2],
    ring: u32,
    ahead: u32,
    /// The distances' and the sinks'.
    vectors: [u32; 2],
    radius: u32,
    /// WGSL rounds the size up to that of a `vec2u`.
    padding: u32,
}

const SHAPE_WORDS: usize = size_of::<Shape>() / 4;

/// One cache, laid out as `attention/cache.wgsl` says.
#[derive(Clone, Copy)]
pub(crate) struct Layer {
    /// The keys and the values.
    pub(crate) memory: [Memory; 2],
    pub(crate) ring: Option<Ring>,
}

/// Attention's storage.
pub(crate) struct Caches {
    pub(crate) layers: Vec<Layer>,
    /// Where the splits of an attention wait to be merged.
    splits: Memory,
}

impl Caches {
    pub(super) fn new(plan: &Plan, memory_is_short: bool, memory: &mut Allocator) -> Result<Self> {
        let rings = rings::choose(plan, memory_is_short, memory.max_binding);
        let rooms = Rooms::new(plan);
        let what = format!("a layer's cache of {} tokens", rooms.places());
        let layer = |(cache, ring): (&Cache, _)| {
            let slots = rings::capacity(&rooms, ring);
            let buffer = |bytes: usize| {
                let bytes = slots.saturating_mul((cache.heads * bytes) as u64);
                memory.buffer(&what, bytes)
            };
            let [keys, values] = slot_bytes(cache).map(buffer);
            Ok(Layer {
                memory: [keys?, values?],
                ring,
            })
        };
        let layers = plan.caches.iter().zip(rings).map(layer);
        let layers = layers.collect::<Result<_>>()?;

        // A split leaves each head's sums, and one more quad.
        let bytes = plan.ops().map(|op| match op {
            Op::Attention(op) => {
                let (query, size) = (plan[op.query], plan[op.cache].head_size);
                let waiting = most_waiting(query.rows as u32, plan.limits.slots as u32);
                u64::from(waiting) * 4 * (query.width / size * (size + 4)) as u64
            }
            _ => 0,
        });
        Ok(Self {
            layers,
            splits: memory.buffer("split attention", bytes.max().unwrap_or(0))?,
        })
    }

    /// See [`Program::rewind`](crate::Program::rewind).
    pub(crate) fn rewind(&self) -> Option<usize> {
        let rings = self.layers.iter().filter_map(|layer| layer.ring);
        rings.map(Ring::rewind).min()
    }

    /// For each cache, a dispatch that copies the slots that the `orders` name.
    pub(crate) fn copies(&self, plan: &Plan, orders: Memory) -> impl Iterator<Item = Dispatch> {
        plan.caches.iter().enumerate().map(move |(id, cache)| {
            let shape: [u32; SHAPE_WORDS] = cast(Shape {
                cached_heads: cache.heads as u32,
                ..Shape::zeroed()
            });
            let (head_size, format) = (cache.head_size as u32, cache.format);
            let [keys, values] = self.bindings(CacheId(id));
            let bindings = [Binding::whole(binding::ORDERS, orders), keys, values];
            Dispatch::aside(Kernel::CopySlots { head_size, format }, &shape, &bindings)
        })
    }

    fn bindings(&self, cache: CacheId) -> [Binding; 2] {
        let [keys, values] = self.layers[cache.0].memory;
        [
            Binding::whole(binding::STORED, keys),
            Binding::whole(binding::STORED + 1, values),
        ]
    }
}

impl Lowering<'_> {
    pub(super) fn rotate(&mut self, op: &RotateAndCache) -> Result<()> {
        let kernel = Kernel::Rotate {
            head_size: self.plan[op.cache].head_size as u32,
            format: self.plan[op.cache].format,
            normed: op.norms.is_some(),
            adjacent: match self.plan[op.rope].pairing {
                Pairing::Adjacent => true,
                Pairing::Halves => false,
            },
        };
        let [keys, values] = self.storage.caches.bindings(op.cache);
        let bindings = [
            self.step.records(),
            self.activations(binding::INPUT, op.key),
            self.vectors(),
            self.activations(binding::SECOND_INPUT, op.value),
            keys,
            values,
            self.activations(binding::OUTPUT, op.query),
        ];
        let shape = Shape {
            first_turn: first_turn(self.plan, op.rope),
            turns: self.plan[op.rope].frequencies.len() as u32,
            gains: [0, 1].map(|i| self.weights.start_of(op.norms.map(|norms| norms[i].weight))),
            epsilons: [0, 1].map(|i| op.norms.map_or(0.0, |norms| norms[i].epsilon)),
            ..self.cache_shape(op.query, op.cache)
        };
        let shape: [u32; SHAPE_WORDS] = cast(shape);
        let grid = Grid::per_row(self.plan[op.cache].heads as u32, Work::PerRow(0));
        self.push(kernel, &shape, &bindings, grid)
    }

    pub(super) fn attend(&mut self, op: &Attention) -> Result<()> {
        let ([window, ahead], vectors) = (op.scoring.extent(), op.scoring.vectors());
        let learned = vectors != [None; 2];
        let shape = Shape {
            scale: op.scoring.scale,
            cap: op.scoring.cap.unwrap_or(0.0),
            window,
            ahead,
            vectors: vectors.map(|id| self.weights.start_of(id)),
            radius: op.scoring.distances.map_or(0, |distances| distances.radius),
            ..self.cache_shape(op.query, op.cache)
        };
        let (all_heads, sharing) = (shape.heads, shape.sharing);
        let shape: [u32; SHAPE_WORDS] = cast(shape);
        let head_size = self.plan[op.cache].head_size as u32;
        let format = self.plan[op.cache].format;
        let heads = (1..=4).rfind(|&n| sharing.is_multiple_of(n)).unwrap_or(1);
        let [keys, values] = self.storage.caches.bindings(op.cache);
        let mut bindings = vec![
            self.activations(binding::OUTPUT, op.output),
            Binding::whole(binding::OUTPUT + 1, self.storage.caches.splits),
            self.step.records(),
            self.activations(binding::INPUT, op.query),
            keys,
            values,
        ];
        bindings.extend(learned.then(|| self.vectors()));
        let cost = 2 * self.plan[op.query].width as u64;
        let work = |in_tiles| Work::PerSlot { cost, in_tiles };
        if self.max_rows() > SMALL_STEP as usize {
            let grid = Grid {
                rows_per_group: Kernel::prefill_rows(head_size),
                ..Grid::per_row(all_heads, work(true))
            };
            self.push(
                Kernel::Prefill {
                    head_size,
                    format,
                    learned,
                },
                &shape,
                &bindings,
                grid,
            )?;
        }
        let grid = Grid::per_row(all_heads / heads, work(false));
        let kernel = Kernel::Attend {
            head_size,
            format,
            heads,
            learned,
        };
        self.push(kernel, &shape, &bindings, grid)?;
        let grid = Grid::per_row(all_heads, Work::Merge);
        self.push(Kernel::Merge { head_size }, &shape, &bindings[..3], grid)
    }

    fn cache_shape(&self, query: BufferId, cache: CacheId) -> Shape {
        let ring = self.storage.caches.layers[cache.0].ring;
        let cache = self.plan[cache];
        let heads = (self.plan[query].width / cache.head_size) as u32;
        Shape {
            cached_heads: cache.heads as u32,
            heads,
            sharing: heads / cache.heads as u32,
            ring: ring.map_or(0, |ring| ring.slots as u32),
            ..Shape::zeroed()
        }
    }
}
