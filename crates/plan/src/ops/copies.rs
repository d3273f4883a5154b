//! The ops that only gather values.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use super::{Ids, List, Operand::*, Operation, Run, ids_mut};
use crate::{BufferId, Op, Plan, PlanBuilder};

/// The same part of each group of a row, for an [`Op::Splice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// Its rows divide evenly into the groups.
    pub buffer: BufferId,
    /// The first value within a group.
    pub start: usize,
    /// How many values.
    pub len: usize,
}

/// Copies parts of rows: each group of the output is one slice, or two end to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Splice {
    /// Groups in a row, such as heads.
    pub groups: usize,
    /// What they are made of.
    pub slices: Vec<Slice>,
    /// Overwritten.
    pub output: BufferId,
}

impl Operation for Splice {
    const NAME: &str = "splice";

    fn operands(&self, list: List<'_>) {
        for slice in &self.slices {
            list(&[Reads(slice.buffer)]);
        }
        list(&[Writes(self.output)]);
    }

    fn ids_mut<'a>(&'a mut self, ids: &mut Ids<'a>) {
        for slice in &mut self.slices {
            ids.buffers.push(&mut slice.buffer);
        }
        ids.buffers.push(&mut self.output);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let mut rows = vec![Vec::new(); run[self.slices[0].buffer].len()];
        for group in 0..self.groups {
            for slice in &self.slices {
                for (row, from) in rows.iter_mut().zip(&run[slice.buffer]) {
                    let start = from.len() / self.groups * group + slice.start;
                    row.extend(&from[start..][..slice.len]);
                }
            }
        }
        run[self.output] = rows;
        Ok(())
    }
}

/// `output[i] = input[step.outputs[i]]`. Such ops start [`Plan::head`].
///
/// A wider output takes the following rows too, end to end, as an image's patches are merged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Select {
    /// A buffer of the body.
    pub input: BufferId,
    /// The output is the mean of so many such stretches, each starting a row after the one before.
    pub averaged: usize,
    /// A buffer of the head.
    pub output: BufferId,
}

impl Select {
    /// How many rows make each output.
    pub fn span(&self, plan: &Plan) -> usize {
        plan[self.output].width / plan[self.input].width + self.averaged - 1
    }
}

impl Operation for Select {
    const NAME: &str = "select";
    ids_mut!(input, output);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.input), Writes(self.output)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let [stride, width] = [self.input, self.output].map(|id| run.plan[id].width);
        let pick = |&i: &u32| {
            let rows = run[self.input][i as usize..].iter().flatten();
            let values: Vec<f32> = rows.take(stride * self.span(run.plan)).copied().collect();
            let mean = |column: usize| {
                let terms = (0..self.averaged).map(|row| f64::from(values[row * stride + column]));
                (terms.sum::<f64>() / self.averaged as f64) as f32
            };
            (0..width).map(mean).collect()
        };
        run[self.output] = run.step.outputs.iter().map(pick).collect();
        Ok(())
    }
}

impl PlanBuilder {
    /// Adds an [`Op::Splice`] of these values of each group of one buffer, or of two.
    pub fn splice(&mut self, groups: usize, parts: &[(BufferId, Range<usize>)]) -> BufferId {
        let mut fits = matches!(parts, [_]) || matches!(parts, [a, b] if a.0 != b.0);
        let mut slices = Vec::new();
        for &(buffer, Range { start, end }) in parts {
            let width = self.width(buffer);
            fits &= width.is_multiple_of(groups) && start < end && end <= width / groups.max(1);
            let len = end.saturating_sub(start);
            slices.push(Slice { buffer, start, len });
        }
        self.require(fits, "a slice is not within its group");
        let output = self.buffer(groups * slices.iter().map(|slice| slice.len).sum::<usize>());
        self.push(Op::Splice(Splice {
            groups,
            slices,
            output,
        }));
        output
    }

    /// Adds an [`Op::Select`], and so starts the head.
    pub fn select(&mut self, input: BufferId) -> BufferId {
        self.select_merged(input, 1, 1)
    }

    /// The same, for outputs of so many `joined` rows, or of so many `averaged` ones.
    pub fn select_merged(&mut self, input: BufferId, joined: usize, averaged: usize) -> BufferId {
        let is_first = self.head_start.is_none();
        let fits = joined.min(averaged) == 1 && (is_first || joined == averaged);
        self.require(
            fits,
            "only the head's first op joins rows, or averages them",
        );
        let start = *self.head_start.get_or_insert(self.plan.buffers.len());
        self.require(input.0 < start, "the head selects a buffer of its own");
        let width = self.plan[input].width;
        let output = self.buffer(width * joined);
        self.push(Op::Select(Select {
            input,
            averaged,
            output,
        }));
        output
    }
}
