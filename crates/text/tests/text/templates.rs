//! Templates against transformers, and templates that fail.

use serde_json::json;
use tokenrail_error::Code;

use crate::{load, recorded, render};

#[test]
fn renders_as_transformers_does() {
    let (tokenizer, mut record) = (load("byte-level"), recorded("renderings"));
    let cases: Vec<(String, String)> = serde_json::from_value(record["cases"].take()).unwrap();
    assert!(cases.len() > 10);
    let mut differences = Vec::new();
    for (source, expected) in cases {
        let prompt = render(&format!("\u{feff}{source}"), &record["context"], &tokenizer);
        let text = prompt.map(|prompt| prompt.text().to_owned());
        if text.as_ref() != Ok(&expected) {
            differences.push((expected, text));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn the_clock_is_read() {
    let prompt = render("{{ strftime_now('%Y') }}", &json!({}), &load("byte-level"));
    assert!(prompt.unwrap().text().parse::<u32>().unwrap() >= 2025);
}

#[test]
fn failures_name_the_line() {
    let tokenizer = load("byte-level");
    for (source, expected) in [
        (
            "a\r\n{{ raise_exception('No system role') }}",
            "line 2: No system role",
        ),
        ("\n\n{% if %}", "line 3: syntax error"),
        (
            "{% generation\n%}{{ missing.field }}{% endgeneration %}",
            "line 2: undefined",
        ),
        ("{{ missing | tojson }}", "line 1: tojson can't"),
        ("{{ 'é\\", "line 1: syntax error"),
    ] {
        let error = render(source, &json!({}), &tokenizer).unwrap_err();
        assert_eq!(error.code(), Code::TemplateFailed);
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_hostile_template_ends_in_an_error() {
    let tokenizer = load("byte-level");
    let repeating = |step: &str| {
        "{% set ns = namespace(v='ab') %}{% for _ in range(100000) %}STEP{% endfor %}{{ ns.v }}"
            .replace("STEP", step)
    };
    let sources = [
        repeating("{% for _ in range(100000) %}{% endfor %}"),
        repeating("{% set ns.v = ns.v + ns.v %}"),
        repeating("{% set ns.v = [ns.v, ns.v] | tojson %}"),
        repeating("{% set ns.v = [ns.v] %}"),
        repeating("{% set ns.v, other = namespace(v=ns.v), 1 %}"),
        "{% set a = [a, a] %}".repeat(60) + "{{ a }}",
        "{{ '{:>9999999999}'.format(1) }}".into(),
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(),
        format!("{{{{ a{} }}}}", " + a".repeat(50_000)),
        format!("{{{{ {}a }}}}", "not ".repeat(50_000)),
        format!("{{{{ {}a{} }}}}", "(".repeat(250), ")".repeat(250)),
        format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(20_000)),
        "{% if a %}".repeat(20_000),
        "x".repeat(1 << 20),
    ];
    for source in sources {
        let error = render(&source, &json!({}), &tokenizer).unwrap_err();
        assert_eq!(error.code(), Code::TemplateFailed);
    }
}

#[test]
fn a_namespace_holds_neither_itself_nor_a_chain_of_views() {
    let source = "{% set ns = namespace(v=[1]) %}{% for _ in range(20000) %}\
                  {% set ns.v = ns.v[0:] %}{% endfor %}{% set ns.me = ns %}{{ ns.me | tojson }}";
    let prompt = render(source, &json!({}), &load("byte-level")).unwrap();
    assert_eq!(prompt.text(), r#"{"v": [1]}"#);
}

#[test]
fn deeply_nested_values_are_refused() {
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let error = render("", &json!({"tools": deep}), &load("byte-level")).unwrap_err();
    assert_eq!(error.to_string(), "tools: values may nest at most 128 deep");
}
