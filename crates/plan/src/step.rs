//! All that changes from one run of a plan to the next.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokenrail_error::{Code, Result};

use crate::{BufferId, Op, Plan};

/// One token of a step. Its sequence fills the cache slots from `first_slot` on, one for each
/// position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The token id.
    pub token: u32,
    /// Its place in its sequence, from 0.
    pub position: u32,
    /// The slot of its sequence's position 0.
    pub first_slot: u32,
    /// The tokens that its sequence is known to have, whether or not they have run: more than
    /// `position`.
    pub length: u32,
    /// The cell of each [state](Plan::states) that holds what came before this token. Position 0
    /// reads none.
    pub before: u32,
    /// The cell that gets each state after this token. It may be the same one.
    pub after: u32,
    /// How an image bears on it.
    pub placing: Placing,
    /// The adapter whose columns [`Op::KeepAdapter`] keeps for it. They count from 1, and 0 is none.
    pub adapter: u32,
}

/// What sets a row apart from one of plain text, in an image or after one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placing {
    /// The positions after its own that it sees, where attention [sees ahead](crate::Scoring). Their
    /// rows follow it in the step.
    pub ahead: u32,
    /// Added to its position along each [axis](crate::Rope::axes) of a rotation.
    pub offsets: [i32; 3],
}

impl Row {
    /// The last token so far of its sequence, whose states stay in cell 0.
    pub fn new(token: u32, position: u32, first_slot: u32) -> Self {
        Self {
            token,
            position,
            first_slot,
            length: position.saturating_add(1),
            before: 0,
            after: 0,
            placing: Placing::default(),
            adapter: 0,
        }
    }

    /// Whether it is the next token of that row's sequence, so that the two can attend together.
    pub fn follows(&self, before: &Self) -> bool {
        before.first_slot == self.first_slot
            && before.position + 1 == self.position
            && before.length <= self.length
    }

    /// Where this token's key and value are stored.
    pub fn slot(&self) -> usize {
        self.first_slot as usize + self.position as usize
    }
}

/// A row that comes as an embedding, as a piece of an image does. Its token still serves any other
/// table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ready {
    /// An index into [`Step::rows`].
    pub row: u32,
    /// What takes the place of the token's row in [`Plan::input`], with no further scaling.
    pub values: Arc<[f32]>,
}

/// The values of an output row that matter: value `i` is bit `i % 32` of word `i / 32`. `None`
/// stands for all of them.
pub type Wanted = Option<Vec<u32>>;

/// One run of a plan.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// Tokens of one or more sequences, each with a slot of its own. The earlier positions of each
    /// are in this step or were in an earlier one.
    pub rows: &'a [Row],
    /// Indices into `rows` whose output is wanted, in the order wanted.
    pub outputs: &'a [u32],
    /// The rows that are not looked up.
    pub ready: &'a [Ready],
    /// Gives the values that will be read of each output, for as many outputs as it has entries. The
    /// rest may be any finite number. It costs time, so a back end with no use for it doesn't call it.
    pub wanted: &'a dyn Fn() -> Vec<Wanted>,
    /// Whether it runs [`Plan::draft`], in place of the body and the head.
    pub is_draft: bool,
}

impl<'a> Step<'a> {
    /// A step of tokens, whose outputs are wanted whole.
    pub fn new(rows: &'a [Row], outputs: &'a [u32]) -> Self {
        Self {
            rows,
            outputs,
            ready: &[],
            wanted: &Vec::new,
            is_draft: false,
        }
    }

    /// The rows that the head runs on. The step must have been checked.
    pub fn output_rows(&self) -> impl Iterator<Item = Row> {
        self.outputs.iter().map(|&row| self.rows[row as usize])
    }
}

impl Plan {
    /// The result of the first op, if that looks tokens up. [`Ready`] rows go there straight after it.
    pub fn input(&self) -> Option<BufferId> {
        match self.body.first()? {
            Op::Embed(op) => Some(op.output),
            _ => None,
        }
    }

    /// How many rows of the body, from its own on, make each output.
    pub fn span(&self) -> usize {
        match self.head.first() {
            Some(Op::Select(op)) => op.span(self),
            _ => 1,
        }
    }

    /// Checks that a step stays inside the plan's storage. Every back end calls it in `submit`.
    pub fn check_step(&self, step: Step<'_>) -> Result<()> {
        let (rows, limits) = (step.rows, self.limits);
        let end = |row: &Row| u64::from(row.first_slot) + u64::from(row.length);
        let strays = |row: &Row| {
            let (first, length) = (row.first_slot as usize, row.length as usize);
            (self.context).is_some_and(|context| !first.is_multiple_of(context) || length > context)
        };
        let width = self.input().map(|input| self[input].width);
        let fits =
            |ready: &Ready| (ready.row as usize) < rows.len() && Some(ready.values.len()) == width;
        let lacks_ahead = |(index, row): (usize, &Row)| {
            let last = rows.get(index.saturating_add(row.placing.ahead as usize));
            last.is_none_or(|last| last.slot() != row.slot() + row.placing.ahead as usize)
        };
        let span = self.span();
        let fault = if rows.is_empty() || rows.len() > limits.batch {
            "has no rows, or too many"
        } else if step.outputs.len() > limits.outputs {
            "asks for too many outputs"
        } else if step
            .outputs
            .iter()
            .any(|&i| u64::from(i) + span as u64 > rows.len() as u64)
        {
            "asks for the output of a row that it lacks"
        } else if rows.iter().any(|row| row.token as usize >= self.tokens) {
            "holds a token outside the vocabulary"
        } else if rows.iter().any(|row| row.position >= row.length) {
            "holds a token past the end of its sequence"
        } else if rows.iter().any(|row| end(row) > limits.slots as u64) {
            "reaches past the cache"
        } else if rows.iter().enumerate().any(lacks_ahead) {
            "lacks a later row that one of its rows sees"
        } else if rows.iter().any(strays) {
            "holds a sequence outside its context"
        } else if (rows.iter()).any(|row| row.before.max(row.after) as usize >= self.cells.max(1)) {
            "names a cell that the states lack"
        } else if step.is_draft && self.draft.is_empty() {
            "is for a draft that the plan lacks"
        } else if !step.ready.iter().all(fits) {
            "has a ready row that the plan can't take"
        } else {
            return Ok(());
        };
        Err(Code::Internal.error(format!("the step {fault}")))
    }

    /// Checks a step, and gives the op at an index if that step runs it. Every back end calls it in
    /// `submit_op`.
    pub fn check_op(&self, step: Step<'_>, index: usize) -> Result<&Op> {
        self.check_step(step)?;
        let found = match index.checked_sub(self.body.len()) {
            None => self.body.get(index),
            Some(index) => self.head.get(index).filter(|_| !step.outputs.is_empty()),
        };
        found.ok_or_else(|| Code::Internal.error("the step does not run that op"))
    }
}
