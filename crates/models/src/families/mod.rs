//! The model families. To add one, write its module and list it in [`FAMILIES`].

pub(crate) mod llama;

use tokenrail_error::{Code, Error, Result};
use tokenrail_plan::Pairing;
use tokenrail_weights::Tensor;
use tokenrail_weights::gguf::Metadata;

use crate::architecture::Architecture;
use crate::json::Json;

const FAMILIES: &[Family] = &[llama::FAMILY];

pub(crate) const ARCHITECTURE_KEY: &str = "general.architecture";

/// How one family describes itself in each kind of file.
#[derive(Debug)]
pub(crate) struct Family {
    /// `model_type` in `config.json`.
    model_type: &'static str,
    /// `general.architecture` in GGUF.
    pub(crate) gguf_name: &'static str,
    /// Safetensors always pair halves, but llama.cpp reorders some families' query and key rows.
    pub(crate) gguf_pairing: Pairing,
    pub(crate) from_config: fn(&Json) -> Result<Architecture>,
    pub(crate) from_gguf: fn(&Metadata, &[Tensor]) -> Result<Architecture>,
    pub(crate) to_gguf: fn(&Architecture, &mut Metadata),
}

impl Family {
    pub(crate) fn of_config(config: &Json) -> Result<&'static Self> {
        let quantization = config.object("quantization_config")?;
        if let Some(method) = quantization.get::<String>("quant_method")? {
            return Err(Code::ModelUnsupported.error(format!(
                "`{method}` quantisation is not supported. Use the unquantised model or a GGUF"
            )));
        }
        Self::find(&config.require::<String>("model_type")?, |f| f.model_type)
    }

    pub(crate) fn of_gguf(metadata: &Metadata) -> Result<&'static Self> {
        Self::find(&metadata.require::<String>(ARCHITECTURE_KEY)?, |f| {
            f.gguf_name
        })
    }

    fn find(name: &str, name_of: fn(&Self) -> &'static str) -> Result<&'static Self> {
        let family = FAMILIES.iter().find(|family| name_of(family) == name);
        family.ok_or_else(|| {
            let known = FAMILIES.iter().map(name_of).collect::<Vec<_>>().join(", ");
            let message = format!("the architecture `{name}` is not supported. These are: {known}");
            Code::ModelUnsupported.error(message)
        })
    }
}

/// The error for a setting that would change the model's results if it were ignored.
fn unsupported(setting: &str, value: impl std::fmt::Display) -> Error {
    Code::ModelUnsupported.error(format!("`{setting}` is {value}, which is not supported"))
}
