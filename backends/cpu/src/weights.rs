//! The weights, repacked into panels as they arrive.

use std::ops::Range;

use tokenrail_cpu_kernels::{Layout, PANEL, decode_row, pack_row};
use tokenrail_error::Result;
use tokenrail_plan::{Affine, Norm, Plan, Weight, WeightId};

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
    /// The plain values of each weight that is used as gains or a bias.
    vectors: Vec<Option<Aligned<f32>>>,
}

/// A norm's gains and its epsilon.
pub(crate) type Gains<'a> = (&'a [f32], f32);

/// A weight as panels.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) bytes: &'a [u8],
    /// A value for each row, or none at all.
    pub(crate) bias: &'a [f32],
}

impl Matrix<'_> {
    pub(crate) fn panels(&self) -> usize {
        self.layout.panels()
    }

    pub(crate) fn is_quantised(&self) -> bool {
        self.layout.format().is_quantised()
    }

    /// What the products of a panel are added to.
    pub(crate) fn biases(&self, panel: usize) -> [f32; PANEL] {
        let (mut biases, own) = ([0.0; PANEL], self.bias.chunks(PANEL).nth(panel));
        if let Some(own) = own {
            biases[..own.len()].copy_from_slice(own);
        }
        biases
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
            vectors: plan.weights.iter().map(|_| None).collect(),
        };
        let mut filled = 0usize;
        for op in plan.ops() {
            for id in op.vectors() {
                weights.vectors[id.0] = Some(Aligned::new(plan[id].columns, WHAT)?);
            }
            for id in op.matrices() {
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
        if let Some(vector) = &mut self.vectors[id.0] {
            format.decode(bytes, vector);
        }
        if let Some((slab, place)) = self.places[id.0].clone() {
            let matrix = &mut self.slabs[slab][place];
            for (row, bytes) in (first_row..).zip(bytes.chunks_exact(row_bytes)) {
                pack_row(&self.layouts[id.0], matrix, row, bytes);
            }
        }
    }

    pub(crate) fn matrix(&self, plan: &Plan, affine: Affine) -> Matrix<'_> {
        let id = affine.weight;
        let place = self.places[id.0].clone();
        Matrix {
            layout: &self.layouts[id.0],
            rows: plan[id].rows,
            columns: plan[id].columns,
            bytes: place.map_or(&[], |(slab, place)| &self.slabs[slab][place]),
            bias: affine.bias.map_or(&[], |bias| self.vector(bias)),
        }
    }

    pub(crate) fn vector(&self, id: WeightId) -> &[f32] {
        self.vectors[id.0].as_deref().unwrap_or_default()
    }

    pub(crate) fn gains(&self, norm: Norm) -> Gains<'_> {
        (self.vector(norm.weight), norm.epsilon)
    }
}

fn layout(weight: &Weight) -> Result<Layout> {
    Layout::new(weight.format, weight.rows, weight.columns).ok_or_else(|| out_of_memory(WHAT))
}
