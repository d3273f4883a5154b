//! Texts through a model that writes none, as many to a step as fit: to embeddings, to a ranking, or
//! to labels.

mod request;
mod results;
mod tokens;

use std::collections::VecDeque;
use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_models::{Pooled, Pooling};
use tokenrail_plan::{Ready, Row, Step};

use crate::engine::Engine;
pub use request::{BatchRequest, Task};
use results::Scoring;
pub use results::{LabelScore, Ranked, Results};
use tokens::Sequence;

/// The most tokens of a step with several texts. More would gain no speed, and delay a cancellation.
const STEP_ROWS: usize = 512;

/// Texts on their way to results. [`Engine::advance_batch`] moves them on.
#[derive(Debug)]
pub struct Batch {
    waiting: VecDeque<Sequence>,
    scoring: Scoring,
    /// Those so far.
    pub results: Results,
    /// The tokens of all the texts.
    pub tokens: usize,
}

impl Batch {
    /// Whether every text has its result.
    pub fn is_done(&self) -> bool {
        self.waiting.is_empty()
    }

    /// How many texts have none yet.
    pub fn left(&self) -> usize {
        self.waiting.len()
    }
}

impl Engine {
    /// How the model makes one result of a text. It is an error if the model writes text.
    pub fn pooling(&self) -> Result<&Arc<Pooling>> {
        self.model.pooling().ok_or_else(|| {
            Code::InvalidRequest.error(
                "this model makes text, not embeddings or scores. Use an encoder, such as \
                 sentence-transformers/all-MiniLM-L6-v2, or a language model that was saved as an \
                 embedder, without its head",
            )
        })
    }

    /// Checks a request, and tokenises its texts.
    pub fn start_batch(&self, request: &BatchRequest) -> Result<Batch> {
        let (pooling, tokenizer) = (self.pooling()?, &self.model.text().tokenizer);
        let (scoring, results) = Scoring::new(&request.task, pooling, self.output_width())?;
        let waiting = tokens::of(request, pooling, tokenizer, self.context())?;
        Ok(Batch {
            tokens: waiting.iter().map(|text| text.tokens.len()).sum(),
            waiting,
            scoring,
            results,
        })
    }

    /// Runs one step. Call it until the batch is done. An error leaves it as it was.
    pub async fn advance_batch(&mut self, batch: &mut Batch) -> Result<()> {
        let (pooling, plan) = (Arc::clone(self.pooling()?), self.model.plan());
        let mark: Arc<[f32]> = vec![1.0; plan.input().map_or(0, |id| plan[id].width)].into();
        let (mut rows, mut ready) = (Vec::new(), Vec::new());
        let (mut outputs, mut counts) = (Vec::new(), Vec::new());
        for text in &batch.waiting {
            let (first_slot, length) = (rows.len() as u32, text.tokens.len() as u32);
            let pooled = match pooling.over {
                Pooled::All => 0..length,
                Pooled::First => 0..1,
                Pooled::Last => length - 1..length,
            };
            let fits = rows.len() + text.tokens.len() <= plan.limits.batch.min(STEP_ROWS)
                && outputs.len() + pooled.len() <= plan.limits.outputs;
            if !(fits || rows.is_empty()) {
                break;
            }
            rows.extend((0..).zip(&text.tokens).map(|(position, &token)| Row {
                length,
                ..Row::new(token, position, first_slot)
            }));
            ready.extend((text.marked_from as u32..length).map(|position| Ready {
                row: first_slot + position,
                values: Arc::clone(&mark),
            }));
            counts.push(pooled.len());
            outputs.extend(pooled.map(|position| first_slot + position));
        }
        if rows.is_empty() {
            return Ok(());
        }
        self.passes += 1;
        let width = plan[plan.output].width;
        self.backend.submit(Step {
            ready: &ready,
            ..Step::new(&rows, &outputs)
        })?;
        let mut states = self.backend.finish().await?.chunks(width);
        let score = |&count: &usize| batch.scoring.of(states.by_ref().take(count));
        let made: Vec<_> = counts.iter().map(score).collect::<Result<_>>()?;
        batch.waiting.drain(..made.len());
        batch.results.extend(made, &pooling);
        if batch.is_done() {
            batch.scoring.finish(&mut batch.results);
        }
        Ok(())
    }
}
