//! LFM2's short convolution, which has a gate on each side.

use tokenrail_error::Result;
use tokenrail_plan::{Gating, Input};

use super::{Lowering, Unfinished};
use crate::roles::Part;

impl Lowering<'_> {
    pub(super) fn convolution(
        &mut self,
        index: usize,
        taps: usize,
        input: Input,
    ) -> Result<Unfinished> {
        let (role, width) = (|part: Part| part.of_layer(index), self.model.width);
        let binder = &mut self.binder;
        let inputs = binder.stacked(role(Part::ConvolutionInput), [width; 3], width)?;
        let taps = binder.taps(role(Part::ConvolutionTaps), [width, taps])?;
        let output = binder.matrix(role(Part::ConvolutionOutput), width, width)?;

        let plan = &mut binder.plan;
        let [before, after, values] = plan.linear(input, inputs);
        plan.gate(before, Gating::Plain, values);
        plan.convolve_with(values, taps, None, false);
        plan.gate(after, Gating::Plain, values);
        Ok(Unfinished::Product(values, output.into()))
    }
}
