//! A report on a model's files, with what its chat template means for calls and reasoning.

use serde::Serialize;
use tokenrail_error::Result;
use tokenrail_models::Text;
use tokenrail_models::inspect::{Inspector, Report};

use crate::prompt::conversation::Chat;
use crate::prompt::message::{Message, Role};
use crate::request::Request;

/// What `tokenrail inspect` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// How the model converses, unless it has no usable chat template.
    pub chat: Option<ChatReport>,
    /// What its files hold.
    #[serde(flatten)]
    pub report: Report,
}

/// What a chat template shows of its model.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChatReport {
    /// The name of the syntax that its calls are held to.
    pub tool_syntax: &'static str,
    /// A call in that syntax.
    pub tool_call_example: String,
    /// Whether the template describes tools itself. If not, the system message is made to.
    pub tools_in_template: bool,
    /// The tags that open and close its reasoning, if it has any.
    pub reasoning_tags: Option<[&'static str; 2]>,
}

impl Inspection {
    /// What the inspector has found so far.
    pub fn of(inspector: &Inspector) -> Self {
        let mut report = inspector.report().clone();
        // Raw prompts need no template, so a bad one does not stop the model from loading.
        let chat = inspector.text().and_then(|text| {
            let warn = |error: &_| report.warnings.push(format!("{error}"));
            ChatReport::of(text).inspect_err(warn).ok()
        });
        Self { chat, report }
    }
}

impl ChatReport {
    fn of(text: &Text) -> Result<Self> {
        let chat = Chat::new(text)?;
        let greeting = (vec![Message::new(Role::User, "Hello".into())], None);
        chat.prompt(
            text,
            &mut Request::default(),
            greeting,
            (None, None),
            usize::MAX,
        )?;
        Ok(Self {
            tool_syntax: chat.syntax.name,
            tool_call_example: chat.syntax.example(),
            tools_in_template: chat.describes_tools(chat.syntax),
            reasoning_tags: chat.reasoning.map(|tags| [tags.open, tags.close]),
        })
    }
}
