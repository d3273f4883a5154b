//! An opened model, and streaming its weights into a back end.

use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_parts::{ADAPTERS, DRAFTER, RETRIEVAL, fetching};
use tokenrail_plan::{Backend, CacheFormat, Limits, Plan, Rooms};
use tokenrail_quant::Format;
use tokenrail_weights::Files;

use crate::adapter::{Adapter, Adapters};
use crate::architecture::Norms;
use crate::assistant::Assistant;
use crate::batch::{BATCH, IMAGE_BATCH};
use crate::binding::Bindings;
use crate::checkpoint::{Checkpoint, Source};
use crate::lower::{Choices, lower, with_assistant, with_own_layer};
use crate::pooling::{Pooling, USUAL_LENGTH};
use crate::roles::Part;
use crate::text::Text;
use crate::vision::MAX_PATCHES;
use crate::weights::Weights;

/// The most rows of logits for one sequence, which bounds how many drafted tokens a step can check.
const OUTPUTS: usize = 16;
/// Cells of recurrent state for one sequence: four for the steps in flight, and four snapshots.
const CELLS: usize = 8;
const MAX_SEQUENCES: usize = 64;
/// The longest context that is taken unasked.
const MAX_GROWN_CONTEXT: usize = 1 << 20;

/// The sizes of steps, for a context of so many tokens.
pub(crate) fn limits(slots: usize) -> Limits {
    Limits {
        batch: BATCH.min(slots),
        outputs: OUTPUTS.min(slots),
        slots,
    }
}

/// The same, for sequences that start so many slots apart.
fn shared_limits(context: usize, stride: usize, options: &LoadOptions) -> Result<Limits> {
    let sequences = options.sequences;
    let slots = stride
        .checked_mul(sequences)
        .filter(|&slots| (1..=MAX_SEQUENCES).contains(&sequences) && u32::try_from(slots).is_ok());
    let slots = slots.ok_or_else(|| {
        let message = format!("a cache can't hold {sequences} sequences of {context} tokens");
        Code::InvalidRequest.error(message)
    })?;
    let one = limits(context);
    let at_once = if options.take_turns { 1 } else { sequences };
    Ok(Limits {
        outputs: one.batch.min(one.outputs * at_once),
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
    /// Without that, makes Q8_0 of the safetensors of an encoder that embeds. Its vectors hardly
    /// change, and in wasm it is twice as fast. Scores are more delicate, so a classifier stays as it is.
    pub rounds_encoders: bool,
    /// How keys and values are kept.
    pub cache: CacheFormat,
    /// The most tokens of prompt and reply together. More than the model's own is an error.
    pub context: Option<usize>,
    /// The context when none is given, unless the model's own is shorter.
    pub default_context: usize,
    /// Makes that only the least: the context is then the model's own, as far as [`Model::fit`] finds
    /// memory for it.
    pub grows: bool,
    /// Whether weights are checked for damage. Without that, a damaged file gives nonsense.
    pub check_weights: bool,
    /// How many conversations the cache holds: 1 to 64.
    pub sequences: usize,
    /// Whether a step has only one of them.
    pub take_turns: bool,
    /// The most tokens of one image, which is made smaller to suit.
    pub image_tokens: Option<usize>,
    /// Without that, the most patches of an image whose size the model leaves open. Memory is taken
    /// for so many.
    pub default_patches: usize,
    /// Whether its own MTP layer is loaded, to draft. A model with none is then an error.
    pub mtp: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            quantize: None,
            rounds_encoders: false,
            cache: CacheFormat::default(),
            context: None,
            default_context: 8192,
            grows: false,
            check_weights: true,
            sequences: 1,
            take_turns: false,
            image_tokens: None,
            default_patches: MAX_PATCHES,
            mtp: false,
        }
    }
}

impl LoadOptions {
    /// Those of a draft model beside a model that has these. Its context never grows, so the
    /// memory that it leaves can be promised to the model.
    pub fn of_drafter(&self, source: &Source) -> Self {
        Self {
            // Rounding changes few guesses and no reply, and halves the cost of each.
            quantize: (*source == Source::Folder).then_some(Format::Q8_0),
            cache: self.cache,
            default_context: self.context.unwrap_or(self.default_context),
            check_weights: self.check_weights,
            ..Self::default()
        }
    }
}

/// How much a cache may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Tokens of all conversations together.
    pub slots: usize,
    /// Conversations.
    pub sequences: usize,
}

/// A model whose headers have been read and checked, but not yet its weights.
#[derive(Clone)]
pub struct Model {
    plan: Arc<Plan>,
    bindings: Bindings,
    /// Those of any assistant.
    assistant: Bindings,
    adapters: Arc<Adapters>,
    text: Arc<Text>,
    context: usize,
    capacity: Capacity,
    trained_context: usize,
    pooling: Option<Arc<Pooling>>,
    check_weights: bool,
}

impl Model {
    /// Reads the configuration, the tokenizer and the tables of tensors.
    pub async fn open(
        files: &mut impl Files,
        source: &Source,
        options: &LoadOptions,
    ) -> Result<Self> {
        Self::open_with(files, source, options, &[], None).await
    }

    /// The same, with adapters for requests to pick from, of which it keeps a copy, and any assistant.
    pub async fn open_with(
        files: &mut impl Files,
        source: &Source,
        options: &LoadOptions,
        adapters: &[Adapter],
        assistant: Option<&Assistant>,
    ) -> Result<Self> {
        let checkpoint = Checkpoint::open(files, source).await?;
        let trained_context = checkpoint.architecture.context;
        let pooling = checkpoint.architecture.pooling().cloned();
        let default = (pooling.as_ref()).map(|pooling| pooling.length.unwrap_or(USUAL_LENGTH));
        let default = default
            .unwrap_or(options.default_context)
            .min(trained_context);
        let least = options.context.unwrap_or(default);
        let context = match options.grows && options.context.is_none() && pooling.is_none() {
            true => trained_context.min(MAX_GROWN_CONTEXT).max(least),
            false => least,
        };
        if !(2..=trained_context).contains(&context) {
            return Err(Code::InvalidRequest.error(format!(
                "the context is {context} tokens, but this model takes 2 to {trained_context}"
            )));
        }
        let stride = match options.sequences {
            1 => context,
            _ => context.next_multiple_of(Rooms::BLOCK),
        };
        let is_rounded = options.rounds_encoders
            && *source == Source::Folder
            && matches!(checkpoint.architecture.norms, Norms::After { .. })
            && pooling.as_ref().is_some_and(|it| it.classifier.is_none());
        let choices = Choices {
            limits: match &pooling {
                Some(pooling) => pooling.limits(context),
                None => shared_limits(context, stride, options)?,
            },
            context: pooling.is_none().then_some(stride),
            first_room: pooling.is_none().then_some(least),
            cells: CELLS * options.sequences.min(MAX_SEQUENCES),
            format: options.quantize.or(is_rounded.then_some(Format::Q8_0)),
            cache: options.cache,
        };
        let alone = |(plan, bindings)| (plan, [bindings, Bindings::default()]);
        let lowered = || match assistant {
            Some(it) => DRAFTER.call(|| with_assistant(&checkpoint, choices, it)),
            None if options.mtp => DRAFTER
                .call(|| with_own_layer(&checkpoint, choices))
                .map(alone),
            None => lower(&checkpoint, choices).map(alone),
        };
        let (mut plan, [bindings, assistant]) = fetching(lowered).await?;
        let adapters = match adapters {
            [] => Adapters::default(),
            _ => ADAPTERS.call(|| Adapters::attach(adapters, &checkpoint, &bindings, &mut plan))?,
        };
        if plan.sees_ahead() {
            plan = plan.with_batch(IMAGE_BATCH.min(context));
        }
        let text = checkpoint.description.text(&checkpoint.place).await?;
        if let Some(pooling) = &pooling {
            let checked = RETRIEVAL.call(|| pooling.check_ending(&text.tokenizer));
            checked.map_err(|error| error.at(&checkpoint.place))?;
        }
        Ok(Self {
            capacity: Capacity {
                slots: plan.limits.slots,
                sequences: plan.sequences(),
            },
            plan: Arc::new(plan),
            bindings,
            assistant,
            adapters: Arc::new(adapters),
            text: Arc::new(text),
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

    /// What a back end that was made for it could hold. `spare_bytes` is what the host can give.
    pub fn capacity_of(&self, backend: &mut dyn Backend, spare_bytes: u64) -> Capacity {
        let mut capacity = self.capacity;
        let costs_by_itself = self.plan.cells > 0 || backend.traits().rewind.is_some();
        if let (Some(keeper), Some(least)) = (backend.keeper(), self.plan.first_room) {
            let mut most = |sequences| keeper.most_slots(spare_bytes, sequences);
            while costs_by_itself && capacity.sequences > 1 && most(capacity.sequences) < least {
                capacity.sequences -= 1;
            }
            capacity.slots = capacity.slots.min(most(capacity.sequences));
        }
        capacity
    }

    /// Bounds the context and the conversations by what there is memory for. They keep the room that
    /// the back end was made with, which it is known to have.
    pub fn fit(&mut self, Capacity { slots, sequences }: Capacity) {
        self.capacity.sequences = sequences.clamp(1, self.capacity.sequences);
        if let Some(least) = self.plan.first_room.filter(|_| slots < self.capacity.slots) {
            self.capacity.slots = (slots - slots % Rooms::BLOCK).max(least);
            self.context = self.context.min(self.capacity.slots);
        }
    }

    /// What the cache may hold. That is never less than one context.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// Those that it was opened with.
    pub fn adapters(&self) -> &Arc<Adapters> {
        &self.adapters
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

    /// How it makes an embedding or scores of a text, if it does so and writes none.
    pub fn pooling(&self) -> Option<&Arc<Pooling>> {
        self.pooling.as_ref()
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

    /// Where the plan's weights come from, but for those of its adapters.
    pub fn weights(&self) -> Weights<'_> {
        Weights {
            plan: &self.plan,
            bindings: &self.bindings,
            checks: self.check_weights,
        }
    }

    /// Streams every weight into a back end that was made from [`Self::plan`], checking each value,
    /// and each file's checksum if it has one. `progress` is told the bytes read so far and in all.
    pub async fn write_weights(
        &self,
        files: &mut impl Files,
        backend: &mut dyn Backend,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        if !self.adapters.names().is_empty() {
            (ADAPTERS.run(|| self.adapters.write(&self.plan, backend))).await?;
        }
        let written = self.weights().write(files, backend, &mut progress).await;
        written.map(drop)
    }

    /// The same for the assistant that it was opened with, from that one's files.
    pub async fn write_assistant(
        &self,
        files: &mut impl Files,
        backend: &mut dyn Backend,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        let weights = Weights {
            bindings: &self.assistant,
            ..self.weights()
        };
        weights.write(files, backend, &mut progress).await.map(drop)
    }

    pub(crate) fn is_norm(&self, tensor: &str) -> bool {
        let mut norms = self.bindings.tensors.iter().filter(|b| b.is_norm());
        norms.any(|binding| binding.tensor.name == tensor)
    }
}
