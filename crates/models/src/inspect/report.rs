//! What inspecting a model finds, in the shape that JSON output and JavaScript get.

use serde::Serialize;
use tokenrail_error::Error;
use tokenrail_plan::Plan;

use super::Outline;

/// A description of a model's files.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The file or folder.
    pub source: String,
    /// `gguf` or `safetensors`.
    pub format: &'static str,
    /// The model's shape.
    pub architecture: Outline,
    /// Values in all tensors.
    pub parameters: u64,
    /// What it takes to run, unless the model can't be opened.
    pub memory: Option<Memory>,
    /// The worst of the tensors' states, and `Damaged` too if a weight file is.
    pub health: State,
    /// What is damaged or unsupported. A model without any loads.
    pub problems: Vec<Error>,
    /// What is odd, but stops nothing.
    pub warnings: Vec<String>,
    /// The weight files whose headers could be read.
    pub files: Vec<FileReport>,
    /// The tensors' types, with the one of most bytes first.
    pub types: Vec<TypeReport>,
    /// The tensors, in file order.
    pub tensors: Vec<TensorReport>,
}

/// What is known of some weights, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// Every value was read, and none is damaged.
    Sound,
    /// The values were not read: that was not asked for, or their type can't be decoded.
    #[default]
    Unchecked,
    /// Values are damaged, or are not where the header says.
    Damaged,
}

/// The bytes that a back end holds. The tokenizer and the kernels' scratch space come on top.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Memory {
    /// The tokens that the cache has room for.
    pub context: usize,
    /// The weights, after any conversion.
    pub weight_bytes: u64,
    /// The key-value cache.
    pub cache_bytes: u64,
    /// The activations of one step.
    pub activation_bytes: u64,
    /// All three.
    pub total_bytes: u64,
}

impl Memory {
    pub(super) fn of(plan: &Plan) -> Self {
        let buffers = plan.buffers.iter();
        let activations: u64 = buffers.map(|b| b.rows as u64 * b.width as u64).sum();
        let parts = [
            plan.weight_bytes(),
            plan.cache_bytes(),
            activations * size_of::<f32>() as u64,
        ];
        Self {
            context: plan.limits.slots,
            weight_bytes: parts[0],
            cache_bytes: parts[1],
            activation_bytes: parts[2],
            total_bytes: parts.into_iter().fold(0, u64::saturating_add),
        }
    }
}

/// One weight file.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FileReport {
    /// Its name.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// Whether it was found to have the SHA-256 that its hub states.
    pub verified: bool,
}

/// The tensors of one type.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TypeReport {
    /// The type's name.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it can be loaded.
    pub supported: bool,
    /// How many there are.
    pub tensors: usize,
    /// Their values.
    pub parameters: u64,
    /// Their size, unless the type is unheard of.
    pub bytes: Option<u64>,
}

/// One tensor.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TensorReport {
    /// Its name.
    pub name: String,
    /// The name of its type.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its dimensions, outermost first.
    pub shape: Vec<u64>,
    /// The file that it is in.
    pub file: String,
    /// Where in that its bytes start.
    pub offset: u64,
    /// Its size, unless the type is unheard of.
    pub bytes: Option<u64>,
    /// What is known of its values.
    pub health: State,
    /// How many of them are damaged, if they were read.
    pub damaged_values: Option<u64>,
    /// The largest finite magnitude, if they were read.
    pub largest: Option<f32>,
}
