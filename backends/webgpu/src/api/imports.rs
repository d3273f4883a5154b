//! WebGPU's JavaScript objects. Calls that the standard lets throw are marked `catch`.

use js_sys::{Array, ArrayBuffer, Function, Object, Promise, Reflect};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = performance, js_name = now)]
    pub(super) fn milliseconds() -> f64;

    pub(super) type Gpu;
    #[wasm_bindgen(method, catch, js_name = requestAdapter)]
    pub(super) async fn request_adapter(this: &Gpu, options: &Object) -> Result<JsValue, JsValue>;

    pub(super) type GpuAdapter;
    #[wasm_bindgen(method, catch, js_name = requestDevice)]
    pub(super) async fn request_device(
        this: &GpuAdapter,
        descriptor: &Object,
    ) -> Result<JsValue, JsValue>;

    /// A set of features' names.
    pub(super) type Names;
    #[wasm_bindgen(method, catch)]
    pub(super) fn has(this: &Names, name: &str) -> Result<bool, JsValue>;

    #[derive(Clone, Debug)]
    pub(super) type GpuDevice;
    #[wasm_bindgen(method, getter)]
    pub(super) fn queue(this: &GpuDevice) -> Queue;
    #[wasm_bindgen(method, getter)]
    pub(super) fn lost(this: &GpuDevice) -> Promise;
    #[wasm_bindgen(method, js_name = addEventListener)]
    pub(super) fn listen(this: &GpuDevice, event: &str, listener: &Function);
    #[wasm_bindgen(method, js_name = pushErrorScope)]
    pub(super) fn push_error_scope(this: &GpuDevice, filter: &JsValue);
    #[wasm_bindgen(method, js_name = popErrorScope)]
    pub(super) fn pop_error_scope(this: &GpuDevice) -> Promise;
    #[wasm_bindgen(method, js_name = createBuffer)]
    pub(super) fn create_buffer(this: &GpuDevice, descriptor: &Object) -> Buffer;
    #[wasm_bindgen(method, js_name = createShaderModule)]
    pub(super) fn create_shader_module(this: &GpuDevice, descriptor: &Object) -> JsValue;
    #[wasm_bindgen(method, js_name = createComputePipelineAsync)]
    pub(super) fn create_pipeline(this: &GpuDevice, descriptor: &Object) -> Promise;
    #[wasm_bindgen(method, js_name = createBindGroup)]
    pub(super) fn create_bind_group(this: &GpuDevice, descriptor: &Object) -> BindGroup;
    #[wasm_bindgen(method, js_name = createQuerySet)]
    pub(super) fn create_query_set(this: &GpuDevice, descriptor: &Object) -> QuerySet;
    #[wasm_bindgen(method, js_name = createCommandEncoder)]
    pub(super) fn create_command_encoder(this: &GpuDevice) -> CommandEncoder;

    #[derive(Clone, Debug)]
    pub(super) type Queue;
    #[wasm_bindgen(method, catch, js_name = writeBuffer)]
    pub(super) fn write_buffer(
        this: &Queue,
        buffer: &Buffer,
        offset: f64,
        bytes: &[u8],
    ) -> Result<(), JsValue>;
    #[wasm_bindgen(method)]
    pub(super) fn submit(this: &Queue, commands: &Array);

    #[derive(Clone, Debug)]
    pub(crate) type Buffer;
    #[wasm_bindgen(method, js_name = mapAsync)]
    pub(super) fn map_async(this: &Buffer, mode: u32, offset: u32, size: f64) -> Promise;
    #[wasm_bindgen(method, catch, js_name = getMappedRange)]
    pub(super) fn mapped_range(
        this: &Buffer,
        offset: u32,
        size: f64,
    ) -> Result<ArrayBuffer, JsValue>;
    #[wasm_bindgen(method)]
    pub(crate) fn unmap(this: &Buffer);
    #[wasm_bindgen(method)]
    pub(crate) fn destroy(this: &Buffer);

    #[derive(Clone, Debug)]
    pub(crate) type Pipeline;
    #[wasm_bindgen(method, js_name = getBindGroupLayout)]
    pub(super) fn layout(this: &Pipeline, index: u32) -> JsValue;

    pub(crate) type BindGroup;
    #[derive(Clone, Debug)]
    pub(crate) type QuerySet;

    pub(super) type CommandEncoder;
    #[wasm_bindgen(method, js_name = beginComputePass)]
    pub(super) fn begin_pass(this: &CommandEncoder, descriptor: Option<Object>) -> Pass;
    #[wasm_bindgen(method, js_name = copyBufferToBuffer)]
    pub(super) fn copy(
        this: &CommandEncoder,
        from: &Buffer,
        start: f64,
        to: &Buffer,
        offset: f64,
        size: f64,
    );
    #[wasm_bindgen(method, js_name = resolveQuerySet)]
    pub(super) fn resolve(
        this: &CommandEncoder,
        queries: &QuerySet,
        first: u32,
        count: u32,
        to: &Buffer,
        offset: u32,
    );
    #[wasm_bindgen(method)]
    pub(super) fn finish(this: &CommandEncoder) -> JsValue;

    pub(super) type Pass;
    #[wasm_bindgen(method, js_name = setPipeline)]
    pub(super) fn set_pipeline(this: &Pass, pipeline: &Pipeline);
    #[wasm_bindgen(method, js_name = setBindGroup)]
    pub(super) fn set_bind_group(this: &Pass, index: u32, group: &BindGroup);
    #[wasm_bindgen(method, js_name = dispatchWorkgroups)]
    pub(super) fn dispatch(this: &Pass, x: u32, y: u32, z: u32);
    #[wasm_bindgen(method)]
    pub(super) fn end(this: &Pass);
}

/// An object literal. A descriptor takes a field that is `undefined` as left out.
pub(super) fn object(fields: &[(&str, JsValue)]) -> Object {
    let object = Object::new();
    for (key, value) in fields {
        // A new object takes any field.
        _ = Reflect::set(&object, &(*key).into(), value);
    }
    object
}

/// The field at a path such as `a.b`, or `undefined` if the path breaks off.
pub(super) fn field(of: &JsValue, path: &str) -> JsValue {
    let step = |value, key: &str| Reflect::get(&value, &key.into()).unwrap_or_default();
    path.split('.').fold(of.clone(), step)
}

/// The same for a string, which may be empty.
pub(super) fn text(of: &JsValue, path: &str) -> String {
    field(of, path).as_string().unwrap_or_default()
}
