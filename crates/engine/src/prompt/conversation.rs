//! Turns a request's messages and tools into a prompt.

use serde_json::{Map, Value};
use tokenrail_error::{Code, Result};
use tokenrail_models::Text;
use tokenrail_parts::{CALLS, Calling};
use tokenrail_text::{ChatTemplate, Disguise, Prompt};

use crate::images::spelling::Shown;
use crate::prompt::continuation::Prefill;
use crate::prompt::expected::Expected;
use crate::prompt::message::{Message, Role};
use crate::prompt::outside_text::{Structure, disguised};
use crate::prompt::template_habits::Habits;
use crate::prompt::{harmony, turns, variables};
use crate::reply::channels::ANALYSIS;
use crate::reply::reasoning::Tags;
use crate::request::Request;
use crate::tools::{Offer, Syntax, Tool, make_plain};
use crate::tools::{ask_for_words, describe_tools, write_calls, write_results};

/// All that a template is given from a request.
#[derive(Clone)]
pub(crate) struct Conversation {
    pub(crate) messages: Vec<Message>,
    /// A list of definitions, or null.
    pub(crate) tools: Value,
    pub(crate) variables: Map<String, Value>,
    /// Whether the last message is still being written, so that no reply is opened after it.
    pub(crate) unfinished: bool,
    /// The text in a message that is given to the template as a part that is an image.
    pub(crate) marker: Option<&'static str>,
}

impl Conversation {
    pub(crate) fn new(messages: Vec<Message>, tools: Value) -> Self {
        Self {
            messages,
            tools,
            variables: Map::new(),
            unfinished: false,
            marker: None,
        }
    }

    fn has_tools(&self) -> bool {
        let uses_tool = |m: &Message| m.role == Role::Tool || !m.calls.is_empty();
        !self.tools.is_null() || self.messages.iter().any(uses_tool)
    }
}

/// A model's chat template and the call syntax that goes with it.
pub(crate) struct Chat {
    template: ChatTemplate,
    /// Used instead when there are tools.
    tool_template: Option<ChatTemplate>,
    pub(crate) syntax: &'static Syntax,
    pub(crate) reasoning: Option<&'static Tags>,
    /// If its replies come in channels, the code for that.
    pub(crate) channels: Option<Calling>,
    pub(crate) habits: Habits,
    /// With its own syntax, and no variables.
    structure: Structure,
}

impl Chat {
    pub(crate) fn new(text: &Text) -> Result<Self> {
        let source = text.template.as_deref().ok_or_else(|| {
            let message = "the model has no chat template. Use an instruct model, or a raw prompt";
            Code::TemplateFailed.error(message)
        })?;
        let for_tools = text.tool_template.as_deref();
        let syntax = Syntax::of(text);
        let part = syntax.needs_part().then(|| CALLS.here()).transpose()?;
        let mut chat = Self {
            template: ChatTemplate::new(source)?,
            tool_template: for_tools.map(ChatTemplate::new).transpose()?,
            syntax,
            reasoning: match syntax.has_channels {
                true => Some(&ANALYSIS),
                false => Tags::of_template(source),
            },
            channels: part.filter(|_| syntax.has_channels),
            habits: Habits::default(),
            structure: Structure::default(),
        };
        chat.habits = Habits::learn(chat.reasoning, &|habits, sample| {
            chat.render(text, sample, habits).unwrap_or_default()
        });
        chat.structure = chat.structure(text, chat.syntax, &Map::new());
        Ok(chat)
    }

    /// All the fixed text of the model's calls and reasoning.
    pub(crate) fn markup(&self) -> String {
        let tags = self
            .reasoning
            .iter()
            .flat_map(|tags| [tags.open, tags.close]);
        let pieces = self.syntax.pieces().into_iter();
        pieces
            .chain(self.syntax.notation.quote())
            .chain(tags)
            .collect()
    }

    /// Whether tools are left to the template. It would not tell the model of the generic syntax.
    pub(crate) fn describes_tools(&self, syntax: &Syntax) -> bool {
        syntax.in_template || syntax != Syntax::GENERIC && self.habits.describes_tools
    }

    /// Writes a request's messages, with their images, up to where the model goes on. One
    /// that is far over `most_tokens` may be refused.
    pub(crate) fn prompt(
        &self,
        text: &Text,
        request: &mut Request,
        (mut messages, shown): (Vec<Message>, Option<&Shown<'_>>),
        (offer, expected): (Option<&Offer>, Option<&Expected>),
        most_tokens: usize,
    ) -> Result<(Prompt, Option<Prefill>)> {
        let syntax = offer.map_or(self.syntax, |offer| offer.syntax);
        (messages.iter_mut()).for_each(|message| message.tidy_names(syntax.has_ids()));
        let prefill = Prefill::of(&mut messages, self.reasoning)?;
        if let Some(expected) = expected {
            expected.add_to(&mut messages, offer.is_some());
        }
        if offer.is_some_and(|offer| offer.wants_words) {
            ask_for_words(&mut messages);
        }
        let definition = |tool: &Tool| {
            let mut definition = tool.definition.clone();
            if self.habits.needs_plain_types && self.describes_tools(syntax) {
                make_plain(&mut definition["function"]["parameters"]);
            }
            definition
        };
        let definitions = |offer: &Offer| offer.tools.iter().map(definition).collect();
        let is_thinking = prefill.as_ref().is_some_and(|it| it.is_thinking);
        let mut variables = variables::take(request, self.reasoning, is_thinking)?;
        if let Some(part) = self.channels {
            part.enter(|| harmony::fit_variables(&mut variables, request.reasoning_budget))?;
        }
        let conversation = Conversation {
            variables,
            ..Conversation::new(messages, offer.map_or(Value::Null, definitions))
        };

        let is_usual = syntax == self.syntax && conversation.variables.is_empty();
        let unusual = (!is_usual).then(|| self.structure(text, syntax, &conversation.variables));
        let structure = unusual.as_ref().unwrap_or(&self.structure);
        let guard = structure.guard(self, text, conversation.has_tools().then_some(syntax));
        let write = |conversation| match prefill {
            Some(_) => self.write_unfinished(text, syntax, conversation),
            None => self.write(text, syntax, conversation),
        };
        let prompt = guard.protect(most_tokens, &|disguise| {
            let copy = disguised(&conversation, self, syntax, disguise);
            match shown {
                None => write(copy),
                Some(shown) => {
                    (shown.part).enter(|| shown.write(&conversation, copy, disguise, &write))
                }
            }
        })?;
        Ok((prompt, prefill))
    }

    fn structure(&self, text: &Text, syntax: &Syntax, variables: &Map<String, Value>) -> Structure {
        Structure::learn(variables, &|sample| {
            self.write(text, syntax, sample).unwrap_or_default()
        })
    }

    /// Writes up to the end of the last message's text, as transformers' `continue_final_message`
    /// does. Where the template can't, the message follows the opening of a new reply.
    fn write_unfinished(
        &self,
        text: &Text,
        syntax: &Syntax,
        mut conversation: Conversation,
    ) -> Result<String> {
        let Some(mut last) = conversation.messages.pop() else {
            return self.write(text, syntax, conversation);
        };
        let has_system = conversation.messages.iter().any(|m| m.role == Role::System);
        if !(last.content.is_empty() || has_system && self.habits.system_needs_question) {
            let mut whole = conversation.clone();
            last.content.push(Disguise::BOOKMARK);
            whole.messages.push(last.clone());
            last.content.pop();
            whole.unfinished = true;
            let mut written = self.write(text, syntax, whole)?;
            if let Some(end) = written.rfind(Disguise::BOOKMARK) {
                written.truncate(end);
                return Ok(written);
            }
        }
        let mut written = self.write(text, syntax, conversation)?;
        if let Some(tags) = self.reasoning {
            let Habits {
                after_thought,
                after_close,
                ..
            } = self.habits;
            let is_open = tags.opened_by(&written);
            let thinks = is_open || last.content.is_empty() || !last.reasoning.is_empty();
            if thinks && !is_open {
                let line_break = if self.habits.thought_is_part || self.channels.is_some() {
                    ""
                } else {
                    "\n"
                };
                written.extend([tags.open, tags.label, line_break]);
            }
            written += &last.reasoning;
            if thinks && !last.content.is_empty() {
                written.extend([after_thought, tags.close, after_close]);
            }
        }
        Ok(written + &last.content)
    }

    /// Adds what the template would leave out, and renders.
    fn write(&self, text: &Text, syntax: &Syntax, mut given: Conversation) -> Result<String> {
        if !syntax.in_template {
            write_calls(syntax, &mut given.messages, self.habits.single_quotes);
        }
        if !self.describes_tools(syntax) {
            given.messages = write_results(given.messages);
            let tools = given.tools.take();
            if !tools.is_null() {
                describe_tools(syntax, &tools, &mut given.messages);
            }
        }
        self.habits.apply(&mut given.messages);
        self.render(text, given, &self.habits)
    }

    /// Rearranges the messages if the template refuses them.
    fn render(&self, text: &Text, mut given: Conversation, habits: &Habits) -> Result<String> {
        if let Some(part) = self.channels {
            part.enter(|| harmony::arrange(&mut given));
        }
        let for_tools = (self.tool_template.as_ref()).filter(|_| !given.tools.is_null());
        let template = for_tools.unwrap_or(&self.template);
        let mut variables = given.variables;
        variables.insert("tools".into(), given.tools);
        variables.insert("add_generation_prompt".into(), (!given.unfinished).into());
        for (name, token) in [
            ("bos_token", &text.bos_token),
            ("eos_token", &text.eos_token),
        ] {
            variables.extend(token.as_deref().map(|token| (name.into(), token.into())));
        }
        let mut render = |messages: &[Message]| {
            let messages = messages
                .iter()
                .map(|m| m.to_json(habits, given.marker))
                .collect();
            variables.insert("messages".into(), messages);
            template.render(&variables)
        };
        render(&given.messages).or_else(|error| {
            let messages = turns::alternate(given.messages);
            let rendered = render(&messages).or_else(|_| render(&turns::without_system(messages)));
            rendered.map_err(|_| error)
        })
    }
}
