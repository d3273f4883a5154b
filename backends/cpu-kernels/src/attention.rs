//! Attention over the cache, a span at a time.
//!
//! A *span* is [`PAGE`] positions of a sequence, starting at a multiple of that. Attending to one
//! gives each query a *partial*: its largest score, and its sums of shares and of weighted values
//! relative to that. Partials are merged in order of position, so the result is the same whether
//! one thread computed them or several, and wherever in the cache the sequence lies.

use core::ops::Range;

use crate::formats::float::Floats;
use crate::page::{Code, Head, Page};
use crate::product::Product;
use crate::rowwise::{cap, exp_negative};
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

/// See [`Queries::add_biases`].
pub type AddBiases<'a> = &'a dyn Fn(usize, &mut [f32]);

/// Queries that read the same cached head, and so share each load of it.
#[derive(Clone, Copy)]
pub struct Queries<'a> {
    /// The queries, end to end.
    pub values: &'a [f32],
    /// The first of the span's positions that each one sees, and the end of them. Where it sees
    /// none, both are zero and its partial is void.
    pub seen: &'a [[usize; 2]],
    /// The head that they read.
    pub head: Head,
    /// Multiplies each score.
    pub scale: f32,
    /// The soft limit on a score's magnitude.
    pub cap: Option<f32>,
    /// Adds any biases to the scaled scores of the query with this index. They start at the span's
    /// first position, and may run past the last that it sees.
    pub add_biases: Option<AddBiases<'a>>,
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

/// Turns the partial of all spans into a head's result. A `sink` is one more score, with no value.
pub fn finish_attention(merged: &[f32], sink: Option<f32>, output: &mut [f32]) {
    if let [sums @ .., largest, total] = merged {
        // A share that overflows rightly leaves nothing of the values.
        let factor = 1.0 / (total + sink.map_or(0.0, |sink| libm::expf(sink - largest)));
        for (output, sum) in output.iter_mut().zip(sums) {
            // Slots seen only by other queries add zeros, which may change the sign of a zero.
            *output = sum * factor + 0.0;
        }
    }
}

pub(crate) fn attend<S: Simd, C: Code>(
    simd: S,
    span: Span<'_>,
    queries: Queries<'_>,
    scores: &mut [f32],
    partials: &mut [f32],
) {
    let (count, size) = (queries.seen.len(), queries.head.size);
    let scores = &mut scores[..count * SCORES];
    let partials = &mut partials[..count * partial_len(size)];
    scores.fill(0.0);

    // Slots count on through both pages. A row of scores starts at a whole panel of keys.
    let seen = queries.seen.iter().filter(|[_, end]| *end > 0);
    let start = span.start + seen.clone().map(|&[start, _]| start).min().unwrap_or(0);
    let end = span.start + seen.map(|&[_, end]| end).max().unwrap_or(0);
    let origin = span.start / PANEL * PANEL;
    let pieces = (start / PAGE..end.div_ceil(PAGE)).map(|index| {
        let first = index * PAGE;
        let slots = start.max(first)..end.min(first + PAGE);
        (Page::<C>::new(span.pages[index], queries.head), slots)
    });

    let mut scales = [[1.0; PAGE]; 2];
    for (page, slots) in pieces.clone() {
        let mut copy_scales = |index: usize, stored: &[f32]| {
            let stored = &stored[slots.start % PAGE..][..slots.len()];
            scales[index][slots.start - span.start..][..slots.len()].copy_from_slice(stored);
        };
        copy_scales(1, page.value_scales);
        if let [only] = page.key_scales {
            copy_scales(0, only);
        }
        for slot in widen(slots, PANEL).step_by(PANEL) {
            let (panel, scores) = (slot % PAGE / PANEL, &mut scores[slot - origin..]);
            score(simd, (&page, panel), queries, scores, partials);
        }
    }

    partials.fill(0.0);
    let rows = scores.chunks_exact_mut(SCORES).zip(queries.seen);
    let rows = rows.zip(partials.chunks_exact_mut(partial_len(size)));
    for (query, ((row, &[start, end]), partial)) in rows.enumerate() {
        let before = span.start - origin;
        let statistics = simd.enter(
            #[inline(always)]
            || {
                softmax(
                    simd,
                    &mut row[before..],
                    start..end,
                    &scales,
                    (&queries, query),
                )
            },
        );
        partial[partial_len(size) - 2..].copy_from_slice(&statistics);
        // Codes are finite, so a weight of zero hides whatever another sequence left in a slot.
        row[..before + start].fill(0.0);
        row[before + end..].fill(0.0);
    }

    for (page, slots) in pieces {
        let slots = widen(slots, QUAD);
        for index in 0..size.div_ceil(PANEL) {
            let product = Product::<S, Floats<C>> {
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

/// Multiplies the queries with a panel of keys. A key's scale is left out if it has only one.
fn score<S: Simd, C: Code>(
    simd: S,
    (page, panel): (&Page<'_, C>, usize),
    queries: Queries<'_>,
    scores: &mut [f32],
    scratch: &mut [f32],
) {
    let (count, quads) = (queries.seen.len(), queries.head.size / QUAD);
    let multiply = |group: usize, results: &mut [f32], result_stride| {
        let [start, end] = [group, group + 1].map(|n| quads.min(n * queries.head.key_group / QUAD));
        let product = Product::<S, Floats<C>> {
            panel: page.keys(panel, start..end),
            count,
            inputs: &queries.values.as_chunks().0[start..],
            input_stride: quads,
            results,
            result_stride,
        };
        product.run(simd);
    };
    if page.key_scales.len() == 1 {
        return multiply(0, scores, SCORES);
    }
    let products = &mut scratch[..count * PANEL];
    for (group, scales) in page.key_scales.iter().enumerate() {
        products.fill(0.0);
        multiply(group, products, PANEL);
        let scales = &scales.as_chunks::<PANEL>().0[panel];
        for (scores, products) in scores
            .chunks_mut(SCORES)
            .zip(products.as_chunks::<PANEL>().0)
        {
            for ((score, product), scale) in scores[..PANEL].iter_mut().zip(products).zip(scales) {
                *score += product * scale;
            }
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
    seen: Range<usize>,
    [key_scales, value_scales]: &[[f32; PAGE]; 2],
    (queries, query): (&Queries<'_>, usize),
) -> [f32; 2] {
    let row = &mut row[..seen.end.next_multiple_of(S::LANES)];
    for (score, key_scale) in row.iter_mut().zip(key_scales) {
        *score *= key_scale * queries.scale;
    }
    if let Some(add_biases) = queries.add_biases {
        add_biases(query, row);
    }
    if let Some(limit) = queries.cap {
        for scores in row.chunks_exact_mut(S::LANES) {
            simd.store(cap(simd, simd.load(scores), limit), scores);
        }
    }
    row[..seen.start].fill(f32::NEG_INFINITY);
    row[seen.end..].fill(f32::NEG_INFINITY);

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
