//! Gemma 4's MTP layers, which are published as a model of their own.

use tokenrail_error::Result;
use tokenrail_parts::FOLDER;
use tokenrail_quant::Format;
use tokenrail_weights::Files;

use crate::checkpoint::{Checkpoint, Source, read_config};
use crate::families::{Family, Mtp};
use crate::model::LoadOptions;

/// The headers of a draft model that can't run by itself, since it reads its model's caches. So the
/// model is [opened with it](crate::Model::open_with), and one back end takes the weights of both.
pub struct Assistant {
    pub(crate) checkpoint: Checkpoint,
    /// The type that its matrices are converted to.
    pub(crate) format: Option<Format>,
}

impl Assistant {
    /// Reads a draft model's headers, and gives nothing if it is of the usual kind.
    pub async fn open(
        files: &mut impl Files,
        source: &Source,
        options: &LoadOptions,
    ) -> Result<Option<Self>> {
        // A folder's other files would have to be fetched again if it is.
        let is_usual = |family: &Family| family.mtp != Mtp::IsAssistant;
        if let Source::Folder = source
            && is_usual(FOLDER.run(|| read_config(files)).await?.1)
        {
            return Ok(None);
        }
        let (checkpoint, format) = (Checkpoint::open(files, source).await?, options.quantize);
        Ok((!is_usual(checkpoint.family)).then_some(Self { checkpoint, format }))
    }
}
