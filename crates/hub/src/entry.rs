//! Which model in a folder is meant.

/// The file that every folder of safetensors has.
pub const CONFIG: &str = "config.json";
/// The same for an adapter's folder.
pub const ADAPTER_CONFIG: &str = "adapter_config.json";
const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// Which model in a folder.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// Its configuration and the usual safetensors.
    Folder,
    /// A GGUF, or any part of a split one.
    Gguf(String),
    /// Its configuration, with these weights.
    Safetensors(String),
}

impl Entry {
    /// The entry that a file stands for, if its name tells.
    pub(crate) fn of(name: &str) -> Option<Self> {
        let lower = name.to_ascii_lowercase();
        let is_safetensors = lower.ends_with(".safetensors");
        let is_shard = name.starts_with("model-") && name.contains("-of-");
        if lower.ends_with(".gguf") {
            Some(Self::Gguf(name.to_owned()))
        } else if [CONFIG, ADAPTER_CONFIG, SHARD_INDEX].contains(&name)
            || is_safetensors && is_shard
        {
            Some(Self::Folder)
        } else {
            is_safetensors.then(|| Self::Safetensors(name.to_owned()))
        }
    }

    /// The entry for what is known to be a file. A GGUF may have any name.
    pub fn of_file(name: &str) -> Self {
        Self::of(name).unwrap_or_else(|| Self::Gguf(name.to_owned()))
    }

    /// The file without which there is no model.
    pub fn first_file(&self) -> &str {
        match self {
            Self::Gguf(name) => name,
            Self::Folder | Self::Safetensors(_) => CONFIG,
        }
    }

    /// The names that the engine asks for, each with the file that stands in for it, if any does.
    pub fn stand_ins(&self) -> Vec<(&'static str, Option<&str>)> {
        match self {
            Self::Safetensors(picked) => {
                let mut all = vec![(WEIGHTS, Some(&**picked)), (SHARD_INDEX, None)];
                all.extend((picked != WEIGHTS).then_some((ADAPTER_WEIGHTS, Some(&**picked))));
                all
            }
            Self::Folder | Self::Gguf(_) => Vec::new(),
        }
    }
}
