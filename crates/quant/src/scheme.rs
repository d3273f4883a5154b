//! The one form that every quantised block is taken apart into.
//!
//! Formats differ mostly in where their bits lie. Once a block is split into [`Parts`], a few
//! numbers, its [`Scheme`], say what the values are. Back ends lay the parts out in their own way
//! and know nothing else of a format.

use half::f16;

/// Unsigned numbers that stand for integers, or for eighths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The size of each, from 1 to 8.
    pub bits: u32,
    /// The byte that each is first replaced by, if they have up to four bits and are not consecutive.
    pub table: Option<[u8; 16]>,
    /// The one that then stands for zero.
    pub zero: u8,
    /// Whether each integer `n` in turn stands for `(2n + 1) / 8`. Only factors do.
    pub eighths: bool,
}

impl Field {
    /// Numbers that stand for themselves.
    pub const fn unsigned(bits: u32) -> Self {
        Self {
            bits,
            table: None,
            zero: 0,
            eighths: false,
        }
    }

    pub(crate) const fn centred(bits: u32) -> Self {
        Self {
            zero: 1 << (bits - 1),
            ..Self::unsigned(bits)
        }
    }

    pub(crate) const fn eighths(zero: u8) -> Self {
        Self {
            zero,
            eighths: true,
            ..Self::unsigned(4)
        }
    }

    /// Numbers that stand for these integers, none of which is below `-zero`. A short list is
    /// repeated to fill the table.
    pub(crate) const fn tabled<const N: usize>(integers: [i8; N], zero: u8) -> Self {
        let (mut table, mut index) = ([0; 16], 0);
        while index < 16 {
            table[index] = zero.strict_add_signed(integers[index % N]);
            index += 1;
        }
        Self {
            table: Some(table),
            zero,
            ..Self::unsigned(N.ilog2())
        }
    }

    /// After any table, a number stands for itself times the first of these, plus the second.
    #[inline(always)]
    pub const fn line(self) -> [f32; 2] {
        match self.eighths {
            true => [0.25, 0.125 - 0.25 * self.zero as f32],
            false => [1.0, -(self.zero as f32)],
        }
    }

    /// The largest of the unsigned numbers, after any table.
    pub const fn largest(self) -> u8 {
        let Some(table) = self.table else {
            return u8::MAX >> (8 - self.bits);
        };
        let (mut largest, mut index) = (0, 0);
        while index < 16 {
            if table[index] > largest {
                largest = table[index];
            }
            index += 1;
        }
        largest
    }

    #[inline]
    pub(crate) fn value(&self, number: u8) -> f32 {
        let number = match &self.table {
            Some(table) => table[usize::from(number & 15)],
            None => number,
        };
        let [slope, start] = self.line();
        f32::from(number) * slope + start
    }
}

/// The kind of number that a block's scales are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// An `f16`.
    Half,
    /// A byte `e`, for 2 to the power of `e − 128`. That is half of what E8M0 means by it, because
    /// MXFP4's codes are doubled. Back ends may take the two subnormal ones as zero.
    Power,
}

impl Scale {
    /// The size of one.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Half => 2,
            Self::Power => 1,
        }
    }

    #[inline]
    pub(crate) fn value(self, bits: u16) -> f32 {
        match (self, bits) {
            (Self::Half, _) => f16::from_bits(bits).to_f32(),
            (Self::Power, 0 | 1) => f32::from_bits(1 << (21 + bits)),
            (Self::Power, _) => f32::from_bits(u32::from(bits - 1) << 23),
        }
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
    /// The kind of each term's scale.
    pub scale: Scale,
    /// One for each value.
    pub codes: Field,
    /// One for each term of each group.
    pub factors: Option<Field>,
}

/// A block taken apart. Each array is used as far as the [`Scheme`] says.
#[derive(Clone, Debug)]
pub struct Parts {
    /// The bits of a [`Scale`] for each term.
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

    /// The size of a block.
    pub const fn bytes(self) -> usize {
        let codes = self.len * self.codes.bits as usize;
        let factors = self.factor_count() * self.factor_bits() as usize;
        self.scale.bytes() * self.terms + (codes + factors) / 8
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
            *term = self.scale.value(parts.scales[index]) * self.factors.map_or(1.0, factor);
        }
        terms
    }
}
