//! The one skeleton of every product: matrices in any format, attention's scores and its values.
//!
//! Inputs are taken a few at a time. Their results stay in registers while the panel streams by, so
//! each weight is loaded and decoded once for the whole tile.

use core::ops::Index;

use crate::PANEL;
use crate::formats::{Panel, Sums};
use crate::simd::Simd;

/// How far ahead in each plane a lone pass fetches.
const PREFETCH_BYTES: usize = 1024;

/// Says how far into each plane to fetch. What follows a panel there is what is needed next, and it
/// is fetched at an even pace over all the passes, so that memory works while the arithmetic does.
#[derive(Clone, Copy)]
pub(crate) struct Prefetcher {
    ahead: usize,
    stride: usize,
}

impl Prefetcher {
    fn new<P: Panel>(panel: &P, passes: usize) -> Self {
        Self {
            ahead: match passes {
                1 => PREFETCH_BYTES,
                _ => panel.strand_bytes().max(PREFETCH_BYTES),
            },
            stride: P::STEP_BYTES.div_ceil(passes),
        }
    }

    #[inline(always)]
    pub(crate) fn step(&mut self) -> usize {
        self.ahead += self.stride;
        self.ahead - self.stride
    }
}

/// Adds `panel · input` to `PANEL` results, for each of `count` inputs.
pub(crate) struct Product<'a, S: Simd, P: Panel> {
    pub(crate) panel: P,
    pub(crate) count: usize,
    pub(crate) inputs: &'a [P::Input<S>],
    pub(crate) input_stride: usize,
    pub(crate) results: &'a mut [f32],
    pub(crate) result_stride: usize,
}

impl<S: Simd, P: Panel> Product<'_, S, P> {
    /// The most inputs in a tile.
    const HEIGHT: usize = match (S::TALL_TILES, P::INTEGER) {
        (true, false) => 6,
        (true, true) => 5,
        (false, _) => 4,
    };

    pub(crate) fn run(mut self, simd: S) {
        let passes = self.count.div_ceil(Self::HEIGHT);
        let (mut first, ahead) = (0, &mut Prefetcher::new(&self.panel, passes.max(1)));
        for left in (1..=passes).rev() {
            first += match (self.count - first).div_ceil(left) {
                // A lone input leaves registers for the whole panel, even with short vectors.
                1 if const { S::LANES == 4 } => self.tiles::<4, 1>(simd, first, ahead),
                1 if const { S::LANES != 4 } => self.tiles::<2, 1>(simd, first, ahead),
                2 => self.tiles::<2, 2>(simd, first, ahead),
                3 => self.tiles::<2, 3>(simd, first, ahead),
                5 if const { Self::HEIGHT >= 5 } => self.tiles::<2, 5>(simd, first, ahead),
                6 if const { Self::HEIGHT >= 6 } => self.tiles::<2, 6>(simd, first, ahead),
                _ => self.tiles::<2, 4>(simd, first, ahead),
            };
        }
    }

    /// Covers the panel's rows for `T` inputs, and returns `T`.
    #[inline(never)]
    fn tiles<const V: usize, const T: usize>(
        &mut self,
        simd: S,
        first: usize,
        ahead: &mut Prefetcher,
    ) -> usize {
        simd.enter(
            #[inline(always)]
            || {
                for part in 0..PANEL / (V * S::LANES) {
                    self.tile::<V, T>(simd, first, part * V * S::LANES, ahead);
                }
            },
        );
        T
    }

    #[inline(always)]
    fn tile<const V: usize, const T: usize>(
        &mut self,
        simd: S,
        first: usize,
        row: usize,
        ahead: &mut Prefetcher,
    ) {
        let panel = self.panel.trimmed();
        let mut inputs = [self.inputs; T];
        let mut sums: Sums<S, V, T> = [[simd.splat(0.0); V]; T];
        let place = |t: usize, v: usize| (first + t) * self.result_stride + row + v * S::LANES;
        for t in 0..T {
            inputs[t] = &self.inputs[(first + t) * self.input_stride..][..panel.stripes()];
            for (v, sum) in sums[t].iter_mut().enumerate() {
                *sum = simd.load(&self.results[place(t, v)..]);
            }
        }

        if P::INTEGER && T > 2 {
            // The integer sums fill the registers, so these wait on the stack. The compiler only
            // aligns the stack for vectors if it has to put one there from the start.
            core::hint::black_box(&mut simd.splat(0.0));
        }

        let mut prefetcher = *ahead;
        for index in 0..panel.stripes() {
            let columns = each_at(inputs, index);
            panel.accumulate(simd, (index, row), columns, &mut sums, &mut prefetcher);
        }
        *ahead = prefetcher;

        for (t, sums) in sums.iter().enumerate() {
            for (v, &sum) in sums.iter().enumerate() {
                simd.store(sum, &mut self.results[place(t, v)..]);
            }
        }
    }
}

/// The same part of each of a tile's inputs.
#[inline(always)]
pub(crate) fn each_at<A: Index<usize> + ?Sized, const T: usize>(
    inputs: [&A; T],
    index: usize,
) -> [&A::Output; T] {
    let mut parts = [&inputs[0][index]; T];
    for t in 1..T {
        parts[t] = &inputs[t][index];
    }
    parts
}
