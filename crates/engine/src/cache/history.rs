//! The steps that filled the cache, so that they can be run again.

use std::ops::Range;

use tokenrail_plan::{Ready, Row, Step};

/// Back ends choose kernels by a step's size, so the tokens alone would not repeat a fault.
#[derive(Clone, Default)]
pub(crate) struct History(Vec<Recorded>);

#[derive(Clone)]
pub(crate) struct Recorded {
    pub(crate) rows: Vec<Row>,
    outputs: Vec<u32>,
    ready: Vec<Ready>,
}

impl Recorded {
    pub(crate) fn step(&self) -> Step<'_> {
        Step {
            ready: &self.ready,
            ..Step::new(&self.rows, &self.outputs)
        }
    }
}

impl History {
    /// Adds a step of the one sequence, and forgets those that it wholly replaces.
    pub(crate) fn record(&mut self, step: Step<'_>) {
        let start = |rows: &[Row]| rows.first().map(|row| row.position);
        let kept = self
            .0
            .partition_point(|earlier| start(&earlier.rows) < start(step.rows));
        self.0.truncate(kept);
        self.0.push(Recorded {
            rows: step.rows.to_vec(),
            outputs: step.outputs.to_vec(),
            ready: step.ready.to_vec(),
        });
    }

    /// The same steps, for a sequence that starts at another slot.
    pub(crate) fn moved_to(&self, first_slot: usize) -> Self {
        let mut moved = self.clone();
        for row in moved.0.iter_mut().flat_map(|step| &mut step.rows) {
            row.first_slot = first_slot as u32;
        }
        moved
    }

    /// From the first to the latest. One may write over the end of the one before it.
    pub(crate) fn steps(&self) -> impl DoubleEndedIterator<Item = Step<'_>> {
        self.0.iter().map(Recorded::step)
    }

    /// The rows at these positions that still count, in the steps that they came in, with no outputs.
    pub(crate) fn rows_within(&self, positions: Range<u32>) -> Vec<Recorded> {
        let (mut steps, mut end) = (Vec::new(), positions.end);
        for step in self.steps().rev() {
            let rows = step.rows.iter().copied();
            let rows: Vec<Row> = rows
                .filter(|row| (positions.start..end).contains(&row.position))
                .collect();
            let Some(first) = rows.first() else { continue };
            end = first.position;
            let skipped = first.position - step.rows[0].position;
            let ready = step.ready.iter().filter_map(|ready| {
                let row = ready.row.checked_sub(skipped)?;
                let values = ready.values.clone();
                ((row as usize) < rows.len()).then_some(Ready { row, values })
            });
            steps.push(Recorded {
                ready: ready.collect(),
                outputs: Vec::new(),
                rows,
            });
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
