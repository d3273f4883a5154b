//! Routing, and the products that it chooses.
//!
//! The picks of a step are sorted by expert. A task is then one panel of one expert times all the
//! rows that picked it, so each weight comes from memory once, and no unpicked one at all.

use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_plan::{Experts, Op, Plan, Route, Routing, Weighing};

use crate::backend::Executor;
use crate::linear::{Inputs, Target};
use crate::memory::{Disjoint, product, reserve};
use crate::weights::Weights;

/// `scores` holds exactly the op's rows, for so many `experts`.
pub(crate) fn route(
    executor: &mut Executor,
    (scores, experts): (&[f32], usize),
    op: &Route,
    [scales, biases]: [Option<&[f32]>; 2],
    output: &mut [f32],
) {
    let (routing, is_softmax) = (op.routing, op.weighing == Weighing::Softmax);
    let (rows, picks, output) = (scores.len() / experts, routing.picks, Disjoint::new(output));
    executor.run_light(rows, rows, &|tasks, _| {
        for row in tasks {
            let scores = &scores[row * experts..][..experts];
            // SAFETY: this task alone has this row.
            let routes = unsafe { output.part(2 * row * picks, 2 * picks) };
            let (numbers, shares) = routes.split_at_mut(picks);
            let sigmoid = |expert: usize| 1.0 / (1.0 + (-scores[expert] * routing.sharpness).exp());
            let mut biased;
            let merits = match biases {
                Some(biases) => {
                    biased = [0.0; Routing::MAX_EXPERTS];
                    (0..experts)
                        .for_each(|expert| biased[expert] = sigmoid(expert) + biases[expert]);
                    &biased[..]
                }
                None => scores,
            };
            let mut is_taken = [false; Routing::MAX_EXPERTS];
            for number in &mut *numbers {
                let left = (0..experts).filter(|&expert| !is_taken[expert]);
                let best = left.reduce(|best, i| if merits[i] > merits[best] { i } else { best });
                let best = best.unwrap_or(0);
                (is_taken[best], *number) = (true, best as f32);
            }
            let highest = scores[numbers[0] as usize];
            let power = |expert: usize| match is_softmax {
                true => ((scores[expert] - highest) * routing.sharpness).exp(),
                false => sigmoid(expert),
            };
            let rivals = (0..experts).filter(|&expert| is_taken[expert] || !routing.among_picks);
            let sum: f32 = rivals.map(power).sum();
            let total = match (is_softmax, routing.among_picks) {
                _ if !scores.iter().all(|score| score.is_finite()) => f32::NAN,
                (true, _) => sum,
                (false, true) => sum + Weighing::EPSILON,
                (false, false) => 1.0,
            };
            for (share, &number) in shares.iter_mut().zip(&*numbers) {
                let own = scales.map_or(1.0, |scales| scales[number as usize]);
                *share = power(number as usize) / total * routing.scale * own;
            }
        }
    });
}

/// `routes` and `results` hold exactly the op's rows, of so many `picks`.
pub(crate) fn add_biases((routes, picks): (&[f32], usize), biases: &[f32], results: &mut [f32]) {
    let width = results.len() / (routes.len() / 2);
    for (pick, result) in results.chunks_exact_mut(width).enumerate() {
        let expert = routes[pick / picks * picks + pick] as usize;
        for (x, bias) in result.iter_mut().zip(&biases[expert * width..]) {
            *x += bias;
        }
    }
}

/// `input` and `routes` hold exactly the op's rows, of so many `picks`.
pub(crate) fn blend(
    executor: &mut Executor,
    input: &[f32],
    (routes, picks): (&[f32], usize),
    adds: bool,
    output: &mut [f32],
) {
    let (rows, output) = (routes.len() / (2 * picks), Disjoint::new(output));
    let width = input.len() / (rows * picks);
    executor.run_light(rows, rows, &|tasks, _| {
        for row in tasks {
            // SAFETY: this task alone has this row.
            let sums = unsafe { output.part(row * width, width) };
            if !adds {
                sums.fill(0.0);
            }
            let results = input[row * picks * width..].chunks_exact(width);
            for (result, share) in results.zip(&routes[(2 * row + 1) * picks..][..picks]) {
                for (sum, x) in sums.iter_mut().zip(result) {
                    *sum += share * x;
                }
            }
        }
    });
}

/// The picks of a step, counted on through its rows.
pub(crate) struct Picks {
    /// Sorted by expert.
    pub(crate) order: Vec<usize>,
    /// Each expert that was picked, with its part of `order`.
    runs: Vec<(usize, Range<usize>)>,
    /// Where each expert's picks go in `order`.
    places: Vec<usize>,
}

impl Picks {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let (mut picks, mut experts) = (0, 0);
        for op in plan.ops() {
            if let Op::Experts(op) = op {
                picks = picks.max(product([plan[op.output].rows, op.picks(plan)]));
                experts = experts.max(op.bank.len());
            }
        }
        Ok(Self {
            order: reserve(picks, "the activations")?,
            runs: reserve(experts, "the activations")?,
            places: reserve(experts, "the activations")?,
        })
    }

    /// Sorts those of so many rows.
    pub(crate) fn sort(&mut self, plan: &Plan, op: &Experts, routes: Option<&[f32]>, rows: usize) {
        let each = op.picks(plan);
        let expert = |pick: usize| {
            let routed = routes.map(|routes| routes[pick / each * 2 * each + pick % each] as usize);
            routed.unwrap_or(pick % each).min(op.bank.len() - 1)
        };
        self.places.clear();
        self.places.resize(op.bank.len(), 0);
        (0..rows * each).for_each(|pick| self.places[expert(pick)] += 1);
        self.runs.clear();
        let mut end = 0;
        for (expert, place) in self.places.iter_mut().enumerate() {
            (*place, end) = (end, end + *place);
            self.runs
                .extend((*place < end).then_some((expert, *place..end)));
        }
        self.order.resize(rows * each, 0);
        for pick in 0..rows * each {
            let place = &mut self.places[expert(pick)];
            self.order[*place] = pick;
            *place += 1;
        }
    }

    /// `inputs` has a row for each pick, in their sorted order.
    pub(crate) fn multiply(
        &self,
        executor: &mut Executor,
        (plan, weights): (&Plan, &Weights),
        op: &Experts,
        inputs: &Inputs<'_>,
        output: &mut [f32],
    ) {
        let matrix = |id: tokenrail_plan::WeightId| weights.matrix(plan, id.into());
        let target = Target::new(matrix(op.bank[0]), output);
        let panels = matrix(op.bank[0]).panels();
        let grain = inputs.part(self.runs[0].1.clone()).grain();
        (executor.pool).run(self.runs.len() * panels, grain, &|tasks, scratch| {
            for task in tasks {
                let ((expert, run), panel) = (&self.runs[task / panels], task % panels);
                let (inputs, first) = (inputs.part(run.clone()), matrix(op.bank[*expert]));
                let tile = match &op.ups {
                    Some((activation, ups)) => {
                        let both = [first, matrix(ups[*expert])];
                        inputs.gated(both, *activation, panel, &mut scratch.tiles)
                    }
                    None => inputs.plain(first, panel, &mut scratch.tiles),
                };
                let picks = self.order[run.clone()].iter().copied();
                // SAFETY: this task alone has this panel of these picks.
                unsafe { target.write_rows(panel, picks.zip(tile), |_, product| product) };
            }
        });
    }
}
