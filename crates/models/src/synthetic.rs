//! Models with the shape of real ones and random weights, to measure a device without a download.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use tokenrail_error::Result;
use tokenrail_plan::{Activation, Backend, CacheFormat, Plan, Weight, WeightId};
use tokenrail_quant::Format;
use tokenrail_weights::Tensor;
use tokenrail_weights::gguf::Metadata;

use crate::architecture::{Architecture, Attention, Ending, FeedForward, Layer, Mixer, Norms};
use crate::checkpoint::{Checkpoint, Description};
use crate::families::llama;
use crate::lower::{Choices, lower};
use crate::mixture::format_for;
use crate::model::limits;
use crate::roles::{Naming, Part, Role};
use crate::rotation::{Rotation, Stretch};
use crate::weights::BYTES_BETWEEN_WAITS;

/// Rows of a matrix that differ. The rest repeat them, which takes a device just as long.
const DISTINCT_ROWS: usize = 61;

/// The sizes of a real model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Its number of parameters, such as `1.7B`.
    pub name: &'static str,
    vocabulary: usize,
    width: usize,
    hidden: usize,
    layers: usize,
    /// Query heads, cached heads, and the values in each.
    heads: [usize; 3],
    tied: bool,
}

impl Shape {
    /// Those of SmolLM2-135M, Qwen3-0.6B, SmolLM2-1.7B and Llama 3 8B.
    pub const ALL: &[Self] = &[
        Self {
            name: "135M",
            vocabulary: 49_152,
            width: 576,
            hidden: 1536,
            layers: 30,
            heads: [9, 3, 64],
            tied: true,
        },
        Self {
            name: "0.6B",
            vocabulary: 151_936,
            width: 1024,
            hidden: 3072,
            layers: 28,
            heads: [16, 8, 128],
            tied: true,
        },
        Self {
            name: "1.7B",
            vocabulary: 49_152,
            width: 2048,
            hidden: 8192,
            layers: 24,
            heads: [32, 32, 64],
            tied: true,
        },
        Self {
            name: "8B",
            vocabulary: 128_256,
            width: 4096,
            hidden: 14_336,
            layers: 32,
            heads: [32, 8, 128],
            tied: false,
        },
    ];

    /// A plan with room for `context` tokens. Its matrices have the formats of a Q4_K_M file, or
    /// else are converted to `format` as a real model's would be.
    pub fn plan(
        &self,
        format: Option<Format>,
        cache: CacheFormat,
        context: usize,
    ) -> Result<Arc<Plan>> {
        let rotation = Rotation::plain(100_000.0, self.heads[2])?.stretched(Stretch::None)?;
        let layer = Layer {
            mixer: Mixer::Attention(Attention {
                rotation: Some(rotation),
                ..Attention::plain(self.heads)
            }),
            feed_forward: FeedForward::dense(self.hidden, Some(Activation::Silu)),
        };
        let architecture = Architecture {
            vocabulary: self.vocabulary,
            width: self.width,
            context,
            embedding_scale: 1.0,
            scales: None,
            layer_embedding: 0,
            norms: Norms::Before,
            norm_epsilon: 1e-5,
            layers: layer.repeat(self.layers)?,
            ending: Ending::Logits {
                tied: self.tied,
                cap: None,
            },
        };
        let checkpoint = Checkpoint {
            family: &llama::LLAMA,
            tensors: self.tensors(&architecture),
            architecture,
            description: Description::Gguf(Metadata::default()),
            place: format!("the synthetic {} model", self.name),
        };
        let choices = Choices {
            limits: limits(context),
            context: Some(context),
            first_room: None,
            cells: 1,
            format,
            cache,
        };
        Ok(Arc::new(lower(&checkpoint, choices)?.0))
    }

    fn tensors(&self, model: &Architecture) -> Vec<Tensor> {
        let (width, [heads, cached_heads, size]) = (self.width, self.heads);
        let mut shapes = vec![
            (Part::Embedding.role(), vec![self.vocabulary, width]),
            (Part::OutputNorm.role(), vec![width]),
        ];
        shapes.extend((!self.tied).then(|| (Part::Output.role(), vec![self.vocabulary, width])));
        for layer in 0..self.layers {
            let parts = [
                (Part::MixerNorm, vec![width]),
                (Part::Query, vec![heads * size, width]),
                (Part::Key, vec![cached_heads * size, width]),
                (Part::Value, vec![cached_heads * size, width]),
                (Part::MixerOutput, vec![width, heads * size]),
                (Part::FeedForwardNorm, vec![width]),
                (Part::Gate, vec![self.hidden, width]),
                (Part::Up, vec![self.hidden, width]),
                (Part::Down, vec![width, self.hidden]),
            ];
            shapes.extend(parts.map(|(part, shape)| (part.of_layer(layer), shape)));
        }
        let tensor = |(role, shape): (Role, Vec<usize>)| Tensor {
            name: role.name(Naming::Gguf),
            file: String::new(),
            format: match shape[..] {
                [_, columns] => format_for(model, (role, columns), Format::F16, Format::Q4_K),
                _ => Format::F32,
            },
            packing: None,
            shape,
            offset: 0,
            bytes: 0,
        };
        shapes.into_iter().map(tensor).collect()
    }
}

/// Fills a back end that was made from `plan` with random weights. `progress` is told the bytes
/// written so far and in all.
pub async fn write_random_weights(
    plan: &Plan,
    backend: &mut dyn Backend,
    mut progress: impl FnMut(u64, u64),
) -> Result<()> {
    let mut pieces = BTreeMap::new();
    let (mut done, mut queued, total) = (0, 0, plan.weight_bytes());
    for (id, weight) in plan.weights.iter().enumerate() {
        let kind = (weight.format, weight.columns, weight.rows == 1);
        let piece = pieces.entry(kind).or_insert_with(|| random_rows(weight));
        for first_row in (0..weight.rows).step_by(DISTINCT_ROWS) {
            let len = DISTINCT_ROWS.min(weight.rows - first_row) * weight.row_bytes();
            backend.write_weight(WeightId(id), first_row, &piece[..len])?;
            (done, queued) = (done + len as u64, queued + len);
            if queued >= BYTES_BETWEEN_WAITS {
                backend.finish().await?;
                queued = 0;
                progress(done, total);
            }
        }
    }
    backend.finish().await.map(drop)
}

/// A norm's gains are near one, and a matrix's products are about as large as its inputs.
fn random_rows(weight: &Weight) -> Vec<u8> {
    let (centre, spread) = match weight.rows {
        1 => (1.0, 0.5),
        _ => (0.0, (12.0 / weight.columns as f32).sqrt()),
    };
    let mut rng = Rng::with_seed(1);
    let mut values = vec![0.0; DISTINCT_ROWS * weight.columns];
    values.fill_with(|| centre + spread * (rng.f32() - 0.5));
    let mut bytes = vec![0; weight.format.bytes_for(values.len())];
    weight.format.encode(&values, &mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_have_the_parameters_of_their_models() {
        // As their model cards count them. Qwen3 also has two norms of 128 in each layer.
        let counts = [
            134_515_008,
            596_049_920 - 28 * 256,
            1_711_376_384,
            8_030_261_248,
        ];
        for (shape, expected) in Shape::ALL.iter().zip(counts) {
            let plan = shape.plan(None, CacheFormat::default(), 16).unwrap();
            let count = |weight: &Weight| weight.rows as u64 * weight.columns as u64;
            assert_eq!(plan.weights.iter().map(count).sum::<u64>(), expected);
        }
    }
}
