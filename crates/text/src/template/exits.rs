//! Ends a loop once the rest of it can do nothing.
//!
//! Plain Jinja has no `break`, so templates search with a flag and let the loop run on. Gemma 4's
//! does so for each message, which is quadratic. Either of these loops is idle from when the flag
//! is set, since nothing is left to clear it:
//!
//! ```jinja
//! {% for … %}{% if not ns.flag %}…{% endif %}{% endfor %}
//! {% for … %}{% if ns.flag %}{% elif … %}…{% endif %}{% endfor %}
//! ```

use super::source::Tag;

/// Keeps a template of nested loops from taking quadratic time here.
const MAX_BODY_TAGS: usize = 1024;

/// What to put before the second of `tags`, if the first opens such a loop.
pub(super) fn early_exit(tags: &[Tag]) -> Option<String> {
    let [start, test, body @ ..] = tags else {
        return None;
    };
    if (start.keyword, test.keyword) != ("for", "if") || !touch(start, test) {
        return None;
    }
    let words: Vec<&str> = test.tokens.iter().map(|token| token.text).collect();
    let (owner, flag, is_negated) = match words[1..] {
        ["not", owner, ".", flag] => (owner, flag, true),
        [owner, ".", flag] => (owner, flag, false),
        _ => return None,
    };
    // The flag must not change with the item, and no filter may run on the items that are left.
    let is_plain = |word| ![owner, "if"].contains(&word);
    if owner == "loop" || !start.tokens.iter().all(|token| is_plain(token.text)) {
        return None;
    }
    let (mut depth, mut first_branch) = (0, None);
    for (index, tag) in body.iter().enumerate().take(MAX_BODY_TAGS) {
        match (tag.keyword, depth) {
            ("endif", 0) => {
                let is_idle = match is_negated {
                    true => first_branch.is_none(),
                    false => first_branch == Some(0) && touch(test, &body[0]),
                };
                let end = body.get(index + 1)?;
                return (is_idle && end.keyword == "endfor" && touch(tag, end))
                    .then(|| format!("{{%- if {owner}.{flag} %}}{{% break %}}{{% endif %}}"));
            }
            ("elif" | "else", 0) => first_branch = first_branch.or(Some(index)),
            ("if" | "for", _) => depth += 1,
            ("endif" | "endfor", 1..) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Whether nothing is written between two tags.
fn touch(first: &Tag, second: &Tag) -> bool {
    let is_trimmed = first.text.ends_with("-%}") || second.text.starts_with("{%-");
    second.before.is_empty() || is_trimmed && second.before.trim_ascii().is_empty()
}
