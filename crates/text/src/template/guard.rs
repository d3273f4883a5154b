//! Tells a template's own control tokens from those that a message spells.
//!
//! Searching messages for control tokens is not enough: a template trims, cuts and joins them, so
//! `<|im_` and `end|>` may meet only in the output. Instead the conversation is rendered a second
//! time with every character that opens a control token (`<`, `|`, `[`) replaced, in untrusted
//! values, by a stand-in. No cutting or joining can then make a control token from them, and the
//! stand-ins' places in the output are the places that must stay plain text.
//!
//! Stand-ins are chosen for each rendering among the characters that it doesn't contain, so there
//! is no marker to forge.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};
use tokenrail_error::{Code, Result};

use crate::{Prompt, Tokenizer};

/// Rare ideographs come first: they are printable and have no case, so filters leave them alone.
const FIRST_STAND_IN: char = '\u{20000}';

const MAX_TAG_BYTES: usize = 40;

pub(super) struct Guard<'a> {
    stand_ins: BTreeMap<char, char>,
    originals: BTreeMap<char, char>,
    /// Control tokens with no symbol to replace. They are disguised where they appear whole.
    bare_words: Vec<&'a str>,
    /// Tags such as `</think>` that the template may look for and that are no control token.
    tags: BTreeSet<&'a str>,
    symbols: BTreeSet<char>,
}

impl<'a> Guard<'a> {
    /// `None` if the untrusted values hold nothing to guard against.
    pub fn new(
        source: &'a str,
        rendered: &str,
        untrusted: &Map<String, Value>,
        tokenizer: &'a Tokenizer,
    ) -> Result<Option<Self>> {
        let (mut symbols, mut bare_words) = (BTreeSet::new(), Vec::new());
        for spelling in tokenizer.control_spellings() {
            // Two, in case the template writes the first: `'<' + name + '>'`.
            symbols.extend(spelling.chars().filter(|&each| is_symbol(each)).take(2));
            if !spelling.contains(is_symbol) {
                bare_words.push(spelling);
            }
        }
        let strings = strings(untrusted);
        let is_risky = |text: &&str| {
            text.contains(|each| symbols.contains(&each))
                || bare_words.iter().any(|word| text.contains(word))
        };
        if !strings.iter().any(is_risky) {
            return Ok(None);
        }

        let characters = strings
            .into_iter()
            .chain([source, rendered])
            .flat_map(str::chars);
        let taken: BTreeSet<char> = characters.filter(|&each| each >= FIRST_STAND_IN).collect();
        let mut free = (FIRST_STAND_IN..=char::MAX).filter(|each| !taken.contains(each));
        let initials = bare_words.iter().filter_map(|word| word.chars().next());
        let mut stand_ins = BTreeMap::new();
        for original in symbols.iter().copied().chain(initials) {
            let stand_in = free.next().ok_or_else(|| {
                Code::InvalidRequest
                    .error("the conversation uses nearly every Unicode code point; shorten it")
            })?;
            stand_ins.insert(original, stand_in);
        }

        let tags = source
            .match_indices('<')
            .filter_map(|(at, _)| tag(&source[at..]));
        let mut tags: BTreeSet<&str> = tags.collect();
        for control in tokenizer.control_spellings() {
            tags.retain(|tag| !tag.contains(control) && !control.contains(tag));
        }
        Ok(Some(Self {
            originals: stand_ins.iter().map(|(&from, &to)| (to, from)).collect(),
            stand_ins,
            bare_words,
            tags,
            symbols,
        }))
    }

    pub fn stand_ins(&self) -> String {
        self.originals.keys().collect()
    }

    pub fn disguise(&self, text: &str) -> String {
        let mut disguised = String::with_capacity(text.len());
        let mut kept_until = 0;
        for (offset, character) in text.char_indices() {
            let rest = &text[offset..];
            if let Some(tag) = tag(rest).filter(|tag| self.tags.contains(tag)) {
                kept_until = offset + tag.len();
            }
            let stand_in = self.stand_ins.get(&character).filter(|_| {
                offset >= kept_until
                    && (self.symbols.contains(&character)
                        || self.bare_words.iter().any(|word| rest.starts_with(word)))
            });
            disguised.push(*stand_in.unwrap_or(&character));
        }
        disguised
    }

    /// Puts the original characters back into a rendering, and notes where.
    pub fn restore(&self, rendered: &str) -> Prompt {
        let (mut text, mut plain) = (String::with_capacity(rendered.len()), Vec::new());
        for character in rendered.chars() {
            let original = self.originals.get(&character);
            plain.extend(original.map(|_| text.len()));
            text.push(*original.unwrap_or(&character));
        }
        Prompt { text, plain }
    }
}

/// Leaves out what keys, roles and flags like `/no_think` are made of, and what JSON escapes.
fn is_symbol(character: char) -> bool {
    !(character.is_ascii_alphanumeric()
        || character.is_whitespace()
        || "_-/'\"\\".contains(character))
}

/// The tag, such as `<think>` or `</tool_response>`, that `text` starts with.
fn tag(text: &str) -> Option<&str> {
    let name = text.strip_prefix('<')?.bytes().take(MAX_TAG_BYTES);
    let length = name.take_while(|&byte| byte.is_ascii_alphanumeric() || b"_/".contains(&byte));
    let length = length.count();
    text.get(..length + 2)
        .filter(|tag| length > 0 && tag.ends_with('>'))
}

/// Every string inside the variables, keys included.
fn strings(variables: &Map<String, Value>) -> Vec<&str> {
    let mut strings = Vec::new();
    let mut waiting: Vec<&Value> = variables.values().collect();
    while let Some(value) = waiting.pop() {
        match value {
            Value::String(text) => strings.push(text.as_str()),
            Value::Array(items) => waiting.extend(items),
            Value::Object(map) => {
                strings.extend(map.keys().map(String::as_str));
                waiting.extend(map.values());
            }
            _ => {}
        }
    }
    strings
}
