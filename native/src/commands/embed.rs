//! `tokenrail embed`, `tokenrail rerank` and `tokenrail classify`

use serde_json::json;
use tokenrail_engine::{BatchRequest, Results, Task};

use crate::input;
use crate::load::LoadArgs;
use crate::output::{self, CommandResult};
use crate::vision::VisionArgs;

#[derive(clap::Args)]
pub(crate) struct Embed {
    #[command(flatten)]
    load: LoadArgs,
    /// Start each text with the model's prompt of this name, such as `query` or `document`
    #[arg(long, value_name = "NAME", help_heading = None)]
    prompt: Option<String>,
    /// Keep only the first N values of each embedding, for a model that was trained for that
    #[arg(long, value_name = "N", help_heading = None)]
    dimensions: Option<usize>,
    #[command(flatten)]
    texts: Texts,
}

#[derive(clap::Args)]
pub(crate) struct Rerank {
    #[command(flatten)]
    load: LoadArgs,
    /// What the texts should answer
    #[arg(help_heading = None)]
    query: String,
    /// Print only the best N
    #[arg(long, value_name = "N", help_heading = None)]
    top: Option<usize>,
    #[command(flatten)]
    texts: Texts,
}

#[derive(clap::Args)]
pub(crate) struct Classify {
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    texts: Texts,
}

#[derive(clap::Args)]
struct Texts {
    /// The texts [default: each line of stdin]
    #[arg(value_name = "TEXT", help_heading = None)]
    texts: Vec<String>,
    /// Leave out the end of a text that is too long, instead of failing
    #[arg(long, help_heading = None)]
    truncate: bool,
    /// The most tokens of a text [default: as many as the model was tuned for]
    #[arg(long, value_name = "N", help_heading = None)]
    context: Option<usize>,
}

pub(crate) async fn embed(args: Embed) -> CommandResult {
    let task = Task::Embed {
        prompt: args.prompt,
        dimensions: args.dimensions,
    };
    execute(&args.load, task, args.texts).await
}

pub(crate) async fn rerank(args: Rerank) -> CommandResult {
    let task = Task::Rerank {
        query: args.query,
        top: args.top,
        document_tokens: None,
    };
    execute(&args.load, task, args.texts).await
}

pub(crate) async fn classify(args: Classify) -> CommandResult {
    execute(&args.load, Task::Classify, args.texts).await
}

async fn execute(load: &LoadArgs, task: Task, args: Texts) -> CommandResult {
    let (mut engine, _) = load.engine(args.context, &VisionArgs::default()).await?;
    let request = BatchRequest {
        task,
        texts: match args.texts.is_empty() {
            true => input::read_stdin()?.lines().map(str::to_owned).collect(),
            false => args.texts,
        },
        truncate: args.truncate,
    };
    let mut batch = engine.start_batch(&request)?;
    while !batch.is_done() {
        engine.advance_batch(&mut batch).await?;
        match &mut batch.results {
            Results::Vectors(all) => all.drain(..).try_for_each(|it| output::print_json(&it))?,
            Results::Labels(all) => all.drain(..).try_for_each(|it| output::print_json(&it))?,
            Results::Ranking(_) => {}
        }
    }
    if let Results::Ranking(ranking) = batch.results {
        for ranked in ranking {
            let document = &request.texts[ranked.index];
            let line =
                json!({ "index": ranked.index, "score": ranked.score, "document": document });
            output::print_json(&line)?;
        }
    }
    Ok(())
}
