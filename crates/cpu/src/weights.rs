//! The weights, repacked into panels as they arrive.

use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_kernels::{Layout, decode_row, pack_row};
use tokenrail_plan::{Input, Op, Plan, Weight, WeightId};

use crate::memory::{Aligned, out_of_memory};

/// Matrices share allocations of about this size: large enough for huge pages, and small enough to
/// find room in a 32-bit address space.
const SLAB_BYTES: usize = 128 << 20;
const WHAT: &str = "the weights";

pub(crate) struct Weights {
    slabs: Vec<Aligned<u8>>,
    layouts: Vec<Layout>,
    /// The slab and the bytes of each weight that is used as a matrix.
    places: Vec<Option<(usize, Range<usize>)>>,
    /// The plain values of each weight that is used as a norm.
    gains: Vec<Option<Aligned<f32>>>,
}

/// A weight as panels.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) rows: usize,
    pub(crate) bytes: &'a [u8],
}

impl Matrix<'_> {
    pub(crate) fn panels(&self) -> usize {
        self.layout.panels()
    }

    pub(crate) fn is_quantised(&self) -> bool {
        self.layout.format().is_quantised()
    }

    pub(crate) fn decode_row(&self, row: usize, values: &mut [f32]) {
        decode_row(self.layout, self.bytes, row, values);
    }
}

impl Weights {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let mut weights = Self {
            slabs: Vec::new(),
            layouts: plan.weights.iter().map(layout).collect::<Result<_>>()?,
            places: vec![None; plan.weights.len()],
            gains: plan.weights.iter().map(|_| None).collect(),
        };
        let mut filled = 0usize;
        for op in plan.body.iter().chain(&plan.head) {
            let (input, matrices) = operands(op);
            if let Some(norm) = input.and_then(|input| input.norm) {
                weights.gains[norm.weight.0] = Some(Aligned::new(plan[norm.weight].columns, WHAT)?);
            }
            for id in matrices {
                if weights.places[id.0].is_some() {
                    continue;
                }
                let bytes = weights.layouts[id.0].bytes();
                if filled > 0 && filled.saturating_add(bytes) > SLAB_BYTES {
                    weights.add_slab(std::mem::take(&mut filled))?;
                }
                weights.places[id.0] = Some((weights.slabs.len(), filled..filled + bytes));
                filled += bytes;
            }
        }
        weights.add_slab(filled)?;
        Ok(weights)
    }

    fn add_slab(&mut self, bytes: usize) -> Result<()> {
        let mut slab = Aligned::new(bytes, WHAT)?;
        slab.prefer_huge_pages();
        self.slabs.push(slab);
        Ok(())
    }

    /// Takes rows that [`Plan::check_rows`] has passed.
    pub(crate) fn write(&mut self, plan: &Plan, id: WeightId, first_row: usize, bytes: &[u8]) {
        let (format, row_bytes) = (plan[id].format, plan[id].row_bytes());
        if let Some(gains) = &mut self.gains[id.0] {
            format.decode(bytes, gains);
        }
        if let Some((slab, place)) = self.places[id.0].clone() {
            let matrix = &mut self.slabs[slab][place];
            for (row, bytes) in (first_row..).zip(bytes.chunks_exact(row_bytes)) {
                pack_row(&self.layouts[id.0], matrix, row, bytes);
            }
        }
    }

    pub(crate) fn matrix(&self, plan: &Plan, id: WeightId) -> Matrix<'_> {
        let place = self.places[id.0].clone();
        Matrix {
            layout: &self.layouts[id.0],
            rows: plan[id].rows,
            bytes: place.map_or(&[], |(slab, place)| &self.slabs[slab][place]),
        }
    }

    pub(crate) fn gains(&self, id: WeightId) -> &[f32] {
        self.gains[id.0].as_deref().unwrap_or_default()
    }
}

fn layout(weight: &Weight) -> Result<Layout> {
    Layout::new(weight.format, weight.rows, weight.columns).ok_or_else(|| out_of_memory(WHAT))
}

/// What an op multiplies, if anything, and the matrices that it reads.
pub(crate) fn operands(op: &Op) -> (Option<Input>, Vec<WeightId>) {
    match *op {
        Op::Embed { table, .. } => (None, vec![table]),
        Op::Linear {
            input,
            ref projections,
        } => (Some(input), projections.iter().map(|p| p.weight).collect()),
        Op::LinearAdd { input, weight, .. } => (Some(input.into()), vec![weight]),
        Op::GatedLinear {
            input, gate, up, ..
        } => (Some(input), vec![gate, up]),
        Op::RotateAndCache { .. } | Op::Attention { .. } | Op::Select { .. } => (None, Vec::new()),
    }
}
