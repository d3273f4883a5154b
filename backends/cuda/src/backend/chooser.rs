//! Shortlists, and steps that go on from a guess.

use bytemuck::cast_slice;
use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    Chooser, LogitsRow, Pending, Question, Questioner, Row, Shortlist, Step, Ticket,
};

use super::CudaBackend;
use crate::lower::Choosing;

fn present(choosing: Option<&Choosing>) -> Result<&Choosing> {
    choosing.ok_or_else(|| Code::Internal.error("the GPU has no logits to choose from"))
}

impl Chooser for CudaBackend {
    fn depth(&self) -> usize {
        Questioner::DEPTH
    }

    fn start(&mut self, step: Step<'_>) -> Result<Ticket> {
        self.begin(step)?;
        self.run(step)?;
        Ok(self.steps.started(step.outputs.len()))
    }

    fn follow(&mut self, row: Row) -> Result<Ticket> {
        self.steps.check_guess()?;
        let (rows, follow) = ([row], present(self.choosing.as_ref())?.follow()?);
        let step = Step::new(&rows, &[0]);
        self.begin(step)?;
        self.stream.launch(vec![follow])?;
        self.run(step)?;
        Ok(self.steps.started(1))
    }

    fn shortlists(
        &mut self,
        step: Ticket,
        questions: &[Question<'_>],
    ) -> Result<Pending<Vec<Shortlist>>> {
        let (choosing, stream) = (present(self.choosing.as_ref())?, &mut self.stream);
        let mut has_failed = false;
        let send_mask = |offset, mask: &[u32]| {
            let sent = stream.send(&choosing.masks, offset, cast_slice(mask));
            sent.inspect_err(|_| has_failed = true)
        };
        let asked = self.steps.ask(&self.plan, step, questions, send_mask);
        if has_failed {
            self.steps.forget();
        }
        let asked = asked?;
        let mut queue = || {
            stream.send(&choosing.questions, 0, cast_slice(&asked.words))?;
            stream.launch(choosing.shortlists(questions.len())?)?;
            stream.fetch(&choosing.ledger, asked.answers.clone())
        };
        let fetch = queue().inspect_err(|_| self.steps.forget())?;
        Ok(Box::pin(async move { Ok(asked.read(&fetch.await?)) }))
    }

    fn logits(&mut self, step: Ticket, output: usize) -> Result<Pending<Vec<f32>>> {
        let (span, row) = match self.steps.locate(step, output)? {
            LogitsRow::Output(row) => (&self.storage.buffers[self.plan.output.0], row),
            LogitsRow::Kept(row) => (&present(self.choosing.as_ref())?.kept, row),
        };
        let width = 4 * self.plan.tokens;
        let fetch = self.stream.fetch(span, row * width..(row + 1) * width)?;
        Ok(Box::pin(async move {
            let bytes = fetch.await?;
            let words = bytes.as_chunks().0.iter().copied();
            Ok(words.map(f32::from_le_bytes).collect())
        }))
    }
}
