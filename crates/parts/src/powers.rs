//! The powers of five with which the standard library and serde_json parse floats.
//!
//! Their 15 kB don't compress at all, but a little arithmetic makes them. The build leaves a constant
//! out only if it is exactly what a *recipe* here makes.

use std::ops::Range;

/// 0 is the table of each power's first bits, and any other `n` is all of 5 to the power of 2ⁿ.
pub(crate) const RECIPES: Range<u32> = 0..14;
/// Of the largest of those.
const MOST_LIMBS: usize = 596;

const LEAST: i32 = -342;
const MOST: i32 = 308;
/// Down to here the table rounds up.
const LEAST_ROUNDED_UP: i32 = -27;

/// The highest limb comes first. It has room for every power, and for 128 bits more.
type Number = [u32; 32];

/// Gives `write` the index and the value of each 32-bit word.
pub(crate) fn make(recipe: u32, write: &mut dyn FnMut(u32, u32)) {
    if recipe == 0 {
        return table(write);
    }
    let (mut limbs, mut start) = ([0; MOST_LIMBS], MOST_LIMBS - 1);
    limbs[start] = 1;
    let at_once = recipe.min(3);
    for _ in 0..1 << (recipe - at_once) {
        let carry = multiply(&mut limbs[start..], 5_u32.pow(1 << at_once));
        if carry > 0 {
            start -= 1;
            limbs[start] = carry;
        }
    }
    for (index, &limb) in (0..).zip(limbs[start..].iter().rev()) {
        write(index, limb);
    }
}

/// Gives what doesn't fit.
fn multiply(number: &mut [u32], factor: u32) -> u32 {
    let mut carry = 0;
    for limb in number.iter_mut().rev() {
        let product = u64::from(factor) * u64::from(*limb) + carry;
        (*limb, carry) = (product as u32, product >> 32);
    }
    carry as u32
}

/// An entry is the first 128 bits of a power, as two `u64`s with the high one first.
fn table(write: &mut dyn FnMut(u32, u32)) {
    let mut entry = |power: i32, number: &Number| {
        let bits = leading_bits(number) + u128::from((LEAST_ROUNDED_UP..0).contains(&power));
        for word in 0..4 {
            let index = 4 * (power - LEAST) as u32 + word;
            write(index, (bits >> (32 * (word ^ 2))) as u32);
        }
    };
    let (mut rising, mut falling): (Number, Number) = ([0; 32], [0; 32]);
    (rising[27], falling[0]) = (1, 1 << 31);
    for power in 0..=MOST {
        entry(power, &rising);
        multiply(&mut rising, 5);
    }
    for power in (LEAST..0).rev() {
        let mut rest = 0;
        for limb in &mut falling {
            let dividend = rest << 32 | u64::from(*limb);
            (*limb, rest) = ((dividend / 5) as u32, dividend % 5);
        }
        entry(power, &falling);
    }
}

fn leading_bits(number: &Number) -> u128 {
    let mut bits = 0;
    for &limb in number {
        let taken = u128::leading_zeros(bits).min(32);
        bits = bits << taken | u128::from(u64::from(limb) >> (32 - taken));
    }
    bits
}
