//! Finds the tokens that are matched whole, before any merging.

use std::ops::Range;

use serde::Deserialize;
use tokenrail_error::Result;

use super::description::{invalid, quoted};
use super::spellings::Spellings;
use crate::Prompt;

/// Bounds how far a search can look past the match that it reports.
const MAX_ADDED_BYTES: usize = 1024;

/// The field names are tokenizer.json's.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct AddedToken {
    pub id: u32,
    #[serde(default, rename = "special")]
    pub control: bool,
    /// Looked for after normalisation.
    #[serde(default)]
    pub normalized: bool,
    /// Not matched inside a word.
    #[serde(default)]
    pub single_word: bool,
    /// Swallows the white space before it.
    #[serde(default)]
    pub lstrip: bool,
    /// Swallows the white space after it.
    #[serde(default)]
    pub rstrip: bool,
}

pub(super) enum Piece<'a> {
    Token(AddedToken),
    Text { text: &'a str, first: bool },
}

/// Where the spelling of a token that is structure is just text.
#[derive(Clone, Copy)]
pub(super) enum Plain<'a> {
    Nowhere,
    Everywhere,
    /// Where it covers a character that came from outside.
    In(&'a Prompt),
}

impl<'a> Plain<'a> {
    /// The added tokens that are structure, beside the control tokens.
    pub fn reserved(self) -> &'a [u32] {
        match self {
            Self::In(prompt) => &prompt.reserved,
            _ => &[],
        }
    }

    pub fn is_structure(self, token: AddedToken) -> bool {
        token.control || self.reserved().contains(&token.id)
    }

    fn touches(self, range: Range<usize>) -> bool {
        let Self::In(Prompt { plain, .. }) = self else {
            return matches!(self, Self::Everywhere);
        };
        let next = plain.get(plain.partition_point(|&offset| offset < range.start));
        next.is_some_and(|&offset| offset < range.end)
    }
}

pub(super) struct AddedTokens {
    tokens: Vec<AddedToken>,
    spellings: Spellings,
}

impl AddedTokens {
    pub fn new(mut spelled: Vec<(String, AddedToken)>) -> Result<Self> {
        spelled.retain(|(text, _)| !text.is_empty());
        let (texts, tokens): (Vec<_>, Vec<_>) = spelled.into_iter().unzip();
        if let Some(long) = texts.iter().find(|text| text.len() > MAX_ADDED_BYTES) {
            return Err(invalid(format!(
                "the added token {} is over {MAX_ADDED_BYTES} bytes long",
                quoted(long)
            )));
        }
        let spellings = Spellings::new(texts);
        Ok(Self { tokens, spellings })
    }

    pub fn control_ids(&self) -> impl Iterator<Item = u32> {
        let controls = self.tokens.iter().filter(|token| token.control);
        controls.map(|token| token.id)
    }

    /// The token with just this spelling.
    pub fn spelled(&self, text: &str) -> Option<u32> {
        let (found, index) = self.spellings.find(text, 0)?;
        (found.len() == text.len()).then(|| self.tokens[index].id)
    }

    /// Cuts `text` at its added tokens.
    pub fn cut(
        &self,
        text: &str,
        plain: Plain,
        emit: &mut dyn FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let stretch = |range: Range<usize>| {
            (!range.is_empty()).then(|| Piece::Text {
                first: range.start == 0,
                text: &text[range],
            })
        };
        let (mut taken, mut searched) = (0, 0);
        while let Some((found, index)) = self.spellings.find(text, searched) {
            let token = self.tokens[index];
            let Range { mut start, mut end } = found;
            if plain.is_structure(token) && plain.touches(start..end) {
                searched = start + 1;
                continue;
            }
            searched = end;
            let in_word = || {
                text[..start].ends_with(regex_syntax::is_word_character)
                    || text[end..].starts_with(regex_syntax::is_word_character)
            };
            if token.single_word && in_word() {
                continue;
            }
            if token.lstrip {
                start = taken + text[taken..start].trim_end().len();
            }
            if token.rstrip {
                end = text.len() - text[end..].trim_start().len();
            }
            stretch(taken..start).map_or(Ok(()), &mut *emit)?;
            emit(Piece::Token(token))?;
            (taken, searched) = (end, end);
        }
        stretch(taken..text.len()).map_or(Ok(()), emit)
    }
}
