//! How a model's makers say that it should be sampled.

use tokenrail_weights::gguf::Metadata;

use crate::json::Json;

/// Each setting's name in `generation_config.json`, and in GGUF.
const TEMPERATURE: [&str; 2] = ["temperature", "general.sampling.temp"];
const TOP_K: [&str; 2] = ["top_k", "general.sampling.top_k"];
const TOP_P: [&str; 2] = ["top_p", "general.sampling.top_p"];
const MIN_P: [&str; 2] = ["min_p", "general.sampling.min_p"];
/// Some files ask for greedy decoding with a tiny temperature, since transformers refuses 0.
const LEAST_TEMPERATURE: f32 = 1e-3;

/// A model's own settings. They are advice, so one that is out of range counts as unstated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Zero, if the model asks for greedy decoding or for nothing.
    pub temperature: f32,
    /// How many of the likeliest tokens to keep.
    pub top_k: Option<u32>,
    /// The probability that those kept must reach together.
    pub top_p: Option<f32>,
    /// The share of the likeliest one's probability that each must have.
    pub min_p: Option<f32>,
}

impl Sampling {
    pub(super) fn from_json(generation: &Json) -> Self {
        let samples = generation.get("do_sample").unwrap_or_default();
        Self::read(samples, &|[key, _]| generation.get(key).ok()?)
    }

    pub(super) fn from_gguf(metadata: &Metadata) -> Self {
        Self::read(None, &|[_, key]| metadata.get(key).ok()?)
    }

    /// Unless it is said whether the model `samples`, it does if it has any setting.
    fn read(samples: Option<bool>, number: &dyn Fn([&str; 2]) -> Option<f32>) -> Self {
        let share = |keys| number(keys).filter(|share| (0.0..=1.0).contains(share));
        let mut this = Self {
            temperature: 0.0,
            top_k: number(TOP_K).filter(|&k| k >= 1.0).map(|k| k as u32),
            top_p: share(TOP_P),
            min_p: share(MIN_P),
        };
        let stated = number(TEMPERATURE).filter(|t| t.is_finite());
        let samples = samples.unwrap_or(stated.is_some() || this != Self::default());
        if samples && stated.is_none_or(|t| t >= LEAST_TEMPERATURE) {
            this.temperature = stated.unwrap_or(1.0);
        }
        this
    }

    pub(super) fn write(&self, metadata: &mut Metadata) {
        let temperature = (*self != Self::default()).then_some(self.temperature);
        for ([_, key], value) in [
            (TEMPERATURE, temperature),
            (TOP_P, self.top_p),
            (MIN_P, self.min_p),
        ] {
            value.inspect(|&value| metadata.set(key, value));
        }
        // llama.cpp reads it as signed.
        let top_k = self.top_k.map(|k| i32::try_from(k).unwrap_or(i32::MAX));
        top_k.inspect(|&k| metadata.set(TOP_K[1], k));
    }
}
