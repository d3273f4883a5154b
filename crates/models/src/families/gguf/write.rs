//! Describes an architecture in GGUF's terms.

use tokenrail_error::{Code, Result};
use tokenrail_plan::{DeltaHeads, Reach};
use tokenrail_weights::Tensor;
use tokenrail_weights::gguf::{Metadata, Value};

use super::{DIVISORS, Divisors, Header, key};
use crate::architecture::{
    Architecture, Attention, Beside, Ending, ExpertKind, Latent, Layer, Mixer, Norms, Values,
};
use crate::families::embedders::describe_pooling;
use crate::families::{ARCHITECTURE_KEY, Family};
use crate::rotation::{Rotation, Stretch, Yarn};

/// The metadata of a model that will be written with these tensors, and the divisors to add to them.
/// What would not read back as the same architecture is refused.
pub(crate) fn describe(
    family: &Family,
    model: &Architecture,
    tensors: &[Tensor],
) -> Result<(Metadata, Divisors)> {
    let mut writer = Writer {
        prefix: family.gguf_name,
        metadata: Metadata::default(),
        divisors: Divisors::new(),
    };
    (writer.metadata).set(ARCHITECTURE_KEY, family.gguf_name.to_owned());
    let reader = Family::of_gguf(&writer.metadata)?;
    let mut attentions = model.layers.iter().filter_map(Layer::attention);
    let main = attentions
        .clone()
        .find(|attention| window(attention).is_none());
    let main = main.or(attentions.next());
    // The second set of keys is left out where it can be, since llama.cpp ignores most of them.
    for keys in [Writer::usual_keys, Writer::rare_keys] {
        main.inspect(|main| keys(&mut writer, model, main));
        let header = Header::new(writer.prefix, &writer.metadata, tensors, &writer.divisors);
        if reader.read_gguf(&header).is_ok_and(|read| read == *model) {
            return Ok((writer.metadata, writer.divisors));
        }
    }
    Err(Code::ModelUnsupported.error(format!(
        "GGUF has no way to describe this variant of {}; run the model from its safetensors folder \
         instead",
        family.gguf_name
    )))
}

struct Writer {
    prefix: &'static str,
    metadata: Metadata,
    divisors: Divisors,
}

fn whole(size: usize) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}

fn window(attention: &Attention) -> Option<u32> {
    match attention.scoring.reach {
        Reach::Window(size) => Some(size),
        Reach::Around(radius) => Some(radius.saturating_mul(2)),
        Reach::Causal | Reach::Whole => None,
    }
}

impl Writer {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(&format!("{}.{key}", self.prefix), value);
    }

    fn set_any(&mut self, key: &str, value: Option<impl Into<Value>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    fn set_sizes<const N: usize>(&mut self, sizes: [(&str, usize); N]) {
        for (key, size) in sizes {
            self.set(key, whole(size));
        }
    }

    /// One size if the layers agree, and otherwise each one's.
    fn set_by_layer(&mut self, key: &str, sizes: impl Iterator<Item = usize>) {
        let sizes: Vec<u32> = sizes.map(whole).collect();
        match sizes.iter().all(|&size| size == sizes[0]) {
            true => self.set(key, sizes[0]),
            false => self.set(key, sizes),
        }
    }

    /// `attention` is that of a layer that sees everything, if there is one.
    fn usual_keys(&mut self, model: &Architecture, attention: &Attention) {
        self.set_sizes([
            (key::VOCABULARY, model.vocabulary),
            (key::WIDTH, model.width),
            (key::CONTEXT, model.context),
            (key::LAYERS, model.layers.len()),
            (key::HEADS, attention.heads),
            (key::KEY_SIZE, attention.head_size),
            (key::VALUE_SIZE, attention.head_size),
        ]);
        let heads = |layer: &Layer| match &layer.mixer {
            Mixer::Attention(own) => own.cached_heads,
            Mixer::Delta { .. } => attention.cached_heads,
            Mixer::Convolution { .. } | Mixer::Mamba(_) => 0,
        };
        self.set_by_layer(key::CACHED_HEADS, model.layers.iter().map(heads));
        self.feed_forward(model);
        let mut mixers = model.layers.iter().map(|layer| &layer.mixer);
        match mixers.find(|mixer| !matches!(mixer, Mixer::Attention(_))) {
            Some(&Mixer::Delta { heads, taps }) => {
                self.state(heads, taps);
                self.delta_layers(model, attention);
            }
            Some(&Mixer::Convolution { taps }) => self.set(key::SHORT_TAPS, whole(taps)),
            Some(Mixer::Mamba(mamba)) => self.state(mamba.heads, mamba.taps),
            Some(Mixer::Attention(_)) | None => {}
        }
        match attention.values {
            Values::Plain => {}
            Values::Normed { .. } | Values::Shared => self.kinds_of_layer(model, attention),
            Values::Latent(latent) => self.latent(attention, latent),
        }
        match model.norms {
            Norms::Before | Norms::Around => self.set(key::RMS_EPSILON, model.norm_epsilon),
            Norms::After { token_types, .. } => {
                self.set(key::LAYER_NORM_EPSILON, model.norm_epsilon);
                self.metadata
                    .set(key::TOKEN_TYPES, whole(token_types.unwrap_or(1)));
            }
        }
        match &model.ending {
            Ending::Logits { cap, .. } => self.set_any(key::LOGIT_CAP, *cap),
            Ending::Embedding(pooling) => {
                describe_pooling(self.prefix, model, pooling, &mut self.metadata);
            }
        }
        self.set_any(key::SCORE_CAP, attention.scoring.cap);
        if let Some(scales) = model.scales {
            self.set(key::EMBEDDING_SCALE, model.embedding_scale);
            self.set(key::SCALE, attention.scoring.scale);
            self.set(key::BLOCK_SCALE, scales.blocks);
            self.set(key::LOGIT_DIVISOR, scales.logit_divisor);
            self.set(key::GRANITE_ROTATES, attention.rotation.is_some());
        }
        if let Some(growth) = attention.growth {
            self.set(key::GROWTH_RATE, growth.rate);
            self.set(key::GROWTH_PERIOD, growth.period.get());
        }

        let attentions = || model.layers.iter().filter_map(Layer::attention);
        self.set_any(key::WINDOW, attentions().find_map(window));
        let [full, sliding] = [false, true].map(|slides| {
            let mut chosen = attentions().filter(|a| window(a).is_some() == slides);
            chosen.find_map(|attention| attention.rotation.as_deref())
        });
        if let Some(rotation) = full.or(sliding) {
            let weight = match (attention.values, &rotation.stretch) {
                (Values::Latent(latent), _) => latent.yarn_weight,
                // The only way to tell llama.cpp that Ministral 3's rotation has no magnitude.
                (_, Stretch::Yarn(yarn)) if yarn.magnitude == 1.0 => {
                    self.set(key::YARN_WEIGHT, 1.0_f32);
                    1.0
                }
                _ => 0.0,
            };
            self.rotation(rotation, weight);
        }
        let is_own = |_: &&Rotation| full != sliding && model.norms == Norms::Around;
        self.set_any(
            key::WINDOW_ROPE_BASE,
            sliding.filter(is_own).map(|r| r.base),
        );
    }

    fn feed_forward(&mut self, model: &Architecture) {
        let blocks = || model.layers.iter().map(|layer| layer.feed_forward);
        let widths = blocks().map(|block| match block.experts {
            Some(experts) if experts.beside != Beside::Dense => {
                let dense = blocks().find(|block| block.experts.is_none());
                dense.map_or(experts.width, |block| block.width)
            }
            _ => block.width,
        });
        self.set_by_layer(key::FEED_FORWARD, widths);
        let found = blocks()
            .enumerate()
            .find_map(|(i, block)| Some((i, block.width, block.experts?)));
        let Some((first, width, experts)) = found else {
            return;
        };
        self.set_sizes([
            (key::EXPERTS, experts.count),
            (key::PICKS, experts.picks),
            (key::EXPERT_WIDTH, experts.width),
            (key::DENSE_LAYERS, first),
        ]);
        if let Beside::Shared { .. } = experts.beside {
            self.set_sizes([
                (key::SHARED_WIDTH, width),
                (key::SHARED_EXPERTS, width / experts.width),
            ]);
        }
        if let ExpertKind::Sigmoid { .. } = experts.kind {
            self.set(key::GATING, key::SIGMOID);
        }
        self.set(key::AMONG_PICKS, experts.among_picks);
        self.set(key::EXPERT_SCALE, experts.scale);
    }

    /// Of delta-net or Mamba.
    fn state(&mut self, heads: DeltaHeads, taps: usize) {
        self.set_sizes([
            (key::TAPS, taps),
            (key::DELTA_KEY_HEADS, heads.keys),
            (key::DELTA_VALUE_HEADS, heads.values),
            (key::DELTA_KEY_SIZE, heads.key_size),
            (key::DELTA_WIDTH, heads.output_width()),
        ]);
    }

    fn delta_layers(&mut self, model: &Architecture, attention: &Attention) {
        let flags = model.layers_without_heads();
        let period = 1 + flags.iter().take_while(|&&flag| flag).count();
        self.set(key::ATTENTION_PERIOD, whole(period));
        self.set(key::RECURRENT_LAYERS, flags);
        if let Some([frames, rows, columns]) = attention.sections {
            self.set(key::ROPE_SECTIONS, vec![frames, rows, columns, 0]);
        }
    }

    fn kinds_of_layer(&mut self, model: &Architecture, full: &Attention) {
        let attentions = || model.layers.iter().filter_map(Layer::attention);
        let sliding = attentions().find(|a| window(a).is_some()).unwrap_or(full);
        self.set_sizes([
            (key::WINDOW_KEY_SIZE, sliding.head_size),
            (key::WINDOW_VALUE_SIZE, sliding.head_size),
            (key::WINDOW_ROPE_SIZE, sliding.rotated()),
            (
                key::SHARED_LAYERS,
                attentions().filter(|a| a.values == Values::Shared).count(),
            ),
            (key::LAYER_EMBEDDING, model.layer_embedding),
        ]);
        self.set_flags(key::WINDOW_PATTERN, model, |a| window(a).is_some());
    }

    fn latent(&mut self, attention: &Attention, latent: Latent) {
        self.set_sizes([
            (key::KEY_SIZE, latent.rank + attention.rotated()),
            (key::VALUE_SIZE, latent.rank),
            (key::LATENT_RANK, latent.rank),
            (key::QUERY_RANK, latent.query_rank),
            (key::LATENT_KEY_SIZE, attention.head_size),
            (key::LATENT_VALUE_SIZE, latent.value_size),
        ]);
        self.set(key::YARN_WEIGHT, latent.yarn_weight / 10.0);
        // Without it, a reader would take the published model's.
        self.set(
            key::GROWTH_RATE,
            attention.growth.map_or(0.0, |growth| growth.rate),
        );
    }

    fn set_flags(&mut self, key: &str, model: &Architecture, flag: fn(&Attention) -> bool) {
        let flags = model
            .layers
            .iter()
            .map(|layer| layer.attention().is_some_and(flag));
        self.set(key, flags.collect::<Vec<_>>());
    }

    fn rare_keys(&mut self, model: &Architecture, attention: &Attention) {
        self.set(key::SCALE, attention.scoring.scale);
        self.set_flags(key::WINDOW_PATTERN, model, |a| window(a).is_some());
        self.set_flags(key::ROPE_PATTERN, model, |a| a.rotation.is_some());
        self.set(key::SCORE_CAP, attention.scoring.cap.unwrap_or(0.0));
        if let Ending::Logits { cap, .. } = model.ending {
            self.set(key::LOGIT_CAP, cap.unwrap_or(0.0));
        }
    }

    fn rotation(&mut self, rotation: &Rotation, yarn_weight: f32) {
        self.set(key::ROPE_BASE, rotation.base);
        self.set(key::ROPE_SIZE, whole(rotation.size));
        match rotation.stretch.clone() {
            Stretch::None => {}
            Stretch::Linear(factor) => {
                self.set(key::STRETCH, "linear".to_owned());
                self.set(key::FACTOR, factor);
            }
            Stretch::Each(divisors) => self.divisors.extend([(DIVISORS[0], divisors)]),
            Stretch::Yarn(yarn) => {
                self.set(key::STRETCH, "yarn".to_owned());
                self.set(key::FACTOR, yarn.factor);
                self.set(key::ORIGINAL, yarn.original);
                self.set(key::YARN_TRUNCATES, yarn.truncates);
                for (key, turns) in key::YARN_TURNS.into_iter().zip(yarn.turns) {
                    self.set(key, turns);
                }
                let is_usual = yarn.magnitude == Yarn::usual_magnitude(yarn.factor, yarn_weight);
                self.set_any(key::YARN_MAGNITUDE, (!is_usual).then_some(yarn.magnitude));
            }
            Stretch::Long {
                short,
                long,
                original,
                magnitude,
            } => {
                self.set(key::ORIGINAL, original);
                self.set(key::MAGNITUDE, magnitude);
                (self.divisors).extend([(DIVISORS[1], short), (DIVISORS[2], long)]);
            }
        }
    }
}
