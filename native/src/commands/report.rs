//! `tokenrail report`

use std::env::consts::{ARCH, OS};
use std::sync::Arc;

use tokenrail_conformance::Verdict;
use tokenrail_engine::{CacheFormat, Result};
use tokenrail_models::Shape;

use super::{bench, selftest};
use crate::device::Device;
use crate::load::synthesise;
use crate::output::{self, CommandResult};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// The shape of the model that is timed: 135M, 0.6B, 1.7B or 8B
    #[arg(long, value_name = "SHAPE", value_parser = bench::parse_shape, default_value = "1.7B")]
    synthetic: Shape,
    #[command(flatten)]
    sizes: bench::Sizes,
    #[command(flatten)]
    selftest: selftest::Args,
}

/// Markdown, as a bug tracker takes it. One back end's failure doesn't stop the next.
pub(crate) async fn execute(args: Args) -> CommandResult {
    let version = env!("CARGO_PKG_VERSION");
    output::print(&format!("## tokenrail {version} on {OS}, {ARCH}\n"))?;
    let mut outcome = Ok(());
    for (name, opened) in args.selftest.device.open_each().await? {
        output::print(&format!("\n### {name}\n\n"))?;
        let device = match opened {
            Ok(device) => device,
            Err(error) => {
                output::print(&format!("Not tested: {error}\n"))?;
                continue;
            }
        };
        output::print(&format!("```text\n{:<14}{}\n", "device", device.describe()))?;
        let tested = section(test(&device, &args.selftest).await)?;
        let timed = section(time(&device, &args).await)?;
        output::print("```\n")?;
        outcome = outcome.and(tested).and(timed);
    }
    Ok(outcome?)
}

/// Prints a part of the report or its error, and passes the error on.
fn section(text: Result<String>) -> CommandResult<Result<()>> {
    match &text {
        Ok(text) => output::print(text)?,
        Err(error) => output::print(&format!("error[{}]: {error}\n", error.code().as_str()))?,
    }
    Ok(text.map(drop))
}

async fn test(device: &Device, args: &selftest::Args) -> Result<String> {
    let mut worst = (0.0, String::new());
    let report = |verdict: &Verdict| match verdict.failure {
        // A broken stdout shows again in the summary.
        Some(_) => drop(output::print(&selftest::describe(verdict))),
        None if verdict.error >= worst.0 => worst = (verdict.error, verdict.name.clone()),
        None => {}
    };
    let total = selftest::run(device, args, report).await?;
    let (share, name) = (worst.0 * 100.0, worst.1);
    Ok(format!(
        "{:<14}all {total} cases passed\n{:<14}{name} ({share:.0}% of the tolerance)\n",
        "selftest", "worst case"
    ))
}

async fn time(device: &Device, args: &Args) -> Result<String> {
    let (shape, sizes) = (args.synthetic, &args.sizes);
    let plan = shape.plan(None, CacheFormat::default(), sizes.context())?;
    let created = synthesise(&plan, device).await?;
    // A profile times kernels more truly than a wait for each op does, but needs the whole model.
    let whole = Arc::clone(&created.plan);
    let profiles = device.wgpu().is_some() && created.is_all_on_gpu;
    let report = bench::measure(created, sizes, !profiles).await?;
    let profile = match profiles {
        true => device.profile(&whole, sizes.prompt as usize).await?,
        false => None,
    };
    Ok(format!(
        "{:<14}synthetic {}\n{}{}",
        "model",
        shape.name,
        report.table(),
        profile.map_or(String::new(), |profile| format!("\n{profile}"))
    ))
}
