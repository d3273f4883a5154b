//! The size that an image is brought to, as each model's own processor has it, and how it is written
//! in a prompt.

use std::fmt::Write;

use tokenrail_error::{Code, Result};
use tokenrail_image::Size;

use crate::architecture::{check_size, check_supported};

/// transformers' limit for the side of an image that is tiled.
const MAX_TILED_SIDE: usize = 4096;
/// Real models have at most 5 along a side.
const MAX_TILES: usize = 8;
/// The tokens of an image of low detail, for the models that take any size.
const LOW_TOKENS: usize = 256;

/// Sizes are in pixels.
#[derive(Clone, Copy)]
pub(super) enum Sizing {
    /// Its longer side becomes `longest`. It is then stretched to whole tiles, which the whole image
    /// follows as one more.
    Tiles {
        longest: usize,
        tile: usize,
        is_split: bool,
    },
    Square(usize),
    /// It keeps about its size, if that is within these areas.
    Area {
        least: usize,
        most: usize,
    },
    /// It grows or shrinks to at most so many tokens.
    Fill(usize),
    /// It shrinks until neither side is longer.
    Longest(usize),
}

/// The text of an image. In it one *stand-in* token marks each *run* of the encoder's embeddings.
#[derive(Clone, Copy)]
pub(super) struct Spelling {
    /// What the chat template writes for an image.
    pub(super) marker: &'static str,
    pub(super) stand_in: &'static str,
    pub(super) before: &'static str,
    pub(super) after: &'static str,
    /// If each row of tokens is a run, what comes between them.
    pub(super) between_rows: Option<&'static str>,
}

/// What becomes of an image of some size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The sizes that it is brought to in turn. The last is that of all that the encoder sees.
    pub(super) sizes: Vec<Size>,
    /// Whether the size before that is cut into tiles too.
    pub(super) is_tiled: bool,
    /// Its text in a prompt, with one [stand-in](super::Sight::stand_in) for each run.
    pub text: String,
    /// How many runs of embeddings it has.
    pub runs: usize,
    /// The tokens of each.
    pub run_tokens: usize,
    /// The tokens across what the encoder sees at once.
    pub(super) columns: usize,
}

impl Layout {
    /// Its embeddings.
    pub fn tokens(&self) -> usize {
        self.runs * self.run_tokens
    }
}

impl Sizing {
    /// `unit` is a token's side, here and below. Pixels that make no whole `patch` go unread.
    pub(super) fn check(self, patch: usize, unit: usize) -> Result<()> {
        let side = match self {
            Self::Tiles { longest, tile, .. } => {
                check_supported("a tile's side", tile, MAX_TILED_SIDE)?;
                check_supported("the tiles along a side", longest.div_ceil(tile), MAX_TILES)?;
                tile
            }
            Self::Square(side) => side,
            Self::Area { least, most } => {
                return check_size("an image's least area", least.min(most));
            }
            Self::Fill(tokens) => return check_size("an image's tokens", tokens),
            Self::Longest(side) => return check_size("an image's longest side", side),
        };
        check_supported("an image's side", side, MAX_TILED_SIDE)?;
        match side >= unit && side % unit < patch {
            true => Ok(()),
            false => Err(Code::ModelUnsupported.error(format!(
                "an image's side of {side} pixels is no multiple of a token's, which is {unit}"
            ))),
        }
    }

    /// The same for at most so many tokens, as far as it can have so few.
    pub(super) fn within(self, tokens: usize, unit: usize) -> Self {
        match self {
            Self::Tiles {
                longest,
                tile,
                is_split,
            } => {
                let tiles = tokens / (tile / unit).pow(2);
                let longest = longest.min(tile * tiles.saturating_sub(1).isqrt().max(1));
                Self::Tiles {
                    longest,
                    tile,
                    is_split,
                }
            }
            Self::Square(_) => self,
            Self::Area { least, most } => {
                let most = most.min(tokens.saturating_mul(unit * unit));
                let least = least.min(most);
                Self::Area { least, most }
            }
            Self::Fill(own) => Self::Fill(own.min(tokens)),
            Self::Longest(side) => Self::Longest(side.min(unit * tokens.isqrt())),
        }
    }

    /// The same for low detail, and the most tokens that an image then has.
    pub(super) fn low(mut self, unit: usize) -> (Self, usize) {
        match &mut self {
            Self::Tiles { is_split, .. } => *is_split = false,
            Self::Square(_) => {}
            Self::Fill(tokens) => *tokens = tokens.div_ceil(4),
            _ => return (self.within(LOW_TOKENS, unit), LOW_TOKENS),
        }
        (self, usize::MAX)
    }

    /// The most tokens that the encoder has to make in one step.
    pub(super) fn most_at_once(self, unit: usize) -> usize {
        match self {
            Self::Tiles { tile: side, .. } | Self::Square(side) => (side / unit).pow(2),
            Self::Longest(side) => side.div_ceil(unit).saturating_pow(2),
            // An image that grows has its sides rounded up.
            Self::Area { least, most } => most.max(4 * least).div_ceil(unit * unit),
            Self::Fill(tokens) => tokens,
        }
    }

    /// No step of the encoder's gets over `most` tokens, however thin the image.
    pub(super) fn layout(self, size: Size, unit: usize, most: usize, spelling: Spelling) -> Layout {
        let sides = [size.width, size.height];
        let (mut sizes, mut tiles) = (Vec::new(), [1, 1]);
        let [mut columns, mut rows] = match self {
            Self::Tiles {
                longest,
                tile,
                is_split,
            } => {
                let scaled = longer_to(sides, longest.min(MAX_TILED_SIDE), 2);
                sizes.push(scaled);
                if is_split {
                    let longer = scaled[0].max(scaled[1]).next_multiple_of(tile);
                    tiles = longer_to(scaled, longer, 1).map(|side| side.div_ceil(tile));
                    sizes.push(tiles.map(|count| count * tile));
                }
                [tile / unit; 2]
            }
            Self::Square(side) => [side / unit; 2],
            Self::Area { least, most } => within_area(sides, unit, [least, most]),
            Self::Fill(tokens) => filling(sides, unit, tokens),
            Self::Longest(longest) => {
                let ratio = (sides[0].max(sides[1]) as f64 / longest as f64).max(1.0);
                sides.map(|side| ((side as f64 / ratio) as usize).div_ceil(unit).max(1))
            }
        };
        match columns > rows {
            true => columns = columns.min(most / rows.min(most)),
            false => rows = rows.min(most / columns.min(most)),
        }
        (columns, rows) = (columns.min(most), rows.min(most));
        sizes.push(match self {
            Self::Tiles { tile: side, .. } | Self::Square(side) => [side; 2],
            _ => [columns * unit, rows * unit],
        });
        sizes.dedup();
        let (text, runs) = spelling.write(tiles, rows);
        Layout {
            sizes: Vec::from_iter(sizes.iter().map(|&[width, height]| Size { width, height })),
            is_tiled: tiles != [1, 1],
            text,
            runs,
            run_tokens: columns * spelling.between_rows.map_or(rows, |_| 1),
            columns,
        }
    }
}

/// The same shape with a longer side of `longest`, and the other rounded up to a `multiple`.
fn longer_to([width, height]: [usize; 2], longest: usize, multiple: usize) -> [usize; 2] {
    let ratio = width as f64 / height as f64;
    let rounded = |side: f64| (side as usize).next_multiple_of(multiple).max(1);
    match width >= height {
        true => [longest, rounded(longest as f64 / ratio)],
        false => [rounded(longest as f64 * ratio), longest],
    }
}

/// In tokens.
fn within_area(sides: [usize; 2], unit: usize, areas: [usize; 2]) -> [usize; 2] {
    let (sides, unit, [least, most]) = (
        sides.map(|n| n as f64),
        unit as f64,
        areas.map(|n| n as f64),
    );
    let nearest = sides.map(|side| (side / unit).round_ties_even());
    let (own, rounded) = (sides[0] * sides[1], nearest[0] * nearest[1] * unit * unit);
    let tokens = if rounded > most {
        sides.map(|side| (side / (own / most).sqrt() / unit).floor())
    } else if rounded < least {
        sides.map(|side| (side * (least / own).sqrt() / unit).ceil())
    } else {
        nearest
    };
    tokens.map(|count| (count as usize).max(1))
}

/// In tokens.
fn filling([width, height]: [usize; 2], unit: usize, tokens: usize) -> [usize; 2] {
    let factor = (tokens as f64 * (unit * unit) as f64 / (width as f64 * height as f64)).sqrt();
    match [width, height].map(|side| (factor * side as f64 / unit as f64) as usize) {
        [_, 0] => [(width / height).clamp(1, tokens), 1],
        [0, _] => [1, (height / width).clamp(1, tokens)],
        counts => counts,
    }
}

impl Spelling {
    /// The text, and its runs. Only SmolVLM has tiles, so their labels are its own.
    fn write(self, [across, down]: [usize; 2], rows: usize) -> (String, usize) {
        let (mut text, stand_in) = (String::new(), self.stand_in);
        if across * down > 1 {
            for row in 1..=down {
                for column in 1..=across {
                    _ = write!(text, "{}<row_{row}_col_{column}>{stand_in}", self.after);
                }
                text.push('\n');
            }
            text.push('\n');
        }
        text.extend([self.before, stand_in]);
        for between in self.between_rows.iter().cycle().take(rows - 1) {
            text.extend([between, stand_in]);
        }
        text += self.after;
        let runs = text.matches(stand_in).count();
        (text, runs)
    }
}
