//! What the GGUF of nearly every decoder says, under keys that start with its family's name.

mod experts;
pub(super) mod key;
mod unread;
mod write;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use tokenrail_error::{Code, Error, Result};
use tokenrail_plan::Growth;
use tokenrail_quant::Format;
use tokenrail_weights::gguf::{FromValue, Metadata, Value};
use tokenrail_weights::{Files, RowReader, Tensor};

use super::{growth, is_within_run, unsupported};
use crate::architecture::{Architecture, Attention, Ending, FeedForward, Layer, Mixer, Norms};
use crate::roles::{Naming, Part, Role};
use crate::rotation::{Rotation, Stretch, Yarn};
pub(crate) use key::SPARE_LAYERS;
pub(crate) use write::describe;

/// The tensors that hold a rotation's divisors: Llama 3's, and Phi's short and long ones.
const DIVISORS: [&str; 3] = [
    "rope_freqs.weight",
    "rope_factors_short.weight",
    "rope_factors_long.weight",
];
/// Far more than a head has pairs.
const MAX_DIVISORS: usize = 4096;

/// The values of the small tensors that are part of an architecture, by name.
pub(crate) type Divisors = BTreeMap<&'static str, Vec<f32>>;

pub(crate) async fn read_divisors(files: &mut impl Files, tensors: &[Tensor]) -> Result<Divisors> {
    let mut divisors = Divisors::new();
    for name in DIVISORS {
        let Some(tensor) = tensors.iter().find(|tensor| tensor.name == name) else {
            continue;
        };
        if tensor.shape.len() != 1 || tensor.columns() > MAX_DIVISORS {
            let message = format!("the shape {:?} is not that of RoPE factors", tensor.shape);
            return Err(tensor.locate(files, Code::ModelInvalid.error(message)));
        }
        let mut values = vec![0.0; tensor.columns()];
        if let Some((_, bytes)) = RowReader::new(tensor, Format::F32, 1).next(files).await? {
            Format::F32.decode(bytes, &mut values);
        }
        divisors.insert(name, values);
    }
    Ok(divisors)
}

/// All of a GGUF that bears on its architecture.
pub(crate) struct Header<'a> {
    prefix: &'static str,
    pub(super) metadata: &'a Metadata,
    tensors: BTreeMap<&'a str, &'a Tensor>,
    divisors: &'a Divisors,
    /// What the family takes for keys that the file lacks.
    assumed: RefCell<Metadata>,
    /// The keys that have been asked for.
    read: RefCell<Vec<&'static str>>,
}

impl<'a> Header<'a> {
    pub(crate) fn new(
        prefix: &'static str,
        metadata: &'a Metadata,
        tensors: &'a [Tensor],
        divisors: &'a Divisors,
    ) -> Self {
        Self {
            prefix,
            metadata,
            tensors: tensors
                .iter()
                .map(|tensor| (tensor.name.as_str(), tensor))
                .collect(),
            divisors,
            assumed: RefCell::default(),
            read: RefCell::default(),
        }
    }

    fn full_name(&self, key: &str) -> String {
        format!("{}.{key}", self.prefix)
    }

    /// The name under which the file has a key, or else its usual one.
    fn name_in_file(&self, key: &'static str) -> String {
        self.pass_over(key);
        let name = self.full_name(key);
        let Some(&(_, other)) = key::OTHER_NAMES.iter().find(|(usual, _)| *usual == key) else {
            return name;
        };
        self.pass_over(other);
        match self.metadata.has(&name) {
            true => name,
            false => self.full_name(other),
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.metadata.has(&self.full_name(key))
    }

    /// Gives a key a value for when the file lacks it.
    pub(super) fn assume(&self, key: &str, value: impl Into<Value>) {
        self.assumed.borrow_mut().set(key, value);
    }

    pub(super) fn get<T: FromValue>(&self, key: &'static str) -> Result<Option<T>> {
        match self.metadata.get(&self.name_in_file(key))? {
            None => self.assumed.borrow().get(key),
            stated => Ok(stated),
        }
    }

    pub(super) fn require<T: FromValue>(&self, key: &'static str) -> Result<T> {
        self.get(key)?
            .map_or_else(|| self.metadata.require(&self.full_name(key)), Ok)
    }

    pub(super) fn size(&self, key: &'static str) -> Result<usize> {
        Ok(self.require::<u32>(key)? as usize)
    }

    pub(super) fn size_or(&self, key: &'static str, default: usize) -> Result<usize> {
        Ok(self.get::<u32>(key)?.map_or(default, |size| size as usize))
    }

    /// A size for each of so many layers, from a list of them or from one for all.
    fn sizes(&self, key: &'static str, layers: usize, default: usize) -> Result<Vec<usize>> {
        match self.get::<Vec<u32>>(key) {
            Ok(Some(sizes)) if layers <= sizes.len() => {
                Ok(sizes[..layers].iter().map(|&size| size as usize).collect())
            }
            _ => Ok(vec![self.size_or(key, default)?; layers]),
        }
    }

    /// A number for which zero means none.
    pub(super) fn nonzero(&self, key: &'static str) -> Result<Option<f32>> {
        Ok(self.get(key)?.filter(|&number| number != 0.0))
    }

    pub(super) fn unsupported(&self, key: &str, value: impl std::fmt::Display) -> Error {
        unsupported(&self.full_name(key), value)
    }

    pub(super) fn find(&self, role: Role) -> Option<&Tensor> {
        self.tensors.get(role.name(Naming::Gguf).as_str()).copied()
    }

    /// Older files don't state it.
    pub(super) fn vocabulary(&self) -> Result<usize> {
        let table = self.find(Part::Embedding.role());
        match table.and_then(|table| table.shape.first()) {
            Some(&rows) => Ok(rows),
            None => self.size(key::VOCABULARY),
        }
    }

    /// Plain attention with the file's heads, all of them cached, and a layer's biases.
    pub(super) fn attention(&self, layer: usize) -> Result<Attention> {
        let heads = self.size(key::HEADS)?;
        let head_size = self.size_or(key::KEY_SIZE, self.size(key::WIDTH)? / heads.max(1))?;
        let value_size = self.size_or(key::VALUE_SIZE, head_size)?;
        if value_size != self.size_or(key::LATENT_RANK, head_size)? {
            return Err(self.unsupported(key::VALUE_SIZE, value_size));
        }
        let has_bias = |part: Part| self.find(part.of_layer(layer).bias()).is_some();
        let mut attention = Attention {
            input_biases: has_bias(Part::Query) || has_bias(Part::LatentDown),
            output_bias: has_bias(Part::MixerOutput),
            ..Attention::plain([heads, heads, head_size])
        };
        attention.scoring.scale = self.nonzero(key::SCALE)?.unwrap_or(attention.scoring.scale);
        Ok(attention)
    }

    /// A Llama, with the heads, rotation, biases and experts that the file has. Any window is that of every
    /// layer but each `period`th, unless the file says which have it.
    pub(super) fn decoder(&self, period: usize) -> Result<Architecture> {
        // A family that sees both ways has passed over the key.
        let is_causal = !self.read.borrow().contains(&key::CAUSAL);
        if is_causal && self.get(key::CAUSAL)? == Some(false) {
            return Err(self.unsupported(key::CAUSAL, false));
        }
        let first = self.attention(0)?;
        let rotation = self.rotation(self.size_or(key::ROPE_SIZE, first.head_size)?)?;
        let context = rotation
            .context()
            .unwrap_or(0)
            .max(self.size(key::CONTEXT)?);
        let any = Layer {
            mixer: Mixer::Attention(first),
            feed_forward: FeedForward::dense(0, None),
        };
        // Likewise one that has no layers but those for drafting.
        let keeps_spare = self.read.borrow().contains(&key::SPARE_LAYERS);
        let spare = self.size_or(key::SPARE_LAYERS, 0)? * usize::from(!keeps_spare);
        let count = self.size(key::LAYERS)?.saturating_sub(spare);
        let mut layers = any.repeat(count)?;
        let cached_heads = self.sizes(key::CACHED_HEADS, count, self.size(key::HEADS)?)?;
        let widths = self.sizes(key::FEED_FORWARD, count, 0)?;
        let expert_widths = self.sizes(key::EXPERT_WIDTH, count, widths[0])?;
        for (index, layer) in layers.iter_mut().enumerate() {
            layer.mixer = Mixer::Attention(Attention {
                rotation: Some(Arc::clone(&rotation)),
                cached_heads: cached_heads[index],
                ..self.attention(index)?
            });
            layer.feed_forward = self.feed_forward(index, widths[index], expert_widths[index])?;
        }
        let mut model = Architecture {
            vocabulary: self.vocabulary()?,
            width: self.size(key::WIDTH)?,
            context,
            embedding_scale: 1.0,
            scales: None,
            layer_embedding: 0,
            norms: Norms::Before,
            norm_epsilon: self.require(key::RMS_EPSILON)?,
            layers,
            ending: Ending::Logits {
                tied: self.find(Part::Output.role()).is_none(),
                cap: None,
            },
        };
        let slides = self.pattern(key::WINDOW_PATTERN, period, &model)?;
        model.set_windows(self.get(key::WINDOW)?, |index| slides[index]);
        let rotates = self.pattern(key::ROPE_PATTERN, 0, &model)?;
        model.rotate_only(|index| rotates[index]);
        Ok(model)
    }

    /// A flag for each layer, from a list of them or from the period of those without it.
    pub(super) fn pattern(
        &self,
        key: &'static str,
        period: usize,
        model: &Architecture,
    ) -> Result<Vec<bool>> {
        let layers = model.layers.len();
        match self.get::<Vec<bool>>(key) {
            Ok(Some(flags)) if flags.len() >= layers => Ok(flags),
            _ => Ok((0..layers)
                .map(is_within_run(self.size_or(key, period)?))
                .collect()),
        }
    }

    fn rotation(&self, size: usize) -> Result<Arc<Rotation>> {
        let rotation = Rotation::plain(self.get(key::ROPE_BASE)?.unwrap_or(10_000.0), size)?;
        let factor = self.nonzero(key::FACTOR)?.unwrap_or(1.0);
        let original = self
            .get(key::ORIGINAL)?
            .unwrap_or(self.require(key::CONTEXT)?);
        let magnitude = self.get(key::MAGNITUDE)?.unwrap_or(1.0);
        let kind: Option<String> = self.get(key::STRETCH)?;
        let divisors = DIVISORS.map(|name| self.divisors.get(name).cloned());
        let is_unscaled = factor == 1.0 || kind.as_deref() == Some("none");
        let stretch = match (kind.as_deref().unwrap_or("linear"), divisors) {
            ("yarn", [None, None, None]) => Stretch::Yarn(self.yarn(factor, original, magnitude)?),
            (_, [None, Some(short), Some(long)]) if is_unscaled => Stretch::Long {
                short,
                long,
                original,
                magnitude,
            },
            _ if magnitude != 1.0 => return Err(self.unsupported(key::MAGNITUDE, magnitude)),
            ("linear" | "none", [Some(each), None, None]) if is_unscaled => Stretch::Each(each),
            ("linear" | "none", [None, None, None]) if is_unscaled => Stretch::None,
            ("linear", [None, None, None]) => Stretch::Linear(factor),
            (kind, _) => {
                let value = format!("{kind}, with {} tensors of factors", self.divisors.len());
                return Err(self.unsupported(key::STRETCH, value));
            }
        };
        rotation.stretched(stretch)
    }

    /// How much of YaRN's magnitude is left out of the rotation. Latent attention has that in its
    /// scale of scores, and its files hold a tenth of the number.
    pub(super) fn yarn_weight(&self) -> Result<f32> {
        let stated: f32 = self.get(key::YARN_WEIGHT)?.unwrap_or(0.0);
        Ok(match self.get::<u32>(key::LATENT_RANK)? {
            Some(_) => ((f64::from(stated) * 1e7).round() / 1e6) as f32,
            None => stated,
        })
    }

    /// How the queries grow with their position, at this rate unless the file states one.
    pub(super) fn growth(&self, rate: f32) -> Result<Option<Growth>> {
        let original = self.get(key::ORIGINAL)?.or(self.get(key::CONTEXT)?);
        let period = self.get(key::GROWTH_PERIOD)?.or(original);
        Ok(growth(self.get(key::GROWTH_RATE)?.or(Some(rate)), period))
    }

    fn yarn(&self, factor: f32, original: u32, magnitude: f32) -> Result<Yarn> {
        let weight = self.yarn_weight()?;
        let [fast, slow] = key::YARN_TURNS.map(|key| self.nonzero(key));
        let stated = self.nonzero(key::YARN_MAGNITUDE)?;
        Ok(Yarn {
            factor,
            original,
            turns: [
                fast?.unwrap_or(Yarn::TURNS[0]),
                slow?.unwrap_or(Yarn::TURNS[1]),
            ],
            truncates: self.get(key::YARN_TRUNCATES)?.unwrap_or(true),
            magnitude: magnitude * stated.unwrap_or(Yarn::usual_magnitude(factor, weight)),
        })
    }
}
