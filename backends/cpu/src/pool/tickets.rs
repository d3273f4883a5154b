//! How a job's tasks are dealt out.

use std::ops::Range;

/// The most tickets for each thread in a job.
const MAX_ROUNDS: usize = 5;

/// A job's tasks, as runs that threads take one at a time.
#[derive(Clone, Copy)]
pub(super) struct Tickets {
    pub(super) count: usize,
    tasks: usize,
    threads: usize,
}

impl Tickets {
    /// A ticket has at least `grain` tasks, where that leaves some for the other threads.
    pub(super) fn new(tasks: usize, grain: usize, threads: usize) -> Self {
        let rounds = (tasks / threads / grain).max(1).ilog2() as usize + 1;
        Self {
            count: tasks.min(threads * rounds.min(MAX_ROUNDS)),
            tasks,
            threads,
        }
    }

    pub(super) fn tasks(&self, ticket: usize) -> Range<usize> {
        self.start(ticket)..self.start(ticket + 1)
    }

    /// Each round of tickets takes half of what is left, so threads stream long runs of memory at
    /// first and still end close together.
    fn start(&self, ticket: usize) -> usize {
        if self.count == self.tasks {
            return ticket;
        }
        let last = self.count / self.threads - 1;
        let round = (ticket / self.threads).min(last);
        let left = self.tasks >> round;
        let taken = if round == last { left } else { left - left / 2 };
        self.tasks - left + taken * (ticket - round * self.threads) / self.threads
    }
}
