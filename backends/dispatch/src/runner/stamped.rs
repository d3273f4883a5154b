//! Proves that work ran.
//!
//! Not every API reports a submission that failed, and what is read back is then an earlier step's.
//! So each submission ends by adding its own serial number to a tally on the device. The tally comes
//! back with every fetch, and has to be the host's.

use std::cell::Cell;
use std::rc::Rc;

use bytemuck::cast_slice;
use tokenrail_error::{Code, Result, USE_THE_CPU};

use crate::control::Control;
use crate::{Executor, Fetch, Launch, Memory, Region};

pub(super) struct Stamped<E> {
    pub(super) executor: E,
    orders: Memory,
    ledger: Memory,
    stamp: usize,
    serial: u32,
    tally: u32,
    /// Whether a failure has been reported, after which the device's tally may be anything.
    has_failed: Rc<Cell<bool>>,
}

impl<E: Executor> Stamped<E> {
    pub(super) fn new(executor: E, control: &Control) -> Self {
        Self {
            executor,
            orders: control.orders,
            ledger: control.ledger,
            stamp: control.stamp,
            serial: 0,
            tally: 0,
            has_failed: Rc::default(),
        }
    }

    /// Lets new work succeed after a failure that has been reported, and says whether there was one.
    pub(super) fn recover(&mut self) -> Result<bool> {
        let has_failed = self.has_failed.take();
        if has_failed {
            self.write(self.ledger, 0, &self.tally.to_le_bytes())?;
        }
        Ok(has_failed)
    }

    pub(super) fn noting<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|_| self.has_failed.set(true))
    }

    pub(super) fn write(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        let written = self.executor.write(memory, offset, bytes);
        self.noting(written)
    }

    /// Writes the serial number, with these orders after it, and ends the launches with the stamp.
    fn stamp(&mut self, launches: &mut Vec<Launch>, orders: &[u32]) -> Result<()> {
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        self.tally = self.tally.wrapping_add(self.serial);
        launches.push(Launch {
            dispatch: self.stamp,
            groups: [1; 3],
        });
        let words = [&[self.serial], orders].concat();
        self.write(self.orders, 0, cast_slice(&words))
    }

    pub(super) fn run(&mut self, launches: Vec<Launch>) -> Result<()> {
        self.order(launches, &[])
    }

    /// Starts a submission whose kernels read orders.
    pub(super) fn order(&mut self, mut launches: Vec<Launch>, orders: &[u32]) -> Result<()> {
        self.stamp(&mut launches, orders)?;
        let started = self.executor.run(&launches);
        self.noting(started)
    }

    /// The same, and then fetches these regions.
    pub(super) fn fetch(
        &mut self,
        mut launches: Vec<Launch>,
        orders: &[u32],
        mut regions: Vec<Region>,
    ) -> Result<Fetch> {
        self.stamp(&mut launches, orders)?;
        regions.retain(|region| !region.bytes.is_empty());
        // It is copied last, and so vouches for the other copies too.
        regions.push(Region {
            memory: self.ledger,
            bytes: 0..4,
        });
        let started = self.executor.run_and_fetch(&launches, &regions);
        let (fetch, tally) = (self.noting(started)?, self.tally.to_le_bytes());
        let has_failed = Rc::clone(&self.has_failed);
        Ok(Box::pin(async move {
            let checked = fetch.await.and_then(|mut bytes| {
                if !bytes.ends_with(&tally) {
                    let cause = "the GPU did not run a step, and gave no cause";
                    return Err(Code::BackendFailed.error(cause).advising(USE_THE_CPU));
                }
                bytes.truncate(bytes.len() - tally.len());
                Ok(bytes)
            });
            checked.inspect_err(|_| has_failed.set(true))
        }))
    }
}
