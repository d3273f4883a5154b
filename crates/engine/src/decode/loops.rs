//! Notices a reply that has fallen into a cycle of tokens, in constant work for each token.
//!
//! For each period it counts how many tokens in a row have equalled the one that far back. Only an
//! exact and long cycle counts, so tables and code, whose rows differ, are left alone.

use std::collections::VecDeque;

const MAX_PERIOD: usize = 128;
const MIN_REPEATS: usize = 3;
/// The length of a cycle that ends it, unless the request says otherwise.
pub(crate) const DEFAULT_LIMIT: usize = 320;

/// A generated token, and where it left the reply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    pub(crate) token: u32,
    /// The least nesting of JSON values that any of its bytes was in.
    pub(crate) depth: usize,
    /// Bytes that the constraint still needed after it.
    pub(crate) owed: usize,
}

#[derive(Debug)]
pub(crate) struct LoopDetector {
    limit: usize,
    /// The latest first.
    recent: VecDeque<Footprint>,
    /// By period less one.
    runs: [usize; MAX_PERIOD],
}

impl LoopDetector {
    /// Trips on a cycle that has lasted `limit` tokens. Zero turns it off.
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit: if limit == 0 { usize::MAX } else { limit },
            recent: VecDeque::with_capacity(MAX_PERIOD),
            runs: [0; MAX_PERIOD],
        }
    }

    /// If this token confirms a loop, gives the depth of the innermost value that holds all of it.
    pub(crate) fn push(&mut self, new: Footprint) -> Option<usize> {
        let mut cycle = None;
        for (period, (run, old)) in (1..).zip(self.runs.iter_mut().zip(&self.recent)) {
            // Repetition that brings the end nearer is what the constraint demands.
            let repeats = old.token == new.token && new.owed >= old.owed;
            *run = if repeats { *run + 1 } else { 0 };
            if *run + period >= self.limit.max(MIN_REPEATS * period) {
                cycle = cycle.or(Some(period));
            }
        }
        self.recent.truncate(MAX_PERIOD - 1);
        self.recent.push_front(new);
        let depth = self.recent.iter().take(cycle?).map(|step| step.depth).min();
        self.recent.clear();
        self.runs.fill(0);
        depth
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens_until_tripped(mut token: impl FnMut(usize) -> (usize, usize)) -> Option<usize> {
        let mut detector = LoopDetector::new(DEFAULT_LIMIT);
        let trips = |&i: &usize| {
            let ((token, owed), depth) = (token(i), 0);
            let token = token as u32;
            detector.push(Footprint { token, depth, owed }).is_some()
        };
        (0..5000).find(trips).map(|i| i + 1)
    }

    #[test]
    fn every_period_is_caught_within_a_few_hundred_tokens() {
        for period in 1..=128 {
            let tripped = tokens_until_tripped(|i| (i % period, 0));
            assert_eq!(tripped, Some(320.max(3 * period)), "period {period}");
        }
    }

    #[test]
    fn a_table_whose_rows_differ_in_one_cell_is_no_loop() {
        let cell = |i| if i % 20 == 0 { 100 + i / 20 } else { i % 2 };
        assert_eq!(tokens_until_tripped(|i| (cell(i), 0)), None);
    }

    #[test]
    fn repetition_counts_only_once_the_constraint_has_enough() {
        let tripped = tokens_until_tripped(|i| (7, 1000usize.saturating_sub(i)));
        assert_eq!(tripped, Some(1000 + 320));
    }
}
