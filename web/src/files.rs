//! The engine's [`Files`], over the JavaScript object that fetches or slices them.

use js_sys::Uint8Array;
use tokenrail_engine::{Code, Error, Files, Result, Source};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// `Files` of `web/ts/files/files.ts`. Offsets are doubles, which are exact up to 8 PiB.
    pub type JsFiles;

    #[wasm_bindgen(method, getter)]
    fn gguf(this: &JsFiles) -> Option<String>;

    #[wasm_bindgen(method, js_name = describe)]
    fn place_of(this: &JsFiles, name: &str) -> String;

    #[wasm_bindgen(method, catch, js_name = size)]
    async fn size_of(this: &JsFiles, name: &str) -> std::result::Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = read)]
    async fn bytes_of(
        this: &JsFiles,
        name: &str,
        offset: f64,
        length: usize,
    ) -> std::result::Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = checksum)]
    async fn checksum_of(this: &JsFiles, name: &str) -> std::result::Result<JsValue, JsValue>;
}

impl JsFiles {
    pub(crate) fn source(&self) -> Source {
        self.gguf().map_or(Source::Folder, Source::Gguf)
    }

    /// What the reader threw, which keeps its code if it has one.
    fn error(&self, name: &str, thrown: &JsValue) -> Error {
        let known = [
            Code::ModelNotFound,
            Code::ModelTruncated,
            Code::ModelInvalid,
            Code::DownloadFailed,
        ];
        crate::from_js(thrown, &known, Code::Io).at(self.place_of(name))
    }
}

impl Files for JsFiles {
    fn describe(&self, name: &str) -> String {
        self.place_of(name)
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        let size = self.size_of(name).await.map_err(|e| self.error(name, &e))?;
        Ok(size.as_f64().map(|size| size as u64))
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        let bytes = self.bytes_of(name, offset as f64, into.len()).await;
        let bytes: Uint8Array = bytes.map_err(|e| self.error(name, &e))?.unchecked_into();
        if bytes.length() as usize != into.len() {
            let error = Code::Internal.error("a read gave the wrong number of bytes");
            return Err(error.at(self.place_of(name)));
        }
        bytes.copy_to(into);
        Ok(())
    }

    async fn checksum(&mut self, name: &str) -> Result<Option<String>> {
        let checksum = self.checksum_of(name).await;
        Ok(checksum.map_err(|e| self.error(name, &e))?.as_string())
    }
}
