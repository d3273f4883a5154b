//! One file on a web server, read at any offset.
//!
//! Reads that go front to back share a single response. A jump, or a dropped connection, makes a
//! new range request; from a server that ignores ranges, the unwanted start is read and discarded.

use std::io::{self, Read};

use tokenrail_engine::{Code, Result};
use ureq::BodyReader;

use super::http::{Client, Response, failed, header_number, header_text, refused};

/// Reading this much that isn't wanted is cheaper than a new request.
const MAX_SKIP: u64 = 1 << 20;
/// Connections to try for one read.
const ATTEMPTS: usize = 3;

pub(super) struct RemoteFile {
    client: Client,
    url: String,
    version: Version,
    stream: Option<Stream>,
    honours_ranges: bool,
}

/// What must not change between one response and the next.
#[derive(PartialEq)]
struct Version {
    size: u64,
    etag: Option<String>,
}

struct Stream {
    body: BodyReader<'static>,
    position: u64,
}

impl RemoteFile {
    /// `None` if the server has no such file. It asks with GET, since signed URLs allow no HEAD.
    pub(super) fn open(client: &Client, url: String) -> Result<Option<Self>> {
        let response = client.get(&url, 0)?;
        let (honours_ranges, status) = (response.status() == 206, response.status().as_u16());
        let (version, stream) = match status {
            404 | 410 => return Ok(None),
            // Only an empty file has no byte 0.
            416 => (
                Version {
                    size: 0,
                    etag: None,
                },
                None,
            ),
            _ => start(response).map(|(version, stream)| (version, Some(stream)))?,
        };
        Ok(Some(Self {
            client: client.clone(),
            url,
            version,
            stream,
            honours_ranges,
        }))
    }

    pub(super) fn size(&self) -> u64 {
        self.version.size
    }

    /// Closes the connection. The next read opens another.
    pub(super) fn hang_up(&mut self) {
        self.stream = None;
    }

    pub(super) fn read(&mut self, offset: u64, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return Ok(());
        }
        let mut attempt = 1;
        loop {
            let mut stream = self.stream_before(offset)?;
            match stream.read(offset, into) {
                Ok(()) => {
                    self.stream = Some(stream);
                    return Ok(());
                }
                Err(_) if attempt < ATTEMPTS => attempt += 1,
                Err(error) => {
                    return Err(failed(format!(
                        "the download is truncated: it broke off after byte {offset} ({error}); \
                         try again"
                    )));
                }
            }
        }
    }

    fn stream_before(&mut self, offset: u64) -> Result<Stream> {
        let reach = if self.honours_ranges {
            MAX_SKIP
        } else {
            u64::MAX
        };
        let is_near =
            |stream: &Stream| stream.position <= offset && offset - stream.position <= reach;
        if let Some(stream) = self.stream.take().filter(is_near) {
            return Ok(stream);
        }
        let (version, stream) = start(self.client.get(&self.url, offset)?)?;
        if version != self.version {
            return Err(failed(
                "the file changed on the server while it was being read; try again",
            ));
        }
        if stream.position > offset {
            return Err(failed("the server sent the wrong part of the file"));
        }
        Ok(stream)
    }
}

fn start(response: Response) -> Result<(Version, Stream)> {
    let extent = match response.status().as_u16() {
        200 => header_number(&response, "content-length").map(|size| (0, size)),
        206 => header_text(&response, "content-range").and_then(parse_range),
        _ => return Err(refused(&response)),
    };
    let kind = header_text(&response, "content-type").unwrap_or_default();
    // With a length, the bytes themselves are looked at, since servers mislabel files.
    let (position, size) = extent.ok_or_else(|| match kind.starts_with("text/html") {
        true => Code::ModelInvalid
            .error("this is an HTML page, not a model file. Use the file's direct download link"),
        false => {
            failed("the server does not say how long the file is; download it and give its path")
        }
    })?;
    let etag = header_text(&response, "etag").map(str::to_owned);
    let body = response.into_body().into_reader();
    Ok((Version { size, etag }, Stream { body, position }))
}

/// The first byte and the whole size, from `bytes FIRST-LAST/SIZE`.
fn parse_range(range: &str) -> Option<(u64, u64)> {
    let (first, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
    let (_, size) = rest.split_once('/')?;
    Some((first.parse().ok()?, size.parse().ok()?))
}

impl Stream {
    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let mut unwanted = self.body.by_ref().take(offset - self.position);
        io::copy(&mut unwanted, &mut io::sink())?;
        self.body.read_exact(into)?;
        self.position = offset + into.len() as u64;
        Ok(())
    }
}
