//! The ops that only pass along rows.

use tokenrail_error::Result;
use tokenrail_plan::{BufferId, Function, Gating, Norm, RopeId, Slice, WeightId};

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

    pub(super) fn normalise(
        &mut self,
        input: BufferId,
        norm: Norm,
        [shift, scale]: [Option<WeightId>; 2],
        adds: bool,
        output: &Span,
    ) -> Result<()> {
        let stretch = self.plan[norm.weight].columns;
        let stretches = self.plan[input].width / stretch;
        let arguments = Arguments::default().pointer(self.buffer(input));
        let arguments = (self.with_norm(arguments, Some(norm)))
            .pointer(self.weight(shift))
            .pointer(self.weight(scale))
            .pointer(output)
            .integers(&[stretches, stretch / 4, adds.into()]);
        let grid = [stretches, self.rows, 1];
        self.launch((Family::Rowwise, c"normalise"), grid, arguments)
    }

    pub(super) fn map(&mut self, function: Function, buffer: BufferId) -> Result<()> {
        let ((operation, limit), width) = (Operation::of(function), self.plan[buffer].width);
        let arguments = Arguments::default()
            .pointer(self.buffer(buffer))
            .integers(&[width, operation as usize])
            .float(limit);
        self.launch((Family::Rowwise, c"map"), self.threads(width), arguments)
    }

    pub(super) fn gate(&mut self, gates: BufferId, gating: Gating, buffer: BufferId) -> Result<()> {
        let (operation, width) = (Operation::from(gating), self.plan[buffer].width);
        let arguments = Arguments::default()
            .pointer(self.buffer(gates))
            .pointer(self.buffer(buffer))
            .integers(&[width, self.plan[gates].width, operation as usize]);
        self.launch((Family::Rowwise, c"gate"), self.threads(width), arguments)
    }

    pub(super) fn splice(
        &mut self,
        groups: usize,
        slices: &[Slice],
        output: BufferId,
    ) -> Result<()> {
        let mut arguments = Arguments::default();
        for slice in [slices.first(), slices.get(1)] {
            let sizes = |slice: &Slice| {
                [
                    self.plan[slice.buffer].width / groups,
                    slice.start,
                    slice.len,
                ]
            };
            arguments = arguments
                .pointer(slice.map(|slice| self.buffer(slice.buffer)))
                .integers(&slice.map_or([0; 3], sizes));
        }
        let arguments = arguments.pointer(self.buffer(output)).integers(&[groups]);
        let grid = self.threads(self.plan[output].width);
        self.launch((Family::Rowwise, c"splice"), grid, arguments)
    }

    pub(super) fn turn_heads(&mut self, size: usize, rope: RopeId, buffer: BufferId) -> Result<()> {
        let (heads, pairs) = (
            self.plan[buffer].width / size,
            self.plan[rope].frequencies.len(),
        );
        if pairs == 0 {
            return Ok(());
        }
        let arguments = self.with_records().pointer(self.buffer(buffer));
        let arguments = self.with_rope(arguments.integers(&[heads, size]), rope);
        let kernel = (Family::Rowwise, c"turn_heads");
        self.launch(kernel, self.threads(heads * pairs), arguments)
    }

    pub(super) fn select(&mut self, input: BufferId, output: BufferId) -> Result<()> {
        let width = self.plan[input].width;
        let arguments = (self.with_records())
            .pointer(self.buffer(input))
            .pointer(self.buffer(output))
            .integers(&[width]);
        let kernel = (Family::Rowwise, c"select_rows");
        self.launch(kernel, self.threads(width), arguments)
    }
}
