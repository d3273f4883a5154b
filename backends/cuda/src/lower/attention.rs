//! Rotation, the cache write and attention.

use tokenrail_error::Result;
use tokenrail_plan::{Attention, CacheId, Op, Plan, RotateAndCache};

use super::{Lowering, STEADY_ROWS};
use crate::cache::entry_bytes;
use crate::driver::Arguments;
use crate::kernels::{Family, HEADS, PADDED_HEADS, SPLIT_SLOTS, TILE_ROWS};

/// A row's attention is split up to so many ways, which keeps a GPU busy when one token attends to a
/// long context.
const SPLITS: usize = 64;
/// A step that is too long to be split has tiles, which read the cache once for all their rows.
const FEWEST_TILED_ROWS: usize = 33;

/// Splits decide how a row's sums are rounded, so they are the same in all small steps.
fn most_splits(rows: usize) -> usize {
    match rows {
        ..=STEADY_ROWS => SPLITS,
        _ => (SPLITS / rows).max(1),
    }
}

/// Room for the output's rounded form, each split's sums, and then each head's `Softmax`.
pub(super) fn scratch_bytes(plan: &Plan, op: &Attention) -> usize {
    let (width, rows) = (plan[op.query].width, plan[op.query].rows);
    let split = 4 * width + 8 * (width / plan[op.cache].head_size);
    4 * rows * width + rows.min(STEADY_ROWS) * SPLITS * split
}

impl Lowering<'_> {
    pub(super) fn rotate(&mut self, op: &RotateAndCache) -> Result<()> {
        let shape = self.plan[op.cache];
        let heads = self.plan[op.query].width / shape.head_size;
        let mut arguments = (self.with_cache(op.cache))
            .pointer(self.buffer(op.query))
            .pointer(self.buffer(op.key))
            .pointer(self.buffer(op.value));
        for which in 0..2 {
            arguments = self.with_norm(arguments, op.norms.map(|norms| norms[which]));
        }
        let arguments = self.with_rope(arguments.integers(&[heads]), op.rope);
        let grid = [heads + 2 * shape.heads, self.rows, 1];
        self.launch(
            (Family::Attention(shape.format), c"rotate"),
            grid,
            arguments,
        )
    }

    pub(super) fn attend(&mut self, op: &Attention) -> Result<()> {
        let (shape, width) = (self.plan[op.cache], self.plan[op.query].width);
        let (heads, slots) = (width / shape.head_size, self.plan.limits.slots);
        let [window, ahead] = op.scoring.extent().map(|most| slots.min(most as usize));
        let seen = if op.scoring.reach.is_two_sided() {
            slots.min(window + ahead)
        } else {
            window
        };
        let [distances, sinks] = op.scoring.vectors();
        let radius = op.scoring.distances.map_or(0, |it| it.radius as usize);
        let splits = most_splits(self.rows).min(seen.div_ceil(SPLIT_SLOTS));
        let parts = if splits > 1 { self.rows * splits } else { 0 };
        let (scratch, sums) = (&self.storage.scratch, parts * 4 * width);
        let start = 4 * self.rows * width;
        // That saves the product after it a launch.
        self.is_input_rounded = splits > 1 && shape.head_size % 32 == 0 && self.is_rounded_next(op);
        let arguments = (self.with_cache(op.cache))
            .pointer(self.buffer(op.query))
            .pointer(self.buffer(op.output))
            .pointer(&scratch.part(start, sums)?)
            .pointer(&scratch.part(start + sums, parts * 8 * heads)?)
            .pointer(self.is_input_rounded.then_some(scratch))
            .pointer(self.weight(distances))
            .pointer(self.weight(sinks))
            .integers(&[self.rows, heads, splits, window, ahead, radius])
            .float(op.scoring.scale)
            .float(op.scoring.cap.unwrap_or(0.0));
        let padded = PADDED_HEADS
            .into_iter()
            .find(|&size| size >= shape.head_size);
        // Only small encoders have biases, so the inner loop of `prefill` is left without them.
        let tiles = padded.filter(|_| self.rows >= FEWEST_TILED_ROWS && distances.is_none());
        let arguments = arguments.integers(&[tiles.is_some().into()]);
        if let Some(size) = tiles {
            let columns = Family::prefill_columns(size, self.cuda.context.architecture);
            let grid = [heads, self.rows.div_ceil(TILE_ROWS), size.div_ceil(columns)];
            let kernel = (Family::Prefill(shape.format, size, columns), c"prefill");
            self.launch(kernel, grid, arguments.clone())?;
        }
        let family = Family::Attention(shape.format);
        let blocks = shape.heads * (heads / shape.heads).div_ceil(HEADS);
        let grid = [blocks, self.rows, splits];
        self.launch((family, c"attend"), grid, arguments.clone())?;
        if splits > 1 {
            self.launch((family, c"merge"), [heads, self.rows, 1], arguments)?;
        }
        Ok(())
    }

    /// Whether the next op multiplies this one's output by a quantised matrix.
    fn is_rounded_next(&self, op: &Attention) -> bool {
        matches!(self.next, Some(Op::LinearAdd(next))
            if next.input == op.output && self.plan[next.affine.weight].format.is_quantised())
    }

    /// Arguments that start with `Records` and a `Cache`.
    fn with_cache(&self, cache: CacheId) -> Arguments {
        let shape = self.plan[cache];
        (self.with_records())
            .pointer(&self.storage.caches[cache.0])
            .integers(&[shape.heads, shape.head_size / 4])
            .integers(&[shape.key_scales(), entry_bytes(shape)])
    }
}
