//! Safetensors whose weights are FP8 or MXFP4, under scales that lie in other tensors.

use tokenrail_error::Result;
use tokenrail_parts::PACKED;
use tokenrail_weights::{Files, Tensor, join_scales};

use crate::checkpoint::CONFIG;
use crate::json::Json;

/// A folder's tensors, with each such weight and its scales as one.
pub(crate) async fn joined(files: &mut impl Files, tensors: Vec<Tensor>) -> Result<Vec<Tensor>> {
    if tensors.iter().all(|tensor| tensor.packing.is_none()) {
        return Ok(tensors);
    }
    let join = async {
        let config = Json::open(files, CONFIG).await?.unwrap_or_default();
        let block = block_size(&config).map_err(|error| error.at(files.describe(CONFIG)))?;
        join_scales(tensors, block).map_err(|error| error.at(files.describe("")))
    };
    PACKED.run(|| join).await
}

/// All else in the configuration is about activations, or shows in the tensors' types and names.
fn block_size(config: &Json) -> Result<Option<[usize; 2]>> {
    let described = config.object("quantization_config")?;
    described.get("weight_block_size")
}
