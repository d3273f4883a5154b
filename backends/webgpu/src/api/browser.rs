//! The browser's own WebGPU.

use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use js_sys::{Array, Promise, Uint8Array};
use tokenrail_error::{Code, Error, Result, USE_THE_CPU};
use tokenrail_shaders::{Features, MatrixShape};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};

pub(crate) use super::imports::{BindGroup, Buffer, Pipeline, QuerySet};
use super::imports::{
    CommandEncoder, Gpu, GpuAdapter, GpuDevice, Names, Queue, field, milliseconds, object, text,
};
use super::{Adapter, Call, Entry, Usage};
use crate::faults::{self, Health};

const SUBGROUPS: &str = "subgroups";
const F16: &str = "shader-f16";
const TIMESTAMPS: &str = "timestamp-query";
const MATRICES: &str = "chromium-experimental-subgroup-matrix";
/// Larger bindings mean fewer shards and longer contexts. No other limit is named, since a browser
/// may refuse a name that it doesn't know, and every browser with WebGPU has known these.
const RAISED_LIMITS: [&str; 2] = ["maxBufferSize", "maxStorageBufferBindingSize"];
const MAP_READ: u32 = 1;

/// Seconds since some moment.
pub(crate) fn now() -> f64 {
    milliseconds() / 1e3
}

#[derive(Clone, Debug)]
pub(crate) struct Device {
    raw: GpuDevice,
    queue: Queue,
    health: Arc<Health>,
    /// The kinds of error scope, outermost first.
    filters: [JsValue; 3],
}

/// How each of some promises ended. Unlike them, it can be left unawaited without a complaint.
#[derive(Clone, Debug)]
struct Settled(Promise);

impl Settled {
    fn new(promises: &Array) -> Self {
        Self(Promise::all_settled(promises))
    }

    async fn get(self) -> Array {
        let endings = JsFuture::from(self.0).await;
        endings.map(JsCast::unchecked_into).unwrap_or_default()
    }
}

/// Whether some calls succeeded.
#[derive(Clone, Debug)]
pub(crate) struct Answer(Settled);

impl Answer {
    /// A scope that gives no answer belongs to a lost device, whose mappings fail too.
    pub(crate) async fn get(self) -> Result<()> {
        let endings = self.0.get().await;
        let mut errors = endings.iter().map(|ending| field(&ending, "value"));
        let first = errors.find(JsValue::is_object);
        first.map_or(Ok(()), |error| Err(translate(&error)))
    }
}

/// A pipeline that has been asked for.
#[derive(Clone, Debug)]
pub(crate) struct Compiling {
    module: Answer,
    pipeline: Settled,
}

impl Compiling {
    pub(crate) async fn get(self) -> Result<Pipeline> {
        self.module.get().await?;
        let ending = self.pipeline.get().await.get(0);
        match field(&ending, "value") {
            pipeline if pipeline.is_object() => Ok(pipeline.unchecked_into()),
            _ => Err(faults::failed(&text(&ending, "reason.message"))),
        }
    }
}

/// A staging buffer's bytes, on their way to the host.
pub(crate) struct Mapping(JsFuture);

impl Mapping {
    /// Whether it succeeded, if it has ended.
    pub(crate) fn outcome(&mut self) -> Option<bool> {
        (&mut self.0).now_or_never().map(|ending| ending.is_ok())
    }

    /// Says whether it succeeded.
    pub(crate) async fn wait(&mut self, _: &Device) -> bool {
        (&mut self.0).await.is_ok()
    }
}

pub(crate) struct Encoder(CommandEncoder);

impl Encoder {
    /// One pass, whose start and end go to the two `timestamps`.
    pub(crate) fn pass(&mut self, calls: &[Call<'_>], timestamps: Option<&QuerySet>) {
        let pass = self.0.begin_pass(timestamps.map(|queries| {
            let writes = object(&[
                ("querySet", queries.into()),
                ("beginningOfPassWriteIndex", 0.into()),
                ("endOfPassWriteIndex", 1.into()),
            ]);
            object(&[("timestampWrites", writes.into())])
        }));
        for &(pipeline, group, [x, y, z]) in calls {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group);
            pass.dispatch(x, y, z);
        }
        pass.end();
    }

    pub(crate) fn resolve(&mut self, timestamps: &QuerySet, to: &Buffer) {
        self.0.resolve(timestamps, 0, 2, to, 0);
    }

    pub(crate) fn copy(&mut self, from: &Buffer, bytes: Range<u64>, to: &Buffer, offset: u64) {
        let size = (bytes.end - bytes.start) as f64;
        (self.0).copy(from, bytes.start as f64, to, offset as f64, size);
    }
}

impl Device {
    pub(crate) async fn open() -> Result<(Self, Adapter)> {
        let navigator = field(&js_sys::global(), "navigator");
        let gpu: Gpu = field(&navigator, "gpu").unchecked_into();
        let options = object(&[("powerPreference", "high-performance".into())]);
        let adapter = match gpu.is_object() {
            true => gpu.request_adapter(&options).await.ok(),
            false => None,
        };
        let Some(adapter) = adapter.filter(JsValue::is_object) else {
            let message = "there is no WebGPU adapter here";
            return Err(Code::BackendUnavailable
                .error(message)
                .advising(USE_THE_CPU));
        };

        let wanted = [SUBGROUPS, F16, TIMESTAMPS, MATRICES].into_iter();
        let offered = wanted.filter(|name| lists(&adapter, "features", name));
        let features: Array = offered.map(JsValue::from).collect();
        let limits = RAISED_LIMITS.map(|name| (name, field(&field(&adapter, "limits"), name)));
        let descriptor = object(&[
            ("requiredFeatures", features.into()),
            ("requiredLimits", object(&limits).into()),
        ]);
        let opened = GpuAdapter::request_device(adapter.unchecked_ref(), &descriptor).await;
        let opened = opened.map_err(|thrown| faults::unopened(&text(&thrown, "message")))?;

        let about = describe(&navigator, &adapter, &opened);
        let raw: GpuDevice = opened.unchecked_into();
        let device = Self {
            queue: raw.queue(),
            health: watch(&raw),
            filters: ["validation", "internal", "out-of-memory"].map(JsValue::from),
            raw,
        };
        Ok((device, about))
    }

    /// What has gone wrong outside any [guard](Self::guard).
    pub(crate) fn check(&self) -> Result<()> {
        self.health.check()
    }

    /// Catches every fault of `work`. That ties a fault to the back end that caused it, when several
    /// share a device.
    pub(crate) fn guard<T>(&self, work: impl FnOnce() -> T) -> (T, Answer) {
        (self.filters.iter()).for_each(|filter| self.raw.push_error_scope(filter));
        let result = work();
        // Out of memory comes first, as each use of a buffer that wasn't made is a further fault.
        let answers = self.filters.iter().map(|_| self.raw.pop_error_scope());
        (result, Answer(Settled::new(&answers.collect())))
    }

    pub(crate) fn buffer(&self, label: &str, size: u64, usage: Usage) -> Buffer {
        self.raw.create_buffer(&object(&[
            ("label", label.into()),
            ("size", (size as f64).into()),
            ("usage", (usage as u32).into()),
        ]))
    }

    pub(crate) fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) {
        // What follows would run on stale data, so nothing more may be trusted.
        if let Err(thrown) = self.queue.write_buffer(buffer, offset as f64, bytes) {
            self.health.lose(&text(&thrown, "message"));
        }
    }

    /// Starts the copies of what was written.
    pub(crate) fn flush(&self) {
        self.queue.submit(&Array::new());
    }

    /// The browser compiles it on other threads.
    pub(crate) fn compile(&self, label: &str, source: &str) -> Compiling {
        let code = object(&[("label", label.into()), ("code", source.into())]);
        let (shader, module) = self.guard(|| self.raw.create_shader_module(&code));
        let compute = object(&[("module", shader), ("entryPoint", "main".into())]);
        let pipeline = self.raw.create_pipeline(&object(&[
            ("label", label.into()),
            ("layout", "auto".into()),
            ("compute", compute.into()),
        ]));
        let pipeline = Settled::new(&Array::of1(&pipeline));
        Compiling { module, pipeline }
    }

    pub(crate) fn bind(&self, pipeline: &Pipeline, entries: &[Entry<'_>]) -> BindGroup {
        let entries = entries.iter().map(|entry| {
            let resource = object(&[
                ("buffer", entry.buffer.into()),
                ("offset", (entry.offset as f64).into()),
                ("size", entry.size.map(|size| size.get() as f64).into()),
            ]);
            object(&[
                ("binding", entry.number.into()),
                ("resource", resource.into()),
            ])
        });
        self.raw.create_bind_group(&object(&[
            ("layout", pipeline.layout(0)),
            ("entries", entries.collect::<Array>().into()),
        ]))
    }

    /// Room for two.
    pub(crate) fn timestamps(&self) -> QuerySet {
        let descriptor = object(&[("type", "timestamp".into()), ("count", 2.into())]);
        self.raw.create_query_set(&descriptor)
    }

    /// Seconds in one count of a timestamp.
    pub(crate) fn tick(&self) -> f64 {
        1e-9
    }

    pub(crate) fn encoder(&self) -> Encoder {
        Encoder(self.raw.create_command_encoder())
    }

    pub(crate) fn submit(&self, encoder: Encoder) {
        self.queue.submit(&Array::of1(&encoder.0.finish()));
    }

    /// Submits work that fills the start of a staging buffer, and asks for those bytes.
    pub(crate) fn submit_and_map(&self, encoder: Encoder, staging: &Buffer, bytes: u64) -> Mapping {
        self.submit(encoder);
        Mapping(staging.map_async(MAP_READ, 0, bytes as f64).into())
    }

    /// The start of a buffer that is mapped.
    pub(crate) fn read(&self, staging: &Buffer, bytes: u64) -> Option<Vec<u8>> {
        let range = staging.mapped_range(0, bytes as f64).ok()?;
        Some(Uint8Array::new(&range).to_vec())
    }

    /// A browser notices a loss, and frees memory, by itself.
    pub(crate) fn settle(&self) {}
}

/// Whether the set at a path has a name. An older browser may lack the set.
fn lists(of: &JsValue, path: &str, name: &str) -> bool {
    Names::has(field(of, path).unchecked_ref(), name).unwrap_or(false)
}

fn describe(navigator: &JsValue, adapter: &JsValue, device: &JsValue) -> Adapter {
    let info = field(adapter, "info");
    let about = ["vendor", "architecture", "device", "description"].map(|key| text(&info, key));
    // Browsers mostly withhold the description.
    let short = about[..2].join(" ");
    let mut names = [&about[3], short.trim()].into_iter();
    let name = names.find(|name| !name.is_empty()).unwrap_or("WebGPU");
    let has = |feature| lists(device, "features", feature);
    let limit = |name| {
        field(&field(device, "limits"), name)
            .as_f64()
            .unwrap_or(0.0)
    };
    let [max_buffer, max_binding] = RAISED_LIMITS.map(limit);
    let dots = "packed_4x8_integer_dot_product";
    Adapter {
        name: name.to_owned(),
        // The driver's version is withheld too, but the browser's tells of its shader compiler.
        identity: about.join("\n") + &text(navigator, "userAgent"),
        // The flag has moved from the adapter to its `info`.
        is_software: [&info, adapter]
            .map(|it| field(it, "isFallbackAdapter").as_bool())
            .into_iter()
            .flatten()
            .next()
            .unwrap_or(false),
        features: Features {
            subgroups: has(SUBGROUPS),
            packed_dots: lists(navigator, "gpu.wgslLanguageFeatures", dots),
            f16: has(F16),
            matrices: matrix_shape(&info, has(F16)).filter(|_| has(MATRICES)),
        },
        has_timestamps: has(TIMESTAMPS),
        max_binding: max_binding.min(max_buffer) as u64,
        max_groups: limit("maxComputeWorkgroupsPerDimension") as u32,
    }
}

/// The largest product of subgroup matrices that the kernels can use, of `f16` if there is one.
fn matrix_shape(info: &JsValue, has_f16: bool) -> Option<MatrixShape> {
    let lanes = field(info, "subgroupMaxSize").as_f64()? as u32;
    let configurations = Some(field(info, "subgroupMatrixConfigs")).filter(JsValue::is_object)?;
    let usable = |it: JsValue| {
        let halves = match text(&it, "componentType").as_str() {
            "f16" if has_f16 => true,
            "f32" => false,
            _ => return None,
        };
        let sizes = ["M", "N", "K"].map(|key| field(&it, key).as_f64().unwrap_or(0.0) as u32);
        let shape = MatrixShape::usable(halves, sizes, lanes)?;
        let merit = (halves, sizes.iter().product::<u32>());
        (text(&it, "resultComponentType") == "f32").then_some((merit, shape))
    };
    let shapes = Array::from(&configurations).into_iter().filter_map(usable);
    Some(shapes.max_by_key(|&(merit, _)| merit)?.1)
}

fn watch(device: &GpuDevice) -> Arc<Health> {
    let health = Arc::new(Health::default());
    let (watcher, lost) = (Arc::clone(&health), JsFuture::from(device.lost()));
    spawn_local(async move { watcher.lose(&text(&lost.await.unwrap_or_default(), "message")) });
    let watcher = Arc::clone(&health);
    let report = move |event: JsValue| watcher.report(translate(&field(&event, "error")));
    let report = Closure::<dyn Fn(JsValue)>::new(report).into_js_value();
    device.listen("uncapturederror", report.unchecked_ref());
    health
}

fn translate(error: &JsValue) -> Error {
    match text(error, "constructor.name").as_str() {
        "GPUOutOfMemoryError" => faults::out_of_memory(),
        _ => faults::failed(&text(error, "message")),
    }
}
