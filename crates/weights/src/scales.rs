//! Pairs the tensors of FP8 and MXFP4 safetensors with the others that hold their scales.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::{Code, Result};

use crate::files::{Files, resize};
use crate::packing::Packing;
use crate::tensor::{Tensor, place};

/// How the names of the two halves of an MXFP4 tensor end.
pub(crate) const FP4_CODES: &str = "_blocks";
pub(crate) const FP4_SCALES: &str = "_scales";

/// A tensor with a scale for each block of each of another's matrices.
#[derive(Debug, PartialEq, Eq)]
pub struct Scales {
    tensor: Tensor,
    /// The rows and columns of one of those matrices.
    matrix: [usize; 2],
    /// The same of a block. Those at the edges may be smaller.
    block: [usize; 2],
}

/// Gives each FP8 or MXFP4 tensor its scales, which then leave the list. `block` is the size of an
/// FP8 block, if the configuration states one.
///
/// The scales of activations leave too. They serve only to round inputs to FP8, which no back end
/// does.
pub fn join_scales(tensors: Vec<Tensor>, block: Option<[usize; 2]>) -> Result<Vec<Tensor>> {
    let mut index_of = BTreeMap::new();
    for (index, tensor) in tensors.iter().enumerate() {
        index_of.insert(tensor.name.as_str(), index);
    }
    let (mut joined, mut is_taken) = (Vec::new(), vec![false; tensors.len()]);
    for tensor in &tensors {
        let mut take = |name: &str| {
            let index = index_of.get(name).inspect(|&&index| is_taken[index] = true);
            index.map(|&index| &tensors[index]).ok_or_else(|| {
                let message = format!("it has no `{name}`, and other scales are not supported");
                Code::ModelUnsupported
                    .error(message)
                    .at(place(&tensor.name))
            })
        };
        let mut own = tensor.clone();
        match (&mut own.packing, tensor.name.strip_suffix(FP4_CODES)) {
            (Some(Packing::Fp8(scales)), _) => {
                let found = take(&format!("{}_scale_inv", tensor.name))?;
                *scales = Some(Arc::new(Scales::of_fp8(tensor, found, block)?));
                _ = take(&match tensor.name.strip_suffix(".weight") {
                    Some(module) => format!("{module}.activation_scale"),
                    None => format!("{}_activation_scale", tensor.name),
                });
            }
            (Some(Packing::Fp4(scales)), Some(name)) => {
                let found = take(&format!("{name}{FP4_SCALES}"))?;
                *scales = Some(Arc::new(Scales::of_fp4(tensor, found)?));
                name.clone_into(&mut own.name);
            }
            _ => {}
        }
        joined.push(own);
    }
    let mut is_taken = is_taken.into_iter();
    joined.retain(|_| is_taken.next() == Some(false));
    Ok(joined)
}

impl Scales {
    /// Without blocks of the stated size, the scales' shape says how many there are: one for a
    /// matrix, for each half of it, or for each row.
    fn of_fp8(weight: &Tensor, scales: &Tensor, stated: Option<[usize; 2]>) -> Result<Self> {
        let (matrix, outer) = ([weight.matrix_rows(), weight.columns()], stack(weight));
        let counts = match &scales.shape[..] {
            shape if shape == outer || outer.is_empty() && shape == [1] => Some([1, 1]),
            &[ref own @ .., down, across] if own == outer => Some([down, across]),
            _ => None,
        };
        let is_float = scales.packing.is_none() && !scales.format.is_quantised();
        let block = counts.filter(|_| is_float).and_then(|counts| {
            let fits = |block: &[usize; 2]| {
                (0..2).all(|i| block[i] > 0 && matrix[i].div_ceil(block[i]) == counts[i])
            };
            let even = [0, 1].map(|i| match matrix[i].checked_rem(counts[i]) {
                Some(0) => matrix[i] / counts[i],
                _ => 0,
            });
            stated.into_iter().chain([even]).find(fits)
        });
        Self::new(weight, scales, block)
    }

    fn of_fp4(weight: &Tensor, scales: &Tensor) -> Result<Self> {
        let len = weight.format.block_len();
        let due = [
            stack(weight),
            &[weight.matrix_rows(), weight.columns() / len],
        ]
        .concat();
        let fits = scales.packing == Some(Packing::Powers) && scales.shape == due;
        Self::new(weight, scales, fits.then_some([1, len]))
    }

    fn new(weight: &Tensor, scales: &Tensor, block: Option<[usize; 2]>) -> Result<Self> {
        let block = block.ok_or_else(|| {
            let (own, shape) = (&scales.shape, &weight.shape);
            let message = format!("{own:?} of this type can't be the scales of {shape:?}");
            Code::ModelInvalid.error(message).at(place(&scales.name))
        })?;
        Ok(Self {
            tensor: scales.clone(),
            matrix: [weight.matrix_rows(), weight.columns()],
            block,
        })
    }

    /// The row of scales for one of the weight's rows.
    fn row_for(&self, row: usize) -> usize {
        let ([height, _], [block, _]) = (self.matrix, self.block);
        row / height * height.div_ceil(block) + row % height / block
    }

    fn row_bytes(&self) -> usize {
        let size = match self.tensor.packing {
            Some(_) => 1,
            None => self.tensor.format.block_bytes(),
        };
        self.matrix[1].div_ceil(self.block[1]) * size
    }

    /// The bytes of the scales for some of a weight's rows, and the first row of scales there.
    pub(crate) async fn read(
        &self,
        files: &mut impl Files,
        weight: &Tensor,
        rows: Range<usize>,
    ) -> Result<(Vec<u8>, usize)> {
        let (first, last) = (self.row_for(rows.start), self.row_for(rows.end - 1));
        let len = (last + 1 - first).checked_mul(self.row_bytes());
        let is_whole = weight.columns() == self.matrix[1];
        let Some(len) = len.filter(|&len| is_whole && i32::try_from(len).is_ok()) else {
            let error = Code::ModelUnsupported.error("scales are not supported for this shape");
            return Err(weight.locate(files, error));
        };
        let mut bytes = Vec::new();
        resize(&mut bytes, len);
        let offset = self.tensor.offset + first as u64 * self.row_bytes() as u64;
        (files.read_aside(&self.tensor.file, offset, &mut bytes)).await?;
        Ok((bytes, first))
    }

    /// The scales for one of the weight's rows, among what [`Self::read`] gave.
    pub(crate) fn of_row<'a>(&self, row: usize, bytes: &'a [u8], first: usize) -> &'a [u8] {
        &bytes[(self.row_for(row) - first) * self.row_bytes()..][..self.row_bytes()]
    }

    /// Multiplies a row's values by its scales, which are floats.
    pub(crate) fn multiply(&self, scales: &[u8], values: &mut [f32]) {
        let scales = scales.chunks(self.tensor.format.block_bytes());
        for (bytes, values) in scales.zip(values.chunks_mut(self.block[1])) {
            let mut scale = [0.0];
            self.tensor.format.decode(bytes, &mut scale);
            values.iter_mut().for_each(|value| *value *= scale[0]);
        }
    }
}

/// The dimensions that count a tensor's matrices.
fn stack(tensor: &Tensor) -> &[usize] {
    &tensor.shape[..tensor.shape.len().saturating_sub(2)]
}
