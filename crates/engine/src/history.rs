//! The steps that filled the cache, so that they can be run again.

use std::ops::Range;

use tokenrail_plan::{Row, Step};

/// Back ends choose kernels by a step's size, so the tokens alone would not repeat a fault.
#[derive(Clone, Default)]
pub(crate) struct History(Vec<(Vec<Row>, Vec<u32>)>);

impl History {
    /// Adds a step of the one sequence, and forgets those that it wholly replaces.
    pub(crate) fn record(&mut self, step: Step<'_>) {
        let start = |rows: &[Row]| rows.first().map(|row| row.position);
        let kept = self
            .0
            .partition_point(|(rows, _)| start(rows) < start(step.rows));
        self.0.truncate(kept);
        self.0.push((step.rows.to_vec(), step.outputs.to_vec()));
    }

    /// The same steps, for a sequence that starts at another slot.
    pub(crate) fn moved_to(&self, first_slot: usize) -> Self {
        let mut moved = self.clone();
        for row in moved.0.iter_mut().flat_map(|(rows, _)| rows) {
            row.first_slot = first_slot as u32;
        }
        moved
    }

    /// From the first to the latest. One may write over the end of the one before it.
    pub(crate) fn steps(&self) -> impl DoubleEndedIterator<Item = Step<'_>> {
        self.0
            .iter()
            .map(|(rows, outputs)| Step::new(rows, outputs))
    }

    /// The rows at these positions that still count, in the steps that they came in.
    pub(crate) fn rows_within(&self, positions: Range<u32>) -> Vec<Vec<Row>> {
        let (mut steps, mut end) = (Vec::new(), positions.end);
        for step in self.steps().rev() {
            let rows = step.rows.iter().copied();
            let rows: Vec<Row> = rows
                .filter(|row| (positions.start..end).contains(&row.position))
                .collect();
            end = rows.first().map_or(end, |row| row.position);
            steps.extend((!rows.is_empty()).then_some(rows));
        }
        steps.reverse();
        steps
    }

    /// The slots that they have filled.
    pub(crate) fn slots(&self) -> Range<usize> {
        let last = self.steps().next_back().and_then(|step| step.rows.last());
        last.map_or(0..0, |row| row.first_slot as usize..row.slot() + 1)
    }

    /// The step that last wrote a slot, or the latest for a slot past them all.
    pub(crate) fn writer_of(&self, slot: usize) -> Option<Step<'_>> {
        let reaches = |step: &Step<'_>| step.rows.first().is_some_and(|row| row.slot() <= slot);
        self.steps().rfind(reaches)
    }
}
