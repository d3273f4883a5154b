//! Kernels that carry a state from one token to the next. They are plain code, which the compiler
//! vectorises.

use crate::simd::QUAD;

/// Columns of a state whose sums fit the registers.
const WIDE: usize = if cfg!(target_arch = "x86_64") { 32 } else { 16 };

/// Replaces each value by its weighted sum with those of three earlier rows, and moves it in as the
/// latest of them. `taps` has four rows, and `earlier` three, the oldest first.
#[inline(always)]
pub(crate) fn convolve(values: &mut [f32], taps: [&[f32]; 4], earlier: [&mut [f32]; 3]) {
    let len = values.len();
    let [oldest, older, old] = earlier;
    let (oldest, older, old) = (&mut oldest[..len], &mut older[..len], &mut old[..len]);
    let (a, b, c, d) = (
        &taps[0][..len],
        &taps[1][..len],
        &taps[2][..len],
        &taps[3][..len],
    );
    for i in 0..len {
        let sum = oldest[i] * a[i] + older[i] * b[i] + old[i] * c[i] + values[i] * d[i];
        (oldest[i], older[i], old[i]) = (older[i], old[i], values[i]);
        values[i] = sum;
    }
}

/// One token's part in one head of a delta rule, or of a scan.
#[derive(Clone, Copy)]
pub struct Delta<'a> {
    /// For a delta rule, normalised and scaled.
    pub query: &'a [f32],
    /// For a delta rule, normalised.
    pub key: &'a [f32],
    /// A multiple of 4 values.
    pub value: &'a [f32],
    /// The share of the state that is kept.
    pub kept: f32,
    /// The share of the way that the key's value is moved to the new one.
    pub strength: f32,
    /// Whether what the state already gives for the key is taken off the value. A scan only adds.
    pub corrects: bool,
}

/// `state` has a row for each place in the key.
#[inline(always)]
pub(crate) fn delta_rule(state: &mut [f32], token: Delta<'_>, output: &mut [f32]) {
    let wide = token.value.len() / WIDE * WIDE;
    for first in (0..wide).step_by(WIDE) {
        columns::<WIDE>(state, token, first, output);
    }
    for first in (wide..token.value.len()).step_by(QUAD) {
        columns::<QUAD>(state, token, first, output);
    }
}

#[inline(always)]
fn columns<const N: usize>(state: &mut [f32], token: Delta<'_>, first: usize, output: &mut [f32]) {
    let size = token.value.len();
    let mut known = [0.0; N];
    let recalled = if token.corrects { token.key } else { &[] };
    for (row, key) in state.chunks_exact(size).zip(recalled) {
        let row = &row[first..][..N];
        for i in 0..N {
            known[i] += row[i] * key;
        }
    }
    let (value, mut change) = (&token.value[first..][..N], [0.0; N]);
    for i in 0..N {
        change[i] = (value[i] - known[i] * token.kept) * token.strength;
    }
    let mut result = [0.0; N];
    for ((row, key), query) in state.chunks_exact_mut(size).zip(token.key).zip(token.query) {
        let row = &mut row[first..][..N];
        for i in 0..N {
            row[i] = row[i] * token.kept + change[i] * key;
            result[i] += row[i] * query;
        }
    }
    output[first..][..N].copy_from_slice(&result);
}
