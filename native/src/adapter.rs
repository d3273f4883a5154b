//! `--adapter`

use tokenrail_engine::{Adapter, AdapterHeader, Result};

use crate::files::ModelFiles;
use crate::load::short_name;

/// The help for every `--adapter` of a command that makes its own requests.
pub(crate) const ADAPTER_HELP: &str = "Apply a LoRA adapter: a folder of PEFT's or a GGUF file, by \
    its path, its URL or its Hugging Face id";

/// `[NAME=]SOURCE`
#[derive(Clone)]
pub(crate) struct AdapterArg {
    pub(crate) name: String,
    source: String,
}

impl From<String> for AdapterArg {
    fn from(text: String) -> Self {
        // A path or a URL's query may have an equals sign too.
        let is_name = |name: &str| {
            name.chars()
                .all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        let (name, source) = match text.split_once('=').filter(|(name, _)| is_name(name)) {
            Some((name, source)) => (name.to_owned(), source.to_owned()),
            None => (short_name(&text), text),
        };
        Self { name, source }
    }
}

impl AdapterArg {
    /// Checks the adapter, and only then downloads its weights.
    pub(crate) async fn read(&self) -> Result<Adapter> {
        let mut files = ModelFiles::locate_adapter(&self.source).map_err(|e| e.at("--adapter"))?;
        let source = files.source();
        let read = async {
            let header = AdapterHeader::open(&mut files, &source).await?;
            files.download_weights()?;
            header.read(&mut files, &self.name, true).await
        };
        match read.await {
            Ok(adapter) => Ok(adapter),
            Err(error) => Err(files.explain(error).await),
        }
    }
}
