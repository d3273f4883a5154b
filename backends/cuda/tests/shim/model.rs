//! One layer with random weights.

use std::ops::Range;
use std::sync::Arc;

use pollster::block_on;
use tokenrail_cuda::{Cuda, CudaBackend};
use tokenrail_plan::*;
use tokenrail_quant::Format;

pub const WIDTH: usize = 64;
/// The indices of some weights.
pub const TABLE: usize = 0;
pub const KEY: usize = 3;
pub const VALUE: usize = 4;

pub struct Layer {
    pub plan: Arc<Plan>,
    pub values: Vec<Vec<f32>>,
}

impl Layer {
    /// Its weights have these formats, rows and columns, in order.
    pub fn of(
        batch: usize,
        slots: usize,
        shapes: &[(Format, usize, usize)],
        ops: impl FnOnce(&mut PlanBuilder) -> BufferId,
    ) -> Self {
        let outputs = batch.min(200);
        let mut plan = PlanBuilder::new(Limits {
            batch,
            outputs,
            slots,
        });
        let (mut rng, mut values) = (fastrand::Rng::with_seed(1), Vec::new());
        for &(format, rows, columns) in shapes {
            let middle = if rows == 1 { 1.0 } else { 0.0 };
            let noise = (0..rows * columns).map(|_| middle + 0.4 * (rng.f32() - 0.5));
            values.push(noise.collect());
            plan.weight(Weight {
                name: String::new(),
                format,
                rows,
                columns,
            });
        }
        let result = ops(&mut plan);
        let output = plan.select(result);
        let plan = Arc::new(plan.finish(output).unwrap());
        Self { plan, values }
    }

    /// Attention, and a gated product.
    pub fn new(format: Format, cache: CacheFormat, batch: usize, slots: usize) -> Self {
        let mut shapes = vec![(Format::F32, 32, WIDTH), (Format::F32, 1, WIDTH)];
        shapes.resize(7, (format, WIDTH, WIDTH));
        let [table, gains, query, key, value, gate, up] = std::array::from_fn(WeightId);
        let normed = |buffer| Input {
            buffer,
            norm: Some(Norm {
                weight: gains,
                epsilon: 1e-5,
            }),
        };
        Self::of(batch, slots, &shapes, |plan| {
            let rope = plan.rope(Rope::new(Pairing::Halves, vec![0.3; WIDTH / 2]));
            let mut shape = Cache::new(1, WIDTH);
            shape.format = cache;
            let x = plan.embed(table);
            let heads = plan.linear(normed(x), [query, key, value]);
            let mixed = plan.attention(heads, None, rope, shape, Scoring::causal(0.2));
            plan.gated_linear(mixed, [gate, up], Activation::Silu)
        })
    }

    pub fn small(format: Format) -> Self {
        Self::new(format, CacheFormat::Q16, 32, 100)
    }

    fn load<B: Backend>(&self, mut backend: B) -> B {
        for (id, (weight, values)) in self.plan.weights.iter().zip(&self.values).enumerate() {
            let mut bytes = vec![0; weight.bytes() as usize];
            weight.format.encode(values, &mut bytes);
            backend.write_weight(WeightId(id), 0, &bytes).unwrap();
        }
        backend
    }

    pub fn on(&self, cuda: &Cuda) -> CudaBackend {
        self.load(CudaBackend::new(cuda, Arc::clone(&self.plan)).unwrap())
    }

    pub fn reference(&self) -> Reference {
        self.load(Reference::new(Arc::clone(&self.plan)))
    }
}

/// Submits these positions of a sequence whose tokens count up, and asks for the last one's output.
pub fn submit(backend: &mut dyn Backend, first_slot: u32, positions: Range<u32>) {
    let row = |position| Row::new(position % 32, position, first_slot);
    let rows: &Vec<Row> = &positions.map(row).collect();
    let outputs = &[rows.len() as u32 - 1];
    backend.submit(Step::new(rows, outputs)).unwrap();
}

pub fn run(backend: &mut dyn Backend, first_slot: u32, positions: Range<u32>) -> Vec<f32> {
    submit(backend, first_slot, positions);
    block_on(backend.finish()).unwrap().to_vec()
}

/// Values agree to a share of the largest.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], share: f32, about: &str) {
    assert_eq!(actual.len(), expected.len(), "{about}");
    let allowed = share * expected.iter().fold(0.0, |peak, x| x.abs().max(peak));
    for (actual, expected) in actual.iter().zip(expected) {
        let is_close = (actual - expected).abs() <= allowed;
        assert!(is_close, "{about}: {actual} is not {expected}");
    }
}
