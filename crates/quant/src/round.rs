//! Chooses the parts that stand for some values.

use half::f16;

use crate::scheme::{Field, Parts, Scale, Scheme};

/// Adding and then subtracting this rounds a small number to an integer.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// Changes to a step's factor to try, in a format without offsets. There a group is small, and
/// some step usually suits it much better than the others do.
const LONE_STEPS: [i16; 12] = [0, -1, 1, -2, 2, 3, 4, 5, 6, 7, 8, 9];
/// The same in a format with offsets. A smaller step is finer, but clips the extremes.
const STEPS: [i16; 5] = [0, -1, -2, -3, 1];
/// Changes to an offset's factor to try, beside the one that keeps the codes centred.
const OFFSETS: [i16; 5] = [0, -1, 1, -2, 2];

/// Fills in the parts of one block.
pub(crate) fn choose(scheme: Scheme, values: &[f32], parts: &mut Parts) {
    match scheme.factors {
        Some(factors) => grouped(scheme, factors, values, parts),
        None => plain(scheme, &values[..32], parts),
    }
}

/// As in llama.cpp, codes come from the terms before they are rounded.
fn plain(scheme: Scheme, values: &[f32], parts: &mut Parts) {
    let field = scheme.codes;
    let terms = if scheme.scale == Scale::Power {
        // The largest magnitude lands between 8 and 16 steps.
        let exponent = (magnitude(values).to_bits() >> 23) as u8;
        parts.scales[0] = exponent.saturating_sub(2).into();
        [Scale::Power.value(parts.scales[0]), 0.0]
    } else {
        let terms = match (scheme.terms, field.bits) {
            (2, _) => field.range_for(values, values[0]),
            // Signed bytes leave -128 out.
            (_, 8) => [magnitude(values) / 127.0, 0.0],
            _ => [field.step_for(values), 0.0],
        };
        parts.scales = terms.map(|term| f16::from_f32(term).to_bits());
        terms
    };
    field.round(values, terms, &mut parts.codes);
}

/// Starts from the terms with which each group's codes just cover its range, and tries the factors
/// around those.
fn grouped(scheme: Scheme, factors: Field, values: &[f32], parts: &mut Parts) {
    let mut wanted = [[0.0; 16]; 2];
    for (group, values) in values.chunks_exact(scheme.group).enumerate() {
        [wanted[0][group], wanted[1][group]] = match scheme.terms {
            // Such factors have no sign, and the codes are then alike on both sides of zero.
            1 if factors.zero == 0 => [scheme.codes.step_for(values).abs(), 0.0],
            1 => [scheme.codes.step_for(values), 0.0],
            // An offset can't be negative here, so zero is never below the range.
            _ => scheme.codes.range_for(values, 0.0),
        };
    }
    parts.scales = wanted.map(|wanted| f16::from_f32(factors.step_for(&wanted)).to_bits());
    let scales = parts.scales.map(|bits| Scale::Half.value(bits));

    for (group, values) in values.chunks_exact(scheme.group).enumerate() {
        let mut chosen = [0, 1].map(|t| factors.nearest(wanted[t][group] * inverse(scales[t])));
        if scheme.codes.table.is_none() {
            chosen = search(scheme, factors, scales, chosen, values);
        }
        parts.factors[group * scheme.terms..][..scheme.terms]
            .copy_from_slice(&chosen[..scheme.terms]);
        let terms = scheme.terms_of(parts, group);
        let codes = &mut parts.codes[group * scheme.group..];
        scheme.codes.round(values, terms, codes);
    }
}

/// The factors near `start` that leave the least squared error.
fn search(
    scheme: Scheme,
    factors: Field,
    scales: [f32; 2],
    start: [u8; 2],
    values: &[f32],
) -> [u8; 2] {
    let (steps, offsets) = match scheme.terms {
        1 => (&LONE_STEPS[..], &OFFSETS[..1]),
        _ => (&STEPS[..], &OFFSETS[..]),
    };
    let outwards = if start[0] < factors.zero { -1 } else { 1 };
    let (mut best, mut least) = (start, f32::INFINITY);
    for step in steps {
        for offset in offsets {
            let changes = [outwards * step, step + offset];
            let tried = [0, 1].map(|term| {
                (i16::from(start[term]) + changes[term]).clamp(0, factors.largest().into()) as u8
            });
            let terms = [0, 1].map(|term| scales[term] * factors.value(tried[term]));
            let error = scheme.codes.squared_error(values, terms);
            if error < least {
                (best, least) = (tried, error);
            }
        }
    }
    best
}

impl Field {
    /// The step with which these values just fit.
    fn step_for(self, values: &[f32]) -> f32 {
        match self.zero {
            0 => extreme(values) / self.value(self.largest()),
            // The numbers reach further below zero than above, so the step's sign puts it there.
            _ => extreme(values) / self.value(0),
        }
    }

    /// The step and offset with which these values just fit, from no higher than `low`.
    fn range_for(self, values: &[f32], low: f32) -> [f32; 2] {
        let widen = |[low, high]: [f32; 2], value: &f32| [low.min(*value), high.max(*value)];
        let [low, high] = values.iter().fold([low; 2], widen);
        [(high - low) / f32::from(self.largest()), -low]
    }

    /// Writes the number for each value, given a step and an offset.
    fn round(self, values: &[f32], [step, offset]: [f32; 2], numbers: &mut [u8]) {
        let inverse = inverse(step);
        let pairs = numbers.iter_mut().zip(values);
        let pairs = pairs.map(|(number, value)| (number, (value + offset) * inverse));
        match (self.table, self.bits) {
            (Some(_), _) => pairs.for_each(|(number, steps)| *number = self.nearest_entry(steps)),
            (_, 8) => pairs.for_each(|(number, steps)| *number = round_half_away(steps) ^ 0x80),
            _ => pairs.for_each(|(number, steps)| *number = self.nearest(steps)),
        }
    }

    fn nearest(self, steps: f32) -> u8 {
        let steps = if self.eighths {
            4.0 * steps - 0.5
        } else {
            steps
        };
        ((steps + (f32::from(self.zero) + 0.5)) as u8).min(self.largest())
    }

    /// The first of those that are equally near.
    fn nearest_entry(self, steps: f32) -> u8 {
        let distance = |number| (self.value(number) - steps).abs();
        let nearer = |best, next| match distance(next) < distance(best) {
            true => next,
            false => best,
        };
        (1..16).fold(0, nearer)
    }

    /// What [`Self::round`] would leave, without a table. It is written so as to vectorise.
    fn squared_error(self, values: &[f32], [step, offset]: [f32; 2]) -> f32 {
        let (inverse, mut sums) = (inverse(step), [0.0; 8]);
        let (low, high) = (self.value(0), self.value(self.largest()));
        for values in values.as_chunks::<8>().0 {
            for (sum, value) in sums.iter_mut().zip(values) {
                let steps = (value + offset) * inverse;
                let steps = if steps > low { steps } else { low };
                let steps = if steps < high { steps } else { high };
                let error = (steps + ROUNDER - ROUNDER) * step - (value + offset);
                *sum += error * error;
            }
        }
        let [a, b, c, d] = [0, 1, 2, 3].map(|lane| sums[lane] + sums[lane + 4]);
        (a + c) + (b + d)
    }
}

/// The largest magnitude. Magnitudes order as their bits do, and a maximum of integers vectorises.
#[inline(always)]
fn magnitude(values: &[f32]) -> f32 {
    let bits = values.iter().map(|value| value.abs().to_bits() as i32);
    f32::from_bits(bits.fold(0, i32::max) as u32)
}

/// The first value of that magnitude, except that zero has no sign.
#[inline(always)]
fn extreme(values: &[f32]) -> f32 {
    let largest = magnitude(values);
    let first = values.iter().find(|value| value.abs() == largest);
    first.map_or(largest, |value| value + 0.0)
}

/// What values are multiplied by to get codes. An all-zero block has no scale to divide by.
fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

/// `f32::round` without the library call, to a signed byte. The largest float below one half is
/// added, since adding one half itself would carry that very float up to one.
fn round_half_away(value: f32) -> u8 {
    ((value + 0.5f32.next_down().copysign(value)) as i8).cast_unsigned()
}
