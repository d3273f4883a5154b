//! The ops that only pass along rows of activations.

use tokenrail_error::Result;
use tokenrail_plan::{BufferId, Function, Gating, Norm, Pairing, RopeId, Slice, WeightId};
use tokenrail_shaders::{COPY_LANES, Kernel, binding};

use super::Lowering;
use crate::memory::Binding;
use crate::schedule::{Grid, Work};
use crate::step::first_turn;

/// A lane for each of so many items of every row.
pub(super) fn lanes(items: u32) -> Grid {
    Grid::per_row(items.div_ceil(COPY_LANES), Work::PerRow(0))
}

impl Lowering<'_> {
    pub(super) fn gather(
        &mut self,
        table: WeightId,
        positions: bool,
        scale: f32,
        output: BufferId,
    ) -> Result<()> {
        let (weight, weights) = (&self.plan[table], self.weights);
        let (format, quads) = (weight.format, (weight.columns / 4) as u32);
        for shard in &weights.each[table.0].shards {
            let [first, rows] = [shard.rows.start, shard.rows.len()].map(|n| n as u32);
            let shape = [first, rows, quads, weight.rows as u32 - 1, scale.to_bits()];
            let bindings = [
                self.step.records(),
                Binding::whole(binding::STORED, shard.buffer),
                self.activations(binding::OUTPUT, output),
            ];
            let kernel = Kernel::Gather { format, positions };
            self.push(kernel, &shape, &bindings, lanes(quads))?;
        }
        Ok(())
    }

    pub(super) fn normalise(
        &mut self,
        input: BufferId,
        (norm, shift): (Norm, Option<WeightId>),
        (adds, scale): (bool, Option<WeightId>),
        output: BufferId,
    ) -> Result<()> {
        let stretch = self.plan[norm.weight].columns;
        let stretches = (self.plan[input].width / stretch) as u32;
        let shape = [
            stretch as u32 / 4,
            norm.epsilon.to_bits(),
            self.weights.start_of(Some(norm.weight)),
            self.weights.start_of(shift),
            adds.into(),
            self.weights.start_of(scale),
            stretches,
        ];
        let bindings = [
            self.activations(binding::INPUT, input),
            self.vectors(),
            self.activations(binding::OUTPUT, output),
        ];
        let grid = Grid::per_row(stretches, Work::PerRow(0));
        self.push(Kernel::Normalise, &shape, &bindings, grid)
    }

    pub(super) fn gate(&mut self, gates: BufferId, gating: Gating, buffer: BufferId) -> Result<()> {
        let shape = [buffer, gates].map(|id| self.plan[id].width as u32);
        let bindings = [
            self.activations(binding::INPUT, gates),
            self.activations(binding::OUTPUT, buffer),
        ];
        self.push(Kernel::Gate(gating), &shape, &bindings, lanes(shape[0]))
    }

    pub(super) fn splice(
        &mut self,
        groups: usize,
        slices: &[Slice],
        output: BufferId,
    ) -> Result<()> {
        let mut to = 0;
        for &Slice { buffer, start, len } in slices {
            let [input_stride, stride] = [buffer, output].map(|id| self.plan[id].width / groups);
            let shape = [groups, len, start, to, input_stride, stride].map(|size| size as u32);
            let bindings = [
                self.activations(binding::INPUT, buffer),
                self.activations(binding::OUTPUT, output),
            ];
            self.push(
                Kernel::Splice,
                &shape,
                &bindings,
                lanes(shape[0] * shape[1]),
            )?;
            to += len;
        }
        Ok(())
    }

    pub(super) fn turn(&mut self, buffer: BufferId, head_size: usize, rope: RopeId) -> Result<()> {
        let heads = (self.plan[buffer].width / head_size) as u32;
        let turns = self.plan[rope].frequencies.len() as u32;
        let [stride, gap] = match self.plan[rope].pairing {
            _ if turns == 0 => return Ok(()),
            Pairing::Adjacent => [2, 1],
            Pairing::Halves => [1, turns],
        };
        let shape = [
            heads,
            head_size as u32,
            first_turn(self.plan, rope),
            turns,
            stride,
            gap,
        ];
        let bindings = [
            self.step.records(),
            self.activations(binding::OUTPUT, buffer),
        ];
        self.push(Kernel::Turn, &shape, &bindings, lanes(heads * turns))
    }

    pub(super) fn map(&mut self, function: Function, buffer: BufferId) -> Result<()> {
        let (caps, limit) = match function {
            Function::Cap(limit) => (true, limit),
            Function::Gelu => (false, 0.0),
        };
        let width = self.plan[buffer].width as u32;
        let bindings = [self.activations(binding::OUTPUT, buffer)];
        let shape = [width, limit.to_bits()];
        self.push(Kernel::Map { caps }, &shape, &bindings, lanes(width))
    }

    pub(super) fn select(&mut self, input: BufferId, output: BufferId) -> Result<()> {
        let width = self.plan[input].width as u32;
        let bindings = [
            self.step.records(),
            self.activations(binding::INPUT, input),
            self.activations(binding::OUTPUT, output),
        ];
        self.push(Kernel::Select, &[width], &bindings, lanes(width))
    }
}
