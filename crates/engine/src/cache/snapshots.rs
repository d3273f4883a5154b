//! Keeps track of a lane's recurrent states.
//!
//! A state can't be cut back as a cache can, so a sequence goes on only from a length at which one
//! was kept. Four cells serve the steps in flight: one for the known tokens, and the rest for the end
//! of a draft or for each step that runs ahead, which may turn out wrong. The others hold snapshots of the prompt.

use std::ops::Range;

use tokenrail_plan::Row;

const CELLS_IN_FLIGHT: usize = 4;
/// A long prompt gets a snapshot after every so many tokens, for as long as there is room.
const PERIOD: usize = 2048;

#[derive(Clone, Copy, Default)]
struct Cell {
    /// The tokens that have gone into it, or 0 if it is free.
    len: usize,
    /// Whether it outlives the next step.
    is_snapshot: bool,
}

#[derive(Default)]
pub(crate) struct Snapshots {
    first_cell: usize,
    /// Empty if the model has no states.
    cells: Vec<Cell>,
    /// The lengths at which later prompts are likely to part from this one.
    marks: Vec<usize>,
    /// The one of them that never makes way, since it is to be stored.
    pinned: usize,
}

impl Snapshots {
    pub(crate) fn new(cells: Range<usize>) -> Self {
        Self {
            first_cell: cells.start,
            cells: vec![Cell::default(); cells.len()],
            ..Self::default()
        }
    }

    /// The longest start of so many cached tokens that a sequence can go on from.
    pub(crate) fn resumable(&self, cached: usize) -> usize {
        match self.cells.is_empty() {
            true => cached,
            false => self.latest(cached).map_or(0, |(len, _)| len),
        }
    }

    /// The length and the number of the last cell that holds at most so many tokens.
    pub(crate) fn latest(&self, most: usize) -> Option<(usize, u32)> {
        let cells = self.cells.iter().zip(self.first_cell as u32..);
        let cells = cells.map(|(cell, number)| (cell.len, number));
        cells.filter(|(len, _)| (1..=most).contains(len)).max()
    }

    /// Chooses where a new prompt gets snapshots: where it parted from the last one, after its first
    /// and its last message, and before its last token.
    pub(crate) fn mark(&mut self, prompt: &[u32], shared: usize, end_tokens: &[u32]) {
        let ends_turn = |token: &u32| end_tokens.contains(token);
        let turns = [
            prompt.iter().position(ends_turn),
            prompt.iter().rposition(ends_turn),
        ];
        self.marks = turns.into_iter().flatten().map(|at| at + 1).collect();
        self.marks.extend([shared, prompt.len().saturating_sub(1)]);
        self.marks.extend((PERIOD..prompt.len()).step_by(PERIOD));
    }

    /// Adds a mark whose snapshot stays.
    pub(crate) fn pin(&mut self, len: usize) {
        self.marks.push(len);
        self.pinned = len;
    }

    /// Forgets all, but for a snapshot of so many tokens.
    pub(crate) fn start_over(&mut self, len: usize) {
        self.cells.fill(Cell::default());
        if let Some(first) = self.cells.first_mut() {
            (first.len, first.is_snapshot) = (len, true);
        }
    }

    /// Names the cells of a step's rows, which start at a [resumable](Self::resumable) length and
    /// are guesses past the first `known` tokens.
    pub(crate) fn route(&mut self, rows: &mut [Row], known: usize) {
        let (Some(first), Some(last), false) = (rows.first(), rows.last(), self.cells.is_empty())
        else {
            return;
        };
        let (start, end) = (first.position as usize, last.position as usize + 1);
        let mut before = self
            .latest(start)
            .map_or(self.first_cell as u32, |(_, number)| number);
        for cell in &mut self.cells {
            if cell.len > start || !cell.is_snapshot {
                *cell = Cell::default();
            }
        }
        let mut done = 0;
        for len in start + 1..=end {
            let is_snapshot = len <= known && self.marks.contains(&len);
            if is_snapshot || len == known || len == end {
                let index = self.vacate(before as usize - self.first_cell, is_snapshot, len);
                self.cells[index] = Cell { len, is_snapshot };
                for row in &mut rows[done..len - start] {
                    row.after = (self.first_cell + index) as u32;
                    row.before = std::mem::replace(&mut before, row.after);
                }
                done = len - start;
            }
        }
    }

    /// Names the cells of a row that runs ahead of the first `known` tokens, after all the rows before
    /// it. Each such row keeps its result, since any may be the last that is right.
    pub(crate) fn route_ahead(&mut self, row: &mut Row, known: usize) {
        let Some((_, before)) = self.latest(row.position as usize) else {
            return;
        };
        for cell in &mut self.cells {
            if cell.len < known && !cell.is_snapshot {
                *cell = Cell::default();
            }
        }
        let (len, is_snapshot) = (row.position as usize + 1, false);
        let index = self.vacate(before as usize - self.first_cell, is_snapshot, len);
        self.cells[index] = Cell { len, is_snapshot };
        (row.before, row.after) = (before, (self.first_cell + index) as u32);
    }

    /// The cell for the state at this length. Going on in the `current` one saves a copy.
    fn vacate(&self, current: usize, is_snapshot: bool, len: usize) -> usize {
        let all = || 0..self.cells.len();
        let snapshots = || all().filter(|&index| self.cells[index].is_snapshot);
        let free = [current]
            .into_iter()
            .chain(all())
            .find(|&index| self.cells[index].len == 0);
        let is_full = is_snapshot && snapshots().count() + CELLS_IN_FLIGHT >= self.cells.len();
        // What its loss would add to the work of going back there, as a share of all that work.
        let worth = |index: usize| {
            let own = self.cells[index].len;
            let earlier = snapshots()
                .map(|i| self.cells[i].len)
                .filter(|&other| other < own);
            let earlier = earlier.max().unwrap_or(0);
            (own - earlier) as f64 / (len - earlier) as f64 + f64::from(own == self.pinned)
        };
        let least = || snapshots().min_by(|&a, &b| worth(a).total_cmp(&worth(b)));
        free.filter(|_| !is_full).or_else(least).unwrap_or(current)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cells that hold the very tokens that went into them, under steps that go back at random.
    #[test]
    fn every_row_goes_on_from_exactly_the_tokens_before_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut snapshots, mut cells) = (Snapshots::new(8..16), vec![Vec::new(); 16]);
        let (mut cached, mut reused) = (Vec::new(), 0);
        for _ in 0..3000 {
            let mut tokens = cached[..cached.len().saturating_sub(rng.usize(..8).pow(2))].to_vec();
            let shared = tokens.len();
            tokens.extend((0..rng.usize(1..40)).map(|_| rng.u32(..9)));
            let mut known = rng.usize(shared + 1..=tokens.len() + 9).min(tokens.len());
            if rng.bool() {
                snapshots.mark(&tokens[..known], shared, &[0]);
            }
            let start = snapshots.resumable(shared);
            let row = |position: usize| Row::new(tokens[position], position as u32, 0);
            let mut rows: Vec<Row> = (start..tokens.len()).map(row).collect();
            snapshots.route(&mut rows, known);
            // With no draft, up to three steps may run ahead of each of some that come true.
            for _ in 0..rng.usize(..8) * usize::from(known == tokens.len()) {
                let mut row = Row::new(rng.u32(..9), tokens.len() as u32, 0);
                known = known.max(tokens.len().saturating_sub(2));
                snapshots.route_ahead(&mut row, known);
                tokens.push(row.token);
                rows.push(row);
            }
            for row in rows {
                let mut state = cells[row.before as usize].clone();
                state.retain(|_| row.position > 0);
                assert_eq!(state, tokens[..row.position as usize]);
                assert!((8..16).contains(&row.after));
                state.push(row.token);
                cells[row.after as usize] = state;
            }
            assert_eq!(snapshots.resumable(known), known);
            assert_eq!(snapshots.resumable(tokens.len()), tokens.len());
            reused += usize::from(start > 0);
            cached = tokens[..tokens.len().min(150)].to_vec();
        }
        assert!(reused > 1500, "{reused}");
    }

    #[test]
    fn the_snapshots_of_a_long_prompt_stay_spread_over_it() {
        let (mut snapshots, mut prompt) = (Snapshots::new(0..8), vec![1; 25_000]);
        prompt[24_990] = 2;
        snapshots.mark(&prompt, 0, &[2]);
        let mut rows: Vec<Row> = (0..25_000)
            .map(|position| Row::new(1, position, 0))
            .collect();
        rows.chunks_mut(128)
            .for_each(|rows| snapshots.route(rows, 25_000));
        assert_eq!(
            [24_999, 24_995].map(|n| snapshots.resumable(n)),
            [24_999, 24_991]
        );
        assert!(snapshots.resumable(24_990) >= 20_000);
    }
}
