//! The kernels that run round a step's ops.

use tokenrail_plan::Ask;

use crate::assemble::wgsl;
use crate::source::Source;

/// A row of logits is surveyed in this many blocks.
pub const SURVEY_BLOCKS: u32 = 1024;
/// The workgroups that do that.
pub const SURVEY_GROUPS: u32 = SURVEY_BLOCKS / EDGE;
const EDGE: u32 = 16;

/// The tokens that a shortlist has room for, when so many are asked for. It gets somewhat more.
pub const fn shortlist_capacity(count: usize) -> usize {
    count + count / 2 + 16
}

/// Their WGSL is in `control`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    /// Leaves proof that a submission ran.
    Stamp,
    /// Sums up each block of some rows of logits.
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
            Self::Survey => logits(source).file(wgsl!("control/survey")),
            Self::Shortlist => logits(source)
                .constant("LANES", EDGE * EDGE)
                .constant("CAPACITY", shortlist_capacity(Ask::MAX_COUNT) as u32)
                .file(wgsl!("control/shortlist"))
                .file(wgsl!("control/foresee")),
        }
    }
}

fn logits(source: &mut Source) -> &mut Source {
    source
        .constant("BLOCKS", SURVEY_BLOCKS)
        .constant("EDGE", EDGE)
        .file(wgsl!("control/logits"))
}
