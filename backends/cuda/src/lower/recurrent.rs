//! The ops that carry a state.

use tokenrail_error::Result;
use tokenrail_plan::{BufferId, DeltaHeads, DeltaRule, StateId, WeightId};

use super::Lowering;
use crate::driver::{Arguments, THREADS};
use crate::kernels::{Family, WARPS};

impl Lowering<'_> {
    pub(super) fn convolve(
        &mut self,
        taps: WeightId,
        state: StateId,
        buffer: BufferId,
    ) -> Result<()> {
        let quads = self.plan[buffer].width / 4;
        let arguments = (self.with_cells(state))
            .pointer(self.weight(taps))
            .pointer(self.buffer(buffer))
            .integers(&[quads]);
        let grid = [quads.div_ceil(THREADS), 1, 1];
        self.launch((Family::Recurrent, c"convolve"), grid, arguments)
    }

    pub(super) fn delta_rule(&mut self, rule: DeltaRule) -> Result<()> {
        let (heads, quads) = (rule.heads, rule.heads.value_size / 4);
        let arguments = (self.with_cells(rule.state))
            .pointer(self.buffer(rule.input))
            .pointer(self.buffer(rule.decays))
            .pointer(self.buffer(rule.strengths))
            .pointer(self.weight(rule.rates))
            .pointer(self.weight(rule.shifts))
            .pointer(self.buffer(rule.output))
            .integers(&[heads.keys, heads.values, heads.key_size, quads])
            .integers(&[heads.alternate.into()])
            .float(DeltaHeads::EPSILON);
        let grid = [quads.div_ceil(WARPS), heads.values, 1];
        self.launch((Family::Recurrent, c"delta_rule"), grid, arguments)
    }

    /// Arguments that start with `Cells`.
    fn with_cells(&self, state: StateId) -> Arguments {
        (self.with_records())
            .pointer(&self.storage.states[state.0])
            .long(self.plan[state] as u64 / 4)
            .integers(&[self.rows])
    }
}
