//! The flags that say when and how a reply ends.

use clap::ValueEnum;
use tokenrail_engine::{OnLimit, Request};

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LimitAction {
    /// Complete constrained output in time, tool calls too, and say which values were forced
    Close,
    /// Stop where it is
    Truncate,
    /// Fail
    Error,
}

impl From<LimitAction> for OnLimit {
    fn from(action: LimitAction) -> Self {
        match action {
            LimitAction::Close => Self::Close,
            LimitAction::Truncate => Self::Truncate,
            LimitAction::Error => Self::Error,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Ending")]
#[group(skip)]
pub(super) struct Args {
    /// The most tokens to generate [default: all the room in the context]
    #[arg(long, value_name = "N")]
    max_tokens: Option<u32>,
    /// What happens to a reply that reaches the token limit [default: close, but leave out a tool
    /// call that had to be completed]
    #[arg(long, value_enum, value_name = "ACTION")]
    on_limit: Option<LimitAction>,
    /// End free text before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// End a cycle that has repeated for N tokens; 0 never does [default: 320]
    #[arg(long, value_name = "N")]
    loop_limit: Option<u32>,
    /// Go on with complete constrained text even when the model would rather leave the constraint
    #[arg(long)]
    no_stop_when_done: bool,
    /// The most tokens of reasoning
    #[arg(long, value_name = "N")]
    reasoning_budget: Option<u32>,
}

impl Args {
    pub(super) fn apply(&self, request: &mut Request) {
        request.max_tokens = self.max_tokens;
        request.on_limit = self.on_limit.map(OnLimit::from);
        request.stop.clone_from(&self.stop);
        request.loop_limit = self.loop_limit;
        request.stop_when_done = Some(!self.no_stop_when_done);
        request.reasoning_budget = self.reasoning_budget;
    }
}
