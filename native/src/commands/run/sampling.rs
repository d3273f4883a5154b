//! The flags that say how tokens are chosen.

use std::hash::{BuildHasher, RandomState};

use tokenrail_engine::{Code, Request, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling", allow_negative_numbers = true)]
#[group(skip)]
pub(super) struct Args {
    /// Higher is more random [default: 0, the likeliest token; for reasoning, the model's own]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Sample from the N likeliest tokens
    #[arg(long, value_name = "N")]
    top_k: Option<u32>,
    /// Sample from the likeliest tokens whose probabilities add up to P
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Sample from tokens at least P times as likely as the best
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Makes sampling repeatable [default: random, with a temperature]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Scale down the logits of tokens already generated [default: 1, off]
    #[arg(long, value_name = "X")]
    repeat_penalty: Option<f32>,
    /// Subtract X from the logits of tokens already generated
    #[arg(long, value_name = "X")]
    presence_penalty: Option<f32>,
    /// Subtract X from a token's logit for each time that it was generated
    #[arg(long, value_name = "X")]
    frequency_penalty: Option<f32>,
    /// Add BIAS to the logit of the token with this id; may be repeated
    #[arg(long, value_name = "ID=BIAS", value_parser = parse_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Run one forward pass for each token, even where the next tokens are forced or can be guessed
    #[arg(long)]
    no_drafting: bool,
}

impl Args {
    pub(super) fn apply(&self, request: &mut Request) -> Result<()> {
        request.temperature = self.temperature;
        request.top_k = self.top_k;
        request.top_p = self.top_p;
        request.min_p = self.min_p;
        (request.seed, request.entropy) = (self.seed, random_seed());
        request.repeat_penalty = self.repeat_penalty;
        request.presence_penalty = self.presence_penalty;
        request.frequency_penalty = self.frequency_penalty;
        request.drafting = Some(!self.no_drafting);
        for &(token, bias) in &self.logit_bias {
            if request.logit_bias.insert(token, bias).is_some() {
                let message = format!("--logit-bias names token {token} twice; give it one value");
                return Err(Code::InvalidRequest.error(message));
            }
        }
        Ok(())
    }
}

fn parse_bias(text: &str) -> std::result::Result<(u32, f32), &'static str> {
    let parse = |(token, bias): (&str, &str)| Some((token.parse().ok()?, bias.parse().ok()?));
    let pair = text.split_once('=').and_then(parse);
    pair.ok_or("expected a token id and a number, as in 1234=-5")
}

/// The standard library keys its hashers from the system's entropy.
pub(crate) fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}
