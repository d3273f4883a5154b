//! Tables of 32-bit numbers in a form that gzip does well on.
//!
//! Unicode's tables are sorted, so the differences between their entries are small and they recur.
//! The build packs each constant that gains by it, and a module unpacks them as it starts.
//!
//! A packed table is a list of LEB128 numbers: its address, its count of words, its stride, and its
//! words. The address is given less that of the table before, and each word less the last in its
//! column, even if that was in the table before. The lowest bit of a difference is its sign.
//! With a stride of 0 it has no words, and in place of their count a recipe for [`powers`].

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::powers;

/// The most columns that a table is tried with.
const MAX_STRIDE: usize = 4;
/// The usual bytes before a table's words.
const HEADER: usize = 4;

/// The export that a module's start function calls, with the address and length of its packed tables.
pub const UNPACK_EXPORT: &str = "tokenrail_unpack";

/// Packs constants one after another. Those that are alike should come together.
#[derive(Clone, Default)]
pub struct Packer {
    /// What it has packed.
    pub bytes: Vec<u8>,
    address: u32,
    columns: [u32; MAX_STRIDE],
}

impl Packer {
    /// Takes the constant at an address, unless packing would save less than half of it.
    pub fn add(&mut self, address: u32, constant: &[u8]) -> bool {
        let (words, []) = constant.as_chunks() else {
            return false;
        };
        if let Some(recipe) = POWERS.iter().position(|made| made == constant) {
            self.difference(address, self.address);
            self.bytes.extend([recipe as u8, 0]);
            self.address = address;
            return true;
        }
        let with_stride = |stride: usize| {
            let mut next = Self {
                bytes: Vec::new(),
                address,
                columns: self.columns,
            };
            next.difference(address, self.address);
            next.number(words.len() as u32);
            next.number(stride as u32);
            for (index, word) in words.iter().copied().map(u32::from_le_bytes).enumerate() {
                let before = std::mem::replace(&mut next.columns[index % stride], word);
                next.difference(word, before);
            }
            next
        };
        let tries = (1..=MAX_STRIDE).rev().map(with_stride);
        let best = tries.min_by_key(|next| next.bytes.len());
        let Some(best) = best.filter(|next| next.bytes.len() <= constant.len() / 2 + HEADER) else {
            return false;
        };
        self.bytes.extend(best.bytes);
        (self.address, self.columns) = (address, best.columns);
        true
    }

    fn difference(&mut self, value: u32, before: u32) {
        let difference = value.wrapping_sub(before).cast_signed();
        self.number((difference << 1 ^ difference >> 31).cast_unsigned());
    }

    fn number(&mut self, mut number: u32) {
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }
}

/// What each recipe makes.
static POWERS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let made = powers::RECIPES.map(|recipe| {
        let mut words = BTreeMap::new();
        powers::make(recipe, &mut |index, word| _ = words.insert(index, word));
        words.into_values().flat_map(u32::to_le_bytes).collect()
    });
    made.collect()
});

/// Gives `write` the address and the value of each word.
#[cfg(any(test, target_arch = "wasm32"))]
fn unpack(packed: &[u8], mut write: impl FnMut(u32, u32)) {
    let digits = packed.split_inclusive(|&byte| byte < 0x80);
    let mut numbers = digits.map(|it| {
        it.iter()
            .rfold(0, |n, &byte| n << 7 | u32::from(byte & 0x7f))
    });
    let add = |value: &mut u32, difference: u32| {
        *value = value.wrapping_add(difference >> 1 ^ (difference & 1).wrapping_neg());
        *value
    };
    let (mut address, mut columns) = (0, [0; MAX_STRIDE]);
    while let (Some(step), Some(count), Some(stride)) =
        (numbers.next(), numbers.next(), numbers.next())
    {
        add(&mut address, step);
        if stride == 0 {
            powers::make(count, &mut |index, word| write(address + 4 * index, word));
            continue;
        }
        for (index, difference) in (0..count).zip(&mut numbers) {
            let word = add(&mut columns[(index % stride) as usize], difference);
            write(address + 4 * index, word);
        }
    }
}

/// # Safety
///
/// Only a module's start function calls it, with what a [`Packer`] made of that module's own constants.
#[cfg(target_arch = "wasm32")]
#[unsafe(no_mangle)]
unsafe extern "C" fn tokenrail_unpack(packed: *const u8, len: usize) {
    // SAFETY: the module has just put those bytes there, far below what the stack has reached.
    let packed = unsafe { std::slice::from_raw_parts(packed, len) };
    unpack(packed, |address, word| {
        let place = std::ptr::with_exposed_provenance_mut::<u32>(address as usize);
        // SAFETY: the linker gave this place to a constant with this value. Either no code that
        // reads it has run, or another part has already written the same there.
        unsafe { place.write_unaligned(word) };
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn tables_come_back_whole_and_others_are_left_alone() {
        let records = (0..40).flat_map(|n| [0x41 + n, 0x0012_7790 - 4 * n, 1]);
        let extremes = [0, u32::MAX, 1 << 31, 0].into_iter().chain([7; 40]);
        let tables = [
            (0x10_0000, Vec::from_iter(records)),
            (9, extremes.collect()),
        ];
        let (mut packer, mut expected, mut found) = (Packer::default(), Vec::new(), Vec::new());
        for (address, words) in tables {
            assert!(packer.add(address, &bytes(&words)));
            assert!(!packer.add(0, b"A sentence gains nothing by differences."));
            assert!(!packer.add(0, &[0; 41]));
            expected.extend((address..).step_by(4).zip(words));
        }
        unpack(&packer.bytes, |address, word| found.push((address, word)));
        assert_eq!(found, expected);
    }

    #[test]
    fn the_powers_of_five_take_no_room_unless_a_word_differs() {
        // Of 5 to the powers -342, -1, 0 and 308.
        for (entry, halves) in [
            (0, [0xeef4_53d6_923b_d65a, 0x113f_aa29_06a1_3b3f_u64]),
            (341, [0xcccc_cccc_cccc_cccc, 0xcccc_cccc_cccc_cccd]),
            (342, [1 << 63, 0]),
            (650, [0x8e67_9c2f_5e44_ff8f, 0x570f_09ea_a7ea_7648]),
        ] {
            let expected = halves.map(u64::to_le_bytes).concat();
            assert_eq!(POWERS[0][16 * entry..][..16], expected);
        }
        assert_eq!(POWERS[5], 5_u128.pow(32).to_le_bytes()[..12]);
        for made in [&POWERS[0], &POWERS[13]] {
            let (mut packer, mut found) = (Packer::default(), vec![0; made.len() / 4]);
            assert!(packer.add(40, made) && packer.bytes.len() == 3);
            unpack(&packer.bytes, |address, word| {
                found[address as usize / 4 - 10] = word;
            });
            let mut found = bytes(&found);
            assert_eq!(&found, made);
            found[1000] ^= 1;
            assert!(!packer.add(40, &found));
        }
    }
}
