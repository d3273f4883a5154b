//! An opened model, and streaming its weights into a back end.

use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Backend, CacheFormat, Limits, Plan};
use tokenrail_quant::Format;
use tokenrail_weights::{Files, RowReader, Verifying};

use crate::architecture::Ending;
use crate::batch::BATCH;
use crate::binding::{Binding, Bindings, ones, overlap};
use crate::blank::HoleFinder;
use crate::checkpoint::{Checkpoint, Source};
use crate::lower::{Choices, lower};
use crate::on_demand;
use crate::pooling::Pooling;
use crate::roles::Part;
use crate::text::Text;

/// The most rows of logits for one sequence, which bounds how many drafted tokens a step can check.
const OUTPUTS: usize = 16;
/// Cells of recurrent state for one sequence: four for the steps in flight, and four snapshots.
const CELLS: usize = 8;
const MAX_SEQUENCES: usize = 64;
/// A GPU queue holds what is written to it until it is drained, so this bounds staging memory.
pub(crate) const BYTES_BETWEEN_WAITS: usize = 16 << 20;

/// The sizes of steps, for a context of so many tokens.
pub(crate) fn limits(slots: usize) -> Limits {
    Limits {
        batch: BATCH.min(slots),
        outputs: OUTPUTS.min(slots),
        slots,
    }
}

/// The same, for so many sequences that each have that context.
fn shared_limits(context: usize, sequences: usize) -> Result<Limits> {
    let slots = context
        .checked_mul(sequences)
        .filter(|&slots| (1..=MAX_SEQUENCES).contains(&sequences) && u32::try_from(slots).is_ok());
    let slots = slots.ok_or_else(|| {
        let message = format!("a cache can't hold {sequences} sequences of {context} tokens");
        Code::InvalidRequest.error(message)
    })?;
    let one = limits(context);
    Ok(Limits {
        outputs: one.batch.min(one.outputs * sequences),
        slots,
        ..one
    })
}

/// How to load a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadOptions {
    /// Converts the matrices as they load, to the [type](crate::conversion_type) that is mostly of
    /// this format.
    pub quantize: Option<Format>,
    /// How keys and values are kept.
    pub cache: CacheFormat,
    /// The most tokens of prompt and reply together. More than the model's own is an error.
    pub context: Option<usize>,
    /// The context when none is given, unless the model's own is shorter.
    pub default_context: usize,
    /// Whether weights are checked for damage. Without that, a damaged file gives nonsense.
    pub check_weights: bool,
    /// How many conversations the cache holds, each with the whole context: 1 to 64.
    pub sequences: usize,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            quantize: None,
            cache: CacheFormat::default(),
            context: None,
            default_context: 8192,
            check_weights: true,
            sequences: 1,
        }
    }
}

/// A model whose headers have been read and checked, but not yet its weights.
pub struct Model {
    plan: Arc<Plan>,
    pub(crate) bindings: Bindings,
    text: Arc<Text>,
    context: usize,
    trained_context: usize,
    pooling: Option<Pooling>,
    pub(crate) check_weights: bool,
}

impl Model {
    /// Reads the configuration, the tokenizer and the tables of tensors.
    pub async fn open(
        files: &mut impl Files,
        source: &Source,
        options: &LoadOptions,
    ) -> Result<Self> {
        let checkpoint = Checkpoint::open(files, source).await?;
        let trained_context = checkpoint.architecture.context;
        let pooling = match checkpoint.architecture.ending {
            Ending::Embedding(pooling) => Some(pooling),
            Ending::Logits { .. } => None,
        };
        let default = pooling.and_then(|pooling| pooling.length);
        let default = default
            .unwrap_or(options.default_context)
            .min(trained_context);
        let context = options.context.unwrap_or(default);
        if !(2..=trained_context).contains(&context) {
            return Err(Code::InvalidRequest.error(format!(
                "the context is {context} tokens, but this model takes 2 to {trained_context}"
            )));
        }
        let choices = Choices {
            limits: match pooling {
                // Each token attends to those after it too, so a text has to run in one step.
                Some(_) => Limits {
                    batch: context,
                    outputs: context,
                    slots: context,
                },
                None => shared_limits(context, options.sequences)?,
            },
            context: pooling.is_none().then_some(context),
            cells: CELLS * options.sequences.min(MAX_SEQUENCES),
            format: options.quantize,
            cache: options.cache,
        };
        let (plan, bindings) = lower(&checkpoint, choices)?;
        Ok(Self {
            plan: Arc::new(plan),
            bindings,
            text: Arc::new(checkpoint.description.text(&checkpoint.place).await?),
            context,
            trained_context,
            pooling,
            check_weights: options.check_weights,
        })
    }

    /// What a back end has to run.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Changes the most rows in a step, for a back end whose plan has that [batch](Plan::with_batch).
    pub fn set_batch(&mut self, batch: usize) {
        if batch != self.plan.limits.batch {
            self.plan = Arc::new(self.plan.with_batch(batch));
        }
    }

    /// The tokenizer, the chat template and the end tokens.
    pub fn text(&self) -> &Arc<Text> {
        &self.text
    }

    /// The most tokens in one sequence.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The plan's limits as they would be for a single sequence.
    pub fn limits_of_one_sequence(&self) -> Limits {
        limits(self.context)
    }

    /// How it makes embeddings, if it is an encoder and so makes no text.
    pub fn pooling(&self) -> Option<Pooling> {
        self.pooling
    }

    /// The size of the table that gives each layer an embedding of a token, if there is one.
    pub fn layer_embedding_bytes(&self) -> Option<u64> {
        let mut tensors = self.bindings.tensors.iter();
        let table = tensors.find(|binding| binding.role.part == Part::LayerEmbeddings)?;
        Some(self.plan[table.weights[0].0].bytes())
    }

    /// The longest context that the model could be opened with.
    pub fn trained_context(&self) -> usize {
        self.trained_context
    }

    /// Streams every weight into a back end that was made from [`Self::plan`], checking each value,
    /// and each file's checksum if it has one. `progress` is told the bytes read so far and in all.
    pub async fn write_weights(
        &self,
        files: &mut impl Files,
        backend: &mut dyn Backend,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        let tensors = &self.bindings.tensors;
        let total = tensors.iter().map(|b| b.tensor.bytes).sum();
        let (mut done, mut queued) = (0, 0);
        let mut holes = HoleFinder::default();
        for &weight in &self.bindings.ones {
            backend.write_weight(weight, 0, &ones(&self.plan[weight]))?;
        }
        let offer = |binding| on_demand::offer(binding, files, backend, self.check_weights);
        let left_in_file: Vec<bool> = tensors.iter().map(offer).collect();
        let files = &mut Verifying::new(files);
        let mut room = Vec::new();
        for (binding @ Binding { tensor, .. }, is_left) in tensors.iter().zip(left_in_file) {
            let (mut rows, weights) = match is_left {
                true => (
                    RowReader::new(tensor, tensor.format, 1).checked(self.check_weights),
                    &[][..],
                ),
                false => (
                    binding.reader(tensor, self.check_weights),
                    &binding.weights[..],
                ),
            };
            while let Some((first, bytes)) = rows.next(files).await? {
                let bytes = binding.laid_out(bytes, &mut room);
                for (weight, own) in weights {
                    let start = first as u64 * binding.row_bytes() as u64;
                    let (offset, piece) = overlap(bytes, start, own);
                    if !piece.is_empty() {
                        let row = offset / self.plan[*weight].row_bytes() as u64;
                        backend.write_weight(*weight, row as usize, piece)?;
                    }
                }
                queued += bytes.len();
                if queued >= BYTES_BETWEEN_WAITS {
                    backend.finish().await?;
                    queued = 0;
                }
                progress(done + rows.bytes_read(), total);
            }
            if self.check_weights {
                holes.check(binding, &rows, files)?;
            }
            done += tensor.bytes;
        }
        files.finish().await?;
        backend.finish().await.map(drop)
    }

    pub(crate) fn is_norm(&self, tensor: &str) -> bool {
        let mut norms = self.bindings.tensors.iter().filter(|b| b.is_norm());
        norms.any(|binding| binding.tensor.name == tensor)
    }
}
