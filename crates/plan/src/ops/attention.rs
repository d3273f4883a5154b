//! Rotation, the cache write and attention.

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use super::pointwise::cap;
use super::{List, Operand::*, Operation, Run, ids_mut};
use crate::builder::padded;
use crate::{
    BufferId, Cache, CacheId, Norm, Op, PlanBuilder, Reach, Rope, RopeId, Row, Scoring, Slot,
};

/// Rotates each head of a buffer in place by the row's position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rotate {
    /// Values in a head.
    pub head_size: usize,
    /// Covers at most a head.
    pub rope: RopeId,
    /// Heads, end to end.
    pub buffer: BufferId,
}

impl Operation for Rotate {
    const NAME: &str = "rotate";
    ids_mut!(buffer);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.buffer), Writes(self.buffer)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let (rope, rows) = (&run.plan[self.rope], run.step.rows);
        for (heads, row) in run[self.buffer].iter_mut().zip(rows) {
            rotate(rope, row, heads, self.head_size);
        }
        Ok(())
    }
}

fn rotate(rope: &Rope, row: &Row, heads: &mut [f32], head_size: usize) {
    for (index, [cos, sin]) in rope.turns(row).enumerate() {
        let (a, b) = rope.pair(index);
        for head in heads.chunks_mut(head_size) {
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
        }
    }
}

/// Rotates each head of `query` in place by the row's position, and stores the rotated `key`
/// and the `value` in the row's cache slot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RotateAndCache {
    /// Query heads, end to end.
    pub query: BufferId,
    /// Key heads. Their contents afterwards are unspecified.
    pub key: BufferId,
    /// Value heads.
    pub value: BufferId,
    /// Applied to each query head and each key head before it is rotated.
    pub norms: Option<[Norm; 2]>,
    /// Covers at most a head.
    pub rope: RopeId,
    /// Where keys and values go.
    pub cache: CacheId,
}

impl Operation for RotateAndCache {
    const NAME: &str = "rotate_and_cache";
    ids_mut!(query, key, value; cache);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.query), Reads(self.key), Reads(self.value)]);
        list(&[Writes(self.query), FillsCache(self.cache)]);
        for norm in self.norms.iter().flatten() {
            list(&[Vector(Some(norm.weight))]);
        }
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let rotated = [self.query, self.key];
        for (buffer, norm) in rotated.into_iter().zip(self.norms.iter().flatten()) {
            let mut rows = std::mem::take(&mut run[buffer]);
            norm.apply(&mut rows, run);
            run[buffer] = rows;
        }
        let (rope, size) = (&run.plan[self.rope], run.plan[self.cache].head_size);
        for (i, row) in run.step.rows.iter().enumerate() {
            for buffer in rotated {
                rotate(rope, row, &mut run[buffer][i], size);
            }
            let (key, value) = (run[self.key][i].clone(), run[self.value][i].clone());
            let slots = &mut run.caches[self.cache.0];
            slots.resize(slots.len().max(row.slot() + 1), Slot::default());
            slots[row.slot()] = Slot { key, value };
        }
        Ok(())
    }
}

/// `output = softmax(scores) · values` for each head. With `n` query heads to each cached head,
/// query head `h` reads cached head `h / n`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attention {
    /// Query heads, end to end.
    pub query: BufferId,
    /// Already holds the keys and values of this step. Several ops may read one cache.
    pub cache: CacheId,
    /// How the scores are made.
    pub scoring: Scoring,
    /// Overwritten; as wide as `query`.
    pub output: BufferId,
}

impl Operation for Attention {
    const NAME: &str = "attention";
    ids_mut!(query, output; cache);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.query), Writes(self.output)]);
        list(&[ReadsCache(self.cache)]);
        list(&self.scoring.vectors().map(Vector));
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let rows = run[self.query].iter().zip(run.step.rows);
        let attend = |(query, row): (&Vec<_>, _)| self.attend(run, query, row);
        run[self.output] = rows.map(attend).collect();
        Ok(())
    }
}

impl Attention {
    fn attend(&self, run: &Run<'_>, query: &[f32], row: &Row) -> Vec<f32> {
        let (shape, scoring) = (run.plan[self.cache], self.scoring);
        let group = query.len() / shape.width();
        let positions = scoring.seen(row);
        let seen = &run.caches[self.cache.0][row.first_slot as usize..][positions.clone()];
        let mut output = Vec::with_capacity(query.len());
        for (head, query) in query.chunks(shape.head_size).enumerate() {
            let start = head / group * shape.head_size;
            // A slot that was never written reads as NaN, which no comparison passes.
            let read = |row: &[f32], i: usize| row.get(start + i).map_or(f64::NAN, |&x| x.into());
            let bias = |position: usize| {
                scoring.distances.map_or(0.0, |distances| {
                    let len = distances.run_len();
                    let place = (position + len / 2).saturating_sub(row.position as usize);
                    run.vector(distances.biases)[head * len + place.min(len - 1)]
                })
            };
            let score = |(slot, position): (&Slot, usize)| {
                let terms = query.iter().enumerate();
                let terms = terms.map(|(i, &q)| f64::from(q) * read(&slot.key, i));
                let score =
                    f64::from(scoring.scale) * terms.sum::<f64>() + f64::from(bias(position));
                (scoring.cap).map_or(score, |limit| cap(score, limit))
            };
            let mut scores: Vec<f64> = seen.iter().zip(positions.clone()).map(score).collect();
            scores.extend(scoring.sinks.map(|id| f64::from(run.vector(id)[head])));
            let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let shares: Vec<f64> = scores.iter().map(|score| libm::exp(score - max)).collect();
            let total: f64 = shares.iter().sum();
            output.extend((0..shape.head_size).map(|i| {
                let terms = seen.iter().zip(&shares);
                let terms = terms.map(|(slot, share)| share * read(&slot.value, i));
                (terms.sum::<f64>() / total) as f32
            }));
        }
        output
    }
}

impl PlanBuilder {
    /// Adds a new cache, an [`Op::RotateAndCache`] into it, and an [`Op::Attention`] over it.
    pub fn attention(
        &mut self,
        inputs: [BufferId; 3],
        norms: Option<[Norm; 2]>,
        rope: RopeId,
        shape: Cache,
        scoring: Scoring,
    ) -> BufferId {
        let cache = self.cache(shape);
        self.attention_through(inputs, norms, rope, cache, scoring)
    }

    /// Declares a cache.
    pub fn cache(&mut self, shape: Cache) -> CacheId {
        self.plan.caches.push(shape);
        CacheId(self.plan.caches.len() - 1)
    }

    /// As [`Self::attention`], with a given cache. Layers can take turns with one if no step reads what
    /// an earlier step left there.
    pub fn attention_through(
        &mut self,
        [query, key, value]: [BufferId; 3],
        norms: Option<[Norm; 2]>,
        rope: RopeId,
        cache: CacheId,
        scoring: Scoring,
    ) -> BufferId {
        let shape = self.plan[cache];
        let size = shape.head_size;
        self.require_head_size(size, Cache::MAX_HEAD_SIZE);
        let fits = self.head_start.is_none()
            && (query != key && key != value && value != query)
            && [self.width(key), self.width(value)] == [shape.width(); 2]
            && self.plan[rope].frequencies.len() * 2 <= size;
        self.require(fits, "queries, keys, values and their heads don't match");
        self.require_vectors(norms.iter().flatten().map(|norm| norm.weight), size);
        self.push(Op::RotateAndCache(RotateAndCache {
            query,
            key,
            value,
            norms,
            rope,
            cache,
        }));
        self.attention_over(query, cache, scoring)
    }

    /// The cache that the last [`Self::attention`] made.
    pub fn last_cache(&self) -> Option<CacheId> {
        self.plan.caches.len().checked_sub(1).map(CacheId)
    }

    /// Adds an [`Op::Attention`] over a cache that an earlier op fills.
    pub fn attention_over(
        &mut self,
        query: BufferId,
        cache: CacheId,
        scoring: Scoring,
    ) -> BufferId {
        let width = self.width(query);
        let fits = width.is_multiple_of(self.plan[cache].width());
        self.require(fits, "queries don't match the heads of their cache");
        self.require(scoring.reach != Reach::Window(0), "a window is empty");
        let heads = width / self.plan[cache].head_size.max(1);
        self.require_vectors(scoring.sinks, padded(heads));
        if let Some(distances) = scoring.distances {
            let len = heads.saturating_mul(distances.run_len());
            self.require_vectors([distances.biases], padded(len));
        }
        let output = self.buffer(width);
        self.push(Op::Attention(Attention {
            query,
            cache,
            scoring,
            output,
        }));
        output
    }

    /// Adds an [`Op::Rotate`].
    pub fn rotate(&mut self, buffer: BufferId, head_size: usize, rope: RopeId) {
        let fits = self.width(buffer).is_multiple_of(head_size)
            && self.plan[rope].frequencies.len() * 2 <= head_size;
        self.require(fits, "a rotation does not fit its heads");
        self.push(Op::Rotate(Rotate {
            head_size,
            rope,
            buffer,
        }));
    }
}
