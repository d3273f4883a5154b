//! Mamba-2.

use tokenrail_error::Result;
use tokenrail_plan::{Activation, Gating, Input, Norm};

use super::{Lowering, Unfinished};
use crate::architecture::Mamba;
use crate::roles::{Naming, Part};

impl Lowering<'_> {
    pub(super) fn mamba(&mut self, index: usize, mamba: Mamba, input: Input) -> Result<Unfinished> {
        let (role, width) = (|part: Part| part.of_layer(index), self.model.width);
        let heads = mamba.heads;
        let (channels, inner) = (heads.input_width(), heads.output_width());
        let (binder, is_gguf) = (&mut self.binder, self.checkpoint.naming() == Naming::Gguf);
        let heights = [inner, channels, heads.values];
        let inputs = binder.stacked(role(Part::MambaInput), heights, width)?;
        let taps = binder.taps(role(Part::Taps), [channels, mamba.taps])?;
        let bias = (mamba.biased).then(|| binder.vector(role(Part::Taps).bias(), channels));
        let bias = bias.transpose()?;
        let mut vector = |part, len| match mamba.shape_in_gguf(part).filter(|_| is_gguf) {
            Some(shape) => binder.flattened(role(part), &shape),
            None => binder.vector(role(part), len),
        };
        let [rates, shifts, skips] =
            [Part::Rates, Part::Shifts, Part::Skips].map(|part| vector(part, heads.values));
        // Its input is not the stream, which may be scaled.
        let norm = Norm {
            weight: vector(Part::DeltaNorm, inner)?,
            epsilon: self.model.norm_epsilon,
        };
        let output = binder.matrix(role(Part::DeltaOutput), width, inner)?;

        let plan = &mut binder.plan;
        let [gates, values, steps] = plan.linear(input, inputs);
        plan.convolve_with(values, taps, bias, true);
        let vectors = [rates?, shifts?, skips?];
        let mixed = plan.scan(heads, [values, steps], vectors, mamba.step_limits);
        plan.gate(gates, Gating::Activation(Activation::Silu), mixed);
        let mixed = plan.normalise_groups(mixed, norm, heads.keys);
        Ok(Unfinished::Product(mixed, output.into()))
    }
}
