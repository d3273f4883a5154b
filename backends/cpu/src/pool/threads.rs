//! A pool of native threads, built for jobs that last microseconds.
//!
//! The caller publishes a job as a stack of tickets, and takes tickets like any worker. It then
//! waits for the tickets to be done, not for the workers to arrive: a worker that is asleep or has
//! lost its core holds nobody up unless it is in the middle of one.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokenrail_error::{Code, Result};

use super::Work;
use super::tickets::Tickets;

const MAX_THREADS: usize = 1024;
/// Past this many, memory bandwidth has long been the limit, and barriers only get dearer.
const MAX_DEFAULT_THREADS: usize = 32;
/// With less than this for each thread, ops are too short to be worth splitting further.
const WEIGHT_BYTES_PER_THREAD: u64 = 12 << 20;

/// Checks before a waiting thread starts to offer its core to others.
const SPINS: u32 = 200;
/// How long it then stays awake: enough to last from one token to the next.
const PATIENCE: Duration = Duration::from_millis(2);
/// How long the caller sleeps at a time once a job has outlasted its patience.
const NAP: Duration = Duration::from_micros(100);

/// The threads to use, where `wanted` is 0 for a default that suits the machine and the model.
pub(crate) fn thread_count(wanted: usize, weight_bytes: u64) -> Result<usize> {
    if wanted > MAX_THREADS {
        let advice = format!("{wanted} threads are too many; ask for {MAX_THREADS} at most");
        return Err(Code::InvalidRequest.error(advice));
    }
    if wanted > 0 {
        return Ok(wanted);
    }
    // The first counts affinity and container quotas. The second leaves out hyperthreads, which
    // share the vector units that the kernels already fill.
    let allowed = thread::available_parallelism().map_or(1, usize::from);
    let useful = (weight_bytes / WEIGHT_BYTES_PER_THREAD).clamp(1, MAX_DEFAULT_THREADS as u64);
    Ok(allowed.min(num_cpus::get_physical()).min(useful as usize))
}

/// Keeps a counter away from its neighbours' cache lines, which CPUs fetch in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

struct Job<'a, S> {
    work: &'a Work<'a, S>,
    tickets: Tickets,
}

#[derive(Default)]
struct Board {
    /// Tickets not yet taken, or a number below one.
    untaken: Padded<AtomicIsize>,
    /// Tickets not yet done.
    undone: Padded<AtomicUsize>,
    /// The current [`Job`], on the caller's stack.
    job: AtomicPtr<()>,
    sleepers: AtomicUsize,
    closed: AtomicBool,
}

impl Board {
    /// Does tickets until none is left.
    ///
    /// # Safety
    /// `S` is the scratch type of this board's pool.
    unsafe fn help<S>(&self, scratch: &mut S) {
        while self.untaken.0.load(Relaxed) > 0 {
            let Ok(after) = usize::try_from(self.untaken.0.fetch_sub(1, Acquire) - 1) else {
                return;
            };
            // SAFETY: we hold a ticket, so its job was published, and `run` keeps that alive until
            // the ticket is done.
            let job = unsafe { &*self.job.load(Relaxed).cast::<Job<'_, S>>() };
            let guard = AbortOnUnwind;
            (job.work)(job.tickets.tasks(job.tickets.count - 1 - after), scratch);
            std::mem::forget(guard);
            self.undone.0.fetch_sub(1, Release);
        }
    }

    /// Waits for a job, and says whether there is one rather than the end.
    fn await_job(&self) -> bool {
        let called = || self.untaken.0.load(SeqCst) > 0 || self.closed.load(SeqCst);
        while !wait_awake(called) {
            // Either `run` sees this count or we see its tickets, so no wake-up is lost.
            self.sleepers.fetch_add(1, SeqCst);
            if !called() {
                thread::park();
            }
            self.sleepers.fetch_sub(1, SeqCst);
        }
        !self.closed.load(SeqCst)
    }
}

/// A task that unwound would leave others waiting for ever, or using a job that is gone.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        std::process::abort();
    }
}

/// Spins, then yields, until `ready` holds. Says whether it did before patience ran out.
fn wait_awake(ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        thread::yield_now();
    }
    true
}

pub(crate) struct Pool<S> {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    scratch: S,
}

impl<S: Send + 'static> Pool<S> {
    /// A pool of `threads`, the caller included, each with scratch space of its own.
    pub(crate) fn new(threads: usize, scratch: impl Fn() -> Result<S>) -> Result<Self> {
        let mut pool = Self {
            board: Arc::default(),
            workers: Vec::new(),
            scratch: scratch()?,
        };
        for index in 1..threads {
            let (board, mut scratch) = (Arc::clone(&pool.board), scratch()?);
            let builder = thread::Builder::new().name(format!("tokenrail-{index}"));
            let worker = builder.spawn(move || {
                while board.await_job() {
                    // SAFETY: this is the pool's own scratch type.
                    unsafe { board.help(&mut scratch) };
                }
            });
            pool.workers.push(worker.map_err(|error| {
                let advice = format!("could not start {threads} threads ({error}); ask for fewer");
                Code::BackendUnavailable.error(advice)
            })?);
        }
        Ok(pool)
    }

    pub(crate) fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Does each of `0..tasks` once, and returns when all are done. A thread takes at least
    /// `grain` tasks at a time, where that leaves some for the others.
    pub(crate) fn run(&mut self, tasks: usize, grain: usize, work: &Work<'_, S>) {
        if self.workers.is_empty() || tasks <= 1 {
            return self.run_here(tasks, work);
        }
        let (board, tickets) = (&*self.board, Tickets::new(tasks, grain, self.threads()));
        let job = Job { work, tickets };
        board.job.store((&raw const job).cast_mut().cast(), Relaxed);
        board.undone.0.store(tickets.count, Relaxed);
        board.untaken.0.store(tickets.count as isize, SeqCst);
        if board.sleepers.load(SeqCst) > 0 {
            self.wake();
        }
        // SAFETY: this is the pool's own scratch type.
        unsafe { board.help(&mut self.scratch) };
        let done = || board.undone.0.load(Acquire) == 0;
        if !wait_awake(done) {
            while !done() {
                thread::sleep(NAP);
            }
        }
    }

    /// Does the tasks on the calling thread, for work that is shorter than a hand-over.
    pub(crate) fn run_here(&mut self, tasks: usize, work: &Work<'_, S>) {
        work(0..tasks, &mut self.scratch);
    }
}

impl<S> Pool<S> {
    fn wake(&self) {
        for worker in &self.workers {
            worker.thread().unpark();
        }
    }
}

impl<S> Drop for Pool<S> {
    fn drop(&mut self) {
        self.board.closed.store(true, SeqCst);
        self.wake();
        for worker in self.workers.drain(..) {
            // A worker aborts rather than unwinds, so there is no error to pass on.
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_task_is_done_once() {
        // The last is far more threads than a test machine has cores.
        for threads in [1, 2, 3, 40] {
            let mut pool = Pool::new(threads, || Ok(())).unwrap();
            for tasks in (0..260).chain([3072, 9973]) {
                let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                pool.run(tasks, 1 + tasks % 4, &|range, ()| {
                    for count in &counts[range] {
                        count.fetch_add(1, Relaxed);
                    }
                });
                let once = counts.iter().all(|count| count.load(Relaxed) == 1);
                assert!(once, "{tasks} tasks on {threads} threads");
            }
        }
    }

    #[test]
    fn idle_workers_sleep_then_wake_and_end_with_the_pool() {
        let alive = Arc::new(());
        let mut pool = Pool::new(3, || Ok(Arc::clone(&alive))).unwrap();
        for _ in 0..3 {
            let start = Instant::now();
            while pool.board.sleepers.load(SeqCst) < 2 {
                assert!(start.elapsed() < Duration::from_secs(30), "still awake");
                thread::sleep(PATIENCE);
            }
            // Only three threads at once get past this.
            let barrier = Barrier::new(3);
            pool.run(3, 1, &|_, _| _ = barrier.wait());
        }
        drop(pool);
        assert_eq!(Arc::strong_count(&alive), 1);
    }

    #[test]
    fn thread_counts_are_bounded() {
        assert_eq!(thread_count(0, 1 << 20), Ok(1));
        assert_eq!(thread_count(7, 1 << 20), Ok(7));
        let error = thread_count(MAX_THREADS + 1, 0).unwrap_err();
        assert_eq!(error.code(), Code::InvalidRequest);
    }
}
