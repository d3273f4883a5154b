//! Guesses by the model's own MTP layers, which are ops of its plan.

use tokenrail_error::Result;
use tokenrail_models::Model;
use tokenrail_plan::{Backend, DraftStep, Row};

use crate::cache::lanes::Lanes;
use crate::decode::generation::Generation;

/// The parts of the engine that is drafted for.
pub(super) struct Drafted<'a> {
    pub(super) model: &'a Model,
    pub(super) backend: &'a mut dyn Backend,
    pub(super) lanes: &'a mut Lanes,
    pub(super) passes: u64,
}

/// What the model's last step has left on the device to guess from.
#[derive(Default)]
pub(super) struct Carry {
    /// The engine's count of passes, which any other step would have changed.
    pub(super) passes: u64,
    /// Those of its outputs.
    pub(super) rows: Vec<Row>,
}

impl Carry {
    /// The generation's newest token, and the output that it came from. There is none if other tokens
    /// were forced since.
    pub(super) fn start(
        &self,
        Drafted { lanes, passes, .. }: &Drafted<'_>,
        generation: &Generation,
    ) -> Option<(Row, usize)> {
        let (&token, earlier) = generation.tokens.split_last()?;
        let (lane, position) = (lanes.current(generation)?.lane, earlier.len());
        let first_slot = lanes.all[lane].first_slot;
        let is_before = |row: &Row| row.slot() + 1 == first_slot + position;
        let output = self.rows.iter().position(is_before)?;
        let shared = lanes.shared(lane, generation, lanes.held(generation));
        let row = Row {
            placing: generation.placing(position),
            ..Row::new(token, position as u32, first_slot as u32)
        };
        (self.passes == *passes && shared >= position).then_some((row, output))
    }
}

impl Drafted<'_> {
    /// The logits after the `guesses`, from a [start](Carry::start).
    pub(super) async fn logits(
        &mut self,
        (last, output): (Row, usize),
        guesses: &[u32],
        logits: &mut Vec<f32>,
    ) -> Result<()> {
        let draft = DraftStep::new(self.model.plan(), last, output, guesses);
        let run = async {
            self.backend.submit(draft.step())?;
            self.backend.finish().await?.clone_into(logits);
            Ok(())
        };
        // The fault may be that of earlier work, which the model's own step would have heard of.
        (run.await).inspect_err(|_| self.lanes.all.iter_mut().for_each(|it| it.cached.clear()))
    }
}
