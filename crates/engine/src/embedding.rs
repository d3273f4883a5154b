//! Embeddings: texts through an encoder, as many to a step as fit, each pooled to a unit vector.

use std::collections::VecDeque;

use tokenrail_error::{Code, Result};
use tokenrail_models::Pooled;
use tokenrail_plan::{Row, Step};

use crate::engine::Engine;

/// Texts on their way to embeddings. [`Engine::advance_embedding`] moves them on.
#[derive(Debug)]
pub struct Embedding {
    waiting: VecDeque<Vec<u32>>,
    over: Pooled,
    /// One of length 1 for each text so far, in their order.
    pub vectors: Vec<Vec<f32>>,
    /// The tokens of all the texts.
    pub tokens: usize,
}

impl Embedding {
    /// Whether every text has its vector.
    pub fn is_done(&self) -> bool {
        self.waiting.is_empty()
    }
}

impl Engine {
    /// Tokenises texts to be embedded. One that is longer than the context is an error, unless
    /// `truncate` allows its end to be left out.
    pub fn start_embedding(&self, texts: &[String], truncate: bool) -> Result<Embedding> {
        let pooling = self.model.pooling().ok_or_else(|| {
            Code::InvalidRequest.error(
                "this model makes text, not embeddings. Use an encoder, such as \
                 sentence-transformers/all-MiniLM-L6-v2",
            )
        })?;
        let context = self.context();
        let encode = |text: &str| {
            let mut tokens = self.model.text().tokenizer.encode_sentence(text)?;
            match tokens.len() {
                0 => return Err(Code::InvalidRequest.error("this text has no tokens")),
                len if len <= context => {}
                // The last token is the one that closes a text.
                len if truncate => drop(tokens.drain(context - 1..len - 1)),
                len => {
                    return Err(Code::ContextExceeded.error(format!(
                        "this text has {len} tokens, and the model reads {context}. Split it, or \
                         set `truncate` to leave out the rest"
                    )));
                }
            }
            Ok(tokens)
        };
        let each = texts.iter().enumerate();
        let each = each.map(|(i, text)| encode(text).map_err(|e| e.at(format!("input[{i}]"))));
        let waiting: VecDeque<_> = each.collect::<Result<_>>()?;
        Ok(Embedding {
            tokens: waiting.iter().map(Vec::len).sum(),
            vectors: Vec::with_capacity(waiting.len()),
            over: pooling.over,
            waiting,
        })
    }

    /// Runs one step. Call it until the embedding is done. An error leaves it as it was.
    pub async fn advance_embedding(&mut self, embedding: &mut Embedding) -> Result<()> {
        let plan = self.model.plan();
        let (mut rows, mut outputs, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for tokens in &embedding.waiting {
            if !rows.is_empty() && rows.len() + tokens.len() > plan.limits.batch {
                break;
            }
            let (first_slot, length) = (rows.len() as u32, tokens.len() as u32);
            rows.extend((0..).zip(tokens).map(|(position, &token)| Row {
                length,
                ..Row::new(token, position, first_slot)
            }));
            let pooled = match embedding.over {
                Pooled::All => 0..length,
                Pooled::First => 0..1,
                Pooled::Last => length - 1..length,
            };
            counts.push(pooled.len());
            outputs.extend(pooled.map(|position| first_slot + position));
        }
        if rows.is_empty() {
            return Ok(());
        }
        self.passes += 1;
        let (rows, outputs, width) = (&rows, &outputs, plan[plan.output].width);
        self.backend.submit(Step::new(rows, outputs))?;
        let mut states = self.backend.finish().await?.chunks(width);
        let pool = |&count: &usize| unit_mean(states.by_ref().take(count), width);
        let vectors: Vec<_> = counts.iter().map(pool).collect::<Result<_>>()?;
        embedding.waiting.drain(..vectors.len());
        embedding.vectors.extend(vectors);
        Ok(())
    }
}

fn unit_mean<'a>(rows: impl Iterator<Item = &'a [f32]>, width: usize) -> Result<Vec<f32>> {
    let mut sums = vec![0.0; width];
    for row in rows {
        for (sum, &x) in sums.iter_mut().zip(row) {
            *sum += f64::from(x);
        }
    }
    let length = sums.iter().map(|x| x * x).sum::<f64>().sqrt();
    if !(length.is_finite() && length > 0.0) {
        return Err(Code::NonFiniteLogits.error(format!(
            "an embedding has the length {length}, so the model's file or the device is at fault. \
             `inspect` checks the first, and `selftest` the second"
        )));
    }
    Ok(sums.iter().map(|sum| (sum / length) as f32).collect())
}
