//! The way to the CPU back end, which is in a module of its own.

use js_sys::Float32Array;
use tokenrail_engine::{Code, Result};
use tokenrail_wasm_bridge::Transport;
use wasm_bindgen::prelude::*;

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
}
