//! A model's configuration and the table of its tensors, from either kind of file.

use tokenrail_error::{Code, Result};
use tokenrail_parts::{FOLDER, GGUF, RETRIEVAL, fetching};
use tokenrail_plan::Pairing;
use tokenrail_text::ChatTemplate;
use tokenrail_weights::gguf::Metadata;
use tokenrail_weights::{Files, Tensor};

use crate::architecture::{Architecture, Ending};
use crate::families::Family;
use crate::families::gguf::{Header, SPARE_LAYERS, read_divisors};
use crate::json::{Json, missing};
use crate::parts::{GgufParts, open_safetensors};
use crate::pooling;
use crate::roles::{Naming, Part, bare_name};
use crate::text::{Text, TextFiles};

pub(crate) const CONFIG: &str = "config.json";

/// Which of its [`Files`] a model is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The GGUF file of this name.
    Gguf(String),
    /// `config.json`, the tokenizer's files and safetensors, as transformers saves them.
    Folder,
}

/// Where a model's tokenizer and template are described.
pub(crate) enum Description {
    Gguf(Metadata),
    Folder(Box<TextFiles>),
}

pub(crate) struct Checkpoint {
    pub(crate) family: &'static Family,
    pub(crate) architecture: Architecture,
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) description: Description,
    /// The file or folder, for errors.
    pub(crate) place: String,
}

/// A folder's configuration, and the model that it describes.
pub(crate) async fn read_config(
    files: &mut impl Files,
) -> Result<(Json, &'static Family, Architecture)> {
    let config = Json::open(files, CONFIG).await?;
    let config = config.ok_or_else(|| missing(files, CONFIG))?;
    let read = fetching(|| Family::read_config(&config)).await;
    let (family, architecture) = read.map_err(|e| e.at(files.describe(CONFIG)))?;
    Ok((config, family, architecture))
}

impl Checkpoint {
    pub(crate) async fn open(files: &mut impl Files, source: &Source) -> Result<Self> {
        match source {
            Source::Gguf(name) => GGUF.run(|| Self::open_gguf(files, name)).await,
            Source::Folder => FOLDER.run(|| Self::open_folder(files)).await,
        }
    }

    async fn open_gguf(files: &mut impl Files, name: &str) -> Result<Self> {
        let parts = GgufParts::open(files, name).await?;
        // An unknown architecture is the better reason, when a tensor type is unknown too.
        let family = Family::of_gguf(&parts.metadata).map_err(|e| e.at(&parts.place))?;
        let tensors = parts.tensors(files).await?;
        let (metadata, place) = (parts.metadata, parts.place);
        let divisors = read_divisors(files, &tensors).await?;
        let header = Header::new(family.gguf_name, &metadata, &tensors, &divisors);
        let architecture = match tensors.is_empty() {
            true => Err(Code::ModelUnsupported.error("the file holds no weights")),
            false => fetching(|| family.read_gguf(&header)).await,
        };
        Ok(Self {
            family,
            architecture: architecture.map_err(|error| error.at(&place))?,
            tensors,
            description: Description::Gguf(metadata),
            place,
        })
    }

    async fn open_folder(files: &mut impl Files) -> Result<Self> {
        let (config, family, mut architecture) = read_config(files).await?;
        let text_files = TextFiles::open(files, &config).await?;
        let mut tensors = open_safetensors(files).await?;
        // Looking for modules costs a request, and a decoder that has them was saved without its head.
        let is_headless = tensors.iter().any(|it| it.name == "embed_tokens.weight");
        if architecture.pooling().is_some() || is_headless {
            let (model, tensors) = (&mut architecture, &mut tensors);
            (RETRIEVAL.run(|| pooling::complete(files, &config, model, tensors))).await?;
        }
        // As in transformers, an output matrix in the file wins over the configuration.
        if let Ending::Logits { tied, .. } = &mut architecture.ending {
            let output = Part::Output
                .role()
                .name(Naming::Transformers(&family.names));
            let output = bare_name(&output);
            *tied &= tensors.iter().all(|t| bare_name(&t.name) != output);
        }
        Ok(Self {
            family,
            architecture,
            description: Description::Folder(Box::new(text_files)),
            tensors,
            place: files.describe(""),
        })
    }

    pub(crate) fn naming(&self) -> Naming {
        match self.description {
            Description::Gguf(_) => Naming::Gguf,
            Description::Folder(_) => Naming::Transformers(&self.family.names),
        }
    }

    /// Whether a tensor is in one of the layers that a GGUF has only for drafting tokens.
    pub(crate) fn is_spare(&self, tensor: &Tensor) -> bool {
        let Description::Gguf(metadata) = &self.description else {
            return false;
        };
        let key = format!("{}.{SPARE_LAYERS}", self.family.gguf_name);
        let (spare, first) = (metadata.get::<u32>(&key), self.architecture.layers.len());
        let layer = tensor
            .name
            .strip_prefix("blk.")
            .and_then(|rest| rest.split_once('.'));
        let past = layer.and_then(|(index, _)| index.parse::<usize>().ok()?.checked_sub(first));
        past.is_some_and(|past| past < spare.ok().flatten().unwrap_or(0) as usize)
    }

    /// How the file orders the rows of its query and key matrices.
    pub(crate) fn pairing(&self) -> Pairing {
        match self.naming() {
            Naming::Gguf => self.family.gguf_pairing,
            Naming::Transformers(_) => Pairing::Halves,
        }
    }
}

impl Description {
    /// `place` is the GGUF's. A folder's files know their own.
    pub(crate) async fn text(&self, place: &str) -> Result<Text> {
        let build = || match self {
            Self::Gguf(metadata) => {
                GGUF.call(|| Text::from_gguf(metadata).map_err(|e| e.at(place)))
            }
            Self::Folder(text_files) => FOLDER.call(|| text_files.text()),
        };
        let text = fetching(build).await?;
        text.tokenizer.fetch_parts().await?;
        for template in text.template.iter().chain(&text.tool_template) {
            ChatTemplate::fetch_parts(template).await?;
        }
        Ok(text)
    }
}
