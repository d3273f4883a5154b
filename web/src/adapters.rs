//! The adapters, and any assistant, that a model is about to be loaded with.

use tokenrail_engine::{Adapter, AdapterHeader, Assistant};
use tokenrail_parts::{ADAPTERS, DRAFTER};
use wasm_bindgen::prelude::*;

use crate::Failure;
use crate::files::JsFiles;
use crate::settings::Settings;

/// Adapters in memory. They outlive a load that fails, which may be tried again.
#[wasm_bindgen]
#[derive(Default)]
pub struct AdapterList(pub(crate) Vec<Adapter>, pub(crate) Option<Assistant>);

#[wasm_bindgen]
impl AdapterList {
    /// An empty one.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the adapter for this place in the list, instead of any that is there or after it.
    pub async fn read(
        &mut self,
        index: usize,
        name: &str,
        mut files: JsFiles,
        checks: bool,
    ) -> Result<(), Failure> {
        let read = async || {
            self.0.truncate(index);
            let source = files.source();
            let header = AdapterHeader::open(&mut files, &source).await?;
            self.0.push(header.read(&mut files, name, checks).await?);
            Ok(())
        };
        Ok(ADAPTERS.run(read).await?)
    }

    /// Reads a draft model's headers, and keeps them if it is an assistant.
    pub async fn meet(&mut self, mut files: JsFiles, settings: JsValue) -> Result<(), Failure> {
        let open = async || {
            let source = files.source();
            let options = Settings::parse(settings)?.options()?.of_drafter(&source);
            self.1 = Assistant::open(&mut files, &source, &options).await?;
            Ok(())
        };
        Ok(DRAFTER.run(open).await?)
    }
}
