//! The adapters that a model is about to be loaded with.

use tokenrail_engine::{Adapter, AdapterHeader};
use tokenrail_parts::ADAPTERS;
use wasm_bindgen::prelude::*;

use crate::Failure;
use crate::files::JsFiles;

/// Adapters in memory. They outlive a load that fails, which may be tried again.
#[wasm_bindgen]
#[derive(Default)]
pub struct AdapterList(pub(crate) Vec<Adapter>);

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
}
