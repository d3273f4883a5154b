//! The kernels that run round a step's ops.

use tokenrail_plan::{Ask, Questioner};

use crate::COPY_LANES;
use crate::assemble::wgsl;
use crate::source::Source;

/// The most lanes that survey a row of logits, each with a stripe of it.
pub const SURVEY_STRIPES: u32 = 8 * BLOCKS;
/// Twice the longest list, so that few of its tokens share a block.
const BLOCKS: u32 = 2 * Ask::MAX_COUNT as u32;

/// Their WGSL is in `control`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    /// Leaves proof that a submission ran.
    Stamp,
    /// Sums up each stripe of some rows of logits.
    Survey,
    /// Lists the best tokens of each surveyed row, and guesses which will be picked.
    Shortlist,
    /// Makes that guess the token of the next step.
    Follow,
}

impl Control {
    pub(crate) fn assemble(self, source: &mut Source) -> &mut Source {
        source.file(match self {
            Self::Stamp => wgsl!("control/orders"),
            _ => wgsl!("control/questions"),
        });
        match self {
            Self::Stamp => source.file(wgsl!("control/stamp")),
            Self::Follow => source.file(wgsl!("control/follow")),
            Self::Survey => logits(source)
                .constant("LANES", COPY_LANES)
                .file(wgsl!("control/survey")),
            Self::Shortlist => logits(source)
                .constant("BLOCKS", BLOCKS)
                .constant("CAPACITY", Questioner::capacity(Ask::MAX_COUNT) as u32)
                .file(wgsl!("control/shortlist"))
                .file(wgsl!("control/foresee")),
        }
    }
}

fn logits(source: &mut Source) -> &mut Source {
    source
        .constant("STRIPES", SURVEY_STRIPES)
        .file(wgsl!("control/logits"))
}
