//! `tokenrail prefixes`

use std::fs;

use crate::files::ModelFiles;
use crate::output::{self, CommandResult};
use crate::shelf::Prefixes;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this model's, by any name that `serve` takes [default: every model's]
    model: Option<String>,
    /// Delete them
    #[arg(long)]
    delete: bool,
}

pub(crate) fn execute(args: &Args) -> CommandResult {
    let prefixes = Prefixes::of_user()?;
    let mut models = prefixes.by_model()?;
    if let Some(model) = &args.model {
        // Several paths may lead to one model.
        let real = |place: &str| fs::canonicalize(place).unwrap_or_else(|_| place.into());
        let wanted = real(&ModelFiles::locate(model)?.whereabouts());
        models.retain(|model, _| real(model) == wanted);
    }
    if models.is_empty() {
        output::note(format_args!(
            "none is stored in {}",
            prefixes.folder.display()
        ));
    }
    for (model, files) in models {
        if args.delete {
            (files.iter()).try_for_each(|file| prefixes.delete(&file.name))?;
        }
        let megabytes = files.iter().map(|file| file.bytes).sum::<u64>() as f64 / 1e6;
        let (count, state) = (files.len(), if args.delete { "deleted" } else { "stored" });
        let model = output::inert(&model);
        output::print(&format!("{count} {state}, {megabytes:.1} MB: {model}\n"))?;
    }
    Ok(())
}
