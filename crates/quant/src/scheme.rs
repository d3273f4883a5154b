//! The one form that every quantised block is taken apart into.
//!
//! Formats differ mostly in where their bits lie. Once a block is split into [`Parts`], a few
//! numbers, its [`Scheme`], say what the values are. Back ends lay the parts out in their own way
//! and know nothing else of a format.

use half::f16;

/// Unsigned numbers that stand for integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The size of each, from 1 to 8.
    pub bits: u32,
    /// The one that stands for zero.
    pub zero: u8,
}

impl Field {
    pub(crate) const fn unsigned(bits: u32) -> Self {
        Self { bits, zero: 0 }
    }

    pub(crate) const fn centred(bits: u32) -> Self {
        let zero = 1 << (bits - 1);
        Self { bits, zero }
    }

    /// The largest of the unsigned numbers.
    pub const fn largest(self) -> u8 {
        u8::MAX >> (8 - self.bits)
    }

    #[inline]
    fn value(self, number: u8) -> f32 {
        f32::from(i16::from(number) - i16::from(self.zero))
    }
}

/// How a block's parts make its values: `step × code − offset`.
///
/// Each group of values has a step, and in some formats an offset. Both are *terms*: one of the
/// block's scales, times one of the group's factors if the format has those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheme {
    /// Values in a block: 32 or 256.
    pub len: usize,
    /// Values in a group: 16 or 32.
    pub group: usize,
    /// 1 for a step alone, or 2 for a step and an offset.
    pub terms: usize,
    /// One for each value.
    pub codes: Field,
    /// One for each term of each group.
    pub factors: Option<Field>,
}

/// A block taken apart. Each array is used as far as the [`Scheme`] says.
#[derive(Clone, Debug)]
pub struct Parts {
    /// The bits of an `f16` for each term.
    pub scales: [u16; 2],
    /// The first group's terms, then the second's, and so on.
    pub factors: [u8; 32],
    /// In the order of their values.
    pub codes: [u8; 256],
}

impl Parts {
    /// Room for any block.
    pub const EMPTY: Self = Self {
        scales: [0; 2],
        factors: [0; 32],
        codes: [0; 256],
    };
}

impl Scheme {
    /// 32 codes around zero, under one scale.
    pub(crate) const fn plain(bits: u32) -> Self {
        Self {
            len: 32,
            group: 32,
            terms: 1,
            codes: Field::centred(bits),
            factors: None,
        }
    }

    /// Factors in a block.
    pub const fn factor_count(self) -> usize {
        match self.factors {
            Some(_) => self.len / self.group * self.terms,
            None => 0,
        }
    }

    /// The size of a factor, or 0 if there are none.
    pub const fn factor_bits(self) -> u32 {
        match self.factors {
            Some(field) => field.bits,
            None => 0,
        }
    }

    /// The size of a block, whose parts take no more room in a back end than in a file.
    pub const fn bytes(self) -> usize {
        let codes = self.len * self.codes.bits as usize;
        2 * self.terms + (codes + self.factor_count() * self.factor_bits() as usize) / 8
    }

    /// Writes a block's values.
    #[inline]
    pub fn decode(self, parts: &Parts, values: &mut [f32]) {
        let codes = parts.codes[..self.len].chunks_exact(self.group);
        for (group, (codes, values)) in codes.zip(values.chunks_mut(self.group)).enumerate() {
            let [step, offset] = self.terms_of(parts, group);
            for (value, &code) in values.iter_mut().zip(codes) {
                *value = step * self.codes.value(code) - offset;
            }
        }
    }

    /// A group's step and offset.
    #[inline]
    pub(crate) fn terms_of(self, parts: &Parts, group: usize) -> [f32; 2] {
        let mut terms = [0.0; 2];
        for (index, term) in terms[..self.terms].iter_mut().enumerate() {
            let factor = |field: Field| field.value(parts.factors[group * self.terms + index]);
            *term = f16::from_bits(parts.scales[index]).to_f32() * self.factors.map_or(1.0, factor);
        }
        terms
    }
}
