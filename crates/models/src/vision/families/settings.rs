//! What a folder or an mmproj file says of its encoder, under the names that transformers has.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokenrail_error::{Code, Error, Result};
use tokenrail_image::Filter;
use tokenrail_plan::Activation;
use tokenrail_weights::gguf::Metadata;
use tokenrail_weights::{Files, Tensor};

use crate::checkpoint::CONFIG;
use crate::families::unsupported;
use crate::json::{Json, missing};
use crate::vision::encoder::{Colours, LayerNames, Layers};

const PROCESSOR: &str = "processor_config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";

/// The whole numbers of an mmproj file, after `clip.vision.`.
const SIZES: [(&str, &str); 11] = [
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("block_count", "num_hidden_layers"),
    ("attention.head_count", "num_attention_heads"),
    ("image_size", "image_size"),
    ("patch_size", "patch_size"),
    ("projector.scale_factor", "scale_factor"),
    ("spatial_merge_size", "spatial_merge_size"),
    ("preproc_image_size", "longest_edge"),
    ("image_min_pixels", "min_pixels"),
    ("image_max_pixels", "max_pixels"),
];

pub(in crate::vision) struct Settings {
    /// Those of the encoder, of its processor, and of the whole model, in that order.
    all: Json,
    /// The whole `config.json`, or none for an mmproj file.
    config: Option<Json>,
    /// Each tensor's name and shape, for what an mmproj file doesn't state.
    shapes: Vec<(String, Vec<usize>)>,
    /// Of the text model's embeddings.
    pub(super) text_width: usize,
    /// Whether the text model's attention can see ahead.
    pub(super) text_sees_ahead: bool,
}

impl Settings {
    pub(in crate::vision) async fn of_folder(
        files: &mut impl Files,
        (text_width, text_sees_ahead): (usize, bool),
    ) -> Result<Self> {
        let config = Json::open(files, CONFIG).await?;
        let config = config.ok_or_else(|| missing(files, CONFIG))?;
        let vision = config.object("vision_config")?;
        if vision.keys().next().is_none() {
            return Err(Code::ModelUnsupported.error(
                "this model reads only text. For images use one that sees, such as \
                 HuggingFaceTB/SmolVLM-256M-Instruct",
            ));
        }
        let whole = Json::open(files, PROCESSOR).await?.unwrap_or_default();
        let mut processor = whole.object("image_processor")?;
        if processor.keys().next().is_none() {
            processor = Json::open(files, PREPROCESSOR).await?.ok_or_else(|| {
                let message =
                    "this file is missing, and says how images are resized. Download it too";
                Code::ModelNotFound
                    .error(message)
                    .at(files.describe(PREPROCESSOR))
            })?;
        }
        let all = vision.over(&processor).over(&processor.object("size")?);
        Ok(Self {
            all: all.over(&config),
            config: Some(config),
            shapes: Vec::new(),
            text_width,
            text_sees_ahead,
        })
    }

    pub(in crate::vision) fn of_gguf(
        metadata: &Metadata,
        tensors: &[Tensor],
        (text_width, text_sees_ahead): (usize, bool),
    ) -> Result<Self> {
        let key = |key: &str| format!("clip.vision.{key}");
        let kind = metadata.get::<String>(&key("projector_type"))?;
        let kind = kind.or(metadata.get("clip.projector_type")?);
        let kind = kind.filter(|_| metadata.has(&key("patch_size")));
        let kind = kind.ok_or_else(|| {
            Code::ModelUnsupported.error("this is no image encoder. Those are named mmproj")
        })?;
        let mut all = Map::from_iter([("model_type".to_owned(), kind.into())]);
        let mut set =
            |name: &str, value: Option<Value>| all.extend(value.map(|it| (name.into(), it)));
        for (own, name) in SIZES {
            set(name, metadata.get::<u32>(&key(own))?.map(Value::from));
        }
        for name in ["image_mean", "image_std"] {
            set(name, metadata.get::<Vec<f32>>(&key(name))?.map(Value::from));
        }
        let epsilon = metadata.get::<f32>(&key("attention.layer_norm_epsilon"))?;
        set("layer_norm_eps", epsilon.map(Value::from));
        set(
            "use_gelu",
            metadata.get::<bool>("clip.use_gelu")?.map(Value::from),
        );
        let shape = |tensor: &Tensor| (tensor.name.clone(), tensor.shape.clone());
        Ok(Self {
            all: all.into(),
            config: None,
            shapes: tensors.iter().map(shape).collect(),
            text_width,
            text_sees_ahead,
        })
    }

    pub(super) fn with_defaults(mut self, defaults: &str) -> Self {
        self.all = self.all.without_nulls().over(&Json::literal(defaults));
        self
    }

    pub(super) fn kind(&self) -> Result<String> {
        (self.config.as_ref().unwrap_or(&self.all)).require("model_type")
    }

    pub(super) fn is_gguf(&self) -> bool {
        self.config.is_none()
    }

    /// The one for a folder, or the one for an mmproj file.
    pub(super) fn pick<T>(&self, in_folder: T, in_gguf: T) -> T {
        if self.is_gguf() { in_gguf } else { in_folder }
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.all.get(key)
    }

    pub(super) fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.all.require(key)
    }

    /// The first of these keys that there is.
    pub(super) fn size(&self, keys: &[&str]) -> Result<usize> {
        let found = keys
            .iter()
            .find(|key| self.all.keys().any(|own| own == **key));
        self.require(found.unwrap_or(&keys[0]))
    }

    /// A setting of the text model's, which an mmproj file never has.
    pub(super) fn of_text<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        (self.all.object("text_config")?.over(&self.all.only(&[key]))).get(key)
    }

    /// That of a tensor of an mmproj file.
    pub(super) fn shape(&self, tensor: &str) -> Option<&[usize]> {
        let found = self.shapes.iter().find(|(name, _)| name == tensor);
        found.map(|(_, shape)| shape.as_slice())
    }

    /// Refuses any other value of a setting that is there.
    pub(super) fn expect(&self, key: &str, supported: impl Into<Value>) -> Result<()> {
        match self.get::<Value>(key)? {
            Some(value) if value != supported.into() => Err(unsupported(key, value)),
            _ => Ok(()),
        }
    }

    pub(super) fn rope_base(&self) -> Result<f32> {
        let base = self.all.object("rope_parameters")?.get("rope_theta")?;
        base.map_or_else(|| self.require("rope_theta"), Ok)
    }

    pub(super) fn colours(&self) -> Result<Colours> {
        self.expect("do_resize", true)?;
        self.expect("do_rescale", true)?;
        self.expect("do_center_crop", false)?;
        self.expect("do_pan_and_scan", false)?;
        let factor: Option<f32> = self.get("rescale_factor")?;
        if let Some(other) = factor.filter(|factor| (factor * 255.0 - 1.0).abs() > 1e-4) {
            return Err(unsupported("rescale_factor", other));
        }
        let filter = match self.require::<u32>("resample")? {
            1 => Filter::Lanczos,
            2 => Filter::Bilinear,
            3 => Filter::Bicubic,
            other => return Err(unsupported("resample", other)),
        };
        let (mean, deviation) = match self.get("do_normalize")? {
            Some(false) => ([0.0; 3], [1.0; 3]),
            _ => (self.require("image_mean")?, self.require("image_std")?),
        };
        Ok(Colours {
            filter,
            mean,
            deviation,
        })
    }

    /// What nearly all encoders state alike. They have no rotation.
    pub(super) fn layers(
        &self,
        names: &'static LayerNames,
        gate: Option<Activation>,
    ) -> Result<Box<Layers>> {
        let heads = self.size(&["num_attention_heads", "num_heads"])?;
        let head_size = self.size(&["hidden_size"])?.checked_div(heads);
        let headless = || -> Error { Code::ModelInvalid.error("the encoder has no heads") };
        Ok(Box::new(Layers {
            count: self.size(&["num_hidden_layers", "depth"])?,
            names,
            heads,
            cached_heads: heads,
            head_size: head_size.ok_or_else(headless)?,
            rotation: None,
            hidden: self.require("intermediate_size")?,
            gate,
            epsilon: self.require("layer_norm_eps")?,
            is_normed_throughout: false,
            is_clipped: false,
        }))
    }
}
