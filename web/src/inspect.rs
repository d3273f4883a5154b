//! `tokenrail inspect`, for a page.

use js_sys::Function;
use tokenrail_engine::{Code, Inspection, Inspector};
use tokenrail_parts::{INSPECT, fetching};
use wasm_bindgen::prelude::*;

use crate::Failure;
use crate::files::JsFiles;
use crate::session::reporter;
use crate::settings::Settings;

/// Describes a model, as JSON text. `settings` are those that it would be loaded with.
#[wasm_bindgen]
pub async fn inspect(
    mut files: JsFiles,
    settings: JsValue,
    headers_only: bool,
    progress: Function,
) -> Result<String, Failure> {
    let (source, options) = (files.source(), Settings::parse(settings)?.options()?);
    let describe = async move || {
        let mut inspector = Inspector::open(&mut files, &source, &options).await?;
        if !headers_only {
            let checked = inspector.check_values(&mut files, reporter(&progress));
            checked.await?;
        }
        let inspection = fetching(|| Ok(Inspection::of(&inspector))).await?;
        let json = serde_json::to_string(&inspection);
        json.map_err(|error| Code::Internal.error(error.to_string()))
    };
    Ok(INSPECT.run(describe).await?)
}
