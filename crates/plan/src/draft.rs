//! The ops with which a model guesses its own next tokens.
//!
//! They are part of its plan, so they share its weights and its caches, and what it has made of the
//! text never leaves the device. They start from a buffer of the head, the *carry*, as the step before
//! left it. Then they leave their own result in its first row, for the next guess.

use std::ops::Range;

use crate::{BufferId, Op, Plan, PlanBuilder, Row, Select, Step};

/// The step that makes one guess.
pub struct DraftStep {
    rows: Vec<Row>,
    carried: [u32; 1],
}

impl DraftStep {
    /// `last` is the sequence's newest token, which has yet to run, and `output` is that of the row
    /// before it in the model's last step. The `guesses` have been made since, by steps of this kind.
    pub fn new(plan: &Plan, mut last: Row, output: usize, guesses: &[u32]) -> Self {
        last.token = guesses.last().copied().unwrap_or(last.token);
        if plan.draft.iter().any(fills_cache) {
            last.position += guesses.len() as u32;
            last.length = last.position + 1;
        } else {
            // It sees only what the model has cached, but is rotated as the newest token.
            last.position = last.position.saturating_sub(1);
            last.placing.offsets = last.placing.offsets.map(|offset| offset + 1);
        }
        let carried = if guesses.is_empty() { output } else { 0 };
        Self {
            rows: vec![last; carried + 1],
            carried: [carried as u32],
        }
    }

    /// Its output is the logits of the next token.
    pub fn step(&self) -> Step<'_> {
        Step {
            is_draft: true,
            ..Step::new(&self.rows, &self.carried)
        }
    }
}

fn fills_cache(op: &Op) -> bool {
    matches!(op, Op::RotateAndCache(_))
}

impl Plan {
    /// What a step runs on all its rows, and what on those that are outputs.
    pub fn stages(&self, step: Step<'_>) -> [&[Op]; 2] {
        match step.is_draft {
            true => [&[], &self.draft],
            false => [&self.body, &self.head],
        }
    }

    /// The [indices](Self::ops) of those ops.
    pub fn ops_of(&self, step: Step<'_>) -> Range<usize> {
        let own = self.body.len() + self.head.len();
        match step.is_draft {
            true => own..own + self.draft.len(),
            false => 0..own,
        }
    }
}

/// Ops that were written for the body, and the buffers that they read and make there.
pub struct Block {
    ops: Vec<Op>,
    inputs: Vec<BufferId>,
    output: BufferId,
}

impl PlanBuilder {
    /// How many ops the body has so far.
    pub fn body_len(&self) -> usize {
        self.plan.body.len()
    }

    /// Takes the body's ops from `start` on for the draft. Those that it takes to fill their caches
    /// stay in the body too, so that the draft finds every token of the text there.
    pub fn set_aside(&mut self, start: usize, inputs: &[BufferId], output: BufferId) -> Block {
        let ops = self.plan.body.split_off(start);
        let filling = ops.iter().rposition(fills_cache).map_or(0, |last| last + 1);
        self.plan.body.extend_from_slice(&ops[..filling]);
        Block {
            ops,
            inputs: inputs.to_vec(),
            output,
        }
    }

    /// Adds a block to the draft, on other inputs, and gives its output.
    pub fn repeat(&mut self, block: Block, inputs: &[BufferId]) -> BufferId {
        let mut renamed = Vec::from_iter(block.inputs.into_iter().zip(inputs.iter().copied()));
        let mut rename = |this: &mut Self, old: BufferId| {
            let known = renamed.iter().find(|pair| pair.0 == old);
            known.map(|pair| pair.1).unwrap_or_else(|| {
                let new = this.buffer(this.plan[old].width);
                renamed.push((old, new));
                new
            })
        };
        for mut op in block.ops {
            self.require(op.state().is_none(), "a draft can't have a state");
            for id in op.ids_mut().buffers {
                *id = rename(self, *id);
            }
            self.push(op);
        }
        rename(self, block.output)
    }

    /// Ends the head. Later ops go to the draft, and start from the row of the `carry` that this gives.
    pub fn start_draft(&mut self, carry: BufferId) -> BufferId {
        self.require(self.head_start.is_some(), "a draft follows the head");
        self.is_drafting = true;
        let width = self.width(carry);
        let output = self.buffer(width);
        self.push(Op::Select(Select {
            input: carry,
            averaged: 1,
            output,
        }));
        output
    }

    /// Has the draft leave its `results` where the head does: in the carry, and in the plan's output.
    pub fn end_draft(&mut self, results: [BufferId; 2], places: [BufferId; 2]) {
        let fits = results.map(|id| self.plan[id]) == places.map(|id| self.plan[id]);
        self.require(fits, "the draft's results are not of the model's sizes");
        let mut is_kept = false;
        for op in &mut self.plan.draft {
            is_kept = false;
            for id in op.ids_mut().buffers {
                if let Some(index) = results.iter().position(|result| result == id) {
                    *id = places[index];
                    is_kept |= index == 0;
                }
            }
        }
        // Or a later result could be given its storage.
        self.require(is_kept, "the draft's last op doesn't use the carry");
    }
}
