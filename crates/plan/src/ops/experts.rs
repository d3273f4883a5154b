//! Products whose matrix is one of several: routed experts, and a matrix for each head.

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use super::pointwise::{activate, sigmoid};
use super::{Ids, List, Operand::*, Operation, Rows, Run, combine, ids_mut};
use crate::builder::padded;
use crate::{Activation, BufferId, Input, Op, Plan, PlanBuilder, WeightId};

/// How a row's scores for the experts become its *routes*: the numbers of the `picks` experts with
/// the highest scores, as floats and best first, and then the share of each. Of equal scores the
/// first wins. If any score is not finite, the numbers are still different experts' and the shares
/// are NaN.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routing {
    /// At most [`Routing::MAX_PICKS`], and at most as many as there are experts.
    pub picks: usize,
    /// Multiplies the scores before they are [weighed](Weighing). It is positive.
    pub sharpness: f32,
    /// Whether the shares of the picked experts alone add up to 1.
    pub among_picks: bool,
    /// Multiplies every share.
    pub scale: f32,
    /// A vector with a factor for each expert's share.
    pub scales: Option<WeightId>,
}

impl Routing {
    /// The most experts for one row.
    pub const MAX_PICKS: usize = 32;
    /// The most that they are picked from.
    pub const MAX_EXPERTS: usize = 1024;
}

/// How scores become shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Weighing {
    /// By their softmax, over all experts unless [`Routing::among_picks`].
    Softmax,
    /// Each by its own sigmoid. [Among picks](Routing::among_picks), those are divided by their sum
    /// plus [`Weighing::EPSILON`].
    Sigmoid {
        /// A vector with a value for each expert. Experts then rank by that plus their sigmoid, but
        /// it has no part in their shares.
        biases: Option<WeightId>,
    },
}

impl Weighing {
    /// Keeps shares finite when every sigmoid is zero.
    pub const EPSILON: f32 = 1e-6;

    /// Those of a sigmoid.
    pub fn biases(self) -> Option<WeightId> {
        match self {
            Self::Softmax => None,
            Self::Sigmoid { biases } => biases,
        }
    }
}

/// Picks each row's experts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// A score for each expert.
    pub scores: BufferId,
    /// How they are picked.
    pub routing: Routing,
    /// How they get their shares.
    pub weighing: Weighing,
    /// Overwritten with the routes.
    pub output: BufferId,
}

impl Operation for Route {
    const NAME: &str = "route";
    ids_mut!(scores, output);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.scores), Writes(self.output)]);
        list(&[Vector(self.routing.scales), Vector(self.weighing.biases())]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let (routing, ones) = (self.routing, vec![1.0; run.plan[self.scores].width]);
        let scales = routing.scales.map_or(&ones[..], |id| run.vector(id));
        let biases = self.weighing.biases().map(|id| run.vector(id));
        let route = |scores: &Vec<f32>| {
            let own = |expert: usize| sigmoid(f64::from(scores[expert] * routing.sharpness));
            let merit = |expert: usize| match biases {
                Some(biases) => own(expert) as f32 + biases[expert],
                None => scores[expert],
            };
            let mut left: Vec<usize> = (0..scores.len()).collect();
            let mut picks = Vec::new();
            while picks.len() < routing.picks {
                let better = |best: usize, i: usize| match merit(left[i]) > merit(left[best]) {
                    true => i,
                    false => best,
                };
                let best = (0..left.len()).fold(0, better);
                picks.push(left.remove(best));
            }
            let is_softmax = self.weighing == Weighing::Softmax;
            let power = |&expert: &usize| {
                let gap = f64::from(scores[expert]) - f64::from(scores[picks[0]]);
                match is_softmax {
                    true => libm::exp(gap * f64::from(routing.sharpness)),
                    false => own(expert),
                }
            };
            let rivals = left.iter().filter(|_| !routing.among_picks);
            let sum: f64 = picks.iter().chain(rivals).map(power).sum();
            let total = match (is_softmax, routing.among_picks) {
                _ if !scores.iter().all(|score| score.is_finite()) => f64::NAN,
                (true, _) => sum,
                (false, true) => sum + f64::from(Weighing::EPSILON),
                (false, false) => 1.0,
            };
            let share = |expert| (power(expert) / total) as f32 * routing.scale * scales[*expert];
            let numbers = picks.iter().map(|&expert| expert as f32);
            numbers.chain(picks.iter().map(share)).collect()
        };
        run[self.output] = run[self.scores].iter().map(route).collect();
        Ok(())
    }
}

/// For each pick of a row, the product of that pick's matrix with the row. The results lie end to
/// end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Experts {
    /// As wide as a matrix, or else without a norm and with such a part for each pick.
    pub input: Input,
    /// What a [`Routing`] made. Without it, every row picks every matrix in turn.
    pub routes: Option<BufferId>,
    /// All of one shape and format.
    pub bank: Vec<WeightId>,
    /// As in [`GatedLinear`](crate::GatedLinear): each product passes through the activation, and
    /// multiplies that with the same pick of these. They are of the same shape.
    pub ups: Option<(Activation, Vec<WeightId>)>,
    /// Overwritten.
    pub output: BufferId,
}

impl Experts {
    /// The picks of one row.
    pub fn picks(&self, plan: &Plan) -> usize {
        plan[self.output].width / plan[self.bank[0]].rows
    }

    /// The bank, and then any second one.
    pub fn banks(&self) -> impl Iterator<Item = &[WeightId]> {
        let ups = self.ups.as_ref().map(|(_, ups)| &ups[..]);
        [&self.bank[..]].into_iter().chain(ups)
    }
}

impl Operation for Experts {
    const NAME: &str = "experts";

    fn operands(&self, list: List<'_>) {
        list(&[Multiplies(self.input), Writes(self.output)]);
        list(self.routes.map(Reads).as_slice());
        self.banks().for_each(|bank| list(&[Matrices(bank)]));
    }

    fn ids_mut<'a>(&'a mut self, ids: &mut Ids<'a>) {
        ids.buffers.push(&mut self.input.buffer);
        ids.buffers.push(&mut self.output);
        ids.buffers.extend(&mut self.routes);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let inputs = self.input.rows(run);
        let (shape, width) = (&run.plan[self.bank[0]], run.plan[self.output].width);
        let picks = self.picks(run.plan);
        let mut outputs = vec![vec![f32::NAN; width]; inputs.len()];
        for (expert, &matrix) in self.bank.iter().enumerate() {
            let is_its = |&(row, pick): &(usize, usize)| match self.routes {
                Some(routes) => run[routes][row][pick] == expert as f32,
                None => pick == expert,
            };
            let all = (0..inputs.len() * picks).map(|index| (index / picks, index % picks));
            let own: Vec<_> = all.filter(is_its).collect();
            if own.is_empty() {
                continue;
            }
            let part = |&(row, pick): &(usize, usize)| {
                let start = pick * shape.columns % inputs[row].len();
                inputs[row][start..][..shape.columns].to_vec()
            };
            let parts = own.iter().map(part).collect();
            let mut results = run.product(matrix.into(), &parts).await?;
            if let Some((activation, ups)) = &self.ups {
                let ups = run.product(ups[expert].into(), &parts).await?;
                combine(&mut results, &ups, |gate, up| {
                    activate(*activation, gate) * up
                });
            }
            for ((row, pick), result) in own.into_iter().zip(results) {
                outputs[row][pick * shape.rows..][..shape.rows].copy_from_slice(&result);
            }
        }
        run[self.output] = outputs;
        Ok(())
    }
}

/// Adds to the result of each of a row's picks the bias of that pick's expert.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddExpertBiases {
    /// What an [`Op::Route`] made.
    pub routes: BufferId,
    /// A vector with each expert's biases, end to end.
    pub biases: WeightId,
    /// What an [`Op::Experts`] made with those routes.
    pub output: BufferId,
}

impl Operation for AddExpertBiases {
    const NAME: &str = "add_expert_biases";
    ids_mut!(routes, output);

    fn operands(&self, list: List<'_>) {
        list(&[
            Reads(self.routes),
            Vector(Some(self.biases)),
            AddsTo(self.output),
        ]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let (biases, picks) = (run.vector(self.biases), run.plan[self.routes].width / 2);
        let width = run.plan[self.output].width / picks;
        let of_expert = |&expert: &f32| biases.iter().skip(expert as usize * width).take(width);
        let of_row = |routes: &Vec<f32>| {
            routes[..picks]
                .iter()
                .flat_map(of_expert)
                .copied()
                .collect()
        };
        let added = run[self.routes].iter().map(of_row).collect();
        combine(&mut run[self.output], &added, |x, bias| x + bias);
        Ok(())
    }
}

/// Sums the results of a row's picks, each times its share.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blend {
    /// The result of each pick, end to end.
    pub input: BufferId,
    /// What an [`Op::Route`] made.
    pub routes: BufferId,
    /// Whether the sum is added to the output.
    pub adds: bool,
    /// As wide as one result.
    pub output: BufferId,
}

impl Operation for Blend {
    const NAME: &str = "blend";
    ids_mut!(input, routes, output);

    fn operands(&self, list: List<'_>) {
        let output = if self.adds { AddsTo } else { Writes };
        list(&[Reads(self.input), Reads(self.routes), output(self.output)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let blend = |(results, routes): (&Vec<f32>, &Vec<f32>)| {
            let shares = &routes[routes.len() / 2..];
            let width = results.len() / shares.len();
            let sum = |i: usize| {
                let terms = results[i..].iter().step_by(width).zip(shares);
                let terms = terms.map(|(&x, &share)| f64::from(x) * f64::from(share));
                terms.sum::<f64>() as f32
            };
            (0..width).map(sum).collect()
        };
        let rows = run[self.input].iter().zip(&run[self.routes]);
        let mut rows: Rows = rows.map(blend).collect();
        if self.adds {
            combine(&mut rows, &run[self.output], |x, sum| sum + x);
        }
        run[self.output] = rows;
        Ok(())
    }
}

impl PlanBuilder {
    /// Adds an [`Op::Route`] by softmax.
    pub fn route(&mut self, scores: BufferId, routing: Routing) -> BufferId {
        self.route_by(scores, routing, Weighing::Softmax)
    }

    /// Adds an [`Op::Route`].
    pub fn route_by(&mut self, scores: BufferId, routing: Routing, weighing: Weighing) -> BufferId {
        let (experts, picks) = (self.width(scores), routing.picks);
        let (most_picks, most) = (Routing::MAX_PICKS, Routing::MAX_EXPERTS);
        if !(1..=most_picks.min(experts)).contains(&picks) || experts > most {
            let fault = format!(
                "it picks {picks} of {experts} experts, and the limit is 1 to {most_picks} of {most}"
            );
            self.require(false, &fault);
        }
        self.require_vectors(routing.scales, padded(experts));
        self.require_vectors(weighing.biases(), padded(experts));
        let output = self.buffer(2 * picks.clamp(1, most_picks));
        self.push(Op::Route(Route {
            scores,
            routing,
            weighing,
            output,
        }));
        output
    }

    /// Adds an [`Op::Experts`].
    pub fn experts(
        &mut self,
        input: impl Into<Input>,
        routes: Option<BufferId>,
        bank: Vec<WeightId>,
        ups: Option<(Activation, Vec<WeightId>)>,
    ) -> BufferId {
        let input = input.into();
        let picks = routes.map_or(bank.len(), |routes| self.width(routes) / 2);
        let shape = |id: &WeightId| (self.plan[*id].rows, self.plan[*id].columns);
        let (rows, columns) = bank.first().map_or((0, 0), shape);
        let mut experts = Experts {
            input,
            routes,
            bank,
            ups,
            output: input.buffer,
        };
        let is_like = |id: &WeightId, first: WeightId| {
            shape(id) == (rows, columns) && self.plan[*id].format == self.plan[first].format
        };
        let is_even = |bank: &[WeightId]| {
            bank.len() == experts.bank.len() && bank.iter().all(|id| is_like(id, bank[0]))
        };
        let are_alike = rows > 0 && experts.banks().all(is_even);
        self.require(are_alike, "a layer's experts differ in shape or in type");
        let width = self.width(input.buffer);
        let fits = width == columns || width == picks * columns && input.norm.is_none();
        self.require(fits, "experts don't fit their input");
        self.require_vectors(input.norm.map(|norm| norm.weight), width);
        let output = self.buffer(picks * rows);
        experts.output = output;
        self.push(Op::Experts(experts));
        output
    }

    /// Adds an [`Op::AddExpertBiases`].
    pub fn add_expert_biases(&mut self, output: BufferId, routes: BufferId, biases: WeightId) {
        let experts = self.plan.ops().find_map(|op| match op {
            Op::Route(op) if op.output == routes => Some(self.plan[op.scores].width),
            _ => None,
        });
        let (all, picks) = (self.width(output), (self.width(routes) / 2).max(1));
        let fits = experts.is_some() && all.is_multiple_of(picks) && routes != output;
        self.require(fits, "experts' results don't fit their routes");
        self.require_vectors([biases], padded(experts.unwrap_or(0) * (all / picks)));
        self.push(Op::AddExpertBiases(AddExpertBiases {
            routes,
            biases,
            output,
        }));
    }

    /// Adds an [`Op::Blend`], whose result is added to `sum` or else gets a new buffer.
    pub fn blend(&mut self, input: BufferId, routes: BufferId, sum: Option<BufferId>) -> BufferId {
        let (all, picks) = (self.width(input), (self.width(routes) / 2).max(1));
        let output = sum.unwrap_or_else(|| self.buffer(all / picks));
        let fits = picks * self.width(output) == all && input != output;
        self.require(fits, "experts' results don't fit what they are added to");
        self.push(Op::Blend(Blend {
            input,
            routes,
            adds: sum.is_some(),
            output,
        }));
        output
    }
}
