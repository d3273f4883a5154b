//! Where the browser remembers which kernels are fastest.

use tokenrail_webgpu::{STORE_FOLDER, Store};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "./cache/notes.js")]
extern "C" {
    #[wasm_bindgen(catch, js_name = readNote)]
    async fn read_note(folder: &str, name: &str) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(catch, js_name = writeNote)]
    async fn write_note(folder: &str, name: &str, text: &str) -> Result<JsValue, JsValue>;
}

pub(crate) struct Notes;

impl Store for Notes {
    async fn read(&self, name: &str) -> Option<String> {
        read_note(STORE_FOLDER, name).await.ok()?.as_string()
    }

    async fn write(&self, name: &str, text: &str) {
        drop(write_note(STORE_FOLDER, name, text).await);
    }
}
