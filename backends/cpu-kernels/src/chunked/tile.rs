//! One block's products with a few inputs. Integer sums stay in registers for a group, and the
//! results are in memory.

use core::array::from_fn;

use super::{Codes, LANES, Term, eight_times};
use crate::PANEL;
use crate::quantise::Block;
use crate::simd::{QUAD, Simd};

/// One block of the weights, and of `T` inputs.
pub(super) struct Tile<'a, S: Simd, C: Codes<S>, const T: usize> {
    pub(super) simd: S,
    pub(super) codes: &'a C,
    pub(super) block: C::Block,
    pub(super) terms: &'a [Term<S>],
    pub(super) inputs: [&'a Block<S>; T],
    /// All ones, from [`Simd::opaque`].
    pub(super) ones: usize,
}

impl<S: Simd, C: Codes<S>, const T: usize> Tile<'_, S, C, T> {
    /// Whether the code of zero is taken out by where the integer sums start.
    const STARTS: bool = C::CENTRED && size_of::<S::Starts>() > 0;
    /// Whether it is taken out afterwards, in floats.
    const IS_CORRECTED: bool = C::TERMS == 1 && !Self::STARTS && !(C::CENTRED && S::SIGNED_WEIGHTS);
    /// The quads of a step. An odd number of inputs leaves the registers to keep a load for two.
    const STEP: usize = 1 + (C::SQUARED || C::SHARES_LOADS && T % 2 == 1) as usize;

    /// For `V` vectors of rows, from vector `first` on.
    #[inline(always)]
    pub(super) fn add<const V: usize>(&self, first: usize, results: &mut [[f32; PANEL]]) {
        let simd = self.simd;
        let mut sums = [[simd.splat_int(0); V]; T];
        eight_times!(AT => {
            let (group, is_first) = (AT * QUAD / C::GROUP, (AT * QUAD).is_multiple_of(C::GROUP));
            if is_first {
                for (t, sums) in sums.iter_mut().enumerate() {
                    *sums = match Self::STARTS {
                        true => [self.inputs[t].start(simd, C::GROUP, group); V],
                        false => [simd.splat_int(0); V],
                    };
                }
            }
            if const { AT.is_multiple_of(Self::STEP) } && (is_first || self.ones & (1 << AT) != 0) {
                if const { C::SQUARED } {
                    self.add_squares(first, AT, &mut sums);
                } else {
                    self.add_quad(first, AT, &mut sums);
                    if const { Self::STEP == 2 } {
                        self.add_quad(first, AT | 1, &mut sums);
                    }
                }
            }
            if const { ((AT + 1) * QUAD).is_multiple_of(C::GROUP) } {
                self.add_group(first, group, sums, results);
            }
        });
    }

    #[inline(always)]
    fn add_quad<const V: usize>(&self, first: usize, quad: usize, sums: &mut [[S::Int; V]; T]) {
        let simd = self.simd;
        let mut weights = [simd.weights(simd.splat_int(0), 0); V];
        for (v, weights) in weights.iter_mut().enumerate() {
            *weights = self.codes.weights(simd, &self.block, quad, first + v);
        }
        for (t, sums) in sums.iter_mut().enumerate() {
            for v in 0..V {
                sums[v] = simd.dot(false, sums[v], weights[v], &self.inputs[t].quads, quad);
            }
        }
    }

    /// For this quad and the next.
    #[inline(always)]
    fn add_squares<const V: usize>(&self, first: usize, quad: usize, sums: &mut [[S::Int; V]; T]) {
        let simd = self.simd;
        for v in 0..V {
            let weights = [
                self.codes.weights(simd, &self.block, quad, first + v),
                self.codes.weights(simd, &self.block, quad | 1, first + v),
            ];
            let pairs = self.inputs.as_chunks().0;
            for ([a, b], [x, y]) in sums.as_chunks_mut().0.iter_mut().zip(pairs) {
                [a[v], b[v]] = simd.dot_squares([a[v], b[v]], weights, [&x.quads, &y.quads], quad);
            }
        }
    }

    /// Scales a group's sums, and adds them to the results.
    #[inline(always)]
    fn add_group<const V: usize>(
        &self,
        first: usize,
        group: usize,
        mut sums: [[S::Int; V]; T],
        results: &mut [[f32; PANEL]],
    ) {
        let (simd, terms) = (self.simd, &self.terms[group * C::TERMS..]);
        if const { C::SQUARED } {
            for [a, b] in sums.as_chunks_mut().0 {
                for (a, b) in a.iter_mut().zip(b) {
                    [*a, *b] = simd.unsquared([*a, *b]);
                }
            }
        }
        let zero = simd.splat(self.codes.zero().into());
        let steps: [_; V] = from_fn(|v| terms[0][first + v]);
        let offsets: [_; V] = from_fn(|v| terms[C::TERMS - 1][first + v]);
        for t in 0..T {
            let negated_sum = simd.splat(self.inputs[t].negated_sum(C::GROUP, group));
            let scale = simd.splat(self.inputs[t].scale);
            for v in 0..V {
                let mut product = simd.to_float(sums[t][v]);
                if const { Self::IS_CORRECTED } {
                    product = simd.mul_add(negated_sum, zero, product);
                }
                product = simd.mul(product, steps[v]);
                if const { C::TERMS == 2 } {
                    product = simd.mul_add(negated_sum, offsets[v], product);
                }
                let result = &mut results[t][(first + v) * LANES..];
                simd.store(simd.mul_add(product, scale, simd.load(result)), result);
            }
        }
    }
}
