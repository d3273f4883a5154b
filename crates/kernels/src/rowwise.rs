//! Kernels that go along a row of activations.

use bytemuck::cast;

use crate::PANEL;
use crate::quantise::ROUNDER;
use crate::simd::Simd;

/// `e^x` for `x ≤ 0`, to a few units in the last place. NaN stays NaN. Below `e^-64` it is zero,
/// so that its products are not subnormal, which some CPUs are very slow at.
#[inline(always)]
pub(crate) fn exp_negative<S: Simd>(simd: S, x: S::Float) -> S::Float {
    // ln 2 in two parts, the first short enough for its multiples to be exact.
    const LN_2: [f32; 2] = [
        355.0 / 512.0,
        (core::f64::consts::LN_2 - 355.0 / 512.0) as f32,
    ];
    const TAYLOR: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let log2_e = simd.splat(core::f32::consts::LOG2_E);
    let rounded = simd.mul_add(x, log2_e, simd.splat(ROUNDER + 127.0));
    let whole = simd.sub(rounded, simd.splat(ROUNDER + 127.0));
    let mut rest = x;
    for part in LN_2 {
        rest = simd.mul_add(whole, simd.splat(-part), rest);
    }
    let mut series = simd.splat(1.0 / 720.0);
    for term in TAYLOR {
        series = simd.mul_add(series, rest, simd.splat(term));
    }
    let power = cast(simd.shift_left(cast(rounded), 23));
    let tiny = simd.less(x, simd.splat(-64.0));
    simd.select(tiny, simd.splat(0.0), simd.mul(series, power))
}

/// `gate = silu(gate) × up`, for whole vectors.
#[inline(always)]
pub(crate) fn silu_gate<S: Simd>(simd: S, gates: &mut [f32], ups: &[f32]) {
    let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
    let ups = ups.chunks_exact(S::LANES);
    for (gate, up) in gates.chunks_exact_mut(S::LANES).zip(ups) {
        let x = simd.load(gate);
        let small = exp_negative(simd, simd.sub(zero, cast(simd.magnitude(x))));
        let above = simd.select(simd.less(x, zero), small, one);
        let silu = simd.div(simd.mul(x, above), simd.add(one, small));
        simd.store(simd.mul(silu, simd.load(up)), gate);
    }
}

/// RMS normalisation. It is plain code, which the compiler vectorises.
#[inline(always)]
pub(crate) fn normalise(values: &[f32], gains: &[f32], epsilon: f32, output: &mut [f32]) {
    // In f64 no square overflows, which would turn a row of huge values into zeros.
    let square = |x: f32| f64::from(x) * f64::from(x);
    let (chunks, rest) = values.as_chunks::<PANEL>();
    let mut sums = [0.0; PANEL];
    for chunk in chunks {
        for (sum, &x) in sums.iter_mut().zip(chunk) {
            *sum += square(x);
        }
    }
    let sum = sums.iter().sum::<f64>() + rest.iter().map(|&x| square(x)).sum::<f64>();
    let factor = (1.0 / libm::sqrt(sum / values.len() as f64 + f64::from(epsilon))) as f32;
    for ((output, x), gain) in output.iter_mut().zip(values).zip(gains) {
        *output = x * factor * gain;
    }
}
