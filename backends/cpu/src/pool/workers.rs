//! A pool of Web Workers that share the module's memory.
//!
//! Stable Rust has no atomics in wasm, so the host starts the workers, hands out the tickets and
//! waits for them. Its atomic operations also order all the memory that a job reads and writes.

use tokenrail_error::Result;

use super::Work;
use super::tickets::Tickets;
use crate::memory::Disjoint;

#[link(wasm_import_module = "host")]
// SAFETY: this is the signature in `web/ts/cpu/module.ts`.
unsafe extern "C" {
    /// Has [`do_ticket`] called for each ticket, and returns when all are done. `pages` is the
    /// size of the memory, of whose growth other workers may not have heard.
    fn share(job: *const (), tickets: usize, pages: usize);
}

/// Takes a ticket and a thread.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Does one ticket of a job that the host was asked to share out.
///
/// # Safety
/// The call that shared `job` has not returned, nobody else has this ticket, and nobody else is
/// working as this `thread`.
pub unsafe fn do_ticket(job: *const (), ticket: usize, thread: usize) {
    // SAFETY: `run` keeps the job alive until its call returns.
    unsafe { (*job.cast::<Job<'_>>())(ticket, thread) }
}

/// The host has already chosen.
pub(crate) fn thread_count(wanted: usize, _weight_bytes: u64) -> Result<usize> {
    Ok(wanted.max(1))
}

/// Each thread's scratch space.
pub(crate) struct Pool<S>(Vec<S>);

impl<S: Send> Pool<S> {
    pub(crate) fn new(threads: usize, scratch: impl Fn() -> Result<S>) -> Result<Self> {
        (0..threads)
            .map(|_| scratch())
            .collect::<Result<_>>()
            .map(Self)
    }

    pub(crate) fn threads(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn run(&mut self, tasks: usize, grain: usize, work: &Work<'_, S>) {
        if self.threads() == 1 || tasks <= 1 {
            return self.run_here(tasks, work);
        }
        let tickets = Tickets::new(tasks, grain, self.threads());
        let scratch = Disjoint::new(&mut self.0);
        let job: Job<'_> = &|ticket, thread| {
            // SAFETY: the caller of `do_ticket` has this thread's number to itself.
            work(
                tickets.tasks(ticket),
                &mut unsafe { scratch.part(thread, 1) }[0],
            );
        };
        let pages = core::arch::wasm32::memory_size::<0>();
        // SAFETY: the pointer is to a `Job`, which outlives the call.
        unsafe { share((&raw const job).cast(), tickets.count, pages) };
    }

    pub(crate) fn run_here(&mut self, tasks: usize, work: &Work<'_, S>) {
        work(0..tasks, &mut self.0[0]);
    }
}
