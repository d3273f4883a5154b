//! A model with the layers that were trained to guess its next tokens: multi-token prediction, or MTP.
//!
//! They take a token's embedding and the model's normalised result for the token before it. They give
//! the logits of the next token, and a result that stands in for the model's in the next guess.

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Block, BufferId, Input, Plan};

use super::{Choices, Lowering};
use crate::architecture::{Attention, Layer};
use crate::assistant::Assistant;
use crate::binder::Binder;
use crate::binding::Bindings;
use crate::checkpoint::Checkpoint;
use crate::families::Mtp;
use crate::roles::{Names, Naming, Part, Role};

/// What Qwen3.5's safetensors call its one such layer.
const OWN_LAYER: Names = Names {
    layers: "mtp.layers",
    parts: &[(Part::AfterMixerNorm, "post_attention_layernorm")],
};

/// The plan of a model that drafts with a layer of its own files.
pub(crate) fn with_own_layer(
    checkpoint: &Checkpoint,
    choices: Choices,
) -> Result<(Plan, Bindings)> {
    let run = || Lowering::new(checkpoint, choices)?.with_own_layer();
    run().map_err(|error| error.at(&checkpoint.place))
}

/// The plan of a model and its assistant, and where the weights of each come from.
pub(crate) fn with_assistant(
    checkpoint: &Checkpoint,
    choices: Choices,
    assistant: &Assistant,
) -> Result<(Plan, [Bindings; 2])> {
    let own = &assistant.checkpoint;
    check_pair(checkpoint, own).map_err(|error| error.at(&own.place))?;
    let lower_model = || {
        let mut model = Lowering::new(checkpoint, choices)?;
        let table = model.table()?;
        let last = model.decoder(table)?;
        let input = model.output_norm(last)?;
        let carry = model.normalised(input);
        let (output, _) = model.logits(input, table)?;
        let (mut plan, bindings) = model.binder.finish()?;
        let scale = checkpoint.architecture.embedding_scale;
        let inputs = [plan.start_draft(carry), plan.embed_scaled(table, scale)];
        Result::Ok((
            plan,
            bindings,
            model.ropes,
            model.caches,
            inputs,
            [carry, output],
        ))
    };
    let lowered = lower_model().map_err(|error| error.at(&checkpoint.place))?;
    let (plan, bindings, ropes, caches, inputs, places) = lowered;
    let lower_assistant = || {
        let mut lowering = Lowering {
            checkpoint: own,
            model: &own.architecture,
            cache: choices.cache,
            binder: Binder::new(plan, own, assistant.format)?,
            ropes,
            caches,
        };
        let results = lowering.assistant(inputs, checkpoint.architecture.width)?;
        let (mut plan, own_bindings) = lowering.binder.finish()?;
        plan.end_draft(results, places);
        Result::Ok((plan.finish(places[1])?, [bindings, own_bindings]))
    };
    lower_assistant().map_err(|error| error.at(&own.place))
}

/// Refuses an assistant that could not read the model's caches, or has other tokens.
fn check_pair(model: &Checkpoint, assistant: &Checkpoint) -> Result<()> {
    let shape = |layer: &Layer| {
        let shape = |it: &Attention| (it.scoring.reach, it.head_size, it.cached_heads);
        layer.attention().map(shape)
    };
    let (large, small) = (&model.architecture, &assistant.architecture);
    let has_cache = |own: &Layer| large.layers.iter().any(|layer| shape(layer) == shape(own));
    let fits = model.family.mtp == Mtp::HasAssistant
        && large.pooling().is_none()
        && large.vocabulary == small.vocabulary
        && small.layers.iter().all(has_cache);
    fits.then_some(()).ok_or_else(another_models)
}

fn another_models() -> tokenrail_error::Error {
    let message = "this is the assistant of another model. Each size of Gemma 4 has its own";
    Code::InvalidRequest.error(message)
}

impl Lowering<'_> {
    /// The layer has a cache of its own, which every step fills for its rows. So that is reused, shared
    /// and stored as any other is.
    fn with_own_layer(mut self) -> Result<(Plan, Bindings)> {
        let (layer, width) = (self.own_layer()?, self.model.width);
        let table = self.table()?;
        let stream = self.embed(table);
        let embedding = self.binder.plan.splice(1, &[(stream, 0..width)]);
        let stream = self.layers(stream)?;
        let all = self.output_norm(stream)?;
        let previous = self.normalised(all);
        let taps = self.binder.delay(width);
        self.binder.plan.convolve_with(previous, taps, None, false);
        let block = self.own_block(&layer, [embedding, previous])?;

        let buffer = self.binder.plan.select(stream);
        let last = Input { buffer, ..all };
        let carry = self.normalised(last);
        let (output, matrix) = self.logits(last, table)?;

        let previous = self.binder.plan.start_draft(carry);
        let embedding = self.embed(table);
        let (mut plan, bindings) = self.binder.finish()?;
        let result = plan.repeat(block, &[embedding, previous]);
        let [logits] = plan.linear(result, [matrix]);
        plan.end_draft([result, logits], [carry, output]);
        Ok((plan.finish(output)?, bindings))
    }

    /// It is like the model's layers with attention.
    fn own_layer(&self) -> Result<Layer> {
        let is_there = self.binder.has(self.own_role(Part::DraftInput));
        let mut layers = self.model.layers.iter();
        let layer = layers.rfind(|layer| layer.attention().is_some());
        let message = match (self.checkpoint.family.mtp, layer, self.model.pooling()) {
            (Mtp::OwnLayer, Some(layer), None) if is_there => return Ok(layer.clone()),
            (Mtp::OwnLayer, ..) => {
                "these files have no MTP layer. Take the model as it was published, or a GGUF \
                 that kept the layer, as those with MTP in their names do"
            }
            (Mtp::HasAssistant, ..) => {
                "Gemma 4's MTP layers are published apart, as its assistant. Give that as the \
                 draft model"
            }
            _ => "only Qwen3.5 has an MTP layer that can be used. A draft model serves any family",
        };
        Err(Code::InvalidRequest.error(message))
    }

    /// GGUF counts it as one more layer, with the parts round it.
    fn own_role(&self, part: Part) -> Role {
        match self.checkpoint.naming() {
            Naming::Gguf => part.of_layer(self.model.layers.len()),
            Naming::Transformers(_) => part.role(),
        }
    }

    fn own_block(&mut self, layer: &Layer, inputs: [BufferId; 2]) -> Result<Block> {
        let (start, width) = (self.binder.plan.body_len(), self.model.width);
        let embedding = self.normed(self.own_role(Part::DraftEmbeddingNorm), inputs[0])?;
        let previous = self.normed(self.own_role(Part::DraftResultNorm), inputs[1])?;
        let both = [embedding, previous].map(|input| self.normalised(input));
        let stream = self.joined(self.own_role(Part::DraftInput), both, width)?;

        let (index, naming) = (self.model.layers.len(), self.checkpoint.naming());
        if naming != Naming::Gguf {
            self.binder.naming = (Naming::Transformers(&OWN_LAYER), index);
        }
        let stream = self.layer(index, layer, stream, None)?;
        self.binder.naming = (naming, 0);

        let result = self.normed(self.own_role(Part::DraftOutputNorm), stream)?;
        let result = self.normalised(result);
        Ok(self.binder.plan.set_aside(start, &inputs, result))
    }

    /// Gives the result for the next guess, which is as wide as the `model`, and the logits.
    fn assistant(
        &mut self,
        [previous, embedding]: [BufferId; 2],
        model: usize,
    ) -> Result<[BufferId; 2]> {
        let [input, output] = [Part::AssistantInput, Part::AssistantOutput].map(Part::role);
        if self.binder.columns(input).is_some_and(|it| it != 2 * model) {
            return Err(another_models());
        }
        let mut stream = self.joined(input, [embedding, previous], model)?;
        for (index, layer) in self.model.layers.iter().enumerate() {
            stream = self.layer(index, layer, stream, None)?;
        }
        // They pick some rows of the table to multiply. All are multiplied here, as in llama.cpp.
        self.binder.discard(Part::Centroids.role());
        let (table, last) = (self.table()?, self.output_norm(stream)?);
        let (logits, _) = self.logits(last, table)?;
        let matrix = self.binder.matrix(output, model, self.model.width)?;
        Ok([self.binder.plan.linear(last, [matrix])[0], logits])
    }

    /// The stream that is made of two rows of this width, end to end.
    fn joined(&mut self, role: Role, both: [BufferId; 2], width: usize) -> Result<BufferId> {
        let matrix = self.binder.matrix(role, self.model.width, 2 * width)?;
        let both = self.binder.plan.splice(1, &both.map(|it| (it, 0..width)));
        Ok(self.binder.plan.linear(both, [matrix])[0])
    }

    fn normalised(&mut self, Input { buffer, norm }: Input) -> BufferId {
        let plan = &mut self.binder.plan;
        norm.map_or(buffer, |norm| plan.normalise(buffer, norm, None, None))
    }
}
