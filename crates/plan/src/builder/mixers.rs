//! The ops that look at other tokens of a sequence.

use super::padded;
use crate::{
    BufferId, Cache, CacheId, DeltaHeads, DeltaRule, Norm, Op, PlanBuilder, Reach, RopeId, Scoring,
    StateId, TAPS, WeightId,
};

impl PlanBuilder {
    /// Adds a new cache, an [`Op::RotateAndCache`] into it, and an [`Op::Attention`] over it.
    pub fn attention(
        &mut self,
        [query, key, value]: [BufferId; 3],
        norms: Option<[Norm; 2]>,
        rope: RopeId,
        shape: Cache,
        scoring: Scoring,
    ) -> BufferId {
        let size = shape.head_size;
        self.require_head_size(size, Cache::MAX_HEAD_SIZE);
        let fits = self.head_start.is_none()
            && (query != key && key != value && value != query)
            && [self.width(key), self.width(value)] == [shape.width(); 2]
            && self.plan[rope].frequencies.len() * 2 <= size;
        self.require(fits, "queries, keys, values and their heads don't match");
        self.require_vectors(norms.iter().flatten().map(|norm| norm.weight), size);
        let cache = CacheId(self.plan.caches.len());
        self.plan.caches.push(shape);
        self.push(Op::RotateAndCache {
            query,
            key,
            value,
            norms,
            rope,
            cache,
        });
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
        let output = self.buffer(width);
        self.push(Op::Attention {
            query,
            cache,
            scoring,
            output,
        });
        output
    }

    /// Adds an [`Op::Rotate`].
    pub fn rotate(&mut self, buffer: BufferId, head_size: usize, rope: RopeId) {
        let fits = self.width(buffer).is_multiple_of(head_size)
            && self.plan[rope].frequencies.len() * 2 <= head_size;
        self.require(fits, "a rotation does not fit its heads");
        self.push(Op::Rotate {
            head_size,
            rope,
            buffer,
        });
    }

    /// Promises [`Plan::context`](crate::Plan::context).
    pub fn set_context(&mut self, context: usize) {
        self.require(context > 0, "a context is empty");
        self.plan.context = Some(context);
    }

    /// Gives every state this many cells, and not just one.
    pub fn set_cells(&mut self, cells: usize) {
        self.cells = cells.max(1);
    }

    /// Adds a new state and an [`Op::Convolve`].
    pub fn convolve(&mut self, buffer: BufferId, taps: WeightId) {
        let width = self.width(buffer);
        self.require_vectors([taps], TAPS * width);
        let state = self.state((TAPS - 1) * width);
        self.push(Op::Convolve {
            taps,
            state,
            buffer,
        });
    }

    /// Adds a new state and an [`Op::DeltaRule`].
    pub fn delta_rule(
        &mut self,
        heads: DeltaHeads,
        [input, decays, strengths]: [BufferId; 3],
        [rates, shifts]: [WeightId; 2],
    ) -> BufferId {
        for size in [heads.key_size, heads.value_size] {
            self.require_head_size(size, DeltaHeads::MAX_SIZE);
        }
        let widths = [input, decays, strengths].map(|buffer| self.width(buffer));
        let fits = widths == [heads.input_width(), heads.values, heads.values]
            && heads.values.is_multiple_of(heads.keys)
            && decays != strengths;
        self.require(fits, "a delta rule's inputs don't match its heads");
        self.require_vectors([rates, shifts], padded(heads.values));
        let state = self.state(heads.output_width().saturating_mul(heads.key_size));
        let output = self.buffer(heads.output_width());
        self.push(Op::DeltaRule(DeltaRule {
            heads,
            input,
            decays,
            strengths,
            rates,
            shifts,
            state,
            output,
        }));
        output
    }

    fn state(&mut self, len: usize) -> StateId {
        self.require(self.head_start.is_none(), "the head can have no state");
        self.plan.cells = self.cells;
        self.plan.states.push(len);
        StateId(self.plan.states.len() - 1)
    }

    fn require_head_size(&mut self, size: usize, max: usize) {
        let multiple = Cache::HEAD_MULTIPLE;
        if !size.is_multiple_of(multiple) || size > max {
            let fault = format!("head size {size} is not a multiple of {multiple} up to {max}");
            self.require(false, &fault);
        }
    }
}
