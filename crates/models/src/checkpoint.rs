//! A model's configuration and the table of its tensors, from either kind of file.

use std::collections::{BTreeMap, BTreeSet};

use tokenrail_error::{Code, Result};
use tokenrail_plan::Pairing;
use tokenrail_weights::gguf::{Gguf, Metadata};
use tokenrail_weights::{Files, Table, Tensor, safetensors};

use crate::architecture::Architecture;
use crate::families::Family;
use crate::json::{Json, missing};
use crate::roles::{Naming, Role};
use crate::text::{Text, TextFiles};

pub(crate) const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// The largest real models have about 200.
const MAX_SHARDS: usize = 1024;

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
    Folder(TextFiles),
}

pub(crate) struct Checkpoint {
    pub(crate) family: &'static Family,
    pub(crate) architecture: Architecture,
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) description: Description,
    /// The file or folder, for errors.
    pub(crate) place: String,
}

impl Checkpoint {
    pub(crate) async fn open(files: &mut impl Files, source: &Source) -> Result<Self> {
        match source {
            Source::Gguf(name) => {
                let Gguf { metadata, table } = Gguf::open(files, name).await?;
                let place = files.describe(name);
                // An unknown architecture is the better reason, when a tensor type is unknown too.
                let family = check_whole(&metadata).and_then(|()| Family::of_gguf(&metadata));
                let family = family.map_err(|error| error.at(&place))?;
                let tensors = table.tensors()?;
                let architecture = match tensors.is_empty() {
                    true => Err(Code::ModelInvalid.error("the file holds no weights")),
                    false => (family.from_gguf)(&metadata, &tensors),
                };
                let architecture = architecture.and_then(Architecture::checked);
                Ok(Self {
                    family,
                    architecture: architecture.map_err(|error| error.at(&place))?,
                    tensors,
                    description: Description::Gguf(metadata),
                    place,
                })
            }
            Source::Folder => {
                let config = Json::open(files, CONFIG).await?;
                let config = config.ok_or_else(|| missing(files, CONFIG))?;
                let described = Family::of_config(&config)
                    .and_then(|family| Ok((family, (family.from_config)(&config)?.checked()?)));
                let (family, mut architecture) =
                    described.map_err(|e| e.at(files.describe(CONFIG)))?;
                let text_files = TextFiles::open(files, &config).await?;
                let tensors = open_safetensors(files).await?;
                // As in transformers, an output matrix in the file wins over the configuration.
                let output = Role::Output.name(Naming::Transformers);
                architecture.tied &= tensors.iter().all(|tensor| tensor.name != output);
                Ok(Self {
                    family,
                    architecture,
                    description: Description::Folder(text_files),
                    tensors,
                    place: files.describe(""),
                })
            }
        }
    }

    pub(crate) fn naming(&self) -> Naming {
        match self.description {
            Description::Gguf(_) => Naming::Gguf,
            Description::Folder(_) => Naming::Transformers,
        }
    }

    /// How the file orders the rows of its query and key matrices.
    pub(crate) fn pairing(&self) -> Pairing {
        match self.naming() {
            Naming::Gguf => self.family.gguf_pairing,
            Naming::Transformers => Pairing::Halves,
        }
    }

    pub(crate) fn text(&self) -> Result<Text> {
        match &self.description {
            Description::Gguf(metadata) => Text::from_gguf(metadata).map_err(|e| e.at(&self.place)),
            Description::Folder(text_files) => text_files.text(),
        }
    }
}

fn check_whole(metadata: &Metadata) -> Result<()> {
    match metadata.get::<u32>("split.count")? {
        Some(parts @ 2..) => Err(Code::ModelUnsupported.error(format!(
            "this is one of {parts} parts, and split files are not supported. \
             Join them with `llama-gguf-split --merge`"
        ))),
        _ => Ok(()),
    }
}

async fn open_safetensors(files: &mut impl Files) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    for name in weight_files(files).await? {
        tensors.extend(open_shard(files, &name).await?.tensors()?);
    }
    Ok(tensors)
}

/// The names of a folder's safetensors files. Those that an index lists may be missing.
pub(crate) async fn weight_files(files: &mut impl Files) -> Result<BTreeSet<String>> {
    if files.size(WEIGHTS).await?.is_some() {
        return Ok([WEIGHTS.to_owned()].into());
    }
    let index = Json::open(files, INDEX).await?;
    let index = index.ok_or_else(|| missing(files, &format!("{WEIGHTS} or {INDEX}")))?;
    shard_names(&index).map_err(|error| error.at(files.describe(INDEX)))
}

/// The table of one of the [`weight_files`].
pub(crate) async fn open_shard(files: &mut impl Files, name: &str) -> Result<Table> {
    if files.size(name).await?.is_none() {
        let message = format!("this shard is missing, though {INDEX} lists it. Download it too");
        return Err(Code::ModelNotFound.error(message).at(files.describe(name)));
    }
    safetensors::open(files, name).await
}

fn shard_names(index: &Json) -> Result<BTreeSet<String>> {
    let shard_of: BTreeMap<String, String> = index.require("weight_map")?;
    let shards: BTreeSet<String> = shard_of.into_values().collect();
    if shards.len() > MAX_SHARDS {
        let message = format!("it lists over {MAX_SHARDS} shards");
        return Err(Code::ModelInvalid.error(message));
    }
    // A downloaded index must not be able to point at other files or other hosts.
    let plain = |name: &str| {
        let allowed = |c: char| c.is_alphanumeric() || "-_. ".contains(c);
        name.ends_with(".safetensors") && name.chars().all(allowed)
    };
    match shards.iter().find(|name| !plain(name)) {
        Some(name) => {
            let message = format!("the shard {name:?} is not a .safetensors file in this folder");
            Err(Code::ModelInvalid.error(message))
        }
        None => Ok(shards),
    }
}
