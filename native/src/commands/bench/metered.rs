//! A back end that counts its work, and the time that its caller spends on it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use serde::Serialize;
use tokenrail_engine::{Code, Result};
use tokenrail_plan::{
    Backend, BufferId, Chooser, Keeper, LocalFuture, Pending, Probe, Question, Row, RowSource,
    Shortlist, Step, Ticket, Traits, WeightId,
};

/// The work of a back end.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Work {
    passes: usize,
    rows: usize,
    backend_seconds: f64,
}

pub(super) struct Metered {
    backend: Box<dyn Backend>,
    work: Rc<Cell<Work>>,
    /// That of its chooser, if it has one.
    depth: usize,
}

fn add(work: &Cell<Work>, rows: usize, since: Instant) {
    work.update(|work| Work {
        passes: work.passes + usize::from(rows > 0),
        rows: work.rows + rows,
        backend_seconds: work.backend_seconds + since.elapsed().as_secs_f64(),
    });
}

async fn wait<T>(work: Rc<Cell<Work>>, future: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let outcome = future.await;
    add(&work, 0, start);
    outcome
}

impl Metered {
    pub(super) fn new(mut backend: Box<dyn Backend>, work: &Rc<Cell<Work>>) -> Self {
        Self {
            depth: backend.chooser().map_or(0, |chooser| chooser.depth()),
            backend,
            work: Rc::clone(work),
        }
    }

    fn choose<T>(
        &mut self,
        rows: usize,
        call: impl FnOnce(&mut dyn Chooser) -> Result<T>,
    ) -> Result<T> {
        let (start, missing) = (Instant::now(), || Code::Internal.error("it has no chooser"));
        let outcome = call(self.backend.chooser().ok_or_else(missing)?);
        add(&self.work, rows, start);
        outcome
    }
}

impl Backend for Metered {
    fn traits(&self) -> Traits {
        self.backend.traits()
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.backend.write_weight(weight, first_row, bytes)
    }

    fn read_on_demand(&mut self, table: WeightId, source: RowSource) -> bool {
        self.backend.read_on_demand(table, source)
    }

    fn write_rows(&mut self, buffer: BufferId, values: &[f32]) -> Result<()> {
        self.backend.write_rows(buffer, values)
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let start = Cell::new(Instant::now());
        // What is wanted is the engine's work.
        let wanted = &|| {
            let asked = Instant::now();
            let wanted = (step.wanted)();
            start.update(|start| start + asked.elapsed());
            wanted
        };
        let submitted = self.backend.submit(Step { wanted, ..step });
        add(&self.work, step.rows.len(), start.get());
        submitted
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(wait(Rc::clone(&self.work), self.backend.finish()))
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        self.backend.keeper()
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        (self.depth > 0).then_some(self)
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        self.backend.probe()
    }
}

impl Chooser for Metered {
    fn depth(&self) -> usize {
        self.depth
    }

    fn start(&mut self, step: Step<'_>) -> Result<Ticket> {
        self.choose(step.rows.len(), |chooser| chooser.start(step))
    }

    fn follow(&mut self, row: Row) -> Result<Ticket> {
        self.choose(1, |chooser| chooser.follow(row))
    }

    fn shortlists(
        &mut self,
        step: Ticket,
        questions: &[Question<'_>],
    ) -> Result<Pending<Vec<Shortlist>>> {
        let pending = self.choose(0, |chooser| chooser.shortlists(step, questions))?;
        Ok(Box::pin(wait(Rc::clone(&self.work), pending)))
    }

    fn logits(&mut self, step: Ticket, output: usize) -> Result<Pending<Vec<f32>>> {
        let pending = self.choose(0, |chooser| chooser.logits(step, output))?;
        Ok(Box::pin(wait(Rc::clone(&self.work), pending)))
    }
}
