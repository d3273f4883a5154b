//! The standard formats, as patterns. Each is compiled once in a process.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use tokenrail_error::Result;

use crate::automaton::Nfa;
use crate::regex::{RegexCompiler, Usage};

pub(super) struct Format {
    name: &'static str,
    /// A pattern that matches only valid strings.
    inner: fn() -> String,
    /// Where that misses some, one that matches them all. Negating the format takes this one.
    outer: Option<&'static str>,
    compiled: [OnceLock<Result<Arc<Nfa>>>; 2],
}

const fn format(name: &'static str, inner: fn() -> String, outer: Option<&'static str>) -> Format {
    Format {
        name,
        inner,
        outer,
        compiled: [OnceLock::new(), OnceLock::new()],
    }
}

const ANYTHING: Option<&str> = Some("[^]*");
const WITH_AT: Option<&str> = Some("[^]+@[^]+");
const WITH_SCHEME: Option<&str> = Some("[A-Za-z][A-Za-z0-9+.-]*:[^ ]*");

static FORMATS: [Format; 19] = [
    format("date", || DATE.into(), None),
    format(
        "time",
        || TIME.into(),
        Some(r"\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)"),
    ),
    format(
        "date-time",
        || format!("{DATE}[Tt]{TIME}"),
        Some(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)"),
    ),
    format("duration", duration, Some(r"[Pp][\dA-Za-z]+")),
    format("email", email, WITH_AT),
    format("idn-email", email, WITH_AT),
    format("hostname", hostname, Some("[A-Za-z0-9.-]+")),
    format("idn-hostname", hostname, ANYTHING),
    format("ipv4", ipv4, None),
    format("ipv6", ipv6, None),
    format("uri", || uri("", false), None),
    format("uri-reference", || uri("", true), None),
    format("iri", || uri(IRI_LETTERS, false), WITH_SCHEME),
    format("iri-reference", || uri(IRI_LETTERS, true), ANYTHING),
    format("uri-template", uri_template, ANYTHING),
    format(
        "uuid",
        || r"[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}".into(),
        None,
    ),
    format("json-pointer", || JSON_POINTER.into(), None),
    format(
        "relative-json-pointer",
        || format!(r"(?:0|[1-9]\d*)(?:#|{JSON_POINTER})"),
        Some(r"\d[^]*"),
    ),
    format("regex", regex, ANYTHING),
];

/// OpenAPI's hints about how to store or show a value, which aren't worth a warning.
pub(super) fn is_annotation(name: &str) -> bool {
    ["binary", "double", "float", "password"].contains(&name)
}

impl Format {
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.name == name)
    }

    /// The characters of only valid strings, or with `outer`, of at least all valid strings.
    pub fn language(&self, outer: bool, regexes: &RegexCompiler) -> Result<Arc<Nfa>> {
        let outer = self.outer.filter(|_| outer);
        let compile = || {
            regexes
                .compile(&outer.map_or_else(self.inner, String::from), Usage::Whole)
                .map(Arc::new)
        };
        self.compiled[usize::from(outer.is_some())]
            .get_or_init(compile)
            .clone()
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Format {}

impl Hash for Format {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// RFC 3339, with 29 February only in leap years.
const DATE: &str = concat!(
    r"(?:\d{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)",
    r"|(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)-02-29)",
);
/// RFC 3339, with a leap second only in UTC.
const TIME: &str = concat!(
    r"(?:(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:[Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)",
    r"|23:59:60(?:\.\d+)?(?:[Zz]|\+00:00))",
);
const JSON_POINTER: &str = "(?:/(?:[^/~]|~[01])*)*";
const PERCENT: &str = r"%[\da-fA-F]{2}";
const IRI_LETTERS: &str =
    r"\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\u{10000}-\u{1fffd}\u{20000}-\u{2fffd}";

fn duration() -> String {
    let time = r"T(?:\d+H(?:\d+M(?:\d+S)?)?|\d+M(?:\d+S)?|\d+S)";
    format!(r"P(?:(?:\d+D|\d+M(?:\d+D)?|\d+Y(?:\d+M(?:\d+D)?)?)(?:{time})?|{time}|\d+W)")
}

/// Labels of up to 63 characters, without the `--` in third place that marks an encoded one. The
/// first may be that long, and the next five up to 36, which keeps the whole within 253.
fn hostname() -> String {
    let label = |longest: usize| {
        let (edge, middle) = ("[A-Za-z0-9]", "[A-Za-z0-9-]");
        format!(
            "{edge}(?:{middle}?{edge}|{middle}{middle}{edge}|{middle}(?:{edge}{middle}|-{edge}){middle}{{0,{}}}{edge})?",
            longest - 5
        )
    };
    format!(r"{}(?:\.{}){{0,5}}", label(63), label(36))
}

/// RFC 5321's dot-atom form, with at most 64 characters before the `@`.
fn email() -> String {
    let atom = r"[\w!#$%&'*+/=?^`{|}~-]+";
    format!(r"(?=[^@]{{1,64}}@){atom}(?:\.{atom})*@{}", hostname())
}

fn ipv4() -> String {
    let byte = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
    format!(r"(?:{byte}\.){{3}}{byte}")
}

/// RFC 3986: eight groups, or `::` in place of one or more.
fn ipv6() -> String {
    let group = r"[\da-fA-F]{1,4}";
    let before = |most: usize| {
        if most == 0 {
            String::new()
        } else {
            format!("(?:(?:{group}:){{0,{}}}{group})?", most - 1)
        }
    };
    let heads: Vec<String> = (0..=5)
        .map(|after| format!("{}::(?:{group}:){{{after}}}", before(5 - after)))
        .collect();
    let last_two = format!("(?:{group}:{group}|{})", ipv4());
    format!(
        "(?:(?:(?:{group}:){{6}}|{}){last_two}|{}::{group}|{}::)",
        heads.join("|"),
        before(6),
        before(7)
    )
}

/// RFC 3986, with `letters` as further unreserved characters.
fn uri(letters: &str, may_be_relative: bool) -> String {
    let with = |extra: &str| format!(r"(?:[\w.~!$&'()*+,;={extra}{letters}-]|{PERCENT})");
    let literal = format!(r"\[(?:{}|[vV][\da-fA-F]+\.[\w.~!$&'()*+,;=:-]+)\]", ipv6());
    let (path, rest) = (with(":@/"), with(":@/?"));
    let absolute = format!(
        r"//(?:{}*@)?(?:{literal}|{}*)(?::\d*)?(?:/{path}*)?|/(?:{}{path}*)?|",
        with(":"),
        with(""),
        with(":@")
    );
    let scheme = r"[A-Za-z][A-Za-z\d+.-]*:";
    let start = match may_be_relative {
        true => format!(
            "(?:{scheme})?(?:{absolute})|{}+(?:/{path}*)?|{scheme}{}{path}*",
            with("@"),
            with(":@")
        ),
        false => format!("{scheme}(?:{absolute}|{}{path}*)", with(":@")),
    };
    format!(r"(?:{start})(?:\?{rest}*)?(?:#{rest}*)?")
}

/// RFC 6570.
fn uri_template() -> String {
    let letter = format!(r"(?:\w|{PERCENT})");
    let variable = format!(r"{letter}(?:\.?{letter})*(?::[1-9]\d{{0,3}}|\*)?");
    format!(
        r"(?:[!#$&(-;=?-\[\]_a-z~{IRI_LETTERS}]|{PERCENT}|\{{[+#./;?&]?{variable}(?:,{variable})*\}})*"
    )
}

/// The regexes that every engine takes: groups three deep, and ranges that plainly run forwards.
fn regex() -> String {
    let escape = r"\\[dDsSwWfnrtv^$\\.*+?()[\]{}|/]";
    let range = "a-[a-z]|[b-y]-z|A-[A-Zz]|[B-Y]-Z|0-[0-9]|1-[1-9]|[2-8]-9";
    let member = format!(r"(?:[^\\[\]^-]|{escape}|\\-|{range})");
    let class = format!(r"\[\^?(?:-|-?{member}(?:{member}|\^)*-?)\]");
    let count =
        r"\d{1,3},?|[01],[1-9]|[2-5],[5-9]|2,[2-4]|3,[34]|\d,[1-9]\d{1,2}|[1-9]\d,[1-9]\d\d";
    let quantifier = format!(r"(?:(?:[*+?]|\{{(?:{count})\}})\??)?");
    let level = |group: &str| {
        format!(r"(?:[$^|]|\\[bB]|(?:[^$^|\\*+?()[\]{{}}]|{escape}|{class}{group}){quantifier})*")
    };
    (0..3).fold(level(""), |inner, _| {
        level(&format!(r"|\((?:\?:)?{inner}\)"))
    })
}
