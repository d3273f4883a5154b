//! The browser's `tokenrail match` and `tokenrail selftest`. They are in the module that ships, so
//! that the tests hold that very code to the native build and to the reference.

use js_sys::Function;
use tokenrail_engine::Text;
use wasm_bindgen::prelude::*;

use crate::device::DeviceInfo;
use crate::files::JsFiles;
use crate::settings::Settings;
use crate::{Failure, to_js};

/// Tests constraints against texts.
#[wasm_bindgen]
pub struct Checker(tokenrail_engine::Checker);

#[wasm_bindgen]
impl Checker {
    /// Checks with the tokens of the model in `files`, or else with bytes.
    pub async fn open(files: Option<JsFiles>) -> Result<Checker, Failure> {
        let mut text = None;
        if let Some(mut files) = files {
            let source = files.source();
            text = Some(Text::open(&mut files, &source).await?);
        }
        Ok(Self(tokenrail_engine::Checker::new(text)?))
    }

    /// One input line to one output line.
    #[wasm_bindgen(js_name = checkLine)]
    pub fn check_line(&self, line: &str) -> String {
        self.0.check_line(line)
    }
}

/// Runs the conformance suite on the back end that `settings` choose, reports each verdict, and
/// describes the device.
#[wasm_bindgen]
pub async fn selftest(settings: JsValue, report: Function) -> Result<JsValue, Failure> {
    let settings = Settings::parse(settings)?;
    let (device, fallback) = match settings.gpu().await? {
        (Some(gpu), fallback) => (gpu, fallback),
        (None, fallback) => (settings.cpu(u64::MAX).await?, fallback),
    };
    let create = async |plan| device.unchecked(plan).await;
    // It only posts a message.
    let report = |verdict: &_| drop(report.call1(&JsValue::NULL, &to_js(verdict)));
    tokenrail_conformance::run(create, report).await;
    Ok(to_js(&DeviceInfo::new(&device, fallback)))
}
