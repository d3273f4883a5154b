//! The ops that carry a state.

use tokenrail_error::Result;
use tokenrail_plan::{BufferId, Convolve, DeltaHeads, DeltaRule, Scan, StateId, TAPS};
use tokenrail_shaders::{Kernel, binding};

use super::Lowering;
use super::rowwise::lanes;
use crate::memory::Binding;
use crate::schedule::Grid;

impl Lowering<'_> {
    pub(super) fn convolve(&mut self, op: &Convolve) -> Result<()> {
        let width = self.plan[op.buffer].width;
        let shape = [
            width as u32,
            self.weights.start_of(Some(op.taps)),
            self.weights.start_of(op.bias),
            (TAPS - self.plan[op.taps].columns / width) as u32,
            op.silu.into(),
        ];
        self.recur(Kernel::Convolve, &shape, &[], op.state, op.buffer)
    }

    pub(super) fn delta_rule(&mut self, op: &DeltaRule) -> Result<()> {
        let heads = op.heads;
        let sharing = if heads.alternate {
            1
        } else {
            heads.values / heads.keys
        };
        let sizes = [heads.keys, heads.values, heads.value_size, sharing].map(|size| size as u32);
        let vectors = [op.rates, op.shifts].map(|id| self.weights.start_of(Some(id)));
        let shape = [&sizes[..], &vectors, &[DeltaHeads::EPSILON.to_bits()]].concat();
        let inputs = [
            self.activations(binding::INPUT, op.input),
            self.activations(binding::SECOND_INPUT, op.decays),
            self.activations(binding::SECOND_INPUT + 1, op.strengths),
        ];
        let key_size = heads.key_size as u32;
        let kernel = Kernel::Delta { key_size };
        self.recur(kernel, &shape, &inputs, op.state, op.output)
    }

    pub(super) fn scan(&mut self, op: &Scan) -> Result<()> {
        let heads = op.heads;
        let sizes = [heads.keys, heads.values, heads.value_size].map(|size| size as u32);
        let vectors = [op.rates, op.shifts, op.skips].map(|id| self.weights.start_of(Some(id)));
        let shape = [&sizes[..], &vectors, &op.limits.map(f32::to_bits)].concat();
        let inputs = [
            self.activations(binding::INPUT, op.input),
            self.activations(binding::SECOND_INPUT, op.steps),
        ];
        let key_size = heads.key_size as u32;
        self.recur(
            Kernel::Scan { key_size },
            &shape,
            &inputs,
            op.state,
            op.output,
        )
    }

    /// A lane takes one place of the output through all the rows.
    fn recur(
        &mut self,
        kernel: Kernel,
        shape: &[u32],
        inputs: &[Binding],
        state: StateId,
        output: BufferId,
    ) -> Result<()> {
        let usual = [
            self.step.records(),
            self.vectors(),
            Binding::whole(binding::STORED, self.storage.states[state.0]),
            self.activations(binding::OUTPUT, output),
        ];
        let grid = Grid {
            rows_per_group: self.max_rows() as u32,
            ..lanes(self.plan[output].width as u32)
        };
        self.push(kernel, shape, &[&usual, inputs].concat(), grid)
    }
}
