//! Chat templates for Mistral's repositories that have only a `tekken.json`. Its version names the
//! format, which Mistral's own library holds as code.

/// The capitals between `@` stand for what differs between the versions.
const TEMPLATE: &str = "{{ bos_token }}\
{% set tools_at = namespace(index=none) %}\
{% for m in messages %}\
    {% if m.role == 'user' and @MOVES@ %}{% set tools_at.index = loop.index %}{% endif %}\
{% endfor %}\
{% for m in messages %}\
    {% if m.role == 'system' %}[SYSTEM_PROMPT]{{ m.content }}[/SYSTEM_PROMPT]\
    {% elif m.role == 'tool' %}[TOOL_RESULTS]@ID@{{ m.content }}[/TOOL_RESULTS]\
    {% elif not loop.first and loop.previtem.role == m.role %}\
        {{ raise_exception('roles must alternate') }}\
    {% elif m.role == 'user' %}\
        {% if tools and loop.index == tools_at.index %}\
            [AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]\
        {% endif %}\
        [INST]{{ m.content }}[/INST]\
    {% else %}\
        @THOUGHT@{{ m.content.rstrip(' ') }}\
        {% for call in m.tool_calls or [] %}@CALL@{% endfor %}{{ eos_token }}\
    {% endif %}\
{% endfor %}";

const RESULT_ID: &str = "{{ m.tool_call_id }}[TOOL_CONTENT]";
const THOUGHT: &str = "{% if m.reasoning %}[THINK]{{ m.reasoning }}[/THINK]{% endif %}";
const CALL_IN_LIST: &str = "{{ '[TOOL_CALLS][' if loop.first else ', ' }}\
    {{ {'name': call.function.name, 'arguments': call.function.arguments, 'id': call.id} | tojson }}\
    {{ ']' if loop.last else '' }}";
const CALL_WITH_ID: &str = "[TOOL_CALLS]{{ call.function.name }}[CALL_ID]{{ call.id }}\
    [ARGS]{{ call.function.arguments | tojson }}";
const CALL: &str =
    "[TOOL_CALLS]{{ call.function.name }}[ARGS]{{ call.function.arguments | tojson }}";

/// The template of a version, for a model that `thinks` or not. Repositories of the other versions
/// come with their own.
pub(super) fn template(version: &str, thinks: bool) -> Option<String> {
    // The tools stand before the last question, or in the newest version before the first.
    let [moves, id, call] = match version {
        "v7" => ["true", RESULT_ID, CALL_IN_LIST],
        "v11" => ["true", RESULT_ID, CALL_WITH_ID],
        "v13" => ["not tools_at.index", "", CALL],
        _ => return None,
    };
    let filled = TEMPLATE.split('@').map(|piece| match piece {
        "MOVES" => moves,
        "ID" => id,
        "CALL" => call,
        "THOUGHT" if thinks => THOUGHT,
        "THOUGHT" => "",
        text => text,
    });
    Some(filled.collect())
}
