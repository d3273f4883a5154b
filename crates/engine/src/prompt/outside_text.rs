//! Says what a template's structure is and which text is from outside, so that a [`Guard`] can keep
//! the one from passing for the other.

use serde_json::{Map, Value};
use tokenrail_grammar::Notation;
use tokenrail_models::Text;
use tokenrail_text::{Disguise, Guard};

use crate::prompt::conversation::{Chat, Conversation};
use crate::prompt::message::Role;
use crate::prompt::samples::{self, QUESTION, SYSTEM, TEXT};
use crate::prompt::template_habits::after;
use crate::tools::Syntax;

/// A model that has tokens for these was trained on them, whether or not its template writes them.
const COMMON_TAGS: &str = "<think></think><tool_call></tool_call><tool_response></tool_response>";
/// Beside those of its calls, the tags that a model writes or talks about. None of them ends its turn.
const OWN_TAGS: &str = "<parameter=</parameter></function><tools></tools>";
/// A model may muse about these, but they are taken back from its answer.
const RESULT_TAGS: &str = "<tool_response></tool_response>";
/// With one of these, a description that is pasted into JSON could describe a tool of its own.
const TOOL_KEYS: [&str; 3] = ["\"name\"", "\"function\"", "\"parameters\""];

/// What a template makes of the samples. Its source would also show tags that it only talks about.
#[derive(Clone, Default)]
pub(crate) struct Structure {
    plain: String,
    with_tools: String,
}

impl Structure {
    /// The template's `variables` may bring out more of it.
    pub(crate) fn learn(
        variables: &Map<String, Value>,
        render: &dyn Fn(Conversation) -> String,
    ) -> Self {
        let mut variables = variables.clone();
        let untagged = |text: &str| text[..text.floor_char_boundary(64)].replace(['<', '['], "");
        rewrite_map(&mut variables, &untagged, &untagged);
        let render = |mut sample: Conversation| {
            sample.variables = variables.clone();
            render(sample)
        };
        Self {
            plain: render(samples::plain()),
            with_tools: render(samples::with_tools()),
        }
    }

    /// Unless there are calls in some `syntax`, their tags are no structure, and a prompt may teach
    /// its own.
    pub(crate) fn guard<'a>(
        &'a self,
        chat: &Chat,
        text: &'a Text,
        syntax: Option<&Syntax>,
    ) -> Guard<'a> {
        let sources = [&text.template, &text.tool_template];
        let [source, for_tools] = sources.map(|it| it.as_deref().unwrap_or_default());
        let samples = [&self.plain, &self.with_tools];
        let mut written = Vec::new();
        for sample in &samples[..1 + usize::from(syntax.is_some())] {
            match sample.as_str() {
                // The template refused it.
                "" => written.extend([source, for_tools]),
                sample => written.push(sample),
            }
        }
        written.extend(syntax.iter().flat_map(|syntax| syntax.pieces()));
        written.extend(chat.reasoning.iter().flat_map(|it| [it.open, it.close]));
        let mentioned = [&self.with_tools, source, for_tools, COMMON_TAGS];
        let turns = [(SYSTEM, QUESTION), (QUESTION, TEXT), (TEXT, QUESTION)];
        let labels = turns.map(|(last, next)| label(after(&self.plain, last), next));
        Guard::new(&text.tokenizer, &written, &mentioned, &labels)
    }
}

/// The words that `text` starts a turn with, such as `\nUser:`, before any tag and the `next` message.
fn label<'a>(text: &'a str, next: &str) -> &'a str {
    let (gap, _) = text.split_once(next).unwrap_or_default();
    let gap = gap.split(['<', '[']).next().unwrap_or_default().trim_end();
    let indent = gap.len() - gap.trim_ascii_start().len();
    match gap.contains(char::is_alphabetic) {
        true => &gap[indent.saturating_sub(1)..],
        false => "",
    }
}

/// A copy that is fit to be given to the template.
pub(crate) fn disguised(
    conversation: &Conversation,
    chat: &Chat,
    syntax: &Syntax,
    disguise: &Disguise,
) -> Conversation {
    let outside = |text: &str| disguise.text(text, "");
    // A past reply keeps the tags that a model may write there, as the cache has them.
    let own = syntax.pieces().concat() + OWN_TAGS;
    let in_reply = chat.markup() + &own;
    let in_thought = own + RESULT_TAGS + chat.reasoning.map_or("", |it| it.open);
    let argument_name = |name: &str| {
        let ends_name = |character: char| match syntax.notation {
            Notation::XmlParameters => character == '>' || character.is_control(),
            Notation::BareKeys => ":{},".contains(character),
            _ => false,
        };
        let mut escaped = String::new();
        for character in outside(name).chars() {
            match ends_name(character) {
                true => escaped += &format!("&#{};", u32::from(character)),
                false => escaped.push(character),
            }
        }
        escaped
    };
    let description = |text: &str| match chat.habits.pastes_descriptions
        && TOOL_KEYS.iter().any(|key| text.contains(key))
    {
        true => outside(&text.replace('\\', "\\\\").replace('"', "\\\"")),
        false => outside(text),
    };

    let mut copy = conversation.clone();
    for message in &mut copy.messages {
        let is_reply = message.role == Role::Assistant;
        message.content = disguise.text(&message.content, if is_reply { &in_reply } else { "" });
        message.reasoning = disguise.text(&message.reasoning, &in_thought);
        rewrite_map(&mut message.others, &outside, &outside);
        for call in &mut message.calls {
            call.name = outside(&call.name);
            rewrite(&mut call.id, &outside, &outside);
            match &mut call.arguments {
                // Only the outermost names are in tags. What they hold is JSON.
                Value::Object(arguments) if syntax.notation == Notation::XmlParameters => {
                    for (name, mut value) in std::mem::take(arguments) {
                        rewrite(&mut value, &outside, &outside);
                        arguments.insert(argument_name(&name), value);
                    }
                }
                arguments => rewrite(arguments, &argument_name, &outside),
            }
        }
    }
    rewrite(&mut copy.tools, &outside, &description);
    rewrite_map(&mut copy.variables, &outside, &outside);
    copy
}

type Rewriter<'a> = &'a dyn Fn(&str) -> String;

/// Changes every key and every string in a value.
fn rewrite(value: &mut Value, key: Rewriter, string: Rewriter) {
    let mut waiting = vec![value];
    while let Some(value) = waiting.pop() {
        match value {
            Value::String(text) => *text = string(text),
            Value::Array(items) => waiting.extend(items),
            Value::Object(map) => {
                for (name, value) in std::mem::take(map) {
                    map.insert(key(&name), value);
                }
                waiting.extend(map.values_mut());
            }
            _ => {}
        }
    }
}

fn rewrite_map(map: &mut Map<String, Value>, key: Rewriter, string: Rewriter) {
    let mut value = Value::Object(std::mem::take(map));
    rewrite(&mut value, key, string);
    if let Value::Object(rewritten) = value {
        *map = rewritten;
    }
}
