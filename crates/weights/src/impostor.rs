//! Recognises what people end up with when a download goes wrong.

use tokenrail_error::{Code, Error};

const HTML_STARTS: [&str; 8] = [
    "<!doctype html",
    "<!--",
    "<html",
    "<head",
    "<body",
    "<meta",
    "<script",
    "<title",
];
/// How much of a file is looked at, and at most quoted.
const SAMPLE_BYTES: usize = 120;

/// The error for a file that starts like this, if it is plainly no part of a model.
pub(crate) fn identify(front: &[u8]) -> Option<Error> {
    let text = front.strip_prefix(b"\xef\xbb\xbf").unwrap_or(front);
    let text = text.trim_ascii_start();
    let starts = |prefix: &str| {
        let start = text.get(..prefix.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    let is_blank = |sample: &[u8]| sample.iter().all(|&byte| byte == 0);
    let message = if front.is_empty() {
        let message = "the file is empty: its download was truncated. Download it again";
        return Some(Code::ModelTruncated.error(message));
    } else if front.get(..SAMPLE_BYTES).is_some_and(is_blank) {
        let message = "the file starts with zeros: its download was truncated after room had \
                       been set aside for it. Download it again";
        return Some(Code::ModelTruncated.error(message));
    } else if starts("version https://git-lfs") {
        "this is a Git LFS pointer, not the file itself. Run `git lfs pull`"
    } else if HTML_STARTS.into_iter().any(starts) {
        "this is an HTML page, not a model file. Use the file's direct download link"
    } else {
        return None;
    };
    Some(Code::ModelInvalid.error(message))
}

/// What a file is, given that it is not the kind of weight file that was expected.
pub(crate) fn guess(front: &[u8]) -> Option<String> {
    let kind = match front {
        [b'G', b'G', b'U', b'F', ..] => "it is GGUF, so its name should end in .gguf",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "it is safetensors, so give its folder instead",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive or a PyTorch checkpoint",
        [0x1f, 0x8b, ..] => "it is compressed with gzip, so unpack it",
        [b'l' | b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            "it is in one of the GGML formats that came before"
        }
        [0xff, 0xfe, _, 0, ..] => "it was saved as UTF-16 text, as PowerShell's `>` does",
        _ => return quote(front),
    };
    Some(kind.to_owned())
}

/// A server's refusal is often saved under the name of the file that it refused.
fn quote(front: &[u8]) -> Option<String> {
    let sample = &front[..front.len().min(SAMPLE_BYTES)];
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let text = String::from_utf8_lossy(sample);
    let words: Vec<_> = text.split_whitespace().collect();
    let quoted = || format!("it is text that starts `{}`", words.join(" "));
    sample.iter().all(is_text).then(quoted)
}
