//! Pre-tokenization: cuts text into the words inside which merging happens.

use std::ops::Range;

use serde::Deserialize;
use tokenrail_error::Result;

use super::description::METASPACE;
use super::pattern::Pattern;
use super::vocabulary::BYTE_CHARACTERS;

/// What becomes of a pattern's matches. The names are tokenizer.json's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(super) enum Behavior {
    Isolated,
    Removed,
    MergedWithPrevious,
    MergedWithNext,
    Contiguous,
}

/// Which pieces get a [`METASPACE`] in front if they lack one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Prefix {
    Always,
    First,
    Never,
}

/// One step, which works on each piece that the step before it made.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step<P = String> {
    Split {
        pattern: P,
        behavior: Behavior,
        /// Swaps the matches and the stretches between them.
        invert: bool,
    },
    /// Puts a space in front if there is none.
    LeadingSpace,
    /// Spells each byte as a character.
    ByteLevel,
    /// Spells spaces as SentencePiece does.
    Metaspace(Prefix),
}

impl Step {
    pub fn split(pattern: &str, behavior: Behavior) -> Self {
        Self::Split {
            pattern: pattern.to_owned(),
            behavior,
            invert: false,
        }
    }

    pub fn at_white_space() -> Self {
        Self::split(r"\s+", Behavior::Removed)
    }
}

type Emit<'a> = &'a mut dyn FnMut(&str) -> Result<()>;

pub(super) struct WordCutter(Vec<Step<Box<Pattern>>>);

impl WordCutter {
    pub fn new(steps: Vec<Step>) -> Result<Self> {
        let compile = |step: Step| {
            Ok(match step {
                Step::Split {
                    pattern,
                    behavior,
                    invert,
                } => Step::Split {
                    pattern: Box::new(Pattern::new(&pattern)?),
                    behavior,
                    invert,
                },
                Step::LeadingSpace => Step::LeadingSpace,
                Step::ByteLevel => Step::ByteLevel,
                Step::Metaspace(prefix) => Step::Metaspace(prefix),
            })
        };
        let compiled: Result<_> = steps.into_iter().map(compile).collect();
        compiled.map(Self)
    }

    /// Emits the words of `text`, which is `first` if nothing comes before it.
    pub fn cut(&self, text: &str, first: bool, emit: Emit) -> Result<()> {
        run(&self.0, text, first, emit)
    }
}

/// Recurses once for each step, and a tokenizer has few.
fn run(steps: &[Step<Box<Pattern>>], text: &str, first: bool, emit: Emit) -> Result<()> {
    let Some((step, later)) = steps.split_first() else {
        return emit(text);
    };
    let rewritten = match step {
        Step::Split {
            pattern,
            behavior,
            invert,
        } => {
            return split(pattern, *behavior, *invert, text, |piece| {
                run(later, &text[piece.clone()], first && piece.start == 0, emit)
            });
        }
        Step::LeadingSpace => format!(" {}", text.strip_prefix(' ').unwrap_or(text)),
        Step::ByteLevel => {
            let spell = |byte| BYTE_CHARACTERS[usize::from(byte)];
            text.bytes().map(spell).collect()
        }
        Step::Metaspace(prefix) => {
            let mut spelled = text.replace(' ', METASPACE);
            let wanted = *prefix == Prefix::Always || (*prefix == Prefix::First && first);
            if wanted && !spelled.starts_with(METASPACE) {
                spelled.insert_str(0, METASPACE);
            }
            spelled
        }
    };
    run(later, &rewritten, first, emit)
}

fn split(
    pattern: &Pattern,
    behavior: Behavior,
    invert: bool,
    text: &str,
    mut emit: impl FnMut(Range<usize>) -> Result<()>,
) -> Result<()> {
    let mut piece = 0..0;
    let mut last_matched = false;
    pattern.scan(text, |stretch, matched| {
        let matched = matched != invert;
        let joins = match behavior {
            Behavior::Isolated | Behavior::Removed => false,
            Behavior::MergedWithPrevious => matched && !last_matched,
            Behavior::MergedWithNext => last_matched && !matched,
            Behavior::Contiguous => matched == last_matched,
        };
        last_matched = matched;
        if !joins {
            if !piece.is_empty() {
                emit(piece.clone())?;
            }
            let removed = matched && behavior == Behavior::Removed;
            piece.start = if removed { stretch.end } else { stretch.start };
        }
        piece.end = stretch.end;
        Ok(())
    })?;
    if piece.is_empty() {
        Ok(())
    } else {
        emit(piece)
    }
}
