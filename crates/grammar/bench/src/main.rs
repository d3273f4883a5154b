//! Times tokenrail and llguidance on the same schemas, instances and tokens.
//!
//! Each schema is compiled afresh for each of its valid instances, so no cache carries over from
//! one text to the next. Only instances that both engines accept are counted. Each is run several
//! times, and each step keeps its least time, which takes out most of a shared machine's noise.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use llguidance::ParserFactory;
use llguidance::api::TopLevelGrammar;
use serde_json::Value;
use tokenrail_grammar::{Grammar, Matcher, Vocabulary};
use toktrie_tiktoken::TikTokenBPE;

#[path = "../../tests/suite/spacing.rs"]
mod spacing;

const ROUNDS: usize = 3;
const LLAMA_3_TOKENS: usize = 128_256;
const LLAMA_3_END: u32 = 128_009;
const LLAMA_3_SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// Microseconds to compile and mask the first token, and then to take each token and mask the next.
type Times = Vec<f64>;

/// `step` takes the token before, if any, and says whether its mask allows the next.
fn time<M>(
    tokens: &[u32],
    compile: impl FnOnce() -> Option<M>,
    step: impl Fn(&mut M, Option<u32>, u32) -> bool,
) -> Option<Times> {
    let mut times = Vec::with_capacity(tokens.len());
    let mut start = Instant::now();
    let mut matcher = compile()?;
    let mut before = None;
    for &token in tokens {
        step(&mut matcher, before.replace(token), token).then_some(())?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
        start = Instant::now();
    }
    Some(times)
}

fn ours(vocabulary: &Arc<Vocabulary>, schema: &Value, tokens: &[u32]) -> Option<Times> {
    let compile = || {
        Some(Matcher::new(
            Arc::new(Grammar::json_schema(schema).ok()?),
            vocabulary.clone(),
        ))
    };
    time(tokens, compile, |matcher, before, next| {
        before.is_none_or(|token| matcher.advance(token))
            && matcher.mask()[next as usize / 32] >> (next % 32) & 1 == 1
    })
}

fn theirs(factory: &ParserFactory, schema: &Value, tokens: &[u32]) -> Option<Times> {
    let grammar = TopLevelGrammar::from_json_schema(schema.clone());
    let compile = || Some(llguidance::Matcher::new(factory.create_parser(grammar)));
    time(tokens, compile, |matcher, before, next| {
        before.is_none_or(|token| matcher.consume_token(token).is_ok())
            && matcher
                .compute_mask()
                .is_ok_and(|mask| mask.is_allowed(next))
    })
}

fn least(run: impl Fn() -> Option<Times>) -> Option<Times> {
    (1..ROUNDS).try_fold(run()?, |least, _| {
        Some(
            least
                .iter()
                .zip(run()?)
                .map(|(old, new)| old.min(new))
                .collect(),
        )
    })
}

/// The mean, the median and the 99th percentile.
fn summarise(mut times: Times) -> [f64; 3] {
    times.sort_by(f64::total_cmp);
    [
        times.iter().sum::<f64>() / times.len() as f64,
        times[times.len() / 2],
        times[times.len() * 99 / 100],
    ]
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [ranks, schemas] = &arguments[..] else {
        bail!("usage: tokenrail-grammar-bench LLAMA_3_TOKENIZER.model SCHEMAS.jsonl");
    };
    let mut ranked = Vec::new();
    for line in std::fs::read_to_string(ranks)
        .context(ranks.clone())?
        .lines()
    {
        let (bytes, rank) = line.split_once(' ').context("not a tiktoken file")?;
        ranked.push((
            data_encoding::BASE64.decode(bytes.as_bytes())?,
            rank.parse::<u32>()?,
        ));
    }
    let bytes = (0..LLAMA_3_TOKENS).map(|id| ranked.get(id).map(|(bytes, _)| &bytes[..]));
    let vocabulary = Arc::new(Vocabulary::new(bytes, &[LLAMA_3_END])?);
    let special = (ranked.len()..LLAMA_3_TOKENS)
        .map(|id| (format!("<|special_{id}|>"), id as u32))
        .collect();
    let tokenizer = TikTokenBPE::new(ranked, special, LLAMA_3_SPLIT, None, LLAMA_3_END)?.to_env();
    let mut factory = ParserFactory::new_simple(&tokenizer)?;
    factory.quiet();

    let (mut first, mut later) = ([Times::new(), Times::new()], [Times::new(), Times::new()]);
    for line in std::fs::read_to_string(schemas)
        .context(schemas.clone())?
        .lines()
    {
        let group: Value = serde_json::from_str(line)?;
        let schema = &group["schema"];
        for test in group["tests"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|test| test["valid"] == true)
        {
            let tokens = tokenizer.tokenize(&spacing::spaced(&test["data"]));
            let Some(theirs) = least(|| theirs(&factory, schema, &tokens)) else {
                continue;
            };
            let Some(ours) = least(|| ours(&vocabulary, schema, &tokens)) else {
                continue;
            };
            for (engine, times) in [ours, theirs].iter().enumerate() {
                first[engine].push(times[0]);
                later[engine].extend(&times[1..]);
            }
        }
    }
    if later[0].is_empty() {
        bail!("no instance was accepted by both engines");
    }
    println!("{} instances, {} tokens\n", first[0].len(), later[0].len());
    println!("| microseconds | tokenrail | llguidance | ratio |\n| --- | --- | --- | --- |");
    for (name, times) in [("first mask", first), ("each token", later)] {
        let [ours, theirs] = times.map(summarise);
        for (index, figure) in ["mean", "p50", "p99"].iter().enumerate() {
            let (ours, theirs) = (ours[index], theirs[index]);
            println!(
                "| {name}, {figure} | {ours:.1} | {theirs:.1} | {:.2} |",
                ours / theirs
            );
        }
    }
    Ok(())
}
