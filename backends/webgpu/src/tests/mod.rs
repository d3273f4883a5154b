//! Tests on whatever adapter the machine has. Without one they are skipped, except in CI.

mod attention;
mod conformance;
mod executor;
mod extremes;
mod lifecycle;
mod narrowed;
mod steps;
mod tuner;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use pollster::block_on;
use tokenrail_dispatch::{Features, Matmul, Matvec, Tuning, Variants};
use tokenrail_error::Result;
use tokenrail_plan::{
    Activation, Backend, Cache, Input, Limits, Norm, Pairing, Plan, PlanBuilder, Reference, Rope,
    Row, Scoring, Step, Weight, WeightId,
};
use tokenrail_quant::Format;
use tokenrail_test_support::skip;

use crate::{Gpu, GpuBackend};

fn open() -> Option<Gpu> {
    block_on(Gpu::open()).map_err(skip).ok()
}

/// One device for the tests that neither harm nor measure it, since compiling is most of their time.
pub(crate) fn shared() -> Option<Gpu> {
    static GPU: OnceLock<Result<Gpu>> = OnceLock::new();
    let opened = GPU.get_or_init(|| block_on(Gpu::open())).clone();
    opened.map_err(skip).ok()
}

/// Choices among which is every variant that naga can compile, and which round all inputs or none.
fn each_variant(gpu: &Gpu) -> Vec<Variants> {
    let subgroups = gpu.features().subgroups;
    if !subgroups {
        skip("the adapter has no subgroups");
    }
    let with_matmul = |matvec: Matvec| Variants {
        matvec,
        matmul: match (matvec.packed_dots, matvec.subgroups) {
            (false, _) => Matmul::Floats,
            (true, false) => Matmul::Halves,
            (true, true) => Matmul::PackedDots,
        },
    };
    let matvecs = Matvec::offered(Features {
        subgroups,
        packed_dots: true,
        ..Features::default()
    });
    matvecs.into_iter().map(with_matmul).collect()
}

/// Without `dots+subgroups`, each of whose parts is in another.
fn most_variants(gpu: &Gpu) -> Vec<Variants> {
    let mut all = each_variant(gpu);
    all.retain(|it| it.matvec.name() != "dots+subgroups");
    all
}

pub(crate) fn prepared(gpu: &Gpu) -> Variants {
    let mut all = each_variant(gpu).into_iter();
    all.find(|it| it.matvec.prepared).unwrap()
}

/// A plan, and the values of its weights.
struct Model {
    plan: Arc<Plan>,
    values: Vec<Vec<f32>>,
}

impl Model {
    /// Gives every weight seeded noise.
    fn new(plan: Plan) -> Self {
        let mut rng = fastrand::Rng::with_seed(3);
        let noise = |weight: &Weight| {
            let (middle, size) = match weight.rows {
                1 => (1.0, 0.5),
                _ => (0.0, (12.0 / weight.columns as f32).sqrt()),
            };
            let values = 0..weight.rows * weight.columns;
            values.map(|_| middle + size * (rng.f32() - 0.5)).collect()
        };
        Self {
            values: plan.weights.iter().map(noise).collect(),
            plan: Arc::new(plan),
        }
    }

    /// A transformer 64 wide, with a tied table of 100 tokens.
    fn llama(layers: usize, slots: usize) -> Self {
        let mut plan = builder(128, slots);
        let table = weight(&mut plan, Format::Q8_0, 100, 64);
        let rope = rope(&mut plan, 16);
        let x = plan.embed(table);
        for _ in 0..layers {
            plan.start_layer();
            let input = normed(&mut plan, x, 64);
            let weights = [64, 32, 32].map(|rows| weight(&mut plan, Format::Q4_0, rows, 64));
            let heads = plan.linear(input, weights);
            let cache = Cache::new(2, 16);
            let mixed = plan.attention(heads, None, rope, cache, Scoring::causal(0.25));
            let weights = [(); 4].map(|()| weight(&mut plan, Format::Q8_0, 64, 64));
            plan.linear_add(mixed, weights[0], x);
            let input = normed(&mut plan, x, 64);
            let hidden = plan.gated_linear(input, [weights[1], weights[2]], Activation::Silu);
            plan.linear_add(hidden, weights[3], x);
        }
        let last = plan.select(x);
        let input = normed(&mut plan, last, 64);
        let [logits] = plan.linear(input, [table]);
        Self::new(plan.finish(logits).unwrap())
    }

    fn bytes(&self, id: WeightId) -> Vec<u8> {
        let mut bytes = vec![0; self.plan[id].bytes() as usize];
        self.plan[id].format.encode(&self.values[id.0], &mut bytes);
        bytes
    }

    fn load<B: Backend>(&self, mut backend: B) -> B {
        for id in (0..self.values.len()).map(WeightId) {
            backend.write_weight(id, 0, &self.bytes(id)).unwrap();
        }
        assert!(block_on(backend.finish()).unwrap().is_empty());
        backend
    }

    fn on(&self, gpu: &Gpu, tuning: Tuning) -> GpuBackend {
        self.load(block_on(gpu.tuned(Arc::clone(&self.plan), tuning)).unwrap())
    }

    fn reference(&self) -> Reference {
        self.load(Reference::new(Arc::clone(&self.plan)))
    }
}

fn builder(batch: usize, slots: usize) -> PlanBuilder {
    PlanBuilder::new(Limits {
        batch,
        outputs: batch,
        slots,
    })
}

fn weight(plan: &mut PlanBuilder, format: Format, rows: usize, columns: usize) -> WeightId {
    plan.weight(Weight {
        name: format!("{rows}x{columns}"),
        format,
        rows,
        columns,
    })
}

fn normed(plan: &mut PlanBuilder, buffer: tokenrail_plan::BufferId, width: usize) -> Input {
    let norm = Some(Norm {
        weight: weight(plan, Format::F32, 1, width),
        epsilon: 1e-5,
    });
    Input { buffer, norm }
}

fn rope(plan: &mut PlanBuilder, head_size: usize) -> tokenrail_plan::RopeId {
    plan.rope(Rope::new(
        Pairing::Halves,
        (0..head_size / 2).map(|i| 0.5f32.powi(i as i32)).collect(),
    ))
}

/// These positions of one sequence, whose tokens count up.
fn rows(positions: Range<u32>) -> Vec<Row> {
    let row = |position| Row::new(position % 100, position, 0);
    positions.map(row).collect()
}

/// Submits those rows, and asks for all their outputs.
fn submit(backend: &mut dyn Backend, positions: Range<u32>) -> Result<()> {
    let outputs: Vec<u32> = (0..positions.len() as u32).collect();
    backend.submit(Step::new(&rows(positions), &outputs))
}

fn run(backend: &mut dyn Backend, positions: Range<u32>) -> Vec<f32> {
    submit(backend, positions).unwrap();
    block_on(backend.finish()).unwrap().to_vec()
}

/// Values agree to a thousandth of the largest, and are finite in the same places.
#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], about: &str) {
    assert_within(actual, expected, 1e-3, about);
}

#[track_caller]
fn assert_within(actual: &[f32], expected: &[f32], share: f32, about: &str) {
    assert_eq!(actual.len(), expected.len(), "{about}");
    let finite = expected.iter().filter(|x| x.is_finite());
    let allowed = share * finite.fold(0.0, |max, x| x.abs().max(max));
    for (i, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let close = match expected.is_finite() {
            true => (actual - expected).abs() <= allowed,
            false => !actual.is_finite(),
        };
        assert!(close, "{about}: value {i} is {actual}, not {expected}");
    }
}

/// Runs each step on the GPU and on the reference, and compares them.
#[track_caller]
fn compare(backend: &mut GpuBackend, model: &Model, steps: &[Range<u32>], about: &str) {
    let mut reference = model.reference();
    for positions in steps {
        let expected = run(&mut reference, positions.clone());
        let actual = run(backend, positions.clone());
        assert_close(&actual, &expected, &format!("{about}, {positions:?}"));
    }
}
