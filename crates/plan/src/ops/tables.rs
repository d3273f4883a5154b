//! The ops that look up rows of a table.

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use super::{List, Operand::*, Operation, Rows, Run, combine, ids_mut};
use crate::{BufferId, Op, Plan, PlanBuilder, WeightId};

/// `output = scale × table[token]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Embed {
    /// A row for each token id.
    pub table: WeightId,
    /// Multiplies each value.
    pub scale: f32,
    /// Overwritten.
    pub output: BufferId,
}

impl Embed {
    /// Whether a step's [`Ready`](crate::Ready) rows take the place of this op's.
    pub fn takes_ready(&self, plan: &Plan) -> bool {
        matches!(plan.body.first(), Some(Op::Embed(first)) if first == self)
    }
}

impl Operation for Embed {
    const NAME: &str = "embed";
    ids_mut!(output);

    fn operands(&self, list: List<'_>) {
        list(&[Matrix(self.table.into()), Writes(self.output)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let mut rows = Rows::new();
        for row in run.step.rows {
            let values = run.weight_row(self.table, row.token as usize).await?;
            rows.push(values.iter().map(|x| x * self.scale).collect());
        }
        for ready in run.step.ready.iter().filter(|_| self.takes_ready(run.plan)) {
            rows[ready.row as usize] = ready.values.to_vec();
        }
        run[self.output] = rows;
        Ok(())
    }
}

/// `output += table[position]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddPosition {
    /// Its last row serves all later positions too.
    pub table: WeightId,
    /// Added to.
    pub output: BufferId,
}

impl Operation for AddPosition {
    const NAME: &str = "add_position";
    ids_mut!(output);

    fn operands(&self, list: List<'_>) {
        list(&[Matrix(self.table.into()), AddsTo(self.output)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let mut added = Rows::new();
        for row in run.step.rows {
            let index = (row.position as usize).min(run.plan[self.table].rows - 1);
            added.push(run.weight_row(self.table, index).await?);
        }
        combine(&mut run[self.output], &added, |sum, x| sum + x);
        Ok(())
    }
}

impl PlanBuilder {
    /// Adds an [`Op::Embed`] of the rows as they are.
    pub fn embed(&mut self, table: WeightId) -> BufferId {
        self.embed_scaled(table, 1.0)
    }

    /// Adds an [`Op::Embed`].
    pub fn embed_scaled(&mut self, table: WeightId, scale: f32) -> BufferId {
        let may_embed = self.head_start.is_none() || self.is_drafting;
        self.require(may_embed, "the head can't embed");
        self.plan.tokens = self.plan.tokens.min(self.plan[table].rows);
        let output = self.buffer(self.plan[table].columns);
        self.push(Op::Embed(Embed {
            table,
            scale,
            output,
        }));
        output
    }

    /// Adds an [`Op::AddPosition`].
    pub fn add_position(&mut self, table: WeightId, output: BufferId) {
        let fits = self.head_start.is_none() && self.plan[table].columns == self.width(output);
        self.require(
            fits,
            "a table of positions does not fit what it is added to",
        );
        self.push(Op::AddPosition(AddPosition { table, output }));
    }
}
