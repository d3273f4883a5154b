//! The skeleton of products with matrices, and of attention's scores and values. With four lanes,
//! quantised matrices take [another](crate::chunked).
//!
//! Inputs are taken a few at a time. Their results stay in registers while the panel streams by, so
//! each weight is loaded and decoded once for the whole tile.

use core::ops::{Index, Range};

use bytemuck::cast_slice;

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
    const HEIGHT: usize = match (S::TALL_TILES && P::EVERY_TILE, P::INTEGER) {
        _ if S::LANES == PANEL => 8,
        (true, false) => 6,
        (true, true) => 5,
        (false, _) => 4,
    };

    /// Whether each tile has just as many inputs as it is made for.
    const IS_FULL: bool = P::EVERY_TILE && S::LANES < PANEL;

    /// Whether a tile's two vectors hold [pairs](crate::simd::Vectors::pair) of sums, of the even
    /// and the odd columns. With one vector for a whole panel, each product would need a load.
    const IS_PAIRED: bool = S::LANES == PANEL && P::MAY_PAIR;

    pub(crate) fn run(mut self, simd: S) {
        // A small model's panel takes so little time that dividing up its inputs would show.
        if self.count == 1 {
            return self.lone(simd, 0, &mut Prefetcher::new(&self.panel, 1));
        }
        let passes = self.count.div_ceil(Self::HEIGHT);
        let (mut first, ahead) = (0, &mut Prefetcher::new(&self.panel, passes.max(1)));
        for left in (1..=passes).rev() {
            let height = (self.count - first).div_ceil(left);
            let inputs = first..first + height;
            first = inputs.end;
            if const { S::LANES == PANEL } {
                self.wide(simd, inputs, ahead);
            } else {
                self.narrow(simd, inputs, ahead);
            }
        }
    }

    #[inline(always)]
    fn narrow(&mut self, simd: S, inputs: Range<usize>, ahead: &mut Prefetcher) {
        match inputs.len() {
            2 if const { P::EVERY_TILE } => self.tiles::<2, 2>(simd, inputs, ahead),
            3 if const { P::EVERY_TILE } => self.tiles::<2, 3>(simd, inputs, ahead),
            3 | 4 if const { Self::HEIGHT >= 4 } => self.tiles::<2, 4>(simd, inputs, ahead),
            5 if const { Self::HEIGHT >= 5 } => self.tiles::<2, 5>(simd, inputs, ahead),
            6 if const { Self::HEIGHT >= 6 } => self.tiles::<2, 6>(simd, inputs, ahead),
            _ => {
                for input in inputs {
                    self.lone(simd, input, ahead);
                }
            }
        }
    }

    /// For vectors that hold a whole column of the panel.
    #[inline(always)]
    fn wide(&mut self, simd: S, inputs: Range<usize>, ahead: &mut Prefetcher) {
        match inputs.len() {
            2 if const { P::EVERY_TILE } => self.whole::<2>(simd, inputs, ahead),
            ..=4 => self.whole::<4>(simd, inputs, ahead),
            5 | 6 if const { P::EVERY_TILE } => self.whole::<6>(simd, inputs, ahead),
            _ => self.whole::<8>(simd, inputs, ahead),
        }
    }

    #[inline(always)]
    fn whole<const T: usize>(&mut self, simd: S, inputs: Range<usize>, ahead: &mut Prefetcher) {
        if const { Self::IS_PAIRED } {
            self.tiles::<2, T>(simd, inputs, ahead);
        } else {
            self.tiles::<1, T>(simd, inputs, ahead);
        }
    }

    /// A lone input leaves registers for the whole panel, even with short vectors.
    #[inline(always)]
    fn lone(&mut self, simd: S, input: usize, ahead: &mut Prefetcher) {
        if const { S::LANES == 4 } {
            self.tiles::<4, 1>(simd, input..input + 1, ahead);
        } else if const { S::LANES == 8 } {
            self.tiles::<2, 1>(simd, input..input + 1, ahead);
        } else {
            self.whole::<1>(simd, input..input + 1, ahead);
        }
    }

    /// Covers the panel's rows for up to `T` inputs. If there are fewer, the last is repeated, and
    /// its result is stored more than once.
    #[inline(never)]
    fn tiles<const V: usize, const T: usize>(
        &mut self,
        simd: S,
        inputs: Range<usize>,
        ahead: &mut Prefetcher,
    ) {
        simd.enter(
            #[inline(always)]
            || {
                for part in 0..PANEL.div_ceil(V * S::LANES) {
                    self.tile::<V, T>(simd, &inputs, part * V * S::LANES, ahead);
                }
            },
        );
    }

    #[inline(always)]
    fn tile<const V: usize, const T: usize>(
        &mut self,
        simd: S,
        range: &Range<usize>,
        row: usize,
        ahead: &mut Prefetcher,
    ) {
        let panel = self.panel.trimmed();
        let mut inputs = [self.inputs; T];
        let mut sums: Sums<S, V, T> = [[simd.splat(0.0); V]; T];
        let at = |t: usize| match Self::IS_FULL {
            true => range.start + t,
            false => (range.start + t).min(range.end - 1),
        };
        let place = |t: usize, v: usize| at(t) * self.result_stride + row + v * S::LANES;
        for (t, input) in inputs.iter_mut().enumerate() {
            *input = &self.inputs[at(t) * self.input_stride..];
        }
        // In a loop of its own, which is unrolled, so that the compiler knows their sizes.
        for input in &mut inputs {
            *input = &input[..panel.stripes()];
        }
        for (t, sums) in sums.iter_mut().enumerate() {
            if const { Self::IS_PAIRED } {
                let result = simd.load(&self.results[place(t, 0)..]);
                [sums[0], sums[V - 1]] = simd.pair(result, simd.splat(0.0));
                continue;
            }
            for (v, sum) in sums.iter_mut().enumerate() {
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
            if const { Self::IS_PAIRED } {
                let result = simd.add_pairs([sums[0], sums[V - 1]]);
                simd.store(result, &mut self.results[place(t, 0)..]);
                continue;
            }
            for (v, &sum) in sums.iter().enumerate() {
                simd.store(sum, &mut self.results[place(t, v)..]);
            }
        }
    }
}

/// As [`Kernels::multiply`](crate::Kernels::multiply).
pub(crate) fn multiply<S: Simd, P: Panel>(
    simd: S,
    panel: P,
    inputs: &[u8],
    results: &mut [[f32; PANEL]],
) {
    let product = Product::<S, P> {
        panel,
        count: results.len(),
        inputs: cast_slice(inputs),
        input_stride: panel.stripes(),
        results: results.as_flattened_mut(),
        result_stride: PANEL,
    };
    product.run(simd);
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
