//! Chooses the parts that stand for some values.

use core::array::from_fn;

use half::f16;

use crate::scheme::{Field, Parts, Scheme};

/// What values are multiplied by to get codes. An all-zero block has no scale to divide by.
pub(crate) fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

impl Field {
    /// The step with which these values just fit.
    fn step_for(self, values: &[f32]) -> f32 {
        let further = |far: f32, v: &f32| if v.abs() > far.abs() { *v } else { far };
        let extreme = values.iter().fold(0.0, further);
        match self.zero {
            0 => extreme / f32::from(self.largest()),
            // There is one more number below zero than above, so the step's sign puts it there.
            zero => extreme / -f32::from(zero),
        }
    }

    fn nearest(self, steps: f32) -> u8 {
        ((steps + (f32::from(self.zero) + 0.5)) as u8).min(self.largest())
    }
}

/// For a [`Scheme::plain`]. As in llama.cpp, codes come from the scale before it is rounded.
#[inline]
pub(crate) fn plain(codes: Field, values: &[f32]) -> ([u8; 2], [u8; 32]) {
    let values = &values[..32];
    let step = codes.step_for(values);
    let inverse = inverse(step);
    let scale = f16::from_f32(step).to_le_bytes();
    (scale, from_fn(|i| codes.nearest(values[i] * inverse)))
}

/// For a scheme with factors. Each group's codes just cover its range.
pub(crate) fn grouped(scheme: Scheme, factors: Field, values: &[f32]) -> Parts {
    let mut wanted = [[0.0; 16]; 2];
    for (group, values) in values.chunks_exact(scheme.group).enumerate() {
        if scheme.terms == 1 {
            wanted[0][group] = scheme.codes.step_for(values);
        } else {
            let offset = -values.iter().copied().fold(0.0, f32::min);
            let range = values.iter().copied().fold(0.0, f32::max) + offset;
            (wanted[0][group], wanted[1][group]) = (scheme.codes.step_for(&[range]), offset);
        }
    }

    let mut parts = Parts::EMPTY;
    for (term, wanted) in wanted[..scheme.terms].iter().enumerate() {
        let scale = f16::from_f32(factors.step_for(wanted));
        parts.scales[term] = scale.to_bits();
        let places = parts.factors[term..].iter_mut().step_by(scheme.terms);
        for (factor, wanted) in places.zip(wanted) {
            *factor = factors.nearest(wanted * inverse(scale.to_f32()));
        }
    }

    for (group, values) in values.chunks_exact(scheme.group).enumerate() {
        let [step, offset] = scheme.terms_of(&parts, group);
        for (code, value) in parts.codes[group * scheme.group..].iter_mut().zip(values) {
            *code = scheme.codes.nearest((value + offset) * inverse(step));
        }
    }
    parts
}
