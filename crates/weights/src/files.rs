//! Where a model's bytes come from.

use tokenrail_error::{Code, Error, Result};

use crate::checksum::Verifying;
use crate::impostor;
use crate::table::Table;

/// The limit on a header or a JSON file. The largest real ones are about 30 MiB.
pub(crate) const MAX_HEADER_BYTES: u64 = 64 << 20;

/// Fills a slice with the bytes of one file from an offset on, without waiting.
pub type KeptFile = Box<dyn FnMut(u64, &mut [u8]) -> Result<()>>;

/// A model's files by relative name: a folder, a server, or what a page was handed.
///
/// Small files are read whole, then each weight file's header, and then each weight file from
/// front to back, so a source that streams seldom has to reopen anything.
#[expect(async_fn_in_trait, reason = "futures in a browser are never Send")]
pub trait Files {
    /// The file's path or URL, for errors. The empty name is the folder itself.
    fn describe(&self, name: &str) -> String;

    /// The file's size, or `None` if there is no such file.
    async fn size(&mut self, name: &str) -> Result<Option<u64>>;

    /// Fills `into` with the bytes from `offset` on.
    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()>;

    /// The same, for a few bytes that are needed out of turn, such as a tensor's scales.
    async fn read_aside(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        self.read(name, offset, into).await
    }

    /// The SHA-256, in hexadecimal, that the file's bytes have to be checked against. `None` if
    /// the source states none, or has checked them itself.
    async fn checksum(&mut self, _name: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// A way to go on reading a file, if it is near enough to be read for each token.
    fn keep(&mut self, _name: &str) -> Option<KeptFile> {
        None
    }
}

/// A small text file, or `None` if there is no such file.
pub async fn read_whole(files: &mut impl Files, name: &str) -> Result<Option<Vec<u8>>> {
    let Some(size) = files.size(name).await? else {
        return Ok(None);
    };
    if size > MAX_HEADER_BYTES {
        let message = format!(
            "the file is over the limit of {} MiB",
            MAX_HEADER_BYTES >> 20
        );
        return Err(Code::ModelInvalid.error(message).at(files.describe(name)));
    }
    let mut bytes = vec![0; size as usize];
    let mut files = Verifying::new(files);
    files.read(name, 0, &mut bytes).await?;
    if let Some(error) = impostor::identify(&bytes) {
        return Err(error.at(files.describe(name)));
    }
    files.finish().await?;
    Ok(Some(bytes))
}

/// The front of a weight file, read as far as its header needs.
pub(crate) struct Header<'a, F> {
    files: &'a mut F,
    name: &'a str,
    bytes: Vec<u8>,
    position: usize,
    file_size: u64,
}

impl<'a, F: Files> Header<'a, F> {
    const READ_AHEAD: u64 = 64 << 10;

    pub(crate) async fn open(files: &'a mut F, name: &'a str) -> Result<Self> {
        let Some(file_size) = files.size(name).await? else {
            let error = Code::ModelNotFound.error("there is no such file");
            return Err(error.at(files.describe(name)));
        };
        let mut header = Self {
            files,
            name,
            bytes: Vec::new(),
            position: 0,
            file_size,
        };
        header.fill(0).await?;
        match impostor::identify(&header.bytes) {
            Some(error) => Err(header.locate(error)),
            None => Ok(header),
        }
    }

    /// All that has been read so far, which is more than the position.
    pub(crate) fn front(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn position(&self) -> usize {
        self.position
    }

    /// The next `len` bytes.
    pub(crate) async fn take(&mut self, len: u64) -> Result<&[u8]> {
        let start = self.position;
        let end = len.saturating_add(start as u64);
        // Before the file's size, since no sound file claims so much, however it is cut.
        if end > MAX_HEADER_BYTES {
            return Err(self.invalid(format!(
                "the header claims {len} more bytes at byte {start}, over the limit of {} MiB, \
                 so the file is damaged",
                MAX_HEADER_BYTES >> 20
            )));
        }
        if end > self.file_size {
            return Err(self.locate(truncated(self.file_size, "inside its header")));
        }
        if end > self.bytes.len() as u64 {
            self.fill(end).await?;
        }
        self.position = end as usize;
        Ok(&self.bytes[start..self.position])
    }

    pub(crate) async fn u32(&mut self) -> Result<u32> {
        Ok(little_endian(self.take(4).await?) as u32)
    }

    pub(crate) async fn u64(&mut self) -> Result<u64> {
        Ok(little_endian(self.take(8).await?))
    }

    /// The file's table, before its tensors are listed.
    pub(crate) fn empty_table(&self) -> Table {
        Table {
            file: self.name.to_owned(),
            place: self.files.describe(self.name),
            file_size: self.file_size,
            listed: Vec::new(),
            fault: None,
        }
    }

    /// Adds the file's name to an error.
    pub(crate) fn locate(&self, error: Error) -> Error {
        error.at(self.files.describe(self.name))
    }

    pub(crate) fn invalid(&self, message: impl Into<String>) -> Error {
        self.locate(Code::ModelInvalid.error(message))
    }

    async fn fill(&mut self, end: u64) -> Result<()> {
        let have = self.bytes.len();
        // Reading further ahead each time keeps the requests for a long header few.
        let end = end + Self::READ_AHEAD + have as u64 / 2;
        let end = end.min(self.file_size).min(MAX_HEADER_BYTES);
        self.bytes.reserve_exact(end as usize - have);
        resize(&mut self.bytes, end as usize);
        let fresh = &mut self.bytes[have..];
        if fresh.is_empty() {
            return Ok(());
        }
        self.files.read(self.name, have as u64, fresh).await
    }
}

/// Up to eight bytes as a number.
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |n, &byte| n << 8 | u64::from(byte))
}

pub(crate) fn truncated(size: u64, place: &str) -> Error {
    Code::ModelTruncated.error(format!(
        "the file is truncated: it ends after {size} bytes, {place}. Download it again"
    ))
}

/// Generic code is compiled in its caller's crate, where a test build would fill this a byte at a time.
#[inline(never)]
pub(crate) fn resize(buffer: &mut Vec<u8>, len: usize) {
    buffer.resize(len, 0);
}
