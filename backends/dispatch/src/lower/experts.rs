//! Routing, and the products that it chooses. Nothing is read back: every pick gets its workgroups,
//! and they find their expert on the device.

use tokenrail_error::Result;
use tokenrail_plan::{AddExpertBiases, Blend, Experts, Op, Plan, Route, Weighing, WeightId};
use tokenrail_shaders::{BAND_ROWS, Ending, Kernel, Linear, Matvec, TILE_PICKS, Tiling, binding};

use super::Lowering;
use super::rowwise::lanes;
use crate::memory::Binding;
use crate::schedule::{Grid, Work};

/// The room that the tiles of any op need.
pub(super) fn tile_bytes(plan: &Plan) -> u64 {
    let counts = plan.ops().map(|op| match op {
        Op::Experts(op) => plan[op.output].rows as u64 * op.picks(plan) as u64,
        _ => 0,
    });
    counts.max().unwrap_or(0) * 4 * u64::from(TILE_PICKS)
}

impl Lowering<'_> {
    pub(super) fn route(&mut self, op: &Route) -> Result<()> {
        let is_sigmoid = op.weighing != Weighing::Softmax;
        let epsilon = if is_sigmoid { Weighing::EPSILON } else { 0.0 };
        let shape = [
            self.plan[op.scores].width as u32,
            op.routing.picks as u32,
            op.routing.among_picks.into(),
            self.weights.start_of(op.routing.scales),
            op.routing.sharpness.to_bits(),
            op.routing.scale.to_bits(),
            is_sigmoid.into(),
            epsilon.to_bits(),
            self.weights.start_of(op.weighing.biases()),
        ];
        let bindings = [
            self.activations(binding::INPUT, op.scores),
            self.vectors(),
            self.activations(binding::OUTPUT, op.output),
        ];
        self.push(Kernel::Route, &shape, &bindings, lanes(1))
    }

    pub(super) fn experts(&mut self, op: &Experts) -> Result<()> {
        let (plan, weights, tiles) = (self.plan, self.weights, self.storage.tiles);
        let (matrix, picks, norm) = (&plan[op.bank[0]], op.picks(plan), op.input.norm);
        // `Shape` in `experts/picks.wgsl`.
        let shape = |first: usize, count: usize| {
            let sharing = picks * matrix.columns / plan[op.input.buffer].width;
            let routed = op.routes.is_some().into();
            let sizes = [
                picks,
                routed,
                sharing,
                first,
                count,
                matrix.rows,
                matrix.columns / 4,
            ];
            let gains = weights.start_of(norm.map(|norm| norm.weight));
            let epsilon = norm.map_or(0.0, |norm| norm.epsilon).to_bits();
            [&sizes.map(|size| size as u32)[..], &[gains, epsilon]].concat()
        };
        // A kernel has the binding even when it does not read it.
        let routes = self.activations(binding::SECOND_INPUT, op.routes.unwrap_or(op.input.buffer));
        let ending =
            (op.ups.as_ref()).map_or(Ending::Store, |&(function, _)| Ending::Gate(function));
        let buffer = |id: &WeightId| weights.each[id.0].shards[0].buffer;

        for (serves, tokens) in [(1..=1, 1), (2..=u32::MAX, TILE_PICKS)] {
            if *serves.start() as usize > self.max_rows() {
                break;
            }
            if tokens > 1 {
                let grid = Grid {
                    serves: serves.clone(),
                    ..lanes(picks as u32)
                };
                let bindings = [routes, Binding::whole(binding::OUTPUT, tiles)];
                self.push(Kernel::Group, &shape(0, 0), &bindings, grid)?;
            }
            let formats: Vec<_> = op.banks().map(|bank| plan[bank[0]].format).collect();
            let variant = Matvec {
                prepared: false,
                ..self.tuning.variants.matvec
            };
            let kernel = Kernel::Experts(Linear {
                tiling: Tiling::matvec(tokens, &formats, matrix.columns as u32, variant),
                formats,
                normed: norm.is_some(),
                ending,
            });
            let mut first = 0;
            for shard in op.bank.chunk_by(|a, b| buffer(a) == buffer(b)) {
                let mut bindings = vec![
                    self.activations(binding::INPUT, op.input.buffer),
                    routes,
                    Binding::whole(binding::SECOND_INPUT + 1, tiles),
                    self.activations(binding::OUTPUT, op.output),
                ];
                bindings.extend(norm.map(|_| self.vectors()));
                let banks = (binding::STORED..).zip(op.banks());
                bindings.extend(
                    banks.map(|(number, bank)| Binding::whole(number, buffer(&bank[first]))),
                );
                let products = (picks * matrix.rows) as u64 * u64::from(ending.sides());
                let share =
                    (products * matrix.columns as u64 * shard.len() as u64) / op.bank.len() as u64;
                let groups = picks * matrix.rows.div_ceil(BAND_ROWS);
                let grid = Grid {
                    serves: serves.clone(),
                    ..Grid::per_row(groups.try_into().unwrap_or(u32::MAX), Work::PerRow(share))
                };
                self.push(kernel.clone(), &shape(first, shard.len()), &bindings, grid)?;
                first += shard.len();
            }
        }
        Ok(())
    }

    pub(super) fn add_expert_biases(&mut self, op: &AddExpertBiases) -> Result<()> {
        let (all, picks) = (
            self.plan[op.output].width as u32,
            self.plan[op.routes].width as u32 / 2,
        );
        let shape = [all / picks, picks, self.weights.start_of(Some(op.biases))];
        let bindings = [
            self.vectors(),
            self.activations(binding::SECOND_INPUT, op.routes),
            self.activations(binding::OUTPUT, op.output),
        ];
        self.push(Kernel::AddBiases, &shape, &bindings, lanes(all))
    }

    pub(super) fn blend(&mut self, op: &Blend) -> Result<()> {
        let width = self.plan[op.output].width as u32;
        let shape = [width, self.plan[op.routes].width as u32 / 2, op.adds.into()];
        let bindings = [
            self.activations(binding::INPUT, op.input),
            self.activations(binding::SECOND_INPUT, op.routes),
            self.activations(binding::OUTPUT, op.output),
        ];
        self.push(Kernel::Blend, &shape, &bindings, lanes(width))
    }
}
