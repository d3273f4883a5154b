//! The WebAssembly half of the npm package: the engine and its back ends, behind the few calls that
//! the worker in `web/ts` makes. `web/ts/bindings.d.ts` declares them for TypeScript.
//!
//! Requests and events cross as JSON text. Errors cross as `{code, message, place}`, with any
//! numbers.

#![cfg(target_arch = "wasm32")]

mod adapters;
mod beside;
mod checks;
mod cpu;
mod device;
mod drafter;
mod files;
mod fill;
mod hub;
mod inspect;
mod parts;
mod picture;
mod profile;
mod session;
mod settings;
mod shelf;
mod store;
mod vision;

use serde::Serialize;
use tokenrail_engine::{Code, Error};
use wasm_bindgen::prelude::*;

/// An [`Error`] on its way to JavaScript.
pub struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Failure> for JsValue {
    fn from(Failure(error): Failure) -> Self {
        to_js(&error)
    }
}

fn to_js(value: &impl Serialize) -> JsValue {
    serde_wasm_bindgen::to_value(value).unwrap_or_else(JsValue::from)
}

/// What JavaScript threw, which keeps its code if that is one of the `known`.
fn from_js(thrown: &JsValue, known: &[Code], otherwise: Code) -> Error {
    let field = |key: &str| js_sys::Reflect::get(thrown, &key.into()).ok()?.as_string();
    let code = field("code");
    let code = known.iter().find(|c| code.as_deref() == Some(c.as_str()));
    let message = field("message").unwrap_or_else(|| "it failed, and gave no reason".to_owned());
    code.unwrap_or(&otherwise).error(message)
}

/// Has a panic's message reported. Without this, all that JavaScript sees is "unreachable".
#[wasm_bindgen(js_name = onPanic)]
pub fn on_panic(report: js_sys::Function) {
    std::panic::set_hook(Box::new(move |panic| {
        let message = format!("a fault in tokenrail: {panic}");
        // The module is about to trap, so a failure to report can't be helped.
        drop(report.call1(&JsValue::NULL, &message.into()));
    }));
}
