//! `tokenrail bench`
//!
//! It measures what `llama-bench` does, so that the two compare: the back end alone, on arbitrary
//! tokens, with each phase starting from an empty cache.

mod requests;

use std::path::PathBuf;
use std::time::Instant;

use indicatif::HumanBytes;
use serde::Serialize;
use tokenrail_engine::{Backend, Code, Plan, Result, Row, Step};

use crate::load::LoadArgs;
use crate::memory;
use crate::output::{self, CommandResult};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Tokens to prefill in batches; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 512)]
    prompt: u32,
    /// Tokens to decode one at a time; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 128)]
    generate: u32,
    /// Timed rounds of each, after a warm-up
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Time whole requests instead: one on each line, as JSON. Prints a line of JSON for each
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "generate", "rounds"])]
    requests: Option<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    load: LoadArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    prefill_tokens_per_second: Option<f64>,
    decode_tokens_per_second: Option<f64>,
    prefill_rounds: Vec<f64>,
    decode_rounds: Vec<f64>,
    prompt_tokens: u32,
    generated_tokens: u32,
    backend: &'static str,
    device: String,
    weight_bytes: u64,
    cache_bytes: u64,
    peak_memory_bytes: Option<u64>,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    if let Some(path) = &args.requests {
        return requests::execute(&args.load, path).await;
    }
    let context = args.prompt.max(args.generate).max(2);
    let (model, mut created) = args.load.load(Some(context as usize)).await?;
    let (plan, backend) = (model.plan(), created.backend.as_mut());

    let prompt = arbitrary_rows(plan, args.prompt);
    let prefill_rounds = measure(backend, &prompt, plan.limits.batch, args.rounds).await?;
    let reply = arbitrary_rows(plan, args.generate);
    let decode_rounds = measure(backend, &reply, 1, args.rounds).await?;

    let report = Report {
        prefill_tokens_per_second: mean(&prefill_rounds),
        decode_tokens_per_second: mean(&decode_rounds),
        prefill_rounds,
        decode_rounds,
        prompt_tokens: args.prompt,
        generated_tokens: args.generate,
        backend: created.name,
        device: created.hardware,
        weight_bytes: plan.weight_bytes(),
        cache_bytes: plan.cache_bytes(),
        peak_memory_bytes: memory::peak_bytes(),
    };
    if args.json {
        output::print_json(&report)
    } else {
        output::print(&report.table())
    }
}

/// A sequence whose tokens are scattered through the vocabulary.
fn arbitrary_rows(plan: &Plan, count: u32) -> Vec<Row> {
    let row = |position: u32| Row {
        token: (position.wrapping_mul(0x9e37_79b9) as usize % plan.tokens) as u32,
        position,
        first_slot: 0,
    };
    (0..count).map(row).collect()
}

/// Tokens a second in each round. The warm-up is one step.
async fn measure(
    backend: &mut dyn Backend,
    rows: &[Row],
    batch: usize,
    rounds: u32,
) -> Result<Vec<f64>> {
    let Some(first_step) = rows.chunks(batch).next() else {
        return Ok(Vec::new());
    };
    let logits = step(backend, first_step).await?;
    if !logits.iter().all(|logit| logit.is_finite()) {
        let message = "the model gave NaN or infinity, so its speed would mean nothing";
        return Err(Code::NonFiniteLogits.error(message));
    }
    let mut speeds = Vec::new();
    for _ in 0..rounds {
        let start = Instant::now();
        for rows in rows.chunks(batch) {
            step(backend, rows).await?;
        }
        speeds.push(rows.len() as f64 / start.elapsed().as_secs_f64());
    }
    Ok(speeds)
}

/// Runs the rows, and reads back the logits of the last.
async fn step<'a>(backend: &'a mut dyn Backend, rows: &[Row]) -> Result<&'a [f32]> {
    let outputs = &[rows.len() as u32 - 1];
    backend.submit(Step { rows, outputs })?;
    backend.finish().await
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

impl Report {
    fn table(&self) -> String {
        let speed = |rounds: &[f64], tokens: u32| {
            let mean = mean(rounds)?;
            let slowest = rounds.iter().copied().fold(f64::INFINITY, f64::min);
            let fastest = rounds.iter().copied().fold(0.0, f64::max);
            Some(format!(
                "{mean:.1} tokens/s ({slowest:.1} to {fastest:.1}) over {tokens} tokens"
            ))
        };
        let size = |bytes| Some(HumanBytes(bytes).to_string());
        let device = format!("{} ({})", self.backend, self.device);
        let lines = [
            ("back end", Some(device)),
            ("prefill", speed(&self.prefill_rounds, self.prompt_tokens)),
            ("decode", speed(&self.decode_rounds, self.generated_tokens)),
            ("weights", size(self.weight_bytes)),
            ("cache", size(self.cache_bytes)),
            ("peak memory", self.peak_memory_bytes.and_then(size)),
        ];
        let line = |(name, value): (_, Option<_>)| Some(format!("{name:<13}{}\n", value?));
        lines.into_iter().filter_map(line).collect()
    }
}
