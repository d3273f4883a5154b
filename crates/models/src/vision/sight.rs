//! How a model takes an image, apart from its encoder's weights.

use tokenrail_error::Result;
use tokenrail_image::{Picture, Pixels, Size};
use tokenrail_plan::Placing;

use super::encoder::{Encoder, Reading};
use super::layout::Layout;

/// All that a request needs to prepare its images. Threads may share it.
pub struct Sight {
    pub(super) encoder: Encoder,
    /// The most tokens of one step of the encoder.
    pub(super) most: usize,
    pub(super) stand_in: u32,
}

impl Sight {
    /// What the chat template writes for an image.
    pub fn marker(&self) -> &'static str {
        self.encoder.spelling.marker
    }

    /// The control token that holds the place of each embedding.
    pub fn stand_in(&self) -> u32 {
        self.stand_in
    }

    /// What becomes of an image of this size, at the usual detail or at a low one.
    pub fn layout(&self, size: Size, is_low: bool) -> Layout {
        let (encoder, unit) = (&self.encoder, self.encoder.unit());
        let (sizing, most) = match is_low {
            true => encoder.sizing.low(unit),
            false => (encoder.sizing, usize::MAX),
        };
        sizing.layout(size, unit, self.most.min(most), encoder.spelling)
    }

    /// Decodes and resizes an image. The encoder takes a step for each of these.
    pub fn views(&self, picture: &dyn Picture, layout: &Layout) -> Result<Vec<Pixels>> {
        self.encoder.views(picture, layout)
    }

    /// That of a token of a run, where the text before the run has its positions moved by `shift`.
    /// The index past the last gives that of the text after it.
    pub fn placing(&self, layout: &Layout, index: usize, shift: i32) -> Placing {
        let (tokens, columns) = (layout.run_tokens, layout.columns);
        let places = match self.encoder.reading {
            Reading::AsGrid if index < tokens => [0, index / columns, index % columns],
            Reading::AsGrid => [columns.max(tokens / columns); 3],
            _ => [index; 3],
        };
        Placing {
            ahead: match self.encoder.reading {
                Reading::AtOnce => tokens.saturating_sub(index + 1) as u32,
                _ => 0,
            },
            offsets: places.map(|place| shift + place as i32 - index as i32),
        }
    }
}
