//! Keeps text from outside, such as a message or a tool's description, from passing for the
//! structure that a chat template writes round it.
//!
//! | structure that is | in outside text |
//! | --- | --- |
//! | a token, such as `<\|im_end\|>` or Qwen3's `<think>` | keeps its characters, which are tokenised as plain text |
//! | only characters, such as SmolLM2's `<tool_response>` | has its first symbol escaped: `&lt;tool_response>` |
//!
//! Searching the text is not enough: a template trims, cuts and joins it, so `<|im_` and `end|>` may
//! meet only in the output. Instead every character that could open structure (`<`, `|`, `[`) is
//! replaced by a stand-in before rendering. No cutting or joining can then make structure from it,
//! and the stand-ins' places in the output show what came from outside.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt::Write;

use tokenrail_error::Result;

use crate::{Prompt, Tokenizer};

/// A character's stand-in is its UTF-16, moved to this plane for private use. The plane's own
/// characters get stand-ins too, so there is none to forge.
const STAND_INS: u32 = 0x10_0000;

const MAX_TAG_BYTES: usize = 40;

/// A longer prompt is counted before it is rendered again.
const LONG_PROMPT_BYTES: usize = 1 << 20;

/// The structure of one kind of prompt.
pub struct Guard<'a> {
    tokenizer: &'a Tokenizer,
    /// The structure that is no control token.
    markers: Vec<Marker<'a>>,
    /// What could open any structure.
    symbols: BTreeSet<char>,
    /// Control tokens with no symbol to replace. They are disguised where they appear whole.
    bare_words: Vec<&'a str>,
}

struct Marker<'a> {
    text: &'a str,
    /// Where its first symbol is.
    symbol: usize,
    /// The added token that it is, if any.
    token: Option<u32>,
}

/// Prepares outside text for one rendering.
pub struct Disguise<'a> {
    guard: &'a Guard<'a>,
    /// Whether every symbol is replaced, or only those of whole markers.
    thorough: bool,
    missed_a_symbol: Cell<bool>,
}

impl<'a> Guard<'a> {
    /// Control tokens are always structure. So are the tags, such as `<think>`, `<function=` or
    /// `[INST]`, in `written`; those in `mentioned` that are tokens; and `labels`, such as
    /// `\nUser:`.
    pub fn new(
        tokenizer: &'a Tokenizer,
        written: &[&'a str],
        mentioned: &[&'a str],
        labels: &[&'a str],
    ) -> Self {
        let mut texts = labels.to_vec();
        for (sources, is_written) in [(written, true), (mentioned, false)] {
            for source in sources {
                for (at, _) in source.match_indices(['<', '[']) {
                    let counts = |tag: &&str| is_written || tokenizer.whole_token(tag).is_some();
                    let tag = tag(&source[at..]).filter(|tag| !texts.contains(tag));
                    texts.extend(tag.filter(counts));
                }
            }
        }
        let (mut symbols, mut bare_words) = (BTreeSet::new(), Vec::new());
        for control in tokenizer.control_spellings() {
            // Two, in case the template writes the first: `'<' + name + '>'`.
            symbols.extend(control.chars().filter(|&each| is_symbol(each)).take(2));
            if !control.contains(is_symbol) {
                bare_words.push(control);
            }
            texts.retain(|text| !text.contains(control) && !control.contains(text));
        }
        let mut markers = Vec::new();
        for text in texts {
            if let Some(symbol) = text.find(is_symbol) {
                symbols.extend(text[symbol..].chars().next());
                let token = tokenizer.whole_token(text);
                markers.push(Marker {
                    text,
                    symbol,
                    token,
                });
            }
        }
        Self {
            tokenizer,
            markers,
            symbols,
            bare_words,
        }
    }

    /// The prompt that `write` makes, once or twice, from outside text that it has disguised. One
    /// that is far over `most_tokens` may be refused.
    pub fn protect(
        &self,
        most_tokens: usize,
        write: &dyn Fn(&Disguise) -> Result<String>,
    ) -> Result<Prompt> {
        let mut disguise = Disguise {
            guard: self,
            thorough: false,
            missed_a_symbol: Cell::new(false),
        };
        let first = match write(&disguise) {
            // A template may refuse text that spells its own control tokens, as gpt-oss's does.
            Err(_) if disguise.missed_a_symbol.get() => {
                disguise.thorough = true;
                return Ok(self.restore(&write(&disguise)?));
            }
            first => self.restore(&first?),
        };
        if !disguise.missed_a_symbol.get() {
            return Ok(first);
        }
        if first.text.len() > LONG_PROMPT_BYTES && most_tokens < usize::MAX {
            self.tokenizer.encode_prompt(&first, most_tokens)?;
        }
        disguise.thorough = true;
        let second = self.restore(&write(&disguise)?);
        // A template that looks at symbols may write other text the second time. The first is the
        // right text, and is safe unless it has other structure.
        let first_is_safe =
            first.text != second.text && self.structure(&first) == self.structure(&second);
        Ok(if first_is_safe { first } else { second })
    }

    /// Puts the original characters back into a rendering, and keeps them from being structure.
    fn restore(&self, rendered: &str) -> Prompt {
        let (mut text, mut outside) = (String::with_capacity(rendered.len()), Vec::new());
        let mut characters = rendered.chars();
        while let Some(character) = characters.next() {
            let Some(unit) = stood_for(character) else {
                text.push(character);
                continue;
            };
            let next = characters.clone().next().and_then(stood_for);
            let original = char::decode_utf16([unit, next.unwrap_or_default()]).next();
            let original = original.and_then(|decoded| decoded.ok());
            if original.is_some_and(|original| original.len_utf16() == 2) {
                characters.next();
            }
            outside.push(text.len());
            text.push(original.unwrap_or(char::REPLACEMENT_CHARACTER));
        }

        let mut prompt = Prompt::trusted(String::with_capacity(text.len()));
        prompt.reserved = self.markers.iter().filter_map(|it| it.token).collect();
        let mut copied = 0;
        for at in outside {
            prompt.text.push_str(&text[copied..at]);
            copied = at;
            let marker = self.marker_at(&text, at);
            // With a control character in it, a token's spelling is plain text anyway.
            if marker.is_none_or(|marker| marker.token.is_some()) {
                prompt.plain.push(prompt.text.len());
            } else if let Some(symbol) = text[at..].chars().next() {
                copied += symbol.len_utf8();
                _ = match symbol {
                    '<' => write!(prompt.text, "&lt;"),
                    _ => write!(prompt.text, "&#{};", u32::from(symbol)),
                };
            }
        }
        prompt.text.push_str(&text[copied..]);
        prompt
    }

    /// The marker whose first symbol is at `at`. Control characters in it don't count, since a
    /// vocabulary may have no token for them, and then the model sees the marker whole.
    fn marker_at(&self, text: &str, at: usize) -> Option<&Marker<'a>> {
        let is_seen = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
        let (before, after) = text.as_bytes().split_at(at);
        self.markers.iter().find(|marker| {
            let (head, tail) = marker.text.as_bytes().split_at(marker.symbol);
            let mut ahead = after.iter().copied().filter(is_seen);
            let mut behind = before.iter().copied().rev().filter(is_seen);
            tail.iter().all(|&byte| ahead.next() == Some(byte))
                && head.iter().rev().all(|&byte| behind.next() == Some(byte))
        })
    }

    /// The tokens that are a prompt's structure, and how many of its markers are characters.
    fn structure(&self, prompt: &Prompt) -> (Vec<u32>, usize) {
        let symbols = prompt.text.match_indices(is_symbol);
        let markers = symbols.filter_map(|(at, _)| self.marker_at(&prompt.text, at));
        let spelled = markers.filter(|marker| marker.token.is_none()).count();
        (self.tokenizer.structure_tokens(prompt), spelled)
    }
}

impl Disguise<'_> {
    /// A character that no disguised text holds, with which to find a place in a rendering.
    pub const BOOKMARK: char = char::MAX;

    /// What to give a template in place of `text`. The markers that `own` holds stay structure in
    /// it, as those of a model's reasoning do in its past reply.
    pub fn text(&self, text: &str, own: &str) -> String {
        let guard = self.guard;
        let mut disguised = String::with_capacity(text.len());
        let mut kept_until = 0;
        for (at, character) in text.char_indices() {
            let rest = &text[at..];
            let is_risky = guard.symbols.contains(&character)
                || guard.bare_words.iter().any(|word| rest.starts_with(word));
            let mut replaced = stood_for(character).is_some();
            if is_risky && at >= kept_until {
                match guard.marker_at(text, at).map(|marker| marker.text) {
                    Some(marker) if own.contains(marker) && rest.starts_with(marker) => {
                        kept_until = at + marker.len();
                    }
                    None if !self.thorough => self.missed_a_symbol.set(true),
                    _ => replaced = true,
                }
            }
            if replaced {
                let stand_in = |unit: &u16| char::from_u32(STAND_INS + u32::from(*unit));
                let mut units = [0; 2];
                disguised.extend(
                    character
                        .encode_utf16(&mut units)
                        .iter()
                        .filter_map(stand_in),
                );
            } else {
                disguised.push(character);
            }
        }
        disguised
    }
}

/// The unit of UTF-16 that a character stands in for, if it is a stand-in.
pub(crate) fn stood_for(character: char) -> Option<u16> {
    Some(u32::from(character).checked_sub(STAND_INS)? as u16)
}

/// Leaves out what keys, roles and flags like `/no_think` are made of, and what JSON escapes.
fn is_symbol(character: char) -> bool {
    !(character.is_ascii_alphanumeric()
        || character.is_whitespace()
        || matches!(character, '_' | '-' | '/' | '\'' | '"' | '\\' | '\u{ffff}'))
}

/// The tag, such as `</think>`, `<function=` or `[INST]`, that `text` starts with.
fn tag(text: &str) -> Option<&str> {
    let in_name =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"_/|:\"".contains(byte) || *byte > 127;
    let (open, rest) = text.as_bytes().split_first()?;
    let name = rest.iter().copied().take(MAX_TAG_BYTES);
    let length = name.take_while(in_name).count();
    match (open, length, rest.get(length)?) {
        (b'<', 1.., b'>' | b'=') | (b'[', 3.., b']') => text.get(..length + 2),
        _ => None,
    }
}
