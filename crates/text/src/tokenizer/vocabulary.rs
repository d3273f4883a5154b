//! Each token's spelling and bytes, packed to keep a large vocabulary small.

use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_order::Order;

use super::description::{Alphabet, Kind, METASPACE, Token, invalid, quoted};
use super::wordpiece::CONTINUATION;

/// GPT-2's character for each byte: itself if it is visible in Latin-1, else the next from U+0100.
pub(super) const BYTE_CHARACTERS: [char; 256] = {
    let mut characters = ['\0'; 256];
    let (mut byte, mut spare) = (0, 0x100);
    while byte < 256 {
        let visible = matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff);
        if let Some(character) = char::from_u32(if visible { byte } else { spare }) {
            characters[byte as usize] = character;
        }
        spare += !visible as u32;
        byte += 1;
    }
    characters
};

/// The inverse of [`BYTE_CHARACTERS`], indexed by code point.
const CHARACTER_BYTES: [Option<u8>; 0x144] = {
    let mut bytes = [None; 0x144];
    let mut byte = 0;
    while byte < 256 {
        bytes[BYTE_CHARACTERS[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};

#[derive(Default)]
pub(super) struct Vocabulary {
    spellings: String,
    spelling_ends: Vec<usize>,
    bytes: Vec<u8>,
    byte_ends: Vec<usize>,
    /// The ids that are in use, in the order of their spellings.
    sorted: Vec<u32>,
    longest: usize,
}

impl Vocabulary {
    pub fn new(tokens: &[Token], alphabet: Alphabet) -> Result<Self> {
        let mut this = Self::default();
        for (id, token) in (0..).zip(tokens) {
            this.spellings.push_str(&token.text);
            this.longest = this.longest.max(token.text.len());
            this.spelling_ends.push(this.spellings.len());
            append_bytes(token, alphabet, &mut this.bytes)
                .map_err(|error| error.at(format_args!("token {id}")))?;
            this.byte_ends.push(this.bytes.len());
            if token.kind != Kind::Unused {
                this.sorted.push(id);
            }
        }
        let text = |id: u32| tokens[id as usize].text.as_str();
        this.sorted.order_by_key(|&id| text(id));
        let mut neighbours = this.sorted.array_windows();
        match neighbours.find(|&&[a, b]| text(a) == text(b)) {
            Some(&[a, b]) => Err(invalid(format!(
                "tokens {a} and {b} are both {}",
                quoted(text(a))
            ))),
            None => Ok(this),
        }
    }

    pub fn len(&self) -> usize {
        self.spelling_ends.len()
    }

    /// The bytes in the longest spelling.
    pub fn longest(&self) -> usize {
        self.longest
    }

    pub fn spelling(&self, id: u32) -> Option<&str> {
        self.spellings.get(span(&self.spelling_ends, id)?)
    }

    pub fn bytes(&self, id: u32) -> Option<&[u8]> {
        self.bytes.get(span(&self.byte_ends, id)?)
    }

    pub fn id(&self, spelling: &str) -> Option<u32> {
        let found = (self.sorted).binary_search_by_key(&Some(spelling), |&id| self.spelling(id));
        found.ok().map(|index| self.sorted[index])
    }

    /// The length and id of each token that `text` starts with, the shortest first.
    pub fn prefixes(&self, text: &str) -> impl Iterator<Item = (usize, u32)> {
        let spelling = |id: u32| self.spelling(id).unwrap_or_default().as_bytes();
        let mut left = &self.sorted[..];
        let firsts = text.bytes().enumerate().map_while(move |(depth, byte)| {
            let next = |&id: &u32| spelling(id).get(depth).cmp(&Some(&byte));
            left = &left[left.partition_point(|id| next(id).is_lt())..];
            left = &left[..left.partition_point(|id| next(id).is_eq())];
            Some((depth + 1, *left.first()?))
        });
        firsts.filter(move |&(length, id)| spelling(id).len() == length)
    }
}

/// Where a token's entry lies, unless it is empty.
fn span(ends: &[usize], id: u32) -> Option<Range<usize>> {
    let end = *ends.get(id as usize)?;
    let start = id.checked_sub(1).map_or(0, |before| ends[before as usize]);
    (start < end).then_some(start..end)
}

fn append_bytes(token: &Token, alphabet: Alphabet, bytes: &mut Vec<u8>) -> Result<()> {
    let text = token.text.as_str();
    let byte_of = |character| CHARACTER_BYTES.get(character as usize).copied().flatten();
    match (token.kind, alphabet) {
        (Kind::Unknown | Kind::Control | Kind::Unused, _) => {}
        (Kind::Byte, _) => bytes.push(
            fallback_byte(text)
                .ok_or_else(|| invalid(format!("{} is not a byte like <0x0A>", quoted(text))))?,
        ),
        (_, Alphabet::SentencePiece) => bytes.extend(text.replace(METASPACE, " ").bytes()),
        (_, Alphabet::WordPiece) => match text.strip_prefix(CONTINUATION) {
            Some(rest) if !rest.is_empty() => bytes.extend(rest.bytes()),
            _ => bytes.extend(" ".bytes().chain(text.bytes())),
        },
        (Kind::Normal, _) if text.chars().all(|each| byte_of(each).is_some()) => {
            bytes.extend(text.chars().filter_map(byte_of));
        }
        _ => bytes.extend(text.bytes()),
    }
    Ok(())
}

/// The byte that a token such as `<0x0A>` stands for.
pub(super) fn fallback_byte(spelling: &str) -> Option<u8> {
    let digits = spelling.strip_prefix("<0x")?.strip_suffix('>')?;
    let byte = u8::from_str_radix(digits, 16).ok()?;
    (digits == format!("{byte:02X}")).then_some(byte)
}
