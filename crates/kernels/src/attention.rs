//! Attention over the cache, a span at a time.
//!
//! A *span* is [`PAGE`] positions of a sequence, starting at a multiple of that. Attending to one
//! gives each query a *partial*: its largest score, and its sums of shares and of weighted values
//! relative to that. Partials are merged in order of position, so the result is the same whether
//! one thread computed them or several, and wherever in the cache the sequence lies.

use core::ops::Range;

use crate::formats::float::Floats;
use crate::page::Page;
use crate::product::Product;
use crate::rowwise::exp_negative;
use crate::simd::{QUAD, Simd, lanes};
use crate::{PAGE, PANEL};

/// Values of scratch space that each query needs: a span, with its ragged ends.
pub const SCORES: usize = PAGE + 2 * PANEL;

/// Where one head of a span lies.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    /// The page that it starts in, and the next one, which is unread unless a query reaches it.
    pub pages: [&'a [u8]; 2],
    /// Its first slot in the first page.
    pub start: usize,
}

/// Queries that read the same cached head, and so share each load of it.
#[derive(Clone, Copy)]
pub struct Queries<'a> {
    /// The queries, end to end.
    pub values: &'a [f32],
    /// How many of the span's positions each one sees. Where that is none, its partial is void.
    pub seen: &'a [usize],
    /// Values in a query.
    pub head_size: usize,
    /// Multiplies each score.
    pub scale: f32,
}

/// Values in a partial. The last two are the largest score and the sum of shares.
pub const fn partial_len(head_size: usize) -> usize {
    head_size.next_multiple_of(PANEL) + PANEL
}

/// Folds the partial of the next span into that of all the spans before it.
pub fn merge_attention(merged: &mut [f32], next: &[f32]) {
    if let ([sums @ .., largest, total], [next_sums @ .., next_largest, next_total]) =
        (merged, next)
    {
        let shrink = libm::expf(-(*largest - next_largest).abs());
        let (kept, added) = if *largest < *next_largest {
            *largest = *next_largest;
            (shrink, 1.0)
        } else {
            (1.0, shrink)
        };
        *total = *total * kept + next_total * added;
        for (sum, next) in sums.iter_mut().zip(next_sums) {
            *sum = *sum * kept + next * added;
        }
    }
}

/// Turns the partial of all spans into a head's result.
pub fn finish_attention(merged: &[f32], output: &mut [f32]) {
    if let [sums @ .., total] = merged {
        let factor = 1.0 / total;
        for (output, sum) in output.iter_mut().zip(sums) {
            // Slots seen only by other queries add zeros, which may change the sign of a zero.
            *output = sum * factor + 0.0;
        }
    }
}

pub(crate) fn attend<S: Simd>(
    simd: S,
    span: Span<'_>,
    queries: Queries<'_>,
    scores: &mut [f32],
    partials: &mut [f32],
) {
    let (count, size) = (queries.seen.len(), queries.head_size);
    let scores = &mut scores[..count * SCORES];
    let partials = &mut partials[..count * partial_len(size)];
    scores.fill(0.0);
    partials.fill(0.0);

    // Slots count on through both pages. A row of scores starts at a whole panel of keys.
    let end = span.start + queries.seen.iter().copied().max().unwrap_or(0);
    let origin = span.start / PANEL * PANEL;
    let pieces = (0..end.div_ceil(PAGE)).map(|index| {
        let first = index * PAGE;
        let slots = span.start.max(first)..end.min(first + PAGE);
        (Page::new(span.pages[index], size), slots)
    });

    let mut scales = [[0.0; PAGE]; 2];
    for (page, slots) in pieces.clone() {
        for (scales, stored) in scales.iter_mut().zip([page.key_scales, page.value_scales]) {
            let stored = &stored[slots.start % PAGE..][..slots.len()];
            scales[slots.start - span.start..][..slots.len()].copy_from_slice(stored);
        }
        for slot in widen(slots, PANEL).step_by(PANEL) {
            let product = Product::<S, Floats<i16>> {
                panel: page.keys(slot % PAGE / PANEL),
                count,
                inputs: queries.values.as_chunks().0,
                input_stride: size / QUAD,
                results: &mut scores[slot - origin..],
                result_stride: SCORES,
            };
            product.run(simd);
        }
    }

    let rows = scores.chunks_exact_mut(SCORES).zip(queries.seen);
    for ((row, &seen), partial) in rows.zip(partials.chunks_exact_mut(partial_len(size))) {
        let (before, row) = row.split_at_mut(span.start - origin);
        let statistics = simd.enter(
            #[inline(always)]
            || softmax(simd, row, seen, &scales, queries.scale),
        );
        partial[partial_len(size) - 2..].copy_from_slice(&statistics);
        // Codes are finite, so a weight of zero hides whatever another sequence left in a slot.
        before.fill(0.0);
        row[seen..].fill(0.0);
    }

    for (page, slots) in pieces {
        let slots = widen(slots, QUAD);
        for index in 0..size.div_ceil(PANEL) {
            let product = Product::<S, Floats<i16>> {
                panel: page.values(index, slots.start % PAGE, slots.len()),
                count,
                inputs: scores[slots.start - origin..].as_chunks().0,
                input_stride: SCORES / QUAD,
                results: &mut partials[index * PANEL..],
                result_stride: partial_len(size),
            };
            product.run(simd);
        }
    }
}

fn widen(range: Range<usize>, multiple: usize) -> Range<usize> {
    range.start / multiple * multiple..range.end.next_multiple_of(multiple)
}

/// Turns products with key codes into weights for value codes. Gives the largest score and the sum
/// of shares. A NaN score may miss the first, but always reaches the second.
#[inline(always)]
fn softmax<S: Simd>(
    simd: S,
    row: &mut [f32],
    seen: usize,
    [key_scales, value_scales]: &[[f32; PAGE]; 2],
    scale: f32,
) -> [f32; 2] {
    let row = &mut row[..seen.next_multiple_of(S::LANES)];
    for (score, key_scale) in row.iter_mut().zip(key_scales) {
        *score *= key_scale * scale;
    }
    row[seen..].fill(f32::NEG_INFINITY);

    let mut largest = simd.splat(f32::NEG_INFINITY);
    for scores in row.chunks_exact(S::LANES) {
        largest = simd.max(largest, simd.load(scores));
    }
    let largest = lanes(&largest).iter().fold(f32::MIN, |a, &b| a.max(b));

    let mut total = simd.splat(0.0);
    let value_scales = value_scales.chunks_exact(S::LANES);
    for (scores, value_scales) in row.chunks_exact_mut(S::LANES).zip(value_scales) {
        let shares = exp_negative(simd, simd.sub(simd.load(scores), simd.splat(largest)));
        total = simd.add(total, shares);
        simd.store(simd.mul(shares, simd.load(value_scales)), scores);
    }
    [largest, lanes::<f32>(&total).iter().sum()]
}
