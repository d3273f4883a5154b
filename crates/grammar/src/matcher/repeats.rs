//! Reads the JSON inside an array whose items must differ, and tells when one repeats.
//!
//! Equal objects can have their keys in any order, and equal numbers many spellings, so a set of
//! texts won't do. Each item gets a hash of its meaning instead. Equal items have equal hashes, so
//! a collision could only refuse an item, never let a repeat through.
//!
//! A repeat shows only at its end, which is too late for a mask. So every key and scalar is noted
//! too. Once an item holds one that is *new*, it differs from those before however it goes on.

use std::sync::Arc;

use tokenrail_parts::Calling;

use crate::ir::Seen;
use crate::notation::{Notation, Reader};

/// A string is noted in pieces of this many bytes, so that no step's cost grows with its length.
const PIECE: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Repeats {
    /// `None` outside such arrays.
    level: Option<Arc<Level>>,
    /// Turns another notation into JSON.
    reader: Option<Reader>,
    scalar: Scalar,
    /// The hash of the open string's whole pieces, and the rest of the open scalar.
    hash: u64,
    text: Vec<u8>,
    noted: Seen,
    /// The noted pieces that start as the open one does.
    alike: Seen,
    /// How often the text has been found to be new.
    news: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Scalar {
    #[default]
    None,
    /// A number, `true`, `false` or `null`.
    Word,
    String,
    Backslash,
    /// The value of so many hex digits, which go on through both halves of a surrogate pair.
    Hex(u32, u8),
}

/// An open array or object.
#[derive(Clone, Default)]
struct Level {
    outer: Option<Arc<Level>>,
    is_object: bool,
    /// The hash of the nearest key, which tells a scalar here from its like elsewhere.
    key: u64,
    awaits_key: bool,
    /// Of the finished items or members, and of the last value if no comma has followed it.
    hash: u64,
    value: Option<u64>,
    items: Seen,
    /// How much news it takes for every open item to be sure to differ.
    needs: u64,
}

impl Drop for Level {
    fn drop(&mut self) {
        while let Some(mut outer) = self.outer.take().and_then(Arc::into_inner) {
            self.outer = outer.outer.take();
        }
    }
}

fn mix(hash: u64, more: u64) -> u64 {
    let product = (hash.rotate_left(29) ^ more).wrapping_add(1);
    let product = product.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

impl Repeats {
    /// Whether no open item can turn out to be a repeat.
    pub fn is_safe(&self) -> bool {
        (self.level.as_ref()).is_none_or(|level| level.needs <= self.news)
    }

    pub fn is_in_string(&self) -> bool {
        !matches!(self.scalar, Scalar::None | Scalar::Word)
    }

    /// A quick test of whether the text is safe after `bytes`. It may miss that it is.
    pub fn is_surely_safe_after(&self, bytes: &[u8]) -> bool {
        let is_plain = |byte: &&u8| !b"\"'\\<:".contains(byte);
        let mut plain = bytes
            .iter()
            .take_while(is_plain)
            .take(PIECE.saturating_sub(self.text.len()));
        let mut alike = self.alike.clone();
        let mut is_new = || {
            self.scalar == Scalar::String
                && self.reader.as_ref().is_none_or(Reader::holds_nothing)
                && plain.any(|&byte| {
                    alike = alike.after(byte);
                    alike.is_empty()
                })
        };
        !bytes.contains(&b',') && (self.is_safe() || is_new())
    }

    /// Takes a byte that the parser has taken. If that read it as punctuation of an array whose
    /// items must differ, `distinct` is the array's notation. Says whether it ends a repeat there.
    pub fn push(&mut self, byte: u8, distinct: Option<Notation>, part: Option<Calling>) -> bool {
        if self.level.is_none() {
            if byte != b'[' || distinct.is_none() {
                return false;
            }
            self.reader = distinct
                .zip(part)
                .and_then(|(it, part)| Reader::of_array(it, part));
        }
        let Some(reader) = &mut self.reader else {
            return self.push_json(byte, distinct.is_some());
        };
        let mut json = Vec::new();
        reader.push(byte, &mut json);
        let repeats = json
            .iter()
            .map(|&byte| self.push_json(byte, distinct.is_some()));
        repeats.fold(false, |any, repeats| any | repeats)
    }

    fn push_json(&mut self, byte: u8, is_distinct: bool) -> bool {
        match (self.scalar, byte) {
            (Scalar::None, _) => return self.push_between(byte, is_distinct),
            (Scalar::Word, b',' | b']' | b'}' | ..=b' ') => {
                let number = str::from_utf8(&self.text)
                    .ok()
                    .and_then(|text| text.parse().ok());
                // Adding zero makes the two zeros one.
                let value = number.map_or(self.text[0].into(), |n: f64| (n + 0.0).to_bits() ^ !0);
                self.start_piece(1);
                value
                    .to_le_bytes()
                    .into_iter()
                    .for_each(|byte| self.add(byte));
                self.end_scalar();
                return self.push_between(byte, is_distinct);
            }
            (Scalar::Word, _) => self.text.push(byte),
            (Scalar::String, b'"') => self.end_scalar(),
            (Scalar::String, b'\\') => self.scalar = Scalar::Backslash,
            (Scalar::String, _) => self.add(byte),
            (Scalar::Backslash, b'u') => self.scalar = Scalar::Hex(0, 0),
            (Scalar::Backslash, _) => {
                let letter = b"bfnrt".iter().position(|&letter| letter == byte);
                self.scalar = Scalar::String;
                self.add(letter.map_or(byte, |index| b"\x08\x0c\n\r\t"[index]));
            }
            (Scalar::Hex(value, digits), _) => {
                if let Some(digit) = char::from(byte).to_digit(16) {
                    self.push_hex(value << 4 | digit, digits + 1);
                }
            }
        }
        false
    }

    fn push_hex(&mut self, value: u32, digits: u8) {
        let character = match digits {
            4 => char::from_u32(value),
            8 => char::from_u32(0x1_0000 + (value >> 6 & 0xf_fc00 | value & 0x3ff)),
            _ => None,
        };
        self.scalar = character.map_or(Scalar::Hex(value, digits), |_| Scalar::String);
        if let Some(character) = character {
            (character.encode_utf8(&mut [0; 4]).bytes()).for_each(|byte| self.add(byte));
        }
    }

    fn push_between(&mut self, byte: u8, is_distinct: bool) -> bool {
        match byte {
            b':' | ..=b' ' => {}
            b'"' => {
                self.scalar = Scalar::String;
                self.start_piece(2);
            }
            b'[' | b'{' => {
                let outer = self.level.take();
                let mut level = Level::default();
                (level.key, level.needs) = outer.as_ref().map_or((0, 0), |it| (it.key, it.needs));
                (level.is_object, level.awaits_key) = (byte == b'{', byte == b'{');
                (level.outer, level.hash) = (outer, byte.into());
                self.level = Some(Arc::new(level));
            }
            b',' | b']' | b'}' => return self.end_entry(byte == b',', is_distinct),
            _ => (self.scalar, self.text) = (Scalar::Word, vec![byte]),
        }
        false
    }

    /// Ends an item or a member, and its level unless it `goes_on`.
    fn end_entry(&mut self, goes_on: bool, is_distinct: bool) -> bool {
        let Some(level) = self.level.as_mut().map(Arc::make_mut) else {
            return false;
        };
        let mut repeats = false;
        if let Some(value) = level.value.take() {
            level.hash = match level.is_object {
                true => level.hash.wrapping_add(mix(mix(level.key, 0), value)),
                false => mix(level.hash, value),
            };
            repeats = is_distinct && level.items.contains(&value.to_le_bytes());
            if is_distinct && goes_on && !repeats {
                level.items.insert(&value.to_le_bytes());
            }
        }
        level.awaits_key = level.is_object;
        level.needs = match is_distinct && !repeats {
            true => self.news + 1,
            false => level.outer.as_ref().map_or(0, |outer| outer.needs),
        };
        if !goes_on {
            let hash = mix(level.hash, 0);
            self.level = level.outer.take();
            match &mut self.level {
                Some(outer) => Arc::make_mut(outer).value = Some(hash),
                None => *self = Self::default(),
            }
        }
        repeats
    }

    /// What the open piece is noted under: the text before it, and the key whose value it is.
    fn label(&self) -> [u8; 4] {
        let level = self.level.as_ref().filter(|level| !level.awaits_key);
        (mix(self.hash, level.map_or(0, |level| level.key)) as u32).to_le_bytes()
    }

    fn start_piece(&mut self, hash: u64) {
        self.hash = hash;
        self.text.clear();
        let label = self.label().into_iter();
        self.alike = label.fold(self.noted.clone(), |alike, byte| alike.after(byte));
    }

    fn add(&mut self, byte: u8) {
        self.text.push(byte);
        self.alike = self.alike.after(byte);
        self.news += u64::from(self.alike.is_empty());
        if self.text.len() == PIECE {
            let hash = self.end_piece();
            self.start_piece(hash);
        }
    }

    /// Gives the hash of the scalar so far.
    fn end_piece(&mut self) -> u64 {
        if !std::mem::take(&mut self.alike).has_empty_text() {
            self.news += 1;
            self.noted.insert(&[&self.label()[..], &self.text].concat());
        }
        (self.text.iter()).fold(mix(self.hash, 0), |hash, &byte| mix(hash, byte.into()))
    }

    fn end_scalar(&mut self) {
        let hash = self.end_piece();
        self.scalar = Scalar::None;
        if let Some(level) = self.level.as_mut().map(Arc::make_mut) {
            match std::mem::take(&mut level.awaits_key) {
                true => level.key = hash,
                false => level.value = Some(hash),
            }
        }
    }
}
