//! Steps whose logits stay on the device.

use tokenrail_error::Result;
use tokenrail_sampler::{Ask, Shortlist};

use crate::{LocalFuture, Row, Step};

/// An answer that is already on its way. It may be dropped, or awaited after later ones.
pub type Pending<T> = LocalFuture<'static, Result<T>>;

/// Names a step that a [`Chooser`] has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u64);

/// Asks for the shortlist of one row of logits.
#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    /// An index into [`Step::outputs`].
    pub output: usize,
    /// The tokens that may be listed, as in [`Wanted`](crate::Wanted).
    pub mask: Option<&'a [u32]>,
    /// What the sampler needs.
    pub ask: Ask,
}

/// A back end that reduces logits to shortlists where they lie, and can go on from its own guess
/// before the host has heard of it.
///
/// The last step can always be asked about. So can each of the last [`depth`](Self::depth) that has
/// one output, and whose shortlist was asked for before the next began.
pub trait Chooser {
    /// The most steps to have in flight. With 1 it can't [follow](Self::follow).
    fn depth(&self) -> usize;

    /// Starts a step, and doesn't wait for it.
    fn start(&mut self, step: Step<'_>) -> Result<Ticket>;

    /// Starts a step of one row, with its output. In place of the row's token, it takes the
    /// [guess](Shortlist::guess) of the first shortlist of the step before, which had one output.
    fn follow(&mut self, row: Row) -> Result<Ticket>;

    /// A shortlist for each question. There are no more of those than the step has outputs.
    fn shortlists(
        &mut self,
        step: Ticket,
        questions: &[Question<'_>],
    ) -> Result<Pending<Vec<Shortlist>>>;

    /// All the logits of one output.
    fn logits(&mut self, step: Ticket, output: usize) -> Result<Pending<Vec<f32>>>;
}
