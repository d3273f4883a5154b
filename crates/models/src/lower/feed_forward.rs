//! Feed-forward blocks, dense and of experts.

use tokenrail_error::Result;
use tokenrail_parts::HYBRIDS;
use tokenrail_plan::{
    Activation, BufferId, ClampedGating, Function, Gating, Input, Routing, Weighing, WeightId,
};

use super::{Lowering, Unfinished};
use crate::architecture::{Beside, ExpertKind, Experts, FeedForward, Norms, scale_for};
use crate::roles::Part;

const DENSE: [Part; 3] = [Part::Gate, Part::Up, Part::Down];
const SHARED: [Part; 3] = [Part::SharedGate, Part::SharedUp, Part::SharedDown];

/// One layer's gated blocks.
#[derive(Clone, Copy)]
struct Gated {
    layer: usize,
    activation: Activation,
    /// Of the one that every token passes through.
    width: usize,
}

impl Lowering<'_> {
    pub(super) fn feed_forward(
        &mut self,
        layer: usize,
        FeedForward {
            width,
            gate,
            experts,
        }: FeedForward,
        input: Input,
    ) -> Result<Unfinished> {
        let Some(activation) = gate else {
            let (role, columns) = (|part: Part| part.of_layer(layer), self.model.width);
            let up = self.affine(role(Part::Up), [width, columns], true)?;
            let [hidden] = self.binder.plan.linear(input, [up]);
            self.binder.plan.map(Function::Gelu, hidden);
            let down = self.affine(role(Part::Down), [columns, width], true)?;
            return Ok(Unfinished::Product(hidden, down));
        };
        let gated = Gated {
            layer,
            activation,
            width,
        };
        match experts {
            Some(experts) => HYBRIDS.call(|| match experts.kind {
                ExpertKind::Clamped { slope, limit } => {
                    self.clamped_experts(layer, (experts, ClampedGating { slope, limit }), input)
                }
                _ if self.model.norms == Norms::Around => self.beside_dense(gated, experts, input),
                _ => self.with_shared(gated, experts, input),
            }),
            None => {
                let (hidden, down) = self.dense(gated, DENSE, input)?;
                Ok(Unfinished::Product(hidden, down.into()))
            }
        }
    }

    /// The hidden layer, and the matrix that is yet to be applied to it.
    fn dense(
        &mut self,
        gated: Gated,
        parts: [Part; 3],
        input: Input,
    ) -> Result<(BufferId, WeightId)> {
        let ([gate, up, down], width) = (parts.map(|part| part.of_layer(gated.layer)), gated.width);
        let (binder, columns) = (&mut self.binder, self.model.width);
        let both = Part::GateUp.of_layer(gated.layer);
        let weights = match self.checkpoint.family.is_stacked {
            true => binder.stacked(both, [width; 2], columns)?,
            false if self.checkpoint.naming().renames(both.part) => {
                binder.halves(both, [gate, up], [width, columns])?
            }
            false => [
                binder.matrix(gate, width, columns)?,
                binder.matrix(up, width, columns)?,
            ],
        };
        let hidden = binder.plan.gated_linear(input, weights, gated.activation);
        Ok((hidden, binder.matrix(down, columns, width)?))
    }

    /// Every op that reads the stream comes before the first that adds to it.
    fn with_shared(&mut self, gated: Gated, experts: Experts, input: Input) -> Result<Unfinished> {
        let (role, width) = (|part: Part| part.of_layer(gated.layer), self.model.width);
        let router = self
            .binder
            .matrix(role(Part::Router), experts.count, width)?;
        let shared = matches!(experts.beside, Beside::Shared { .. });
        let shared = shared
            .then(|| self.dense(gated, SHARED, input))
            .transpose()?;
        let scores = match (experts.beside, shared) {
            (Beside::Shared { gated: true }, Some((hidden, _))) => {
                let matrix = self.binder.matrix(role(Part::SharedShare), 1, width)?;
                let [scores, share] = self.binder.plan.linear(input, [router, matrix]);
                self.binder.plan.gate(share, Gating::Sigmoid, hidden);
                scores
            }
            _ => self.binder.plan.linear(input, [router])[0],
        };
        let routes = match experts.kind {
            ExpertKind::Sigmoid { biased } => {
                let biases =
                    biased.then(|| self.binder.vector(role(Part::PickBiases), experts.count));
                let biases = biases.transpose()?;
                (self.binder.plan).route_by(scores, routing(experts), Weighing::Sigmoid { biases })
            }
            _ => self.binder.plan.route(scores, routing(experts)),
        };
        let results = self.routed(gated, experts, input, routes)?;
        self.binder.plan.blend(results, routes, Some(input.buffer));
        Ok(shared.map_or(Unfinished::Added, |(hidden, down)| {
            Unfinished::Product(hidden, down.into())
        }))
    }

    fn beside_dense(&mut self, gated: Gated, experts: Experts, input: Input) -> Result<Unfinished> {
        let (role, width) = (|part: Part| part.of_layer(gated.layer), self.model.width);
        let (hidden, down) = self.dense(gated, DENSE, input)?;
        let [dense] = self.binder.plan.linear(hidden, [down]);
        let norm = self.norm(role(Part::AfterDenseNorm), width)?;
        let sum = self.binder.plan.normalise(dense, norm, None, None);

        let for_router = self.normed(role(Part::RouterGains), input.buffer)?;
        let router = self
            .binder
            .matrix(role(Part::Router), experts.count, width)?;
        let [scores] = self.binder.plan.linear(for_router, [router]);
        let routing = Routing {
            sharpness: scale_for(width as f32),
            scales: Some(
                self.binder
                    .vector(role(Part::ExpertScales), experts.count)?,
            ),
            ..routing(experts)
        };
        let routes = self.binder.plan.route(scores, routing);
        let for_experts = self.normed(role(Part::ExpertsNorm), input.buffer)?;
        let results = self.routed(gated, experts, for_experts, routes)?;
        let blended = self.binder.plan.blend(results, routes, None);
        let norm = self.norm(role(Part::AfterExpertsNorm), width)?;
        Ok(Unfinished::Done(self.binder.plan.normalise(
            blended,
            norm,
            None,
            Some(sum),
        )))
    }

    /// The result of each pick.
    fn routed(
        &mut self,
        gated: Gated,
        experts: Experts,
        input: Input,
        routes: BufferId,
    ) -> Result<BufferId> {
        let (binder, width, routes) = (&mut self.binder, self.model.width, Some(routes));
        let [gates, ups] =
            binder.gates_and_ups(gated.layer, experts.count, [experts.width, width])?;
        let downs = Part::ExpertDowns.of_layer(gated.layer);
        let downs = binder.bank(downs, experts.count, [width, experts.width])?;
        let hidden = binder
            .plan
            .experts(input, routes, gates, Some((gated.activation, ups)));
        Ok(binder.plan.experts(hidden, routes, downs, None))
    }
}

pub(super) fn routing(experts: Experts) -> Routing {
    Routing {
        picks: experts.picks,
        sharpness: 1.0,
        among_picks: experts.among_picks,
        scale: experts.scale,
        scales: None,
    }
}
