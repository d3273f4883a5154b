//! The ops that carry a state.

use tokenrail_error::Result;
use tokenrail_plan::{Convolve, DeltaHeads, DeltaRule, Scan, StateId, TAPS};

use super::Lowering;
use crate::driver::{Arguments, THREADS};
use crate::kernels::{Family, Operation, WARPS};

impl Lowering<'_> {
    pub(super) fn convolve(&mut self, op: &Convolve) -> Result<()> {
        let quads = self.plan[op.buffer].width / 4;
        let lacking = TAPS - self.plan[op.taps].columns / (4 * quads);
        let function = if op.silu {
            Operation::Silu
        } else {
            Operation::Unchanged
        };
        let arguments = (self.with_cells(op.state))
            .pointer(self.weight(op.taps))
            .pointer(self.weight(op.bias))
            .pointer(self.buffer(op.buffer))
            .integers(&[quads, lacking, function as usize]);
        let grid = [quads.div_ceil(THREADS), 1, 1];
        self.launch((Family::Recurrent, c"convolve"), grid, arguments)
    }

    pub(super) fn delta_rule(&mut self, op: &DeltaRule) -> Result<()> {
        let (heads, quads) = (op.heads, op.heads.value_size / 4);
        let arguments = (self.with_cells(op.state))
            .pointer(self.buffer(op.input))
            .pointer(self.buffer(op.decays))
            .pointer(self.buffer(op.strengths))
            .pointer(self.weight(op.rates))
            .pointer(self.weight(op.shifts))
            .pointer(self.buffer(op.output))
            .integers(&[heads.keys, heads.values, heads.key_size, quads])
            .integers(&[heads.alternate.into()])
            .float(DeltaHeads::EPSILON);
        let grid = [quads.div_ceil(WARPS), heads.values, 1];
        self.launch((Family::Recurrent, c"delta_rule"), grid, arguments)
    }

    pub(super) fn scan(&mut self, op: &Scan) -> Result<()> {
        let (heads, quads) = (op.heads, op.heads.value_size / 4);
        let arguments = (self.with_cells(op.state))
            .pointer(self.buffer(op.input))
            .pointer(self.buffer(op.steps))
            .pointer(self.weight(op.rates))
            .pointer(self.weight(op.shifts))
            .pointer(self.weight(op.skips))
            .pointer(self.buffer(op.output))
            .integers(&[heads.keys, heads.values, heads.key_size, quads])
            .float(op.limits[0])
            .float(op.limits[1]);
        let grid = [quads.div_ceil(WARPS), heads.values, 1];
        self.launch((Family::Recurrent, c"scan"), grid, arguments)
    }

    /// Arguments that start with `Cells`.
    fn with_cells(&self, state: StateId) -> Arguments {
        (self.with_records())
            .pointer(&self.storage.states[state.0])
            .long(self.plan[state] as u64 / 4)
            .integers(&[self.rows])
    }
}
