//! Finds and opens the files that hold a model's weights: a GGUF's parts, or safetensors shards.

use std::collections::{BTreeMap, BTreeSet};

use tokenrail_error::{Code, Error, Result};
use tokenrail_weights::gguf::{Gguf, Metadata, Split};
use tokenrail_weights::{Files, Table, Tensor, Verifying, safetensors};

use crate::json::{Json, missing_or_foreign};
use crate::scaled;

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const PICKLES: [&str; 2] = ["pytorch_model.bin", "pytorch_model.bin.index.json"];
/// The largest real models have about 200.
const MAX_SHARDS: usize = 1024;

/// A GGUF model of which only the file with the metadata has been opened.
pub(crate) struct GgufParts {
    pub(crate) metadata: Metadata,
    /// The file that the metadata is in, for errors.
    pub(crate) place: String,
    pub(crate) first: Table,
    pub(crate) series: Option<Series>,
}

/// The files of a split model, which differ only in the `2` of `NAME-00002-of-00003.gguf`.
pub(crate) struct Series {
    stem: String,
    extension: String,
    pub(crate) parts: u32,
    tensors: u32,
}

impl GgufParts {
    /// `name` is the whole model, or any of its parts.
    pub(crate) async fn open(files: &mut impl Files, name: &str) -> Result<Self> {
        let (mut gguf, split) = open_gguf(files, name).await?;
        let series = split.map(|split| Series::of(name, split)).transpose();
        let series = series.map_err(|error| error.at(files.describe(name)))?;
        if let Some(series) = series.as_ref().filter(|series| series.name(0) != name) {
            gguf = series.open(files, 0).await?;
        }
        Ok(Self {
            metadata: gguf.metadata,
            place: files.describe(gguf.table.file()),
            first: gguf.table,
            series,
        })
    }

    /// Every tensor in the order of its bytes, or the first fault.
    pub(crate) async fn tensors(&self, files: &mut impl Files) -> Result<Vec<Tensor>> {
        let mut tensors = self.first.tensors()?;
        let Some(series) = &self.series else {
            return Ok(tensors);
        };
        let is_first_empty = tensors.is_empty();
        for index in 1..series.parts {
            if tensors.len() > series.tensors as usize {
                break;
            }
            tensors.extend(series.open(files, index).await?.table.tensors()?);
        }
        let mut file_of = BTreeMap::new();
        for Tensor { name, file, .. } in &tensors {
            if let Some(other) = file_of.insert(name, file).filter(|&other| other != file) {
                let error = mixed(format!("the tensor `{name}` is in {other} too"));
                return Err(error.at(files.describe(file)));
            }
        }
        if tensors.len() != series.tensors as usize {
            let (stated, found) = (series.tensors, tensors.len());
            let error = mixed(format!(
                "the model has {stated} tensors, but its parts hold {found}"
            ));
            return Err(error.at(&self.place));
        }
        // Loading holds a file to its checksum as it reads the weights, and this one has none.
        if is_first_empty {
            let mut files = Verifying::new(files);
            files.begin(self.first.file()).await?;
            files.finish().await?;
        }
        Ok(tensors)
    }
}

impl Series {
    fn of(name: &str, split: Split) -> Result<Self> {
        let Split {
            index,
            parts,
            tensors,
        } = split;
        let (number, numbers) = (u64::from(index) + 1, numbers(index, parts));
        if index >= parts || parts as usize > MAX_SHARDS {
            return Err(Code::ModelInvalid.error(format!(
                "it claims to be part {number} of {parts}. A model has at most {MAX_SHARDS} parts"
            )));
        }
        let found = name.rsplit_once(&numbers);
        let found = found.filter(|(_, extension)| extension.eq_ignore_ascii_case(".gguf"));
        let (stem, extension) = found.ok_or_else(|| {
            Code::ModelNotFound.error(format!(
                "this is part {number} of {parts}, and the others are found by its name. \
                 Give it back its ending, {numbers}.gguf"
            ))
        })?;
        Ok(Self {
            stem: stem.to_owned(),
            extension: extension.to_owned(),
            parts,
            tensors,
        })
    }

    fn name(&self, index: u32) -> String {
        [&*self.stem, &numbers(index, self.parts), &self.extension].concat()
    }

    /// Opens the part with this index, counted from 0.
    pub(crate) async fn open(&self, files: &mut impl Files, index: u32) -> Result<Gguf> {
        let (name, parts, tensors) = (self.name(index), self.parts, self.tensors);
        if files.size(&name).await?.is_none() {
            let message = format!("this part is missing. The model needs all {parts} together");
            return Err(Code::ModelNotFound.error(message).at(files.describe(&name)));
        }
        let (gguf, split) = open_gguf(files, &name).await?;
        let due = Split {
            index,
            parts,
            tensors,
        };
        let describe = |split: Split| {
            let (number, Split { parts, tensors, .. }) = (u64::from(split.index) + 1, split);
            format!("part {number} of {parts} of a model with {tensors} tensors")
        };
        let found = match split {
            Some(split) if split == due => return Ok(gguf),
            Some(split) => describe(split),
            None => "a whole model".to_owned(),
        };
        Err(mixed(format!("this is {found}, not {}", describe(due))).at(files.describe(&name)))
    }
}

fn numbers(index: u32, parts: u32) -> String {
    format!("-{:05}-of-{parts:05}", u64::from(index) + 1)
}

async fn open_gguf(files: &mut impl Files, name: &str) -> Result<(Gguf, Option<Split>)> {
    let mut gguf = Gguf::open(files, name).await?;
    let split = Split::take(&mut gguf.metadata).map_err(|error| error.at(files.describe(name)))?;
    Ok((gguf, split))
}

fn mixed(fault: String) -> Error {
    let message = format!("{fault}, so the parts are not of one model. Download them all again");
    Code::ModelInvalid.error(message)
}

/// Every tensor of a folder, or the first fault.
pub(crate) async fn open_safetensors(files: &mut impl Files) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    for name in weight_files(files).await? {
        tensors.extend(open_shard(files, &name).await?.tensors()?);
    }
    scaled::joined(files, tensors).await
}

/// The names of a folder's safetensors files. Those that an index lists may be missing.
pub(crate) async fn weight_files(files: &mut impl Files) -> Result<BTreeSet<String>> {
    if files.size(WEIGHTS).await?.is_some() {
        return Ok([WEIGHTS.to_owned()].into());
    }
    let Some(index) = Json::open(files, INDEX).await? else {
        let wanted = format!("{WEIGHTS} or {INDEX}");
        return Err(missing_or_foreign(files, &wanted, &PICKLES).await);
    };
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
