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
        let prompt = render(&source, &record["context"], &tokenizer);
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
fn a_template_cannot_make_more_than_it_pays_for() {
    let tokenizer = load("byte-level");
    let doubling =
        |body: &str| format!("{{% macro f(x, n) %}}{body}{{% endmacro %}}{{{{ f([1], 60) }}}}");
    let passing = |value: &str| doubling(&format!("{{{{ f({value}, n - 1) if n else x }}}}"));
    let with_big = |body: &str| format!("{{% set big = 'x' * 4000000 %}}{body}");
    let many = |item: &str| [item; 5000].join(", ");
    let sources = [
        passing("[x, x]"),
        passing("(x, x)"),
        passing("{'a': x, 'b': x}"),
        passing("dict(a=x, b=x)"),
        passing("namespace(a=x, b=x)"),
        passing("x + x"),
        passing("x * 2"),
        passing("[x] | batch(2, x)"),
        passing(&format!("{}x{}", "[".repeat(10), "]".repeat(10))),
        doubling("{% with x = x + x %}{{ f(x, n - 1) if n else x }}{% endwith %}"),
        doubling("{% for x in [[x, x]] %}{{ f(x, n - 1) if n else x }}{% endfor %}"),
        "{% for x in [[1]] recursive %}{{ loop([[x, x]]) if loop.depth < 60 else x }}{% endfor %}"
            .into(),
        format!(
            "{{% with a = [1]{} %}}{{{{ a }}}}{{% endwith %}}",
            ", a = [a, a]".repeat(60)
        ),
        "{% set unused = 'x' * 100000000 %}".repeat(1000),
        "{{ ([[1] * 100000000] * 100000000) | string }}".into(),
        "{{ '' ~ 100000000 * ['x' * 1000] }}".into(),
        "{{ 'x' * 2000000 }}".into(),
        "{{ [1] | batch(1000000000, 1) }}".into(),
        "{{ [1] | slice(1000000000) }}".into(),
        "{{ 'a\nb' | indent(10000000000) }}".into(),
        "{{ '%9999999999s' | format(1) }}".into(),
        with_big(&format!("{{{{ [{}] }}}}", many("big"))),
        with_big("{{ ('{0}' * 50000).format(big) }}"),
        with_big("{{ ('%(a)s' * 50000) | format(a=big) }}"),
        with_big("{{ big.join('x' * 50000) }}"),
        with_big("{{ range(50000) | join(big) }}"),
        with_big("{{ big.replace('x', big) }}"),
        with_big("{{ big | replace('x', big) }}"),
        with_big("{{ [1] | batch(50000, big) }}"),
        with_big("{{ big | list }}"),
        with_big("{{ big.split('x') }}"),
        with_big("{{ big.rsplit('x') }}"),
    ];
    for source in sources {
        let error = render(&source, &json!({}), &tokenizer).unwrap_err();
        let limits = ["time or memory", "nests over", "proportion", "too large"];
        let is_a_limit = limits.iter().any(|it| error.to_string().contains(it));
        assert!(is_a_limit, "{source:.200}: {error}");
    }

    let late = "{% set ns = namespace() %}{% set all = [ns] * 3 %}{% set ns.v = big %}{{ all }}";
    let prompt = render(&with_big(late), &json!({}), &tokenizer).unwrap();
    assert_eq!(prompt.text(), "[{}, {}, {}]");
}

#[test]
fn the_longest_chains_that_are_allowed_fit_the_stack() {
    let tokenizer = load("byte-level");
    for (link, expected) in [(" + 1", "257"), (" * 1", "1"), (" | abs", "1")] {
        let source = format!("{{{{ 1{} }}}}", link.repeat(256));
        let prompt = render(&source, &json!({}), &tokenizer).unwrap();
        assert_eq!(prompt.text(), expected);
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
fn a_search_from_each_message_is_afforded_however_many_there_are() {
    let source = "{% for m in messages %}{% set ns = namespace(found=false) %}\
        {% for j in range(loop.index0, -1, -1) -%} {% if not ns.found %}{% set ns.found = true %}a\
        {% endif %} {%- endfor %}\
        {% for j in range(loop.index0 + 9) %}{% if ns.stop %}{% elif j > 0 %}{% set ns.stop = true %}\
        {% else %}b{% endif %}{% endfor %}{% endfor %}";
    let messages = json!({"messages": vec![0; 5000]});
    let prompt = render(source, &messages, &load("byte-level")).unwrap();
    assert_eq!(prompt.text(), "ab".repeat(5000));
}

#[test]
fn a_loop_that_has_more_to_do_is_not_left_early() {
    let tokenizer = load("byte-level");
    for (body, expected) in [
        ("{% if not ns.f %}a{% endif %}b", "bb"),
        ("b{% if not ns.f %}a{% endif %}", "bb"),
        ("{% if not ns.f %}a{% endif %}{{ 1 }}", "11"),
        ("{% if not ns.f %}a{% else %}b{% endif %}", "bb"),
        ("{% if ns.f %}a{% else %}b{% endif %}", "aa"),
        ("{% if ns.f %}{{ 1 }}{% else %}b{% endif %}", "11"),
        ("{% if not x.f %}a{% endif %}", "a"),
        ("{% if not loop.first %}a{% endif %}", "a"),
    ] {
        let source = format!(
            "{{% set ns = namespace(f=true) %}}{{% for x in [ns, 0] %}}{body}{{% endfor %}}"
        );
        let prompt = render(&source, &json!({}), &tokenizer).unwrap();
        assert_eq!(prompt.text(), expected, "{body}");
    }
}

#[test]
fn deeply_nested_values_are_refused() {
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let error = render("", &json!({"tools": deep}), &load("byte-level")).unwrap_err();
    assert_eq!(error.to_string(), "tools: values may nest at most 128 deep");
}
