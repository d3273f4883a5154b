//! The shelf of stored prefixes that `web/ts/cache/prefixes.ts` gives.

use std::future::ready;
use std::hint::black_box;

use js_sys::{Array, Uint8Array};
use tokenrail_engine::{Code, LocalFuture, Result, Shelf, Shelved};
use tokenrail_parts::PREFIXES;
use wasm_bindgen::prelude::*;

use crate::from_js;

#[wasm_bindgen]
extern "C" {
    /// A model's folder in the cache.
    pub type JsShelf;

    #[wasm_bindgen(method, catch, js_name = list)]
    async fn list_files(this: &JsShelf) -> std::result::Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = read)]
    async fn read_file(
        this: &JsShelf,
        name: &str,
        offset: f64,
        length: usize,
    ) -> std::result::Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = write)]
    async fn write_file(
        this: &JsShelf,
        name: &str,
        offset: f64,
        bytes: Uint8Array,
    ) -> std::result::Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = remove)]
    async fn remove_file(this: &JsShelf, name: &str) -> std::result::Result<JsValue, JsValue>;
}

fn checked(outcome: std::result::Result<JsValue, JsValue>) -> Result<JsValue> {
    outcome.map_err(|thrown| from_js(&thrown, &[], Code::Io))
}

/// Keeps the work's code out of the main file.
fn in_part<'a, T: 'a>(work: impl AsyncFnOnce() -> Result<T> + 'a) -> LocalFuture<'a, Result<T>> {
    match PREFIXES.here() {
        Ok(part) => {
            part.enter(|| black_box::<LocalFuture<'_, _>>(Box::pin(async { work().await })))
        }
        Err(error) => Box::pin(ready(Err(error))),
    }
}

impl Shelf for JsShelf {
    fn list(&mut self) -> LocalFuture<'_, Result<Vec<Shelved>>> {
        in_part(async || {
            let describe = |file: JsValue| {
                let file: Array = file.unchecked_into();
                let number = |index| file.get(index).as_f64().unwrap_or_default() as u64;
                Shelved {
                    name: file.get(0).as_string().unwrap_or_default(),
                    bytes: number(1),
                    written: number(2),
                }
            };
            let files: Array = checked(self.list_files().await)?.unchecked_into();
            Ok(files.iter().map(describe).collect())
        })
    }

    fn read<'a>(
        &'a mut self,
        name: &'a str,
        offset: u64,
        into: &'a mut [u8],
    ) -> LocalFuture<'a, Result<()>> {
        in_part(async move || {
            let bytes = checked(self.read_file(name, offset as f64, into.len()).await)?;
            bytes.unchecked_into::<Uint8Array>().copy_to(into);
            Ok(())
        })
    }

    fn write<'a>(
        &'a mut self,
        name: &'a str,
        offset: u64,
        bytes: &'a [u8],
    ) -> LocalFuture<'a, Result<()>> {
        in_part(async move || {
            checked(self.write_file(name, offset as f64, bytes.into()).await).map(drop)
        })
    }

    fn remove<'a>(&'a mut self, name: &'a str) -> LocalFuture<'a, Result<()>> {
        in_part(async move || checked(self.remove_file(name).await).map(drop))
    }
}
