//! The way to the module's parts, which JavaScript downloads and links.

use tokenrail_engine::{Code, Result};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "./parts.js")]
extern "C" {
    #[wasm_bindgen(catch, js_name = addPart)]
    async fn add_part(name: &str, main: JsValue) -> std::result::Result<JsValue, JsValue>;
}

async fn fetch(name: &str) -> Result<()> {
    let added = add_part(name, wasm_bindgen::exports()).await.map(drop);
    added.map_err(|thrown| crate::from_js(&thrown, &[], Code::BackendUnavailable))
}

#[wasm_bindgen(start, private)]
fn start() {
    tokenrail_parts::fetch_with(|name| Box::pin(fetch(name)));
}
