//! The rows and columns that GGUF has in another order than safetensors.

use tokenrail_plan::Pairing;

use crate::architecture::{Mixer, Values};
use crate::binding::Binding;
use crate::checkpoint::Checkpoint;
use crate::roles::{Naming, Part, Role};

/// After the first `skipped` values, each table of `rows × columns` items is transposed.
pub(crate) struct Order {
    skipped: usize,
    rows: usize,
    columns: usize,
    /// Values in an item.
    item: usize,
}

impl Order {
    pub(super) fn of(checkpoint: &Checkpoint, binding: &Binding) -> Option<Self> {
        let row = binding.tensor.shape.iter().skip(1).product();
        Self::in_gguf(checkpoint, binding.role, row).filter(|_| checkpoint.naming() != Naming::Gguf)
    }

    /// What a GGUF makes of a folder's tensor, which has so many values in a `row`.
    pub(crate) fn in_gguf(checkpoint: &Checkpoint, role: Role, row: usize) -> Option<Self> {
        match &checkpoint.architecture.layers[role.layer?].mixer {
            // The halves of a head become adjacent pairs.
            Mixer::Attention(attention) => {
                let is_rotated = matches!(role.part, Part::Query | Part::Key)
                    && !matches!(attention.values, Values::Latent(_));
                let differs = checkpoint.family.gguf_pairing != Pairing::Halves;
                (is_rotated && differs).then_some(Self {
                    skipped: 0,
                    rows: 2,
                    columns: attention.head_size / 2,
                    item: row,
                })
            }
            Mixer::Convolution { .. } | Mixer::Mamba(_) => None,
            // Value heads that share a key head stop being neighbours.
            Mixer::Delta { heads, .. } => {
                let keys = heads.input_width() - heads.output_width();
                let (skipped, item) = match role.part {
                    Part::DeltaInput | Part::Taps => (keys * row, heads.value_size * row),
                    Part::DeltaGate => (0, heads.value_size * row),
                    Part::Strengths | Part::Decays | Part::Rates | Part::Shifts => (0, row),
                    Part::DeltaOutput => (0, heads.value_size),
                    _ => return None,
                };
                (heads.values > heads.keys).then_some(Self {
                    skipped,
                    rows: heads.keys,
                    columns: heads.values / heads.keys,
                    item,
                })
            }
        }
    }

    pub(crate) fn apply(&self, values: &[f32]) -> Vec<f32> {
        let (kept, tables) = values.split_at(self.skipped);
        let mut moved = kept.to_vec();
        for table in tables.chunks(self.rows * self.columns * self.item) {
            for column in 0..self.columns {
                let items = table.chunks(self.item).skip(column).step_by(self.columns);
                moved.extend(items.flatten());
            }
        }
        moved
    }
}
