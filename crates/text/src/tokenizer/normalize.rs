//! Rewrites text into the form that the vocabulary was trained on.

use std::borrow::Cow;

use tokenrail_error::{Error, Result};
use tokenrail_parts::{NORMAL_FORMS, UNIGRAM};
use unicode_normalization_alignments::UnicodeNormalization;

use super::character_map::CharacterMap;
use super::description::{METASPACE, invalid};
use super::unicode::{ACCENTS, INVISIBLE, is_ideograph};

/// Unicode's compatibility forms make text at most 11 times longer.
const MAX_GROWTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Rewrite {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
    Lowercase,
    /// Drops invisible characters, and makes all white space plain spaces.
    Clean,
    /// Puts a space on each side of a CJK character.
    SpaceIdeographs,
    /// Drops the accents that stand as characters of their own.
    DropAccents,
    Strip {
        left: bool,
        right: bool,
    },
    Prepend(String),
    Replace {
        from: String,
        to: String,
    },
    Map(CharacterMap),
    /// Puts this in place of each run of two or more spaces.
    Squeeze(char),
}

#[derive(Default, PartialEq, Eq)]
pub(super) struct Normalizer(pub Vec<Rewrite>);

impl Normalizer {
    /// SentencePiece's: spaces become [`METASPACE`], and one may go in front.
    pub fn sentence_piece(space_prefix: bool) -> Self {
        let prefix = space_prefix.then(|| Rewrite::Prepend(METASPACE.into()));
        let spaces = Rewrite::Replace {
            from: " ".into(),
            to: METASPACE.into(),
        };
        Self(prefix.into_iter().chain([spaces]).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        let limit = text.len().saturating_mul(MAX_GROWTH);
        let mut text = Cow::Borrowed(text);
        for rewrite in &self.0 {
            if text.len().saturating_add(rewrite.inserted_bytes(&text)) > limit {
                return Err(too_much_growth());
            }
            text = Cow::Owned(rewrite.apply(&text, limit)?);
        }
        Ok(text)
    }
}

impl Rewrite {
    pub fn is_normal_form(&self) -> bool {
        matches!(self, Self::Nfc | Self::Nfd | Self::Nfkc | Self::Nfkd)
    }

    fn inserted_bytes(&self, text: &str) -> usize {
        match self {
            Self::Prepend(prefix) => prefix.len(),
            Self::Replace { from, to } => text.matches(from).count().saturating_mul(to.len()),
            _ => 0,
        }
    }

    fn apply(&self, text: &str, limit: usize) -> Result<String> {
        let plain = |form: &mut dyn Iterator<Item = (char, isize)>| {
            Ok(form.map(|(character, _)| character).collect())
        };
        Ok(match self {
            _ if self.is_normal_form() && text.is_ascii() => text.to_owned(),
            Self::Nfc => NORMAL_FORMS.call(|| plain(&mut text.nfc()))?,
            Self::Nfd => NORMAL_FORMS.call(|| plain(&mut text.nfd()))?,
            Self::Nfkc => NORMAL_FORMS.call(|| plain(&mut text.nfkc()))?,
            Self::Nfkd => NORMAL_FORMS.call(|| plain(&mut text.nfkd()))?,
            Self::Lowercase => text.chars().flat_map(char::to_lowercase).collect(),
            Self::Clean => (text.chars().filter(|&each| !INVISIBLE.contains(each)))
                .map(|each| if each.is_whitespace() { ' ' } else { each })
                .collect(),
            Self::SpaceIdeographs => {
                let mut spaced = String::with_capacity(text.len());
                for each in text.chars() {
                    match is_ideograph(each) {
                        true => spaced.extend([' ', each, ' ']),
                        false => spaced.push(each),
                    }
                }
                spaced
            }
            Self::DropAccents => text.replace(|each| ACCENTS.contains(each), ""),
            Self::Strip { left, right } => {
                let text = if *left { text.trim_start() } else { text };
                if *right { text.trim_end() } else { text }.to_owned()
            }
            Self::Prepend(_) if text.is_empty() => String::new(),
            Self::Prepend(prefix) => format!("{prefix}{text}"),
            Self::Replace { from, to } => text.replace(from, to),
            Self::Map(map) => UNIGRAM.call(|| map.apply(text, limit))?,
            Self::Squeeze(to) => UNIGRAM.call(|| Ok(squeeze(text, *to)))?,
        })
    }
}

fn squeeze(mut text: &str, to: char) -> String {
    let mut squeezed = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once("  ") {
        squeezed.push_str(before);
        squeezed.push(to);
        text = after.trim_start_matches(' ');
    }
    squeezed + text
}

pub(super) fn too_much_growth() -> Error {
    invalid(format!(
        "the normalizer makes text over {MAX_GROWTH} times longer"
    ))
}
