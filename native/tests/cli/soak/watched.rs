//! A back end whose logits are held to those of fresh engines, and which fails when it is told to.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use tokenrail_engine::{Backend, Code, Result, Row, Step};
use tokenrail_plan::{BufferId, Chooser, Keeper, LocalFuture, Probe, RowSource, Traits, WeightId};

/// Each of these runs its step on the wrong tokens, so an engine that trusts those slots is caught.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Submit,
    Finish,
    /// It waits for the first step that has logits.
    NotANumber,
    /// The step never ends, so the caller has to drop its future.
    Stall,
}

#[derive(Default)]
pub struct Watch {
    /// Fresh engines' logits, by a hash of the tokens that led to them.
    pub ledger: HashMap<u64, Vec<f32>>,
    /// How far logits may be from the ledger's. With none, they are added to it.
    pub tolerance: Option<f32>,
    /// Rows of logits that the ledger had, and that it lacked.
    pub matched: usize,
    pub unknown: usize,
    /// A fault, and the steps to let by first.
    pub planned: Option<(Fault, usize)>,
    pub injected: usize,
}

pub struct Watched {
    inner: Box<dyn Backend>,
    watch: Rc<RefCell<Watch>>,
    /// For each slot, a hash of the tokens up to it.
    hashes: Vec<u64>,
    /// Of the last step's outputs.
    keys: Vec<u64>,
    fault: Option<Fault>,
    spoilt: Vec<f32>,
}

impl Watched {
    pub fn new(inner: Box<dyn Backend>, watch: &Rc<RefCell<Watch>>, slots: usize) -> Self {
        Self {
            inner,
            watch: Rc::clone(watch),
            hashes: vec![0; slots],
            keys: Vec::new(),
            fault: None,
            spoilt: Vec::new(),
        }
    }
}

impl Watch {
    fn due(&mut self, step: Step<'_>) -> Option<Fault> {
        let (fault, wait) = self.planned.as_mut()?;
        if *wait > 0 || *fault == Fault::NotANumber && step.outputs.is_empty() {
            *wait = wait.saturating_sub(1);
            return None;
        }
        self.injected += 1;
        self.planned.take().map(|(fault, _)| fault)
    }

    fn see(&mut self, key: u64, logits: &[f32]) {
        match (self.tolerance, self.ledger.get(&key)) {
            (None, _) => drop(self.ledger.insert(key, logits.to_vec())),
            (Some(tolerance), Some(cold)) => {
                let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance;
                let same = logits == cold || logits.iter().zip(cold).all(is_close);
                assert!(same, "the logits are not those of a cold run");
                self.matched += 1;
            }
            (Some(_), None) => self.unknown += 1,
        }
    }
}

impl Backend for Watched {
    fn traits(&self) -> Traits {
        self.inner.traits()
    }

    fn read_on_demand(&mut self, table: WeightId, source: RowSource) -> bool {
        self.inner.read_on_demand(table, source)
    }

    fn write_rows(&mut self, buffer: BufferId, values: &[f32]) -> Result<()> {
        self.inner.write_rows(buffer, values)
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.inner.write_weight(weight, first_row, bytes)
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        self.fault = self.watch.borrow_mut().due(step);
        let spoil = |row: &Row| Row {
            token: self.fault.map_or(row.token, |_| row.token ^ 1),
            ..*row
        };
        let rows: &Vec<Row> = &step.rows.iter().map(spoil).collect();
        for row in rows {
            let mut hasher = DefaultHasher::new();
            (self.hashes[..row.slot()].last(), row.token).hash(&mut hasher);
            self.hashes[row.slot()] = hasher.finish();
        }
        let key = |&output: &u32| self.hashes[rows[output as usize].slot()];
        self.keys = step.outputs.iter().map(key).collect();
        self.inner.submit(Step::new(rows, step.outputs))?;
        match self.fault {
            Some(Fault::Submit) => Err(Code::OutOfMemory.error("injected")),
            _ => Ok(()),
        }
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async {
            match self.fault {
                Some(Fault::Stall) => std::future::pending().await,
                Some(Fault::NotANumber) => {
                    self.spoilt = vec![f32::NAN; self.inner.finish().await?.len()];
                    Ok(self.spoilt.as_slice())
                }
                Some(Fault::Submit | Fault::Finish) => Err(Code::BackendFailed.error("injected")),
                None => {
                    let logits = self.inner.finish().await?;
                    let width = logits.len() / self.keys.len().max(1);
                    for (i, &key) in self.keys.iter().enumerate() {
                        self.watch
                            .borrow_mut()
                            .see(key, &logits[i * width..][..width]);
                    }
                    Ok(logits)
                }
            }
        })
    }

    /// There is one sequence, so no copy leaves the hashes behind.
    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        self.inner.keeper()
    }

    /// The ledger needs whole logits.
    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        None
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        self.inner.probe()
    }
}
