//! A pool of the calling thread alone.

use tokenrail_error::Result;

use super::Work;

pub(crate) fn thread_count(_wanted: usize, _weight_bytes: u64) -> Result<usize> {
    Ok(1)
}

pub(crate) struct Pool<S>(S);

impl<S> Pool<S> {
    pub(crate) fn new(_threads: usize, scratch: impl Fn() -> Result<S>) -> Result<Self> {
        scratch().map(Self)
    }

    pub(crate) fn threads(&self) -> usize {
        1
    }

    pub(crate) fn run(&mut self, tasks: usize, _grain: usize, work: &Work<'_, S>) {
        self.run_here(tasks, work);
    }

    pub(crate) fn run_here(&mut self, tasks: usize, work: &Work<'_, S>) {
        work(0..tasks, &mut self.0);
    }
}
