//! The browser's `tokenrail match` and `tokenrail selftest`. They are in the module that ships, so
//! that the tests hold that very code to the native build and to the reference.

use js_sys::Function;
use tokenrail_engine::{Code, Error, Text};
use tokenrail_parts::{ANSWERS, CHECKS, GRAMMARS};
use wasm_bindgen::prelude::*;

use crate::device::{Device, DeviceInfo};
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
        GRAMMARS.fetch().await?;
        ANSWERS.fetch().await?;
        let open = async || {
            let mut text = None;
            if let Some(mut files) = files {
                let source = files.source();
                text = Some(Text::open(&mut files, &source).await?);
            }
            tokenrail_engine::Checker::new(text)
        };
        Ok(Self(CHECKS.run(open).await?))
    }

    /// One input line to one output line.
    #[wasm_bindgen(js_name = checkLine)]
    pub fn check_line(&self, line: &str) -> Result<String, Failure> {
        Ok(CHECKS.call(|| Ok(self.0.check_line(line)))?)
    }
}

/// Runs the conformance cases whose names hold `only` on the back end that `settings` choose, reports
/// each verdict, and describes the device. With `variants`, a GPU's other kernels follow.
#[wasm_bindgen]
pub async fn selftest(
    settings: JsValue,
    only: String,
    variants: bool,
    report: Function,
) -> Result<JsValue, Failure> {
    Ok(CHECKS
        .run(|| test(settings, only, variants, report))
        .await?)
}

async fn test(
    settings: JsValue,
    only: String,
    variants: bool,
    report: Function,
) -> Result<JsValue, Error> {
    let settings = Settings::parse(settings)?;
    let (gpu, fallback) = settings.gpu().await?;
    let device = match &gpu {
        Some(gpu) => Device::Gpu(Box::new(gpu.clone())),
        None => Device::Cpu(settings.cpu(u64::MAX).await?),
    };
    let wanted = |name: &str| name.contains(&only);
    let create = async |plan| device.unchecked(plan).await;
    // It only posts a message.
    let mut report = |verdict: &_| drop(report.call1(&JsValue::NULL, &to_js(verdict)));
    let mut verdicts = tokenrail_conformance::run_named(wanted, create, &mut report).await;
    if let Some(gpu) = gpu.filter(|_| variants) {
        verdicts.extend(gpu.test_other_variants(&wanted, &mut report).await);
    }
    if verdicts.is_empty() {
        let message = format!("no case's name holds `{only}`");
        return Err(Code::InvalidRequest.error(message));
    }
    Ok(to_js(&DeviceInfo::new(&device, fallback)))
}
