//! What the user supplies: images, and text in whatever encoding it was saved.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tokenrail_engine::{
    Code, ImageFile, Picture, Result, Size, decode_text, parse_json, splits_at_newlines,
};

use crate::output::{CommandResult, io_error};

/// The most bytes in a file, or in a line of stdin. It stops a model or a device given by mistake.
const MAX_BYTES: u64 = 64 << 20;
const STDIN: &str = "stdin";

/// Reads a text file, with `\n` for each line ending.
pub(crate) fn read_file(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(|error| io_error(path.display(), "open", &error))?;
    Ok(unix_lines(&read_all(file, path.display())?))
}

/// Reads an image file, and checks its headers.
pub(crate) fn read_image(path: &Path) -> Result<Arc<dyn Picture>> {
    let file = File::open(path).map_err(|error| io_error(path.display(), "open", &error))?;
    let mut bytes = Vec::new();
    // A byte too many, for `open` to refuse.
    let read = file
        .take(ImageFile::MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes);
    read.map_err(|error| io_error(path.display(), "read", &error))?;
    let image = ImageFile::open(bytes).map_err(|error| error.at(path.display()))?;
    Ok(Arc::new(NamedImage(image, path.to_owned())))
}

/// Damage past the headers is found only later, by an engine that knows no paths.
#[derive(Debug)]
struct NamedImage(ImageFile, PathBuf);

impl Picture for NamedImage {
    fn size(&self) -> Size {
        self.0.size()
    }

    fn digest(&self) -> Result<[u8; 32]> {
        self.0.digest()
    }

    fn rows(&self, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        let decoded = self.0.rows(take);
        decoded.map_err(|error| error.at(self.1.display()))
    }
}

/// Reads a JSON file. A syntax error gets the code `malformed`.
pub(crate) fn read_json(path: &Path, malformed: Code) -> Result<Value> {
    let text = read_file(path)?;
    if text.trim().is_empty() {
        return Err(malformed.error("the file is empty").at(path.display()));
    }
    parse_json(&text, malformed).map_err(|error| error.at(path.display()))
}

/// Reads all of stdin, and leaves its line endings as they are.
pub(crate) fn read_stdin() -> Result<String> {
    read_all(io::stdin().lock(), STDIN)
}

/// Hands over each line of stdin. UTF-8 lines come as they arrive, so that another program can
/// wait for the answer to one before it writes the next.
pub(crate) fn for_each_stdin_line(
    mut handle: impl FnMut(Result<&str>) -> CommandResult,
) -> CommandResult {
    let unreadable = |error| io_error(STDIN, "read", &error);
    let mut stdin = io::stdin().lock();
    let start = stdin.fill_buf().map_err(unreadable)?;
    if !splits_at_newlines(start) {
        let text = read_all(stdin, STDIN)?;
        return text.lines().try_for_each(|line| handle(Ok(line)));
    }
    let mut bytes = Vec::new();
    loop {
        bytes.clear();
        let mut limited = stdin.by_ref().take(MAX_BYTES + 1);
        if limited.read_until(b'\n', &mut bytes).map_err(unreadable)? == 0 {
            return Ok(());
        }
        check_size(&bytes).map_err(|error| error.at("a line of stdin"))?;
        match decode_text(&bytes) {
            Ok(line) => handle(Ok(line.trim_end_matches(['\r', '\n'])))?,
            Err(error) => handle(Err(error))?,
        }
    }
}

/// Turns Windows' and old Macs' line endings into `\n`.
pub(crate) fn unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn read_all(reader: impl Read, place: impl Display) -> Result<String> {
    let mut bytes = Vec::new();
    let read = reader.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    read.map_err(|error| io_error(&place, "read", &error))?;
    let text = check_size(&bytes).and_then(|()| decode_text(&bytes));
    text.map_err(|error| error.at(place))
}

fn check_size(bytes: &[u8]) -> Result<()> {
    if bytes.len() as u64 <= MAX_BYTES {
        return Ok(());
    }
    let limit = MAX_BYTES >> 20;
    Err(Code::InvalidRequest.error(format!("it is longer than the limit of {limit} MiB")))
}
