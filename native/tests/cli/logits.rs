//! Each back end's logits against transformers', through `Model` and `Backend`.

use std::path::Path;
use std::sync::Arc;

use pollster::block_on;
use tokenrail_cpu::CpuBackend;
use tokenrail_engine::{Backend, LoadOptions, Model, Plan, Row, Source, Step};
use tokenrail_plan::Reference;
use tokenrail_test_support::Folder;
use tokenrail_webgpu::Gpu;

use crate::outliers::with_outliers;
use crate::records::{Case, Logits, REAL, Record};
use crate::support::{SHARDED, Scratch, TINY, fixture, gpu, provided, take_turn};

/// The reference differs from transformers only in the order of its sums.
const EXACT: f32 = 2e-4;
/// The fast back ends also round keys and values to 16 bits.
const FAST: f32 = 8e-3;

pub fn files_of(path: &Path) -> (Folder, Source) {
    if path.is_dir() {
        (Folder(path.to_owned()), Source::Folder)
    } else {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        (Folder(path.with_file_name("")), Source::Gguf(name))
    }
}

/// A folder or a GGUF, and a back end that holds its weights.
pub fn open(
    path: &Path,
    options: &LoadOptions,
    create: impl FnOnce(Arc<Plan>) -> Box<dyn Backend>,
) -> (Model, Box<dyn Backend>) {
    let (mut files, source) = files_of(path);
    let model = block_on(Model::open(&mut files, &source, options)).unwrap();
    let mut backend = create(Arc::clone(model.plan()));
    block_on(model.write_weights(&mut files, backend.as_mut(), |_, _| {})).unwrap();
    (model, backend)
}

/// How a prompt is cut into steps. The reply always goes a token at a time.
#[derive(Clone, Copy, Debug)]
enum Steps {
    /// As large as the plan allows.
    Full,
    /// Ending at each recorded position, which makes awkward sizes.
    Uneven,
    Single,
}

struct Runner {
    backend: Box<dyn Backend>,
    batch: usize,
    tolerance: f32,
}

impl Runner {
    fn load(path: &Path, tolerance: f32, create: impl Fn(Arc<Plan>) -> Box<dyn Backend>) -> Self {
        let options = LoadOptions {
            context: Some(512),
            ..LoadOptions::default()
        };
        let (model, backend) = open(path, &options, create);
        Self {
            backend,
            batch: model.plan().limits.batch,
            tolerance,
        }
    }

    /// Feeds the recorded tokens. If each is also our own first choice, greedy decoding is the same.
    fn check(&mut self, case: &Case, stride: usize, steps: Steps) {
        let tokens = [&case.prompt[..], &case.greedy].concat();
        let (mut rows, mut worst) = (Vec::new(), 0.0);
        for (position, &[token, next]) in tokens.array_windows().enumerate() {
            rows.push(Row::new(token, position as u32, 0));
            let recorded = case.logits.iter().find(|row| row.position == position);
            let is_reply_next = position + 1 >= case.prompt.len();
            let ends_step = match steps {
                Steps::Full => false,
                Steps::Uneven => recorded.is_some(),
                Steps::Single => true,
            };
            if !(ends_step || is_reply_next || rows.len() == self.batch) {
                continue;
            }
            let outputs = &[rows.len() as u32 - 1];
            self.backend.submit(Step::new(&rows, outputs)).unwrap();
            rows.clear();
            let logits = block_on(self.backend.finish()).unwrap();
            assert!(logits.iter().all(|logit| logit.is_finite()));

            let error = recorded.map_or(0.0, |recorded| largest_error(logits, recorded, stride));
            assert!(
                error <= self.tolerance,
                "{steps:?}, position {position}: off by {error}"
            );
            worst = error.max(worst);
            if is_reply_next {
                let rivals = logits
                    .iter()
                    .enumerate()
                    .filter(|&(id, _)| id != next as usize);
                let rival = rivals.map(|(_, &logit)| logit).fold(f32::MIN, f32::max);
                // Only a tiny model has a tie so near that rounding may break it either way.
                let needed = f32::min(case.greedy_margin - 2.0 * self.tolerance, 0.0);
                let lead = logits[next as usize] - rival;
                assert!(
                    lead > needed,
                    "{steps:?}, position {position}: another token wins"
                );
            }
        }
        println!("{} tokens, {steps:?}: logits within {worst}", tokens.len());
    }
}

fn largest_error(logits: &[f32], recorded: &Logits, stride: usize) -> f32 {
    assert_eq!(logits.len().div_ceil(stride), recorded.strided.len());
    let strided = (0..).step_by(stride).zip(recorded.strided.iter().copied());
    let expected = strided.chain(recorded.top.iter().copied());
    let errors = expected.map(|(id, logit)| (logits[id] - logit).abs());
    errors.fold(0.0, f32::max)
}

pub fn on_cpu(plan: Arc<Plan>) -> Box<dyn Backend> {
    Box::new(CpuBackend::new(plan, 2).unwrap())
}

/// With 16-bit inputs for quantised weights. Those of 8 bits differ between instruction sets, by
/// enough to change a tiny model's choice between experts that nearly tie.
pub fn on_portable_cpu(plan: Arc<Plan>) -> Box<dyn Backend> {
    let portable = tokenrail_cpu_kernels::available().find(|it| it.name() == "portable");
    Box::new(CpuBackend::with_kernels(plan, 2, portable.unwrap()).unwrap())
}

/// With the last layers on the GPU and the rest on the CPU.
pub fn on_both(gpu: &Gpu, layers: usize) -> impl Fn(Arc<Plan>) -> Box<dyn Backend> {
    move |plan| {
        let (cpu, gpu) = (|plan| Ok(on_cpu(plan)), async |plan| Ok(on_gpu(gpu)(plan)));
        let placed = block_on(tokenrail_split::place(plan, Some(layers), cpu, gpu)).unwrap();
        assert_eq!(placed.gpu_layers, layers);
        placed.backend
    }
}

pub fn on_gpu(gpu: &Gpu) -> impl Fn(Arc<Plan>) -> Box<dyn Backend> {
    |plan| Box::new(block_on(gpu.backend(plan)).unwrap())
}

/// The CUDA back end on its shim, if it is in this build.
pub fn on_cuda() -> Option<impl Fn(Arc<Plan>) -> Box<dyn Backend>> {
    #[cfg(feature = "cuda")]
    return crate::cuda::on_shim();
    #[cfg(not(feature = "cuda"))]
    None::<fn(_) -> _>
}

fn check_tiny_models(tolerance: f32, create: impl Fn(Arc<Plan>) -> Box<dyn Backend>) {
    for name in [TINY, SHARDED] {
        let (record, scratch) = (Record::of(name), Scratch::new());
        for path in [fixture(name), scratch.convert(&fixture(name), "F32")] {
            let mut runner = Runner::load(&path, tolerance, &create);
            runner.check(&record.cases[0], record.stride, Steps::Single);
            runner.check(&record.cases[1], record.stride, Steps::Uneven);
            runner.check(&record.cases[2], record.stride, Steps::Full);
            runner.check(&record.cases[2], record.stride, Steps::Uneven);
        }
    }
}

#[test]
fn tiny_models_on_the_reference() {
    check_tiny_models(EXACT, |plan| Box::new(Reference::new(plan)));
}

#[test]
fn tiny_models_on_the_cpu() {
    check_tiny_models(FAST, on_cpu);
}

#[test]
fn tiny_models_on_wgpu() {
    let Some(gpu) = gpu() else { return };
    check_tiny_models(FAST, on_gpu(&gpu));
}

#[test]
fn activations_far_past_f16_give_the_same_logits_in_batches_of_any_size() {
    let (record, model) = (Record::of(TINY), with_outliers(true));
    let mut runners = vec![Runner::load(model.path(), FAST, on_cpu)];
    runners.extend(gpu().map(|gpu| Runner::load(model.path(), FAST, on_gpu(&gpu))));
    runners.extend(on_cuda().map(|create| Runner::load(model.path(), FAST, create)));
    for runner in &mut runners {
        runner.check(&record.cases[0], record.stride, Steps::Single);
        runner.check(&record.cases[1], record.stride, Steps::Uneven);
        runner.check(&record.cases[2], record.stride, Steps::Full);
    }
}

#[test]
fn the_real_model_on_the_cpu() {
    check_real_model("MODEL", REAL, FAST);
}

/// Holds the model that a variable names to a record's logits and greedy tokens, on the CPU.
pub fn check_real_model(variable: &str, record: &str, tolerance: f32) {
    let Some(model) = provided(variable) else {
        return;
    };
    let (_turn, record) = (take_turn(), Record::of(record));
    let mut runner = Runner::load(&model, tolerance, on_cpu);
    for (case, steps) in record
        .cases
        .iter()
        .zip([Steps::Single, Steps::Uneven, Steps::Full])
    {
        assert!(
            case.greedy_margin > 2.0 * tolerance,
            "the greedy tokens must be identical"
        );
        runner.check(case, record.stride, steps);
    }
}

#[test]
#[ignore = "takes a minute on a software adapter; `cargo xtask test --only variants` runs it"]
fn the_real_model_on_wgpu() {
    let Some(model) = provided("MODEL") else {
        return;
    };
    let Some(gpu) = gpu() else { return };
    let (_turn, record) = (take_turn(), Record::of(REAL));
    let mut runner = Runner::load(&model, FAST, on_gpu(&gpu));
    runner.check(&record.cases[2], record.stride, Steps::Full);
}
