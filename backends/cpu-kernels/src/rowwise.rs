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

/// `x / (1 + e^-slope)`.
#[inline(always)]
fn damp<S: Simd>(simd: S, x: S::Float, slope: S::Float) -> S::Float {
    let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
    let small = exp_negative(simd, simd.sub(zero, cast(simd.magnitude(slope))));
    let above = simd.select(simd.less(slope, zero), small, one);
    simd.div(simd.mul(x, above), simd.add(one, small))
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(simd: S, x: S::Float) -> S::Float {
    // Infinity would otherwise pass for 0 or 1.
    damp(simd, simd.add(simd.splat(1.0), simd.sub(x, x)), x)
}

#[inline(always)]
pub(crate) fn silu<S: Simd>(simd: S, x: S::Float) -> S::Float {
    damp(simd, x, x)
}

/// GELU's approximation by `tanh`, which is a sigmoid of twice its argument.
#[inline(always)]
pub(crate) fn gelu_tanh<S: Simd>(simd: S, x: S::Float) -> S::Float {
    /// `2 × sqrt(2/π)`.
    const LINEAR: f32 = core::f32::consts::FRAC_2_SQRT_PI * core::f32::consts::SQRT_2;
    let (cubic, linear) = (simd.splat(0.044_715 * LINEAR), simd.splat(LINEAR));
    let slope = simd.mul(x, simd.mul_add(simd.mul(x, x), cubic, linear));
    damp(simd, x, slope)
}

/// `gate = function(gate) × up`, for whole vectors.
#[inline(always)]
pub(crate) fn gate<S: Simd>(
    simd: S,
    gates: &mut [f32],
    ups: &[f32],
    function: impl Fn(S, S::Float) -> S::Float,
) {
    let ups = ups.chunks_exact(S::LANES);
    for (gate, up) in gates.chunks_exact_mut(S::LANES).zip(ups) {
        simd.store(
            simd.mul(function(simd, simd.load(gate)), simd.load(up)),
            gate,
        );
    }
}

/// GELU, from formula 7.1.26 of Abramowitz and Stegun, whose `erf` is off by at most 1.5e-7.
#[inline(always)]
pub(crate) fn gelu<S: Simd>(simd: S, x: S::Float) -> S::Float {
    const SERIES: [f32; 5] = [
        1.061_405_4,
        -1.453_152,
        1.421_413_8,
        -0.284_496_72,
        0.254_829_6,
    ];
    const SLOPE: f32 = 0.327_591_1 * core::f32::consts::FRAC_1_SQRT_2;
    let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
    let t = simd.div(
        one,
        simd.mul_add(cast(simd.magnitude(x)), simd.splat(SLOPE), one),
    );
    let mut series = zero;
    for term in SERIES {
        series = simd.mul(simd.add(series, simd.splat(0.5 * term)), t);
    }
    let bell = exp_negative(simd, simd.mul(simd.mul(x, x), simd.splat(-0.5)));
    let tail = simd.mul(series, bell);
    simd.mul(
        x,
        simd.select(simd.less(x, zero), tail, simd.sub(one, tail)),
    )
}

/// `limit × tanh(x / limit)`, or NaN for infinity, which would otherwise pass for the limit.
#[inline(always)]
pub(crate) fn cap<S: Simd>(simd: S, x: S::Float, limit: f32) -> S::Float {
    let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
    let exponent = simd.mul(cast(simd.magnitude(x)), simd.splat(-2.0 / limit));
    let small = exp_negative(simd, exponent);
    let tanh = simd.div(simd.sub(one, small), simd.add(one, small));
    let signed = simd.select(simd.less(x, zero), simd.splat(-limit), simd.splat(limit));
    simd.mul_add(tanh, signed, simd.sub(x, x))
}

/// Passes any number of values through a function of vectors.
#[inline(always)]
pub(crate) fn map<S: Simd>(simd: S, values: &mut [f32], function: impl Fn(S::Float) -> S::Float) {
    let (whole, rest) = values.as_chunks_mut::<PANEL>();
    let mut padded = [0.0; PANEL];
    padded[..rest.len()].copy_from_slice(rest);
    for values in [whole.as_flattened_mut(), &mut padded] {
        for vector in values.chunks_exact_mut(S::LANES) {
            simd.store(function(simd.load(vector)), vector);
        }
    }
    rest.copy_from_slice(&padded[..rest.len()]);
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
