//! A back end with a fault put in, for tests that have to see the fault caught.

use tokenrail_error::Result;
use tokenrail_plan::{
    Backend, BufferId, Chooser, Keeper, LocalFuture, Probe, Row, RowSource, Step, Traits, WeightId,
};

/// Changes what goes into a back end, and what comes out.
pub trait Meddler: 'static {
    /// Gets each step's rows and outputs.
    fn before(&mut self, rows: &mut [Row], outputs: &[u32]);
    /// Gets its results.
    fn after(&mut self, values: &mut [f32]);
}

/// It has no chooser and no probe, since those would go round the meddler.
pub struct Meddled<M> {
    inner: Box<dyn Backend>,
    meddler: M,
    values: Vec<f32>,
}

impl<M: Meddler> Meddled<M> {
    /// Wraps a back end.
    pub fn boxed(inner: Box<dyn Backend>, meddler: M) -> Box<dyn Backend> {
        Box::new(Self {
            inner,
            meddler,
            values: Vec::new(),
        })
    }
}

impl<M: Meddler> Backend for Meddled<M> {
    fn traits(&self) -> Traits {
        self.inner.traits()
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.inner.write_weight(weight, first_row, bytes)
    }

    fn read_on_demand(&mut self, table: WeightId, source: RowSource) -> bool {
        self.inner.read_on_demand(table, source)
    }

    fn write_rows(&mut self, buffer: BufferId, values: &[f32]) -> Result<()> {
        self.inner.write_rows(buffer, values)
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let rows = &mut step.rows.to_vec();
        self.meddler.before(rows, step.outputs);
        self.inner.submit(Step { rows, ..step })
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async {
            self.values = self.inner.finish().await?.to_vec();
            self.meddler.after(&mut self.values);
            Ok(self.values.as_slice())
        })
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        self.inner.keeper()
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        None
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        None
    }
}
