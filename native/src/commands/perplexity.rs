//! `tokenrail perplexity`
//!
//! It scores the tokens that `llama-perplexity` does, so that the two compare. The text is cut into
//! chunks of one context. The first half of each is only read, so no token is guessed from nothing.

use std::path::PathBuf;

use serde::Serialize;
use tokenrail_engine::{Backend, Code, Plan, Result, Row, Step};

use crate::load::LoadArgs;
use crate::output::{self, CommandResult};
use crate::{input, progress};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    load: LoadArgs,
    /// The text to score
    #[arg(value_name = "FILE")]
    text: PathBuf,
    /// Tokens in each chunk of the text
    #[arg(long, value_name = "N", default_value_t = 512, help_heading = None)]
    #[arg(value_parser = clap::value_parser!(u32).range(4..))]
    context: u32,
    /// Stop after this many chunks [default: all whole ones]
    #[arg(long, value_name = "N", help_heading = None)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    chunks: Option<u32>,
    /// Print the figures as JSON
    #[arg(long, help_heading = None)]
    pub(crate) json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    perplexity: f64,
    standard_error: f64,
    scored_tokens: usize,
    chunks: usize,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let (text, context) = (input::read_file(&args.text)?, args.context as usize);
    let (model, mut created) = args.load.load(Some(context)).await?;
    let tokenizer = &model.text().tokenizer;
    let mut tokens = Vec::from_iter(tokenizer.bos());
    tokens.extend(tokenizer.encode(&text)?);
    if tokens.len() < context {
        let message = format!(
            "it has {} tokens, and a chunk takes {context}; use a longer text or a shorter --context",
            tokens.len()
        );
        return Err(Code::InvalidRequest
            .error(message)
            .at(args.text.display())
            .into());
    }

    let chunks = (tokens.len() / context).min(args.chunks.map_or(usize::MAX, |n| n as usize));
    let (mut losses, mut bar) = (Vec::new(), progress::counter("Scoring"));
    for (index, chunk) in tokens.chunks_exact_mut(context).take(chunks).enumerate() {
        bar(index as u64, chunks as u64);
        chunk[0] = tokenizer.bos().unwrap_or(chunk[0]);
        score(model.plan(), created.backend.as_mut(), chunk, &mut losses).await?;
    }
    drop(bar);

    let count = losses.len() as f64;
    let mean = losses.iter().sum::<f64>() / count;
    let squares: f64 = losses.iter().map(|loss| (loss - mean).powi(2)).sum();
    let report = Report {
        perplexity: mean.exp(),
        standard_error: mean.exp() * (squares / (count * (count - 1.0).max(1.0))).sqrt(),
        scored_tokens: losses.len(),
        chunks,
    };
    if args.json {
        return output::print_json(&report);
    }
    output::print(&format!(
        "{:.4} ± {:.4} over {} tokens\n",
        report.perplexity, report.standard_error, report.scored_tokens
    ))
}

/// Appends the negative log-probability of each token after the chunk's middle one.
async fn score(
    plan: &Plan,
    backend: &mut dyn Backend,
    chunk: &[u32],
    losses: &mut Vec<f64>,
) -> Result<()> {
    let row = |(position, &token)| Row {
        length: chunk.len() as u32 - 1,
        ..Row::new(token, position, 0)
    };
    let rows: Vec<Row> = (0..).zip(&chunk[..chunk.len() - 1]).map(row).collect();
    let (read, scored) = rows.split_at(chunk.len() / 2);
    for rows in read.chunks(plan.limits.batch) {
        backend.submit(Step::new(rows, &[]))?;
        backend.finish().await?;
    }
    for rows in scored.chunks(plan.limits.outputs.min(plan.limits.batch)) {
        let outputs: &Vec<u32> = &(0..rows.len() as u32).collect();
        backend.submit(Step::new(rows, outputs))?;
        let logits = backend.finish().await?;
        for (row, logits) in rows.iter().zip(logits.chunks(plan[plan.output].width)) {
            losses.push(loss(logits, chunk[row.position as usize + 1])?);
        }
    }
    Ok(())
}

fn loss(logits: &[f32], token: u32) -> Result<f64> {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    let total: f64 = logits.iter().map(|x| f64::from((x - largest).exp())).sum();
    let loss = logits
        .get(token as usize)
        .map(|x| total.ln() - f64::from(x - largest));
    let message = "the model gave NaN or infinity, so it has no perplexity";
    loss.filter(|loss| loss.is_finite())
        .ok_or_else(|| Code::NonFiniteLogits.error(message))
}
