//! A hub's URLs. A file's is `ENDPOINT/OWNER/NAME/resolve/REVISION/PATH`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// As JavaScript's `encodeURIComponent` has it, since the package's cache is keyed by URL.
pub(crate) const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// A commit's hash, which is safe as a folder's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit(String);

impl Commit {
    /// The header in which a hub says which commit a revision stood for.
    pub const HEADER: &str = "x-repo-commit";

    /// `None` for anything but a whole hash.
    pub fn parse(text: &str) -> Option<Self> {
        is_hex(text, 40).then(|| Self(text.to_owned()))
    }

    /// In hexadecimal.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A relative file name as part of a URL.
pub fn encode_path(name: &str) -> String {
    const PATH: &AsciiSet = &COMPONENT.remove(b'/');
    utf8_percent_encode(name, PATH).to_string()
}

/// The owner, the name, and all from the revision on.
fn parts<'a>(url: &'a str, endpoint: &str) -> Option<[&'a str; 3]> {
    let path = url.strip_prefix(endpoint)?.strip_prefix('/')?;
    match path.splitn(4, '/').collect::<Vec<_>>()[..] {
        [owner, name, "resolve", rest] if !rest.is_empty() => Some([owner, name, rest]),
        _ => None,
    }
}

/// Where the hub lists the folder at a URL, if that is one of its own.
pub fn listing_url(folder: &str, endpoint: &str) -> Option<String> {
    let [owner, name, rest] = parts(folder, endpoint)?;
    Some(format!("{endpoint}/api/models/{owner}/{name}/tree/{rest}"))
}

/// The same file or folder in one commit. Once a hub has named the commit, all further requests are
/// for that, so that a model's files are of one version even if its branch moves meanwhile.
pub fn pinned_url(url: &str, endpoint: &str, Commit(commit): &Commit) -> Option<String> {
    let [owner, name, rest] = parts(url, endpoint)?;
    let path = &rest[rest.find('/').unwrap_or(rest.len())..];
    Some(format!("{endpoint}/{owner}/{name}/resolve/{commit}{path}"))
}
