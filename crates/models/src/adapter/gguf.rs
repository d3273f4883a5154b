//! The adapters that llama.cpp's `convert_lora_to_gguf.py` writes.

use tokenrail_error::{Code, Result};
use tokenrail_weights::Files;
use tokenrail_weights::gguf::Gguf;

use super::read::{AdapterHeader, pair_up};
use crate::families::ARCHITECTURE_KEY;

const KIND_KEY: &str = "adapter.type";
const ALPHA_KEY: &str = "adapter.lora.alpha";
/// The last only describes the adapter.
const KNOWN_KEYS: [&str; 3] = [KIND_KEY, ALPHA_KEY, "adapter.lora.task_name"];

pub(super) async fn open(files: &mut impl Files, name: &str) -> Result<AdapterHeader> {
    let (gguf, place) = (Gguf::open(files, name).await?, files.describe(name));
    let (architecture, alpha) = settings(&gguf).map_err(|error| error.at(&place))?;
    let tensors = gguf.table.tensors()?;
    // As in llama.cpp, an alpha of zero stands for none.
    let scale_of = &mut |_: &str, rank| Ok(alpha.map_or(1.0, |alpha| alpha / rank as f32));
    let pairs = pair_up(&tensors, [".weight.lora_a", ".weight.lora_b"], scale_of);
    Ok(AdapterHeader {
        gguf_architecture: Some(architecture),
        pairs: pairs.map_err(|error| error.at(&place))?,
        tensors,
        place,
    })
}

fn settings(Gguf { metadata, .. }: &Gguf) -> Result<(String, Option<f32>)> {
    if metadata.get::<String>(KIND_KEY)?.as_deref() != Some("lora") {
        let message = format!("this GGUF is no LoRA adapter: its `{KIND_KEY}` is not `lora`");
        return Err(Code::InvalidRequest.error(message));
    }
    let is_unknown = |key: &&str| key.starts_with("adapter.") && !KNOWN_KEYS.contains(key);
    if let Some(key) = metadata.keys().find(is_unknown) {
        return Err(Code::ModelUnsupported.error(format!("`{key}` is not supported")));
    }
    let alpha = metadata.get::<f32>(ALPHA_KEY)?.filter(|&it| it != 0.0);
    Ok((metadata.require(ARCHITECTURE_KEY)?, alpha))
}
