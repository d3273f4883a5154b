//! `tokenrail selftest`

use tokenrail_conformance::Verdict;
use tokenrail_engine::Code;

use crate::device::DeviceArgs;
use crate::output::{self, CommandResult};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    device: DeviceArgs,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let device = args.device.open().await?;
    let name = device.describe();
    output::print(&format!("Testing {name}\n"))?;

    // A broken stdout shows again in the summary, which does report it.
    let report = |verdict: &Verdict| drop(output::print(&describe(verdict)));
    let create = async |plan| Ok(device.create_unchecked(plan).await?.backend);
    let verdicts = tokenrail_conformance::run(create, report).await;

    let failures = verdicts.iter().filter(|verdict| verdict.failure.is_some());
    match (failures.count(), verdicts.len()) {
        (0, total) => output::print(&format!("All {total} cases passed\n")),
        (failed, total) => {
            let message = format!("{failed} of {total} cases failed; use another --backend");
            Err(Code::BackendFailed.error(message).at(name).into())
        }
    }
}

fn describe(verdict: &Verdict) -> String {
    let Verdict { name, error, .. } = verdict;
    match &verdict.failure {
        None => format!("ok    {name} ({:.0}% of the tolerance)\n", error * 100.0),
        Some(failure) => format!("FAIL  {name}: {failure}\n"),
    }
}
