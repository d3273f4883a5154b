//! Runs a plan partly on the CPU and partly on any GPU back end.
//!
//! The CPU takes the first layers and the GPU the last, with the head. So a step crosses once, and
//! the GPU still works while its caller does something else. Each side gets a plan of its own ops,
//! which holds only their weights, caches and states.

#![forbid(unsafe_code)]

mod backend;
mod cut;
mod part;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Backend, Plan};

use backend::Split;
use cut::Cut;

/// A back end for a whole plan, and how the plan was shared out.
pub struct Placed {
    /// It takes every weight, and its probe reaches both sides.
    pub backend: Box<dyn Backend>,
    /// The layers on the GPU.
    pub gpu_layers: usize,
    /// Why those are fewer than was asked for, or fewer than all if nothing was.
    pub note: Option<String>,
}

/// Puts the last `gpu_layers` layers on a back end that `gpu` makes, and the rest on one that `cpu`
/// makes. `None` asks for as many as `gpu` takes without `OutOfMemory`, which is the error if it
/// takes none.
///
/// Even with all the layers on the GPU, an embedding table that nothing else uses stays on the CPU.
pub async fn place(
    plan: Arc<Plan>,
    gpu_layers: Option<usize>,
    cpu: impl FnOnce(Arc<Plan>) -> Result<Box<dyn Backend>>,
    mut gpu: impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
) -> Result<Placed> {
    let (all, choices) = (plan.layer_starts.len(), cut::choices(&plan));
    let mut attempt = async |layers| {
        let cut = Cut::new(&plan, layers);
        Ok((gpu(Arc::clone(&cut.gpu.plan)).await?, cut))
    };
    let (layers, made, note) = match gpu_layers {
        Some(asked) => {
            let allowed = choices.iter().copied().rfind(|&layers| layers <= asked);
            let made = match allowed {
                Some(layers) => Some(attempt(layers).await?),
                None => None,
            };
            let layers = allowed.unwrap_or(0);
            let next = choices.iter().find(|&&next| next > asked);
            let note = next.filter(|_| layers < asked).map(|next| {
                format!(
                    "the GPU gets {layers} of {all} layers and not {asked}, since layers that share \
                     a cache stay together; the next choice is {next}"
                )
            });
            (layers, made, note)
        }
        None => {
            let (layers, made) = fit(&choices, attempt).await?;
            let note =
                format!("the GPU has memory for {layers} of {all} layers; the CPU runs the rest");
            (layers, Some(made), (layers < all).then_some(note))
        }
    };
    let backend = match made {
        None => cpu(plan)?,
        Some((gpu, cut)) if cut.cpu.plan.body.is_empty() => gpu,
        Some((gpu, cut)) => Box::new(Split::new(cpu(Arc::clone(&cut.cpu.plan))?, gpu, plan, cut)),
    };
    Ok(Placed {
        backend,
        gpu_layers: layers,
        note,
    })
}

/// Whether the CPU keeps a table even when the GPU has every layer.
pub fn leaves_a_table(plan: &Arc<Plan>) -> bool {
    Cut::new(plan, plan.layer_starts.len())
        .on_cpu
        .contains(&true)
}

/// The last of some ascending choices if there is memory for it, and otherwise nearly the last that
/// there is memory for. Not every API says what is free, so it finds out by trying.
async fn fit<T>(
    choices: &[usize],
    mut attempt: impl AsyncFnMut(usize) -> Result<T>,
) -> Result<(usize, T)> {
    let most = choices.last().copied().unwrap_or(0);
    let refusal = match attempt(most).await {
        Err(error) if error.code() == Code::OutOfMemory => error,
        outcome => return Ok((most, outcome?)),
    };
    let (mut fitting, mut too_large) = (0, choices.len().saturating_sub(1));
    while fitting < too_large {
        let middle = fitting.midpoint(too_large);
        match attempt(choices[middle]).await {
            Ok(_) => fitting = middle + 1,
            Err(error) if error.code() == Code::OutOfMemory => too_large = middle,
            Err(error) => return Err(error),
        }
    }
    if fitting == 0 {
        return Err(refusal);
    }
    // A layer is left spare, for uploads and for the driver.
    let layers = choices[fitting.saturating_sub(2)];
    Ok((layers, attempt(layers).await?))
}
