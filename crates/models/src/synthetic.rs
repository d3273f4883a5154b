//! Models with the shape of real ones and random weights, to measure a device without a download.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use tokenrail_error::Result;
use tokenrail_plan::{Activation, Backend, Plan, Weight, WeightId};
use tokenrail_quant::Format;
use tokenrail_weights::Tensor;
use tokenrail_weights::gguf::Metadata;

use crate::architecture::{Architecture, Attention, FeedForward, Layer, Mixer};
use crate::checkpoint::{Checkpoint, Description};
use crate::families::llama;
use crate::lower::lower;
use crate::model::{BYTES_BETWEEN_WAITS, limits};
use crate::roles::{Naming, Part, Role};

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
    pub fn plan(&self, format: Option<Format>, context: usize) -> Result<Arc<Plan>> {
        let [heads, cached_heads, head_size] = self.heads;
        let layer = Layer {
            mixer: Mixer::Attention(Attention {
                heads,
                cached_heads,
                head_size,
                rope_base: 100_000.0,
            }),
            feed_forward: FeedForward::Gated {
                width: self.hidden,
                activation: Activation::Silu,
            },
        };
        let checkpoint = Checkpoint {
            family: &llama::FAMILY,
            architecture: Architecture {
                vocabulary: self.vocabulary,
                width: self.width,
                context,
                norm_epsilon: 1e-5,
                tied: self.tied,
                layers: layer.repeat(self.layers)?,
            },
            tensors: self.tensors(),
            description: Description::Gguf(Metadata::default()),
            place: format!("the synthetic {} model", self.name),
        };
        Ok(Arc::new(lower(&checkpoint, limits(context), format)?.0))
    }

    fn tensors(&self) -> Vec<Tensor> {
        let (width, [heads, cached_heads, size]) = (self.width, self.heads);
        let mut shapes = vec![
            (Role::Embedding, vec![self.vocabulary, width]),
            (Role::OutputNorm, vec![width]),
        ];
        shapes.extend((!self.tied).then(|| (Role::Output, vec![self.vocabulary, width])));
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
            shapes.extend(parts.map(|(part, shape)| (Role::Layer(layer, part), shape)));
        }
        let tensor = |(role, shape): (Role, Vec<usize>)| Tensor {
            name: role.name(Naming::Gguf),
            file: String::new(),
            format: match shape[..] {
                [_, columns] => self.mixed_format(role, columns),
                _ => Format::F32,
            },
            shape,
            offset: 0,
            bytes: 0,
        };
        shapes.into_iter().map(tensor).collect()
    }

    /// What llama.cpp gives a matrix in a Q4_K_M file.
    fn mixed_format(&self, role: Role, columns: usize) -> Format {
        let (early, late) = (self.layers / 8, 7 * self.layers / 8);
        let finer = match role {
            Role::Output => true,
            Role::Embedding => self.tied,
            Role::Layer(layer, Part::Value | Part::Down) => {
                layer < early || layer >= late || (layer - early) % 3 == 2
            }
            _ => false,
        };
        match (finer, columns.is_multiple_of(Format::Q4_K.block_len())) {
            (false, true) => Format::Q4_K,
            (true, true) => Format::Q6_K,
            (false, false) => Format::Q5_0,
            (true, false) => Format::Q8_0,
        }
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
            let plan = shape.plan(None, 16).unwrap();
            let count = |weight: &Weight| weight.rows as u64 * weight.columns as u64;
            assert_eq!(plan.weights.iter().map(count).sum::<u64>(), expected);
        }
    }
}
