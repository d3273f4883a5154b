//! The standard formats, as patterns. Each is compiled once in a process.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use tokenrail_error::Result;

use crate::automaton::Nfa;
use crate::regex::{RegexCompiler, Usage};

/// How much of a format is meant. Each of these holds the one before.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    /// What Ajv, Zod, Python's `jsonschema` and Pydantic all take. This is what is written.
    Portable,
    /// Only strings that the format's RFC allows. Those that a schema lists are held to this.
    Valid,
    /// At least all such strings. A proof that no string fits must hold for this.
    Outer,
}

impl Reach {
    /// The reach to use for a format that `holds`, or whose strings are taken away.
    pub fn of(self, holds: bool) -> Self {
        match self {
            _ if holds => self,
            Self::Outer => Self::Valid,
            _ => Self::Outer,
        }
    }
}

type Pattern = fn() -> String;

pub(super) struct Format {
    name: &'static str,
    /// A pattern for each [`Reach`]. Where one is missing, `valid` serves.
    portable: Option<Pattern>,
    valid: Pattern,
    outer: Option<&'static str>,
    compiled: [OnceLock<Result<Arc<Nfa>>>; 3],
}

const fn format(
    name: &'static str,
    portable: Option<Pattern>,
    valid: Pattern,
    outer: Option<&'static str>,
) -> Format {
    Format {
        name,
        portable,
        valid,
        outer,
        compiled: [OnceLock::new(), OnceLock::new(), OnceLock::new()],
    }
}

const ANYTHING: Option<&str> = Some("[^]*");
const WITH_AT: Option<&str> = Some("[^]+@[^]+");
const WITH_SCHEME: Option<&str> = Some("[A-Za-z][A-Za-z0-9+.-]*:[^ ]*");

static FORMATS: [Format; 20] = [
    format(
        "date",
        Some(|| format!("(?!0000){DATE}")),
        || DATE.into(),
        None,
    ),
    format(
        "time",
        Some(|| PORTABLE_TIME.into()),
        || TIME.into(),
        Some(r"\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)"),
    ),
    format(
        "date-time",
        Some(|| format!("(?!0000){DATE}T{PORTABLE_TIME}")),
        || format!("{DATE}[Tt]{TIME}"),
        Some(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)"),
    ),
    // Pydantic counts the time of a duration in 32 bits of seconds.
    format(
        "duration",
        Some(|| duration(r"\d{1,6}", r"\d{1,8}")),
        || duration(r"\d+", r"\d+"),
        Some(r"[Pp][\dA-Za-z]+"),
    ),
    format("email", Some(portable_email), email, WITH_AT),
    format("idn-email", Some(portable_email), email, WITH_AT),
    format("hostname", None, hostname, Some("[A-Za-z0-9.-]+")),
    format("idn-hostname", None, hostname, ANYTHING),
    format("ipv4", None, ipv4, None),
    format("ipv6", None, ipv6, None),
    format("uri", Some(url), || uri("", false), None),
    format("uri-reference", None, || uri("", true), None),
    format("iri", None, || uri(IRI_LETTERS, false), WITH_SCHEME),
    format("iri-reference", None, || uri(IRI_LETTERS, true), ANYTHING),
    format(
        "uri-template",
        Some(|| uri_template(r"\w+(?::[1-9]\d{0,2}|\*)?")),
        || uri_template(&variable()),
        ANYTHING,
    ),
    format(
        "uuid",
        Some(|| uuid("[1-8]", VARIANT) + "|0{8}(?:-0000){3}-0{12}"),
        || uuid(HEX, HEX),
        None,
    ),
    // Pydantic's own.
    format("uuid4", None, || uuid("4", VARIANT), ANYTHING),
    format("json-pointer", None, || JSON_POINTER.into(), None),
    format(
        "relative-json-pointer",
        // Python's `jsonschema` takes any zero before a digit for a leading one.
        Some(|| format!(r"(?:0|[1-9]+0?)(?:#|{JSON_POINTER})")),
        || format!(r"(?:0|[1-9]\d*)(?:#|{JSON_POINTER})"),
        Some(r"\d[^]*"),
    ),
    format("regex", None, regex, ANYTHING),
];

/// OpenAPI's hints about how to store or show a value, which aren't worth a warning.
pub(super) fn is_annotation(name: &str) -> bool {
    ["binary", "double", "float", "password"].contains(&name)
}

impl Format {
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.name == name)
    }

    /// Whether a `pattern` beside it lifts [`Reach::Portable`]. That is how Zod's `guid` asks for
    /// identifiers of no known version, which a model must be able to copy.
    pub fn yields_to_pattern(&self) -> bool {
        self.name == "uuid"
    }

    /// The characters of its strings.
    pub fn language(&self, reach: Reach, regexes: &RegexCompiler) -> Result<Arc<Nfa>> {
        let compile = || {
            let pattern = match (reach, self.portable, self.outer) {
                (Reach::Portable, Some(portable), _) => portable(),
                (Reach::Outer, _, Some(outer)) => outer.into(),
                _ => (self.valid)(),
            };
            regexes.compile(&pattern, Usage::Whole).map(Arc::new)
        };
        self.compiled[reach as usize].get_or_init(compile).clone()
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
/// Python has no leap second, Zod no `z`, and Ajv rounds a longer fraction up to a sixtieth second.
const PORTABLE_TIME: &str =
    r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)";
const HEX: &str = r"[\da-fA-F]";
/// The first digit of the fourth group of RFC 9562's UUIDs.
const VARIANT: &str = "[89abAB]";
const JSON_POINTER: &str = "(?:/(?:[^/~]|~[01])*)*";
const PERCENT: &str = r"%[\da-fA-F]{2}";
const IRI_LETTERS: &str =
    r"\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\u{10000}-\u{1fffd}\u{20000}-\u{2fffd}";

fn duration(count: &str, seconds: &str) -> String {
    let (n, s) = (count, seconds);
    let time = format!("T(?:{n}H(?:{n}M(?:{s}S)?)?|{n}M(?:{s}S)?|{s}S)");
    format!("P(?:(?:{n}D|{n}M(?:{n}D)?|{n}Y(?:{n}M(?:{n}D)?)?)(?:{time})?|{time}|{n}W)")
}

fn uuid(version: &str, variant: &str) -> String {
    format!("{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-{variant}{HEX}{{3}}-{HEX}{{12}}")
}

/// A label of a host's name, without the `--` in third place that marks an encoded one.
fn label(longest: usize) -> String {
    let (edge, middle) = ("[A-Za-z0-9]", "[A-Za-z0-9-]");
    format!(
        "{edge}(?:{middle}?{edge}|{middle}{middle}{edge}|{middle}(?:{edge}{middle}|-{edge}){middle}{{0,{}}}{edge})?",
        longest - 5
    )
}

/// The first label may have 63 characters and the next five 36, which keeps the whole within 253.
fn hostname() -> String {
    format!(r"{}(?:\.{}){{0,5}}", label(63), label(36))
}

/// RFC 5321's dot-atom form, with at most 64 characters before the `@`.
fn email() -> String {
    let atom = r"[\w!#$%&'*+/=?^`{|}~-]+";
    format!(r"(?=[^@]{{1,64}}@){atom}(?:\.{atom})*@{}", hostname())
}

/// Zod's characters, and within Pydantic's 254 of them, at a domain that it doesn't hold reserved.
fn portable_email() -> String {
    let top = "(?!(?i:arpa|invalid|local|localhost|onion|test)$)[A-Za-z]{2,24}";
    format!(
        r"(?=[^@]{{1,64}}@)(?:[\w'+-]+\.)*[\w'+-]*[\w+-]@{}(?:\.{}){{0,3}}\.{top}",
        label(63),
        label(32)
    )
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

/// The URIs that are also WHATWG's URLs, as Zod and Pydantic read them. In a few schemes, those
/// must have a host, whose last label is no number unless it is an address.
fn url() -> String {
    let with = |extra: &str| format!(r"(?:[\w.~!$&'()*+,;={extra}-]|{PERCENT})");
    let (path, rest) = (with(":@/"), with(":@/?"));
    let (user, below) = (format!("(?:{}*@)?", with(":")), format!("(?:/{path}*)?"));
    let name = r"(?:(?![Xx][Nn]--)[\w-]+\.)*(?!0[Xx]|[Xx][Nn]--)\d*[A-Za-z_-][\w-]*\.?";
    let host = format!("(?:{name}|{})", ipv4());
    let port = r"(?::(?:[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?";
    let (web, segment) = ("https?|wss?|ftp", with(":@"));
    let web_scheme = format!("(?=[A-Za-z]+:)(?i:{web}):");
    let other = format!(r"(?!(?i:{web}|file):)[A-Za-z][A-Za-z\d+.-]*:");
    let starts = [
        format!(
            "(?:{web_scheme}//{user}{host}|{other}//{user}{}+){port}{below}",
            with("")
        ),
        format!(
            r"(?:{web_scheme}|{other})//{user}\[{}\]{port}{below}",
            ipv6()
        ),
        format!("file://{host}{below}"),
        format!("(?:file:///|{other}(?:///|/?{segment})){path}*"),
    ];
    format!(r"(?:{})(?:\?{rest}*)?(?:#{rest}*)?", starts.join("|"))
}

/// RFC 6570's variable. Ajv takes no dot in one, and Python's `jsonschema` no `%` or long prefix.
fn variable() -> String {
    let letter = format!(r"(?:\w|{PERCENT})");
    format!(r"{letter}(?:\.?{letter})*(?::[1-9]\d{{0,3}}|\*)?")
}

/// RFC 6570.
fn uri_template(variable: &str) -> String {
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
