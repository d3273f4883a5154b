//! `tokenrail bench`
//!
//! It measures what `llama-bench` does, so that the two compare: the back end alone, on arbitrary
//! tokens, with each phase starting from the same cache.

mod metered;
mod phase;
mod report;
mod requests;

use std::path::PathBuf;

use tokenrail_engine::{Code, Plan, Result};
use tokenrail_models::Shape;
use tokenrail_plan::Op;

use crate::device::Created;
use crate::load::LoadArgs;
use crate::output::{self, CommandResult};
use phase::Phase;
use report::{Report, mean};

/// The most tokens in any of the counts: more than a model's context, and safe to add up.
const MAX_TOKENS: i64 = 1 << 24;

#[derive(clap::Args)]
#[command(mut_arg("model", |model| {
    let model = model.required(false).required_unless_present("synthetic");
    model.default_value("").hide_default_value(true)
}))]
pub(crate) struct Args {
    /// Instead of MODEL, random weights in the shape of a real model: 135M, 0.6B, 1.7B or 8B
    #[arg(long, value_name = "SHAPE", value_parser = parse_shape, conflicts_with = "model")]
    synthetic: Option<Shape>,
    #[command(flatten)]
    sizes: Sizes,
    /// Also time each kind of op; --synthetic always does
    #[arg(long)]
    ops: bool,
    /// Time whole requests instead: one on each line, as JSON. Prints a line of JSON for each
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["synthetic", "prompt", "generate", "depth", "rows", "rounds", "ops"])]
    requests: Option<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    load: LoadArgs,
}

#[derive(clap::Args)]
pub(super) struct Sizes {
    /// Tokens to prefill in batches; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 512)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_TOKENS))]
    pub(super) prompt: u32,
    /// Tokens to decode; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 128)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_TOKENS))]
    generate: u32,
    /// Tokens already in the cache when each phase starts
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_TOKENS))]
    depth: u32,
    /// Tokens in each step of decoding, all with logits, as when a draft is verified
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rows: u32,
    /// Timed rounds of each, after a warm-up
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Sizes {
    /// The tokens that the cache has to hold.
    pub(super) fn context(&self) -> usize {
        (self.depth + self.prompt.max(self.generate)).max(2) as usize
    }
}

pub(super) fn parse_shape(name: &str) -> std::result::Result<Shape, String> {
    let mut shapes = Shape::ALL.iter().copied();
    let shape = shapes.find(|shape| shape.name.eq_ignore_ascii_case(name));
    shape.ok_or_else(|| {
        let names: Vec<_> = Shape::ALL.iter().map(|shape| shape.name).collect();
        format!("the shapes are {}", names.join(", "))
    })
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    if let Some(path) = &args.requests {
        return requests::execute(&args.load, path).await;
    }
    let context = args.sizes.context();
    // A real model's tokenizer stays loaded, so that the peak memory is that of a real run.
    let (created, _model) = match args.synthetic {
        Some(shape) => (args.load.synthesise(shape, context).await?, None),
        None => {
            let (model, created) = args.load.load(Some(context)).await?;
            (created, Some(model))
        }
    };
    let times_ops = args.ops || args.synthetic.is_some();
    let report = measure(created, &args.sizes, times_ops).await?;
    if args.json {
        output::print_json(&report)
    } else {
        output::print(&report.table())
    }
}

pub(super) async fn measure(mut created: Created, args: &Sizes, times_ops: bool) -> Result<Report> {
    let plan = &*created.plan;
    let (backend, limits) = (created.backend.as_mut(), plan.limits);
    if args.rows as usize > limits.outputs.min(limits.batch) {
        let most = limits.outputs.min(limits.batch);
        let message = format!("--rows is {}, and a step here takes {most}", args.rows);
        return Err(Code::InvalidRequest.error(message));
    }

    let after_depth = |count| args.depth..args.depth + count;
    let prefill = Phase::prefill(plan, after_depth(args.prompt));
    let decode = Phase::decode(plan, after_depth(args.generate), args.rows as usize);
    Phase::prefill(plan, 0..args.depth).run(backend).await?;
    let prefill_rounds = prefill.speeds(backend, args.rounds).await?;
    let decode_rounds = decode.speeds(backend, args.rounds).await?;
    let [prefill_ops, decode_ops] = match times_ops {
        true => [prefill.ops(backend).await?, decode.ops(backend).await?],
        false => [Vec::new(), Vec::new()],
    };

    Ok(Report {
        prefill_tokens_per_second: mean(&prefill_rounds),
        decode_tokens_per_second: mean(&decode_rounds),
        prefill_rounds,
        decode_rounds,
        prefill_ops,
        decode_ops,
        prompt_tokens: args.prompt,
        generated_tokens: args.generate,
        depth: args.depth,
        backend: created.name,
        device: created.hardware,
        weight_bytes: plan.weight_bytes(),
        cache_bytes: plan.cache_bytes(),
        decode_bytes_per_token: step_bytes(plan, args.depth + args.generate / 2)
            / u64::from(args.rows),
        peak_memory_bytes: tokenrail_cpu::peak_memory(),
    })
}

/// What a step has to read: each matrix, and the cache up to its position.
fn step_bytes(plan: &Plan, position: u32) -> u64 {
    let cache = plan.cache_bytes() / plan.limits.slots as u64 * u64::from(position);
    cache + plan.ops().map(|op| matrix_bytes(plan, op)).sum::<u64>()
}

fn matrix_bytes(plan: &Plan, op: &Op) -> u64 {
    let multiplied = op.matrices().into_iter().filter(|_| op.input().is_some());
    multiplied.map(|id| plan[id].bytes()).sum()
}
