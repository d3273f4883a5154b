//! The ops that only pass along rows of activations.

use tokenrail_error::Result;
use tokenrail_plan::{
    BufferId, ClampedGate, Function, Gate, KeepAdapter, Map, Normalise, Pairing, Rotate, Select,
    Slice, Splice, WeightId,
};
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

    pub(super) fn normalise(&mut self, op: &Normalise) -> Result<()> {
        let (stretch, gains) = (op.stretch, self.plan[op.norm.weight].columns);
        let stretches = (self.plan[op.input].width / stretch) as u32;
        let shape = [
            stretch as u32 / 4,
            op.norm.epsilon.to_bits(),
            self.weights.start_of(Some(op.norm.weight)),
            self.weights.start_of(op.shift),
            op.adds.into(),
            self.weights.start_of(op.scale),
            stretches,
            (stretch % gains / 4) as u32,
        ];
        let bindings = [
            self.activations(binding::INPUT, op.input),
            self.vectors(),
            self.activations(binding::OUTPUT, op.output),
        ];
        let grid = Grid::per_row(stretches, Work::PerRow(0));
        self.push(Kernel::Normalise, &shape, &bindings, grid)
    }

    pub(super) fn gate(&mut self, op: &Gate) -> Result<()> {
        let shape = [op.buffer, op.gates].map(|id| self.plan[id].width as u32);
        let bindings = [
            self.activations(binding::INPUT, op.gates),
            self.activations(binding::OUTPUT, op.buffer),
        ];
        self.push(Kernel::Gate(op.gating), &shape, &bindings, lanes(shape[0]))
    }

    pub(super) fn clamped_gate(&mut self, op: &ClampedGate) -> Result<()> {
        let width = self.plan[op.buffer].width as u32;
        let shape = [width, op.gating.slope.to_bits(), op.gating.limit.to_bits()];
        let bindings = [
            self.activations(binding::INPUT, op.gates),
            self.activations(binding::OUTPUT, op.buffer),
        ];
        self.push(Kernel::ClampedGate, &shape, &bindings, lanes(width))
    }

    pub(super) fn keep_adapter(&mut self, op: &KeepAdapter) -> Result<()> {
        let width = self.plan[op.buffer].width as u32;
        let shape = [width, self.weights.start_of(Some(op.owners))];
        let bindings = [
            self.step.records(),
            self.vectors(),
            self.activations(binding::OUTPUT, op.buffer),
        ];
        self.push(Kernel::KeepAdapter, &shape, &bindings, lanes(width))
    }

    pub(super) fn splice(&mut self, op: &Splice) -> Result<()> {
        let mut to = 0;
        for &Slice { buffer, start, len } in &op.slices {
            let [input_stride, stride] =
                [buffer, op.output].map(|id| self.plan[id].width / op.groups);
            let shape = [op.groups, len, start, to, input_stride, stride].map(|size| size as u32);
            let bindings = [
                self.activations(binding::INPUT, buffer),
                self.activations(binding::OUTPUT, op.output),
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

    pub(super) fn turn(&mut self, op: &Rotate) -> Result<()> {
        let heads = (self.plan[op.buffer].width / op.head_size) as u32;
        let turns = self.plan[op.rope].frequencies.len() as u32;
        let [stride, gap] = match self.plan[op.rope].pairing {
            _ if turns == 0 => return Ok(()),
            Pairing::Adjacent => [2, 1],
            Pairing::Halves => [1, turns],
        };
        let shape = [
            heads,
            op.head_size as u32,
            first_turn(self.plan, op.rope),
            turns,
            stride,
            gap,
        ];
        let bindings = [
            self.step.records(),
            self.activations(binding::OUTPUT, op.buffer),
        ];
        self.push(Kernel::Turn, &shape, &bindings, lanes(heads * turns))
    }

    pub(super) fn map(&mut self, op: &Map) -> Result<()> {
        let (kind, limit) = match op.function {
            Function::Gelu => (0, 0.0),
            Function::Cap(limit) => (1, limit),
            Function::GeluTanh => (2, 0.0),
            Function::Clamp(_) => (3, 0.0),
            Function::Relu => (4, 0.0),
        };
        let width = self.plan[op.buffer].width as u32;
        let [least, most] = op.function.bounds().map(|id| self.weights.start_of(id));
        let bindings = [self.vectors(), self.activations(binding::OUTPUT, op.buffer)];
        let shape = [width, kind, limit.to_bits(), least, most];
        self.push(Kernel::Map, &shape, &bindings, lanes(width))
    }

    pub(super) fn select(&mut self, op: &Select) -> Result<()> {
        let [width, stride] = [op.output, op.input].map(|id| self.plan[id].width as u32);
        let shape = [width, stride, op.averaged as u32];
        let bindings = [
            self.step.records(),
            self.activations(binding::INPUT, op.input),
            self.activations(binding::OUTPUT, op.output),
        ];
        self.push(Kernel::Select, &shape, &bindings, lanes(width))
    }
}
