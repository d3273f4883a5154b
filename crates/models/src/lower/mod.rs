//! Turns an architecture into a plan.

mod attention;
mod clamped_experts;
mod convolution;
mod delta;
mod draft;
mod encoder;
mod feed_forward;
mod mamba;

use tokenrail_error::{Code, Result};
use tokenrail_parts::HYBRIDS;
use tokenrail_parts::RETRIEVAL;
use tokenrail_plan::{
    Activation, Affine, BufferId, CacheFormat, CacheId, Function, Gating, Input, Limits, Norm,
    Plan, PlanBuilder, Reach, Rope, RopeId, WeightId,
};
use tokenrail_quant::Format;

use crate::architecture::{Architecture, Ending, Layer, Mixer, Norms, Values};
use crate::binder::Binder;
use crate::binding::Bindings;
use crate::checkpoint::Checkpoint;
use crate::families::Mtp;
use crate::roles::{Part, Role};
pub(crate) use draft::{with_assistant, with_own_layer};
pub(crate) use encoder::DISTANCE_BUCKETS;

/// What a plan depends on besides its model.
#[derive(Clone, Copy)]
pub(crate) struct Choices {
    pub(crate) limits: Limits,
    /// The slots of each sequence, unless sequences are packed end to end.
    pub(crate) context: Option<usize>,
    /// See [`Plan::first_room`].
    pub(crate) first_room: Option<usize>,
    /// Of any recurrent state.
    pub(crate) cells: usize,
    /// The type that matrices are converted to.
    pub(crate) format: Option<Format>,
    pub(crate) cache: CacheFormat,
}

/// The plan, and where its weights come from.
pub(crate) fn lower(checkpoint: &Checkpoint, choices: Choices) -> Result<(Plan, Bindings)> {
    let run = || Lowering::new(checkpoint, choices)?.run();
    run().map_err(|error| error.at(&checkpoint.place))
}

struct Lowering<'a> {
    checkpoint: &'a Checkpoint,
    model: &'a Architecture,
    cache: CacheFormat,
    binder: Binder<'a>,
    ropes: Vec<(Rope, RopeId)>,
    /// Those so far, each with the reach of its layer.
    caches: Vec<(Reach, CacheId)>,
}

/// The roles of a block's norms: before it, and after it.
type BlockNorms = [Role; 2];

/// A block's result, whose last op is left undone so that it can add to the stream.
enum Unfinished {
    Product(BufferId, Affine),
    /// The block has made it, and its norm is yet to come.
    Done(BufferId),
    /// The block has added it.
    Added,
}

impl<'a> Lowering<'a> {
    fn new(checkpoint: &'a Checkpoint, choices: Choices) -> Result<Self> {
        if checkpoint.family.mtp == Mtp::IsAssistant {
            let message =
                "this is an assistant, which only drafts. Give it as its Gemma 4's draft model";
            return Err(Code::ModelUnsupported.error(message));
        }
        let mut plan = PlanBuilder::new(choices.limits);
        plan.set_cells(choices.cells);
        if let Some(context) = choices.context {
            plan.set_context(context);
        }
        if let Some(room) = choices.first_room {
            plan.set_first_room(room);
        }
        Ok(Self {
            checkpoint,
            model: &checkpoint.architecture,
            cache: choices.cache,
            binder: Binder::new(plan, checkpoint, choices.format)?,
            ropes: Vec::new(),
            caches: Vec::new(),
        })
    }

    fn run(mut self) -> Result<(Plan, Bindings)> {
        let (model, table) = (self.model, self.table()?);
        let mut output = match model.norms {
            Norms::Before | Norms::Around => self.decoder(table)?,
            Norms::After { .. } => RETRIEVAL.call(|| self.encoder(table))?,
        };
        output = match model.pooling() {
            Some(pooling) => RETRIEVAL.call(|| self.pooled(pooling, output))?,
            None => {
                let input = self.output_norm(output)?;
                self.logits(input, table)?.0
            }
        };
        let (plan, bindings) = self.binder.finish()?;
        Ok((plan.finish(output)?, bindings))
    }

    fn table(&mut self) -> Result<WeightId> {
        (self.binder).matrix(
            Part::Embedding.role(),
            self.model.vocabulary,
            self.model.width,
        )
    }

    fn output_norm(&mut self, last: BufferId) -> Result<Input> {
        let input = self.normed(self.checkpoint.family.output_norm.role(), last)?;
        if let Some(scales) = self.model.scales {
            self.binder.scale_last_vector(scales.logit_divisor.recip());
        }
        Ok(input)
    }

    /// Gives the matrix that makes them too.
    fn logits(&mut self, input: Input, table: WeightId) -> Result<(BufferId, WeightId)> {
        let model = self.model;
        let matrix = match model.is_tied() {
            true => table,
            false => (self.binder).matrix(Part::Output.role(), model.vocabulary, model.width)?,
        };
        let [output] = self.binder.plan.linear(input, [matrix]);
        if let Ending::Logits { cap: Some(cap), .. } = model.ending {
            self.binder.plan.map(Function::Cap(cap), output);
        }
        Ok((output, matrix))
    }

    /// The last layer's result, in the head.
    fn decoder(&mut self, table: WeightId) -> Result<BufferId> {
        let stream = self.embed(table);
        let stream = self.layers(stream)?;
        Ok(match self.layers_in_body() == self.model.layers.len() {
            true => self.binder.plan.select(stream),
            false => stream,
        })
    }

    fn embed(&mut self, table: WeightId) -> BufferId {
        let scale = self.model.embedding_scale * self.stream_scale();
        self.binder.plan.embed_scaled(table, scale)
    }

    /// Layers that leave nothing for later tokens matter only to the rows that are read.
    fn layers_in_body(&self) -> usize {
        let is_read_only = |layer: &&Layer| {
            layer
                .attention()
                .is_some_and(|a| a.values == Values::Shared)
        };
        let layers = &self.model.layers;
        layers.len() - layers.iter().rev().take_while(is_read_only).count()
    }

    fn layers(&mut self, mut stream: BufferId) -> Result<BufferId> {
        let (mut embeddings, in_body) = (self.layer_embeddings(stream)?, self.layers_in_body());
        for (index, layer) in self.model.layers.iter().enumerate() {
            if index == in_body {
                stream = self.binder.plan.select(stream);
                embeddings = embeddings.map(|all| self.binder.plan.select(all));
            }
            self.binder.plan.start_layer();
            stream = self.layer(index, layer, stream, embeddings)?;
        }
        self.binder.plan.end_layers();
        Ok(stream)
    }

    /// How much larger the plan's stream is than the model's. Only norms read the stream, so making
    /// it larger does the same as scaling each block's result down, and needs no op.
    fn stream_scale(&self) -> f32 {
        (self.model.scales).map_or(1.0, |scales| scales.blocks.recip())
    }

    /// What every layer gets of the token, end to end, times `sqrt 2`.
    fn layer_embeddings(&mut self, stream: BufferId) -> Result<Option<BufferId>> {
        let (model, size) = (self.model, self.model.layer_embedding);
        if size == 0 {
            return Ok(None);
        }
        let (binder, all) = (&mut self.binder, size * model.layers.len());
        let table = binder.table(Part::LayerEmbeddings.role(), model.vocabulary, all)?;
        let sum = binder.plan.embed_scaled(table, (size as f32).sqrt());
        let matrix = binder.matrix(Part::LayerEmbeddingsInput.role(), all, model.width)?;
        let [product] = binder.plan.linear(stream, [matrix]);
        let norm = self.norm_of_multiple(Part::LayerEmbeddingsNorm.role(), size, model.width)?;
        Ok(Some(self.binder.plan.normalise(
            product,
            norm,
            None,
            Some(sum),
        )))
    }

    /// Gives the stream after the layer.
    fn layer(
        &mut self,
        index: usize,
        layer: &Layer,
        mut stream: BufferId,
        embeddings: Option<BufferId>,
    ) -> Result<BufferId> {
        let role = |part: Part| part.of_layer(index);
        let scale = self.binder.has(role(Part::LayerScale)) && self.model.norms == Norms::Around;
        let scale = scale.then(|| self.binder.vector(role(Part::LayerScale), 1));
        let scale = scale.transpose()?;

        let norms = [Part::MixerNorm, Part::AfterMixerNorm];
        stream = self.residual(stream, norms.map(role), None, |this, input| {
            match layer.mixer {
                Mixer::Attention(ref attention) => this.attention(index, attention, input),
                Mixer::Delta { heads, taps } => {
                    HYBRIDS.call(|| this.delta_net(index, heads, taps, input))
                }
                Mixer::Convolution { taps } => {
                    HYBRIDS.call(|| this.convolution(index, taps, input))
                }
                Mixer::Mamba(mamba) => HYBRIDS.call(|| this.mamba(index, mamba, input)),
            }
        })?;
        let norms = [
            self.checkpoint.family.feed_forward_norm,
            Part::AfterFeedForwardNorm,
        ];
        let last_scale = scale.filter(|_| embeddings.is_none());
        stream = self.residual(stream, norms.map(role), last_scale, |this, input| {
            this.feed_forward(index, layer.feed_forward, input)
        })?;
        if let Some(all) = embeddings {
            let (width, size) = (self.model.width, self.model.layer_embedding);
            let gate = self.binder.matrix(role(Part::EmbeddingGate), size, width)?;
            let output = self
                .binder
                .matrix(role(Part::EmbeddingOutput), width, size)?;
            let norm = self.norm_of_multiple(role(Part::AfterEmbeddingNorm), width, 2)?;
            let plan = &mut self.binder.plan;
            let [gates] = plan.linear(stream, [gate]);
            let own = plan.splice(1, &[(all, index * size..(index + 1) * size)]);
            let activation = layer.feed_forward.gate.unwrap_or(Activation::GeluTanh);
            plan.gate(gates, Gating::Activation(activation), own);
            let [result] = plan.linear(own, [output]);
            plan.normalise_scaled(result, norm, None, Some(stream), scale);
        }
        Ok(stream)
    }

    /// Adds a block's result to the stream, and gives the stream.
    fn residual(
        &mut self,
        stream: BufferId,
        [before, after]: BlockNorms,
        scale: Option<WeightId>,
        block: impl FnOnce(&mut Self, Input) -> Result<Unfinished>,
    ) -> Result<BufferId> {
        let input = self.normed(before, stream)?;
        let result = match block(self, input)? {
            Unfinished::Product(inner, last) if self.model.norms == Norms::Around => {
                Some(self.binder.plan.linear(inner, [last])[0])
            }
            Unfinished::Product(inner, last) => {
                self.binder.plan.linear_add(inner, last, stream);
                None
            }
            Unfinished::Done(result) => Some(result),
            Unfinished::Added => None,
        };
        if let Some(result) = result {
            let norm = self.norm(after, self.model.width)?;
            (self.binder.plan).normalise_scaled(result, norm, None, Some(stream), scale);
        }
        Ok(stream)
    }

    fn affine(&mut self, role: Role, [rows, columns]: [usize; 2], biased: bool) -> Result<Affine> {
        let weight = self.binder.matrix(role, rows, columns)?;
        let bias = biased.then(|| self.binder.vector(role.bias(), rows));
        let bias = bias.transpose()?;
        Ok(Affine { weight, bias })
    }

    /// Layers share a rotation, whose angles are then worked out once.
    fn rope(&mut self, rope: Rope) -> RopeId {
        if let Some(&(_, id)) = self.ropes.iter().find(|(other, _)| *other == rope) {
            return id;
        }
        let id = self.binder.plan.rope(rope.clone());
        self.ropes.push((rope, id));
        id
    }

    /// The norm for an input whose squares are `multiple` times what the model's would be.
    fn norm_of_multiple(&mut self, role: Role, width: usize, multiple: usize) -> Result<Norm> {
        let mut norm = self.norm(role, width)?;
        norm.epsilon *= multiple as f32;
        Ok(norm)
    }

    fn norm(&mut self, role: Role, width: usize) -> Result<Norm> {
        Ok(Norm {
            weight: self.binder.vector(role, width)?,
            epsilon: self.model.norm_epsilon * self.stream_scale() * self.stream_scale(),
        })
    }

    fn normed(&mut self, role: Role, buffer: BufferId) -> Result<Input> {
        let norm = Some(self.norm(role, self.model.width)?);
        Ok(Input { buffer, norm })
    }
}
