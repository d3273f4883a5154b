//! LoRA adapters, of which each request picks one or none.
//!
//! An adapter adds `scale × B × A` to some of a model's matrices, where `A` has only a few rows: its
//! *rank*. The sum is never formed, so the model's own weights stay as they are, in any format.
//! Instead `rewrite` has each such product followed by the two small ones.

mod gguf;
mod peft;
mod read;
mod rewrite;
mod targets;

use std::collections::BTreeMap;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Backend, Plan, WeightId};

use crate::architecture::Ending;
use crate::binding::Bindings;
use crate::checkpoint::Checkpoint;
use crate::weights::BYTES_BETWEEN_WAITS;
pub use read::{Adapter, AdapterHeader};
use targets::Targets;

/// Every row of a step pays for all of them.
const MAX_ADAPTERS: usize = 64;
const PIECE_BYTES: usize = 4 << 20;

/// The adapters that a model was opened with. Each has a *number*, from 1. The bare model's is 0.
#[derive(Default)]
pub struct Adapters {
    names: Vec<String>,
    digests: Vec<u64>,
    /// Their weights are the plan's last.
    first_weight: usize,
    weights: Vec<Vec<u8>>,
}

impl Adapters {
    /// Adds some to the plan of a checkpoint.
    pub(crate) fn attach(
        adapters: &[Adapter],
        checkpoint: &Checkpoint,
        bindings: &Bindings,
        plan: &mut Plan,
    ) -> Result<Self> {
        if !matches!(checkpoint.architecture.ending, Ending::Logits { .. }) {
            let message = "adapters are supported only on models that write text. Merge this one \
                into its model, as PEFT's `merge_and_unload` does";
            return Err(Code::ModelUnsupported.error(message));
        }
        if adapters.len() > MAX_ADAPTERS {
            let message = format!("a model takes at most {MAX_ADAPTERS} adapters");
            return Err(Code::InvalidRequest.error(message));
        }
        let targets = Targets::new(checkpoint, bindings, plan);
        let (mut names, mut changes) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (owner, adapter) in (1..).zip(adapters) {
            if names.contains(&adapter.name) {
                let message = format!("two adapters are named `{}`", adapter.name);
                return Err(Code::InvalidRequest.error(message));
            }
            names.push(adapter.name.clone());
            let own = targets.changes(adapter, owner);
            for change in own.map_err(|error| error.at(&adapter.header.place))? {
                changes.entry(change.weight.0).or_default().push(change);
            }
        }
        Ok(Self {
            names,
            digests: adapters.iter().map(Adapter::digest).collect(),
            first_weight: plan.weights.len(),
            weights: rewrite::add_changes(plan, &changes)?,
        })
    }

    /// In the order of their numbers.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The number of the one that a request names.
    pub fn number_of(&self, name: Option<&str>) -> Result<u32> {
        let Some(name) = name else { return Ok(0) };
        let index = self.names.iter().position(|own| own == name);
        index.map(|index| index as u32 + 1).ok_or_else(|| {
            let loaded = match self.names.is_empty() {
                true => "none".to_owned(),
                false => self.names.join(", "),
            };
            let message = format!("there is no such adapter: the model was loaded with {loaded}");
            Code::InvalidRequest.error(message).at("adapter")
        })
    }

    /// For each, a hash of all that it does. It is the same only within one build.
    pub fn digests(&self) -> &[u64] {
        &self.digests
    }

    /// The bytes of one of the plan's weights, if it is theirs.
    pub fn bytes_of(&self, weight: WeightId) -> Option<&[u8]> {
        Some(self.weights.get(weight.0.checked_sub(self.first_weight)?)?)
    }

    pub(crate) async fn write(&self, plan: &Plan, backend: &mut dyn Backend) -> Result<()> {
        let mut queued = 0;
        for (weight, bytes) in (self.first_weight..).map(WeightId).zip(&self.weights) {
            let row_bytes = plan[weight].row_bytes();
            let rows = PIECE_BYTES.div_ceil(row_bytes);
            for (index, piece) in bytes.chunks(rows * row_bytes).enumerate() {
                backend.write_weight(weight, index * rows, piece)?;
                queued += piece.len();
                if queued >= BYTES_BETWEEN_WAITS {
                    backend.finish().await?;
                    queued = 0;
                }
            }
        }
        Ok(())
    }
}

/// An empty list with room for so many items.
fn with_room<T>(len: u64) -> Result<Vec<T>> {
    let mut list = Vec::new();
    let reserved = list.try_reserve_exact(usize::try_from(len).unwrap_or(usize::MAX));
    reserved.map_err(|_| Code::OutOfMemory.error("there is no memory for the adapters"))?;
    Ok(list)
}
