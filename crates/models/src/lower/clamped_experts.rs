//! gpt-oss's experts, whose every product has a bias.

use tokenrail_error::Result;
use tokenrail_plan::{ClampedGating, Input};

use super::feed_forward::routing;
use super::{Lowering, Unfinished};
use crate::architecture::Experts;
use crate::roles::{Naming, Part};

impl Lowering<'_> {
    pub(super) fn clamped_experts(
        &mut self,
        layer: usize,
        (experts, gating): (Experts, ClampedGating),
        input: Input,
    ) -> Result<Unfinished> {
        let (role, width) = (|part: Part| part.of_layer(layer), self.model.width);
        let (count, hidden) = (experts.count, experts.width);
        let router = self.affine(role(Part::Router), [count, width], true)?;
        let (binder, downs) = (&mut self.binder, role(Part::ExpertDowns));
        let down_biases = binder.flattened(downs.bias(), &[count, width])?;
        let ([gates, ups], [gate_biases, up_biases], downs) = match self.checkpoint.naming() {
            Naming::Gguf => {
                let [gates, ups] = [Part::ExpertGates, Part::ExpertUps]
                    .map(|part| binder.flattened(role(part).bias(), &[count, hidden]));
                (
                    binder.gates_and_ups(layer, count, [hidden, width])?,
                    [gates?, ups?],
                    binder.bank(downs, count, [width, hidden])?,
                )
            }
            Naming::Transformers(_) => (
                binder.interleaved_banks(layer, count, [hidden, width])?,
                binder.interleaved_biases(layer, [count, hidden])?,
                binder.transposed_bank(downs, count, [width, hidden])?,
            ),
        };

        let plan = &mut binder.plan;
        let [scores] = plan.linear(input, [router]);
        let routes = plan.route(scores, routing(experts));
        let [gates, ups] = [(gates, gate_biases), (ups, up_biases)].map(|(bank, biases)| {
            let products = plan.experts(input, Some(routes), bank, None);
            plan.add_expert_biases(products, routes, biases);
            products
        });
        plan.clamped_gate(gates, gating, ups);
        let results = plan.experts(ups, Some(routes), downs, None);
        plan.add_expert_biases(results, routes, down_biases);
        plan.blend(results, routes, Some(input.buffer));
        Ok(Unfinished::Added)
    }
}
