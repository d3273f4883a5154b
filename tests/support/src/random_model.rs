//! Any plan, with seeded noise for weights.

use std::ops::Range;
use std::sync::Arc;

use pollster::block_on;
use tokenrail_error::Result;
use tokenrail_plan::{Backend, LocalFuture, Plan, Reference, Weight, WeightId, WeightRows};

/// A plan, and the values of its weights.
pub struct RandomModel {
    /// What a back end is made from.
    pub plan: Arc<Plan>,
    /// Each weight's values, which a test may spoil.
    pub values: Vec<Vec<f32>>,
}

impl RandomModel {
    /// With gains near one, and matrices that keep the size of their input.
    pub fn new(plan: Plan) -> Self {
        Self::with_noise(plan, 3, |weight| match weight.rows {
            1 => (1.0, 0.5),
            _ => (0.0, (12.0 / weight.columns as f32).sqrt()),
        })
    }

    /// `range` gives the middle and the width of a weight's values.
    pub fn with_noise(plan: Plan, seed: u64, range: fn(&Weight) -> (f32, f32)) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let noise = |weight: &Weight| {
            let (middle, width) = range(weight);
            let values = 0..weight.rows * weight.columns;
            values.map(|_| middle + width * (rng.f32() - 0.5)).collect()
        };
        Self {
            values: plan.weights.iter().map(noise).collect(),
            plan: Arc::new(plan),
        }
    }

    fn bytes(&self, id: WeightId) -> Vec<u8> {
        let mut bytes = vec![0; self.plan[id].bytes() as usize];
        self.plan[id].format.encode(&self.values[id.0], &mut bytes);
        bytes
    }

    /// Writes every weight into a back end that was made from the plan.
    pub fn load<B: Backend>(&self, mut backend: B) -> B {
        for id in (0..self.values.len()).map(WeightId) {
            backend.write_weight(id, 0, &self.bytes(id)).unwrap();
        }
        backend
    }

    /// The scalar reference, loaded.
    pub fn reference(&self) -> Reference {
        let mut reference = self.load(Reference::new(Arc::clone(&self.plan)));
        assert!(block_on(reference.finish()).unwrap().is_empty());
        reference
    }
}

impl WeightRows for RandomModel {
    fn read<'a>(
        &'a mut self,
        weight: WeightId,
        rows: Range<usize>,
        take: &'a mut dyn FnMut(&[u8]),
    ) -> LocalFuture<'a, Result<()>> {
        let row_bytes = self.plan[weight].row_bytes();
        take(&self.bytes(weight)[rows.start * row_bytes..rows.end * row_bytes]);
        Box::pin(async { Ok(()) })
    }
}
