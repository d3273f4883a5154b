//! Turns an architecture into a plan, matching each weight with its tensor.

use std::collections::BTreeMap;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    BufferId, Cache, Input, Limits, Norm, Plan, PlanBuilder, Rope, RopeId, Weight, WeightId,
};
use tokenrail_quant::Format;
use tokenrail_weights::Tensor;

use crate::architecture::{Architecture, Attention, FeedForward, Mixer};
use crate::checkpoint::Checkpoint;
use crate::roles::{Part, Role};

/// Where one of a plan's weights comes from.
#[derive(Debug)]
pub(crate) struct Binding {
    pub(crate) weight: WeightId,
    pub(crate) role: Role,
    pub(crate) tensor: Tensor,
}

/// The plan, and its weights in file order. Matrices are converted to `format`, if there is one.
pub(crate) fn lower(
    checkpoint: &Checkpoint,
    limits: Limits,
    format: Option<Format>,
) -> Result<(Plan, Vec<Binding>)> {
    let lowering = Lowering {
        checkpoint,
        model: &checkpoint.architecture,
        format,
        plan: PlanBuilder::new(limits),
        unused: BTreeMap::new(),
        bindings: Vec::new(),
        ropes: Vec::new(),
    };
    lowering.run().map_err(|error| error.at(&checkpoint.place))
}

struct Lowering<'a> {
    checkpoint: &'a Checkpoint,
    model: &'a Architecture,
    format: Option<Format>,
    plan: PlanBuilder,
    unused: BTreeMap<&'a str, &'a Tensor>,
    bindings: Vec<Binding>,
    ropes: Vec<(Attention, RopeId)>,
}

impl Lowering<'_> {
    fn run(mut self) -> Result<(Plan, Vec<Binding>)> {
        for tensor in &self.checkpoint.tensors {
            if self.unused.insert(&tensor.name, tensor).is_some() {
                let message = format!("there are two tensors named `{}`", tensor.name);
                return Err(Code::ModelInvalid.error(message));
            }
        }
        let model = self.model;
        let table = self.matrix(Role::Embedding, model.vocabulary, model.width)?;
        let stream = self.plan.embed(table);
        for (index, layer) in model.layers.iter().enumerate() {
            self.plan.start_layer();
            match layer.mixer {
                Mixer::Attention(attention) => self.attention(index, attention, stream)?,
            }
            self.feed_forward(index, layer.feed_forward, stream)?;
        }
        let last = self.plan.select(stream);
        let input = self.normed(Role::OutputNorm, last)?;
        let output = match model.tied {
            true => table,
            false => self.matrix(Role::Output, model.vocabulary, model.width)?,
        };
        let [logits] = self.plan.linear(input, [output]);

        self.check_nothing_is_left()?;
        let place = |binding: &Binding| (binding.tensor.file.clone(), binding.tensor.offset);
        self.bindings.sort_by_cached_key(place);
        Ok((self.plan.finish(logits)?, self.bindings))
    }

    fn attention(&mut self, index: usize, attention: Attention, stream: BufferId) -> Result<()> {
        let role = |part| Role::Layer(index, part);
        let cache = Cache {
            heads: attention.cached_heads,
            head_size: attention.head_size,
        };
        let (width, query_width) = (self.model.width, attention.heads * attention.head_size);
        let input = self.normed(role(Part::MixerNorm), stream)?;
        let weights = [
            self.matrix(role(Part::Query), query_width, width)?,
            self.matrix(role(Part::Key), cache.width(), width)?,
            self.matrix(role(Part::Value), cache.width(), width)?,
        ];
        let heads = self.plan.linear(input, weights);
        let (rope, scale) = (
            self.rope(attention),
            (cache.head_size as f32).sqrt().recip(),
        );
        let mixed = self.plan.attention(heads, rope, cache, scale);
        let output = self.matrix(role(Part::MixerOutput), width, query_width)?;
        self.plan.linear_add(mixed, output, stream);
        Ok(())
    }

    fn feed_forward(&mut self, index: usize, block: FeedForward, stream: BufferId) -> Result<()> {
        let role = |part| Role::Layer(index, part);
        let FeedForward::Gated { width, activation } = block;
        let input = self.normed(role(Part::FeedForwardNorm), stream)?;
        let weights = [
            self.matrix(role(Part::Gate), width, self.model.width)?,
            self.matrix(role(Part::Up), width, self.model.width)?,
        ];
        let hidden = self.plan.gated_linear(input, weights, activation);
        let down = self.matrix(role(Part::Down), self.model.width, width)?;
        self.plan.linear_add(hidden, down, stream);
        Ok(())
    }

    fn rope(&mut self, attention: Attention) -> RopeId {
        if let Some(&(_, id)) = self.ropes.iter().find(|(other, _)| *other == attention) {
            return id;
        }
        let size = attention.head_size;
        let frequency = |i| libm::powf(attention.rope_base, (2 * i) as f32 / size as f32).recip();
        let id = self.plan.rope(Rope {
            pairing: self.checkpoint.pairing(),
            frequencies: (0..size / 2).map(frequency).collect(),
        });
        self.ropes.push((attention, id));
        id
    }

    fn normed(&mut self, role: Role, buffer: BufferId) -> Result<Input> {
        let tensor = self.take(role, &[self.model.width])?;
        let norm = Some(Norm {
            weight: self.bind(role, tensor, Format::F32, 1),
            epsilon: self.model.norm_epsilon,
        });
        Ok(Input { buffer, norm })
    }

    fn matrix(&mut self, role: Role, rows: usize, columns: usize) -> Result<WeightId> {
        let tensor = self.take(role, &[rows, columns])?;
        let makes_logits = role == Role::Output || (role == Role::Embedding && self.model.tied);
        let format = match self.format {
            // Four bits cost the output matrix much more quality than they save in size.
            Some(Format::Q4_0) if makes_logits && tensor.format != Format::Q4_0 => Format::Q8_0,
            Some(format) => format,
            None => tensor.format,
        };
        let fits = columns.is_multiple_of(format.block_len());
        let format = if fits { format } else { tensor.format };
        Ok(self.bind(role, tensor, format, rows))
    }

    fn take(&mut self, role: Role, shape: &[usize]) -> Result<Tensor> {
        let name = role.name(self.checkpoint.naming());
        let fault = match self.unused.remove(name.as_str()) {
            Some(tensor) if tensor.shape == shape => return Ok(tensor.clone()),
            Some(Tensor { shape: found, .. }) => {
                format!("has the shape {found:?}, but the configuration calls for {shape:?}")
            }
            None => "is missing".to_owned(),
        };
        Err(Code::ModelInvalid.error(format!("the tensor `{name}` {fault}")))
    }

    fn bind(&mut self, role: Role, tensor: Tensor, format: Format, rows: usize) -> WeightId {
        let weight = self.plan.weight(Weight {
            name: tensor.name.clone(),
            format,
            rows,
            columns: tensor.columns(),
        });
        self.bindings.push(Binding {
            weight,
            role,
            tensor,
        });
        weight
    }

    /// A tensor that nothing reads, such as a bias, means that the model computes something else.
    fn check_nothing_is_left(&self) -> Result<()> {
        let redundant = |name: &str| name.ends_with("rotary_emb.inv_freq");
        match self.unused.keys().find(|name| !redundant(name)) {
            Some(name) => Err(Code::ModelUnsupported.error(format!(
                "the tensor `{name}` is no part of plain {}, so this variant is not supported",
                self.checkpoint.family.gguf_name
            ))),
            None => Ok(()),
        }
    }
}
