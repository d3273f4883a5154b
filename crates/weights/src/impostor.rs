//! Recognises what people end up with when a download goes wrong.

use tokenrail_error::{Code, Error};

/// The error for a file that starts like this, if it is plainly no part of a model.
pub(crate) fn identify(front: &[u8]) -> Option<Error> {
    let text = front.strip_prefix(b"\xef\xbb\xbf").unwrap_or(front);
    let text = text.trim_ascii_start();
    let starts = |prefix: &[u8]| {
        let start = text.get(..prefix.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    let message = if front.is_empty() {
        let message = "the file is empty: its download was truncated. Download it again";
        return Some(Code::ModelTruncated.error(message));
    } else if starts(b"version https://git-lfs") {
        "this is a Git LFS pointer, not the file itself. Run `git lfs pull`"
    } else if starts(b"<!doctype html") || starts(b"<html") {
        "this is an HTML page, not a model file. Use the file's direct download link"
    } else {
        return None;
    };
    Some(Code::ModelInvalid.error(message))
}
