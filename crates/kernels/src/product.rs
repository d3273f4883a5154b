//! The one skeleton of every product: matrices in any format, attention's scores and its values.
//!
//! Inputs are taken a few at a time. Their results stay in registers while the panel streams by, so
//! each weight is loaded and decoded once for the whole tile.

use crate::PANEL;
use crate::formats::{Stripe, Sums};
use crate::simd::Simd;

const CACHE_LINE: usize = 64;
/// How far ahead of a lone pass its weights are fetched.
const PREFETCH_BYTES: usize = 4096;

/// Adds `panel · input` to `PANEL` results, for each of `count` inputs.
pub(crate) struct Product<'a, S: Simd, P: Stripe> {
    pub(crate) panel: &'a [P],
    pub(crate) count: usize,
    pub(crate) inputs: &'a [P::Input<S>],
    pub(crate) input_stride: usize,
    pub(crate) results: &'a mut [f32],
    pub(crate) result_stride: usize,
}

impl<S: Simd, P: Stripe> Product<'_, S, P> {
    pub(crate) fn run(mut self, simd: S) {
        let mut first = 0;
        while first < self.count {
            first += match self.count - first {
                // A lone input leaves registers for the whole panel, even with short vectors.
                1 if S::LANES == 4 => self.tiles::<4, 1>(simd, first),
                1 => self.tiles::<2, 1>(simd, first),
                2 => self.tiles::<2, 2>(simd, first),
                3 => self.tiles::<2, 3>(simd, first),
                6.. if S::TALL_TILES && !P::INTEGER => self.tiles::<2, 6>(simd, first),
                _ => self.tiles::<2, 4>(simd, first),
            };
        }
    }

    /// Covers the panel's rows for `T` inputs, and returns `T`.
    #[inline(never)]
    fn tiles<const V: usize, const T: usize>(&mut self, simd: S, first: usize) -> usize {
        simd.enter(
            #[inline(always)]
            || {
                for part in 0..PANEL / (V * S::LANES) {
                    self.tile::<V, T>(simd, first, part * V * S::LANES);
                }
            },
        );
        T
    }

    #[inline(always)]
    fn tile<const V: usize, const T: usize>(&mut self, simd: S, first: usize, row: usize) {
        let panel = self.panel;
        let mut inputs = [self.inputs; T];
        let mut sums: Sums<S, V, T> = [[simd.splat(0.0); V]; T];
        let place = |t: usize, v: usize| (first + t) * self.result_stride + row + v * S::LANES;
        for t in 0..T {
            inputs[t] = &self.inputs[(first + t) * self.input_stride..][..panel.len()];
            for (v, sum) in sums[t].iter_mut().enumerate() {
                *sum = simd.load(&self.results[place(t, v)..]);
            }
        }

        if P::INTEGER && T > 2 {
            // The integer sums fill the registers, so these wait on the stack. The compiler only
            // aligns the stack for vectors if it has to put one there from the start.
            core::hint::black_box(&mut simd.splat(0.0));
        }

        // What follows a panel in memory is what is needed next. A few inputs pass once and wait
        // on memory, so they fetch it all. Many share the job, a line for each stripe of each tile.
        let start = panel.as_ptr().cast::<u8>();
        let (mut ahead, step, lines) = if T < 4 {
            let lines = size_of::<P>().div_ceil(CACHE_LINE);
            (start.wrapping_add(PREFETCH_BYTES), size_of::<P>(), lines)
        } else {
            let fetched = (first / T * panel.len() * CACHE_LINE).min(size_of_val(panel));
            (
                start.wrapping_add(size_of_val(panel) + fetched),
                CACHE_LINE,
                1,
            )
        };

        for index in 0..panel.len() {
            for line in 0..lines {
                simd.prefetch(ahead.wrapping_add(line * CACHE_LINE));
            }
            ahead = ahead.wrapping_add(step);
            let mut columns = [&inputs[0][index]; T];
            for t in 1..T {
                columns[t] = &inputs[t][index];
            }
            panel[index].accumulate(simd, row, columns, &mut sums);
        }

        for (t, sums) in sums.iter().enumerate() {
            for (v, &sum) in sums.iter().enumerate() {
                simd.store(sum, &mut self.results[place(t, v)..]);
            }
        }
    }
}
