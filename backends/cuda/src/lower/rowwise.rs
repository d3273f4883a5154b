//! The ops that only pass along rows.

use tokenrail_error::Result;
use tokenrail_plan::{
    BufferId, ClampedGate, Gate, KeepAdapter, Map, Normalise, Rotate, Select, Slice, Splice,
    WeightId,
};

use super::Lowering;
use crate::driver::{Arguments, Span};
use crate::kernels::{Family, Operation};
use crate::weights::row_bytes;

impl Lowering<'_> {
    pub(super) fn gather(
        &mut self,
        id: WeightId,
        scale: f32,
        by_position: bool,
        output: BufferId,
    ) -> Result<()> {
        let table = &self.plan[id];
        let quads = table.columns / 4;
        let arguments = (self.with_records())
            .pointer(self.weight(id))
            .pointer(self.buffer(output))
            .integers(&[row_bytes(table), quads, table.rows - 1, by_position.into()])
            .float(scale);
        let kernel = (Family::Matrix(table.format), c"gather");
        self.launch(kernel, self.threads(quads), arguments)
    }

    /// The result goes to `output`, in place of the op's own.
    pub(super) fn normalise(&mut self, op: &Normalise, output: &Span) -> Result<()> {
        let stretches = self.plan[op.input].width / op.stretch;
        let gains_stride = op.stretch % self.plan[op.norm.weight].columns / 4;
        let arguments = Arguments::default().pointer(self.buffer(op.input));
        let arguments = (self.with_norm(arguments, Some(op.norm)))
            .pointer(self.weight(op.shift))
            .pointer(self.weight(op.scale))
            .pointer(output)
            .integers(&[stretches, op.stretch / 4, op.adds.into(), gains_stride]);
        let grid = [stretches, self.rows, 1];
        self.launch((Family::Rowwise, c"normalise"), grid, arguments)
    }

    pub(super) fn map(&mut self, op: &Map) -> Result<()> {
        let ((operation, limit), width) = (Operation::of(op.function), self.plan[op.buffer].width);
        let [least, most] = op.function.bounds();
        let arguments = Arguments::default()
            .pointer(self.buffer(op.buffer))
            .pointer(self.weight(least))
            .pointer(self.weight(most))
            .integers(&[width, operation as usize])
            .float(limit);
        self.launch((Family::Rowwise, c"map"), self.threads(width), arguments)
    }

    pub(super) fn gate(&mut self, op: &Gate) -> Result<()> {
        let (operation, width) = (Operation::from(op.gating), self.plan[op.buffer].width);
        let arguments = Arguments::default()
            .pointer(self.buffer(op.gates))
            .pointer(self.buffer(op.buffer))
            .integers(&[width, self.plan[op.gates].width, operation as usize]);
        self.launch((Family::Rowwise, c"gate"), self.threads(width), arguments)
    }

    pub(super) fn clamped_gate(&mut self, op: &ClampedGate) -> Result<()> {
        let width = self.plan[op.buffer].width;
        let arguments = Arguments::default()
            .pointer(self.buffer(op.gates))
            .pointer(self.buffer(op.buffer))
            .integers(&[width])
            .float(op.gating.slope)
            .float(op.gating.limit);
        self.launch(
            (Family::Rowwise, c"clamped_gate"),
            self.threads(width),
            arguments,
        )
    }

    pub(super) fn keep_adapter(&mut self, op: &KeepAdapter) -> Result<()> {
        let width = self.plan[op.buffer].width;
        let arguments = (self.with_records())
            .pointer(self.weight(op.owners))
            .pointer(self.buffer(op.buffer))
            .integers(&[width]);
        self.launch(
            (Family::Rowwise, c"keep_adapter"),
            self.threads(width),
            arguments,
        )
    }

    pub(super) fn splice(&mut self, op: &Splice) -> Result<()> {
        let mut arguments = Arguments::default();
        for slice in [op.slices.first(), op.slices.get(1)] {
            let stride = |slice: &Slice| self.plan[slice.buffer].width / op.groups;
            let sizes = |slice: &Slice| [stride(slice), slice.start, slice.len];
            arguments = arguments
                .pointer(slice.map(|slice| self.buffer(slice.buffer)))
                .integers(&slice.map_or([0; 3], sizes));
        }
        let arguments = arguments
            .pointer(self.buffer(op.output))
            .integers(&[op.groups]);
        let grid = self.threads(self.plan[op.output].width);
        self.launch((Family::Rowwise, c"splice"), grid, arguments)
    }

    pub(super) fn turn_heads(&mut self, op: &Rotate) -> Result<()> {
        let heads = self.plan[op.buffer].width / op.head_size;
        let pairs = self.plan[op.rope].frequencies.len();
        if pairs == 0 {
            return Ok(());
        }
        let arguments = self.with_records().pointer(self.buffer(op.buffer));
        let arguments = self.with_rope(arguments.integers(&[heads, op.head_size]), op.rope);
        let kernel = (Family::Rowwise, c"turn_heads");
        self.launch(kernel, self.threads(heads * pairs), arguments)
    }

    pub(super) fn select(&mut self, op: &Select) -> Result<()> {
        let [width, stride] = [op.output, op.input].map(|id| self.plan[id].width);
        let arguments = (self.with_records())
            .pointer(self.buffer(op.input))
            .pointer(self.buffer(op.output))
            .integers(&[width, stride, op.averaged]);
        let kernel = (Family::Rowwise, c"select_rows");
        self.launch(kernel, self.threads(width), arguments)
    }
}
