//! `tokenrail selftest`

use tokenrail_conformance::{Execution, Verdict, check_replay};
use tokenrail_engine::{Code, Result};

use crate::device::{Device, DeviceArgs};
use crate::output::{self, CommandResult};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only the cases whose names hold this text
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    only: String,
    /// With wgpu, also try every other variant of the products that the GPU offers
    #[arg(long)]
    variants: bool,
    #[command(flatten)]
    pub(super) device: DeviceArgs,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let device = args.device.open().await?;
    output::print(&format!("Testing {}\n", device.describe()))?;
    // A broken stdout shows again in the summary, which does report it.
    let report = |verdict: &Verdict| drop(output::print(&describe(verdict)));
    let total = run(&device, &args, report).await?;
    output::print(&format!("All {total} cases passed\n"))
}

/// Runs the cases that the arguments ask for, and counts them. It is an error if any fails.
pub(super) async fn run(
    device: &Device,
    Args { only, variants, .. }: &Args,
    mut report: impl FnMut(&Verdict),
) -> Result<usize> {
    let wanted = |name: &str| name.contains(only.as_str());
    let create = async |plan| device.for_test(plan, None, Execution::Replayed).await;
    let mut verdicts = tokenrail_conformance::run_named(wanted, create, &mut report).await;
    if let Some(gpu) = device.wgpu().filter(|_| *variants) {
        verdicts.extend(gpu.test_other_variants(&wanted, &mut report).await);
    }

    let split = device
        .is_gpu()
        .then_some(("replay, split with the CPU", Some(1)));
    for (name, gpu_layers) in [("replay", None)].into_iter().chain(split) {
        if wanted(name) {
            let create = async |plan, execution| device.for_test(plan, gpu_layers, execution).await;
            let verdict = check_replay(name, create).await;
            report(&verdict);
            verdicts.push(verdict);
        }
    }

    let failures = verdicts.iter().filter(|verdict| verdict.failure.is_some());
    match (failures.count(), verdicts.len()) {
        (_, 0) => Err(Code::InvalidRequest.error(format!("no case's name holds `{only}`"))),
        (0, total) => Ok(total),
        (failed, total) => {
            let message = format!("{failed} of {total} cases failed; use another --backend");
            Err(Code::BackendFailed.error(message).at(device.describe()))
        }
    }
}

pub(super) fn describe(verdict: &Verdict) -> String {
    let Verdict { name, error, .. } = verdict;
    match &verdict.failure {
        None => format!("ok    {name} ({:.0}% of the tolerance)\n", error * 100.0),
        Some(failure) => format!("FAIL  {name}: {failure}\n"),
    }
}
