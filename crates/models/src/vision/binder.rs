//! Matches the weights that an encoder calls for with a file's tensors.

use std::collections::BTreeMap;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{PlanBuilder, Weight, WeightId};
use tokenrail_quant::Format;
use tokenrail_weights::Tensor;

use crate::binding::{Binding, Bindings, Layout, Reading};
use crate::roles::{Part, bare_name, is_of_encoder};

/// What depends on the class that saved a tensor, or on its age.
const SPELLINGS: [(&str, &str); 4] = [
    ("vision_tower.vision_model.", "vision_tower."),
    ("vision_embedder.", "embed_vision."),
    (".multimodal_embedder.", "."),
    ("_proj.linear", "_proj"),
];
/// These have no bearing on an image: they serve sound, classify, or copy a row of the text model's.
const BYSTANDERS: [&str; 3] = ["mm.a.", "vision_tower.head.", "v.token_embd."];

pub(super) struct Binder<'a> {
    pub(super) plan: PlanBuilder,
    unused: BTreeMap<String, &'a Tensor>,
    bindings: Bindings,
}

fn key(name: &str) -> String {
    let respell = |name: String, (old, new): &(&str, &str)| name.replace(old, new);
    SPELLINGS.iter().fold(bare_name(name), respell)
}

impl<'a> Binder<'a> {
    pub(super) fn new(plan: PlanBuilder, tensors: &'a [Tensor]) -> Self {
        let named = tensors.iter().map(|tensor| (key(&tensor.name), tensor));
        let is_own =
            |name: &str| is_of_encoder(name) && !BYSTANDERS.iter().any(|it| name.starts_with(it));
        Self {
            plan,
            unused: named.filter(|(name, _)| is_own(name)).collect(),
            bindings: Bindings::default(),
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<&'a Tensor> {
        self.unused.get(name).copied()
    }

    pub(super) fn ones(&mut self, columns: usize) -> WeightId {
        self.bindings.add_constant(&mut self.plan, columns, columns)
    }

    /// Vectors of these lengths, which follow one another in the tensor. `adjust` may change how
    /// they are read.
    pub(super) fn vectors(
        &mut self,
        name: &str,
        lens: &[usize],
        adjust: impl FnOnce(&mut Binding),
    ) -> Result<Vec<WeightId>> {
        let mut binding = self.take(name, [1, lens.iter().sum()])?;
        (binding.format, binding.layout) = (Format::F32, Layout::Vector);
        adjust(&mut binding);
        let shape = |len: &usize| [1, len.next_multiple_of(Weight::COLUMN_MULTIPLE)];
        let shapes = Vec::from_iter(lens.iter().map(shape));
        Ok(self.bindings.add(&mut self.plan, binding, &shapes))
    }

    /// Matrices of these heights, which lie one above the other in the tensor. Floats are converted
    /// to any `format` that fits.
    pub(super) fn matrices(
        &mut self,
        name: &str,
        (heights, columns): (&[usize], usize),
        format: Option<Format>,
        layout: Layout,
    ) -> Result<Vec<WeightId>> {
        let rows = heights.iter().sum();
        let stored = match layout {
            Layout::Heads { .. } => [columns, rows],
            _ => [rows, columns],
        };
        let mut binding = self.take(name, stored)?;
        let fits = |format: &Format| columns.is_multiple_of(format.block_len());
        binding.layout = layout;
        binding.format = match layout {
            // The values of a block can't be moved.
            Layout::Heads { .. } | Layout::Unfolded(_) => Format::F32,
            _ if binding.format.is_quantised() => binding.format,
            _ => format.filter(fits).unwrap_or(binding.format),
        };
        let shapes = Vec::from_iter(heights.iter().map(|&rows| [rows, columns]));
        Ok(self.bindings.add(&mut self.plan, binding, &shapes))
    }

    /// A table that stays with the host. Gives its format.
    pub(super) fn aside(&mut self, name: &str, shape: [usize; 2]) -> Result<Format> {
        let binding = self.take(name, shape)?;
        let format = binding.format;
        self.bindings.add(&mut self.plan, binding, &[]);
        Ok(format)
    }

    /// A tensor that nothing reads means that the encoder computes something else.
    pub(super) fn finish(mut self) -> Result<(PlanBuilder, Bindings)> {
        if let Some(Tensor { name, .. }) = self.unused.values().next() {
            return Err(Code::ModelUnsupported.error(format!(
                "the tensor `{name}` is no part of a plain image encoder, so this variant is not \
                 supported"
            )));
        }
        self.bindings.arrange();
        Ok((self.plan, self.bindings))
    }

    /// The tensor as a matrix of this shape. Either side of it may be several dimensions.
    fn take(&mut self, name: &str, [rows, columns]: [usize; 2]) -> Result<Binding> {
        let size = |sides: &[usize]| {
            sides
                .iter()
                .fold(1_usize, |all, &it| all.saturating_mul(it))
        };
        let fits = |Tensor { shape, format, .. }: &Tensor| {
            let is_cut = |cut| [size(&shape[..cut]), size(&shape[cut..])] == [rows, columns];
            (0..=shape.len()).any(is_cut) && columns.is_multiple_of(format.block_len())
        };
        let fault = match self.unused.remove(name) {
            Some(tensor) if fits(tensor) => {
                let shape = vec![rows, columns];
                return Ok(Binding {
                    // Only a norm's part makes a difference.
                    role: Part::Up.role(),
                    tensor: Tensor {
                        shape,
                        ..tensor.clone()
                    },
                    format: tensor.format,
                    reading: Reading::Themselves,
                    scale: 1.0,
                    layout: Layout::Rows,
                    weights: Vec::new(),
                });
            }
            Some(Tensor { shape, .. }) => {
                format!(
                    "has the shape {shape:?}, and not {rows} by {columns}. So the encoder is for \
                     another model, or its settings are wrong"
                )
            }
            None => "is missing".to_owned(),
        };
        Err(Code::ModelInvalid.error(format!("the image encoder's tensor `{name}` {fault}")))
    }
}
