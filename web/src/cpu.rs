//! The way to the CPU back end, which is in a module of its own.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use js_sys::{Float32Array, Function, Promise};
use tokenrail_engine::{Code, Result};
use tokenrail_plan::LocalFuture;
use tokenrail_wasm_bridge::Transport;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::from_js;

#[wasm_bindgen(raw_module = "./cpu/cpu.js")]
extern "C" {
    #[derive(Clone)]
    pub(crate) type Cpu;

    #[wasm_bindgen(catch, js_name = startCpu)]
    async fn start_cpu(threads: Option<f64>, bytes: f64) -> std::result::Result<JsValue, JsValue>;

    #[wasm_bindgen(method, getter, js_name = instructionSet)]
    pub(crate) fn instruction_set(this: &Cpu) -> String;

    #[wasm_bindgen(method, getter)]
    pub(crate) fn threads(this: &Cpu) -> usize;

    #[wasm_bindgen(method, catch, js_name = call)]
    fn send(
        this: &Cpu,
        message: &[u8],
        payload: &[u8],
    ) -> std::result::Result<Float32Array, JsValue>;

    #[wasm_bindgen(method, js_name = pause)]
    fn next_turn(this: &Cpu) -> Option<Promise>;
}

thread_local! {
    /// Whether a step is waiting between two of its ops.
    static IS_PAUSED: Cell<bool> = const { Cell::new(false) };
}

const CODES: &[Code] = &[Code::BackendUnavailable, Code::OutOfMemory, Code::Internal];

impl Cpu {
    /// Without a count of threads, one that suits the device and so many bytes of weights.
    pub(crate) async fn start(threads: Option<f64>, weight_bytes: u64) -> Result<Self> {
        let cpu = start_cpu(threads, weight_bytes as f64).await;
        let cpu = cpu.map_err(|thrown| from_js(&thrown, CODES, Code::BackendUnavailable))?;
        Ok(cpu.unchecked_into())
    }
}

impl Transport for Cpu {
    fn call(&self, message: &[u8], payload: &[u8], reply: &mut Vec<f32>) -> Result<()> {
        let values = self.send(message, payload);
        let values = values.map_err(|thrown| from_js(&thrown, CODES, Code::BackendFailed))?;
        reply.resize(values.length() as usize, 0.0);
        values.copy_to(reply);
        Ok(())
    }

    fn pause(&self) -> LocalFuture<'_, ()> {
        Box::pin(async {
            if let Some(turn) = self.next_turn() {
                IS_PAUSED.set(true);
                drop(JsFuture::from(turn).await);
                IS_PAUSED.set(false);
            }
        })
    }
}

/// The outcome of some work, or nothing if `is_aborted` holds during a pause in a step on the CPU.
pub(crate) async fn unless<T>(is_aborted: &Function, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    let holds = || {
        is_aborted
            .call0(&JsValue::NULL)
            .is_ok_and(|it| it.is_truthy())
    };
    poll_fn(|context| match IS_PAUSED.take() && holds() {
        true => Poll::Ready(None),
        false => work.as_mut().poll(context).map(Some),
    })
    .await
}
