//! Fetches the images that a request names by URL, within limits.

use std::fmt::Display;
use std::io::Read;
use std::time::{Duration, Instant};

use tokenrail_engine::{Code, Error, ImageFile, Result};
use ureq::http::{Uri, header};
use ureq::unversioned::transport::DefaultConnector;
use ureq::{Agent, Body};
use url::{Position, Url};

use super::hosts::Hosts;
use crate::files::{agent_config, redirect};

/// For all the images of a request.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;

fn unfetched(cause: impl Display) -> Error {
    Code::InvalidRequest.error(format!("the image's URL was not fetched: {cause}"))
}

fn failed(error: ureq::Error) -> Error {
    match error {
        ureq::Error::Other(refusal) => unfetched(refusal),
        ureq::Error::Timeout(_) => unfetched(format_args!(
            "a request's images have {TIMEOUT:?} to arrive"
        )),
        error => unfetched(error),
    }
}

fn malformed() -> Error {
    unfetched("it is neither data:TYPE;base64,DATA nor a well-formed http or https one")
}

fn as_uri(url: &Url) -> Result<Uri> {
    url[..Position::AfterQuery].parse().map_err(|_| malformed())
}

/// Refuses a URL that its text shows to be forbidden. No error quotes it: it may be a secret, or
/// base64 that lacks its `data:`.
pub(super) fn check(url: &str, hosts: &Hosts) -> Result<Url> {
    let url = Url::parse(url).map_err(|_| malformed())?;
    hosts.trust(&as_uri(&url)?).map_err(unfetched)?;
    Ok(url)
}

/// The fetches of one request.
pub(super) struct Fetcher {
    agent: Agent,
    deadline: Instant,
    most_bytes: usize,
    bytes: usize,
}

impl Fetcher {
    pub(super) fn new(hosts: Hosts, most_bytes: usize) -> Self {
        // A proxy would look the name up itself, and connect to what nobody has checked.
        let config = agent_config().proxy(None).build();
        Self {
            agent: Agent::with_parts(config, DefaultConnector::default(), hosts),
            deadline: Instant::now() + TIMEOUT,
            most_bytes,
            bytes: 0,
        }
    }

    pub(super) fn fetch(&mut self, url: Url) -> Result<ImageFile> {
        let (body, mut bytes) = (self.follow(url)?.into_reader(), Vec::new());
        let room = (self.most_bytes - self.bytes) as u64;
        let read = body.take(room.saturating_add(1)).read_to_end(&mut bytes);
        if read.map_err(|error| failed(error.into()))? as u64 > room {
            let most = self.most_bytes;
            return Err(unfetched(format_args!(
                "a request's images may have {most} bytes, the server's --max-body"
            )));
        }
        self.bytes += bytes.len();
        ImageFile::open(bytes)
    }

    /// ureq could follow redirects, but takes a `Location` that it can't read for a path.
    fn follow(&self, mut url: Url) -> Result<Body> {
        for _ in 0..=MAX_REDIRECTS {
            let time = self.deadline.saturating_duration_since(Instant::now());
            let request = self.agent.get(as_uri(&url)?).config();
            let response = request.timeout_global(Some(time)).build().call();
            let (head, body) = response.map_err(failed)?.into_parts();
            let location = head.headers.get(header::LOCATION);
            match (head.status, location.and_then(|it| it.to_str().ok())) {
                (status, _) if status.is_success() => return Ok(body),
                (status, Some(location)) if status.is_redirection() => {
                    url = redirect(&url, location).map_err(unfetched)?;
                }
                (status, _) => return Err(unfetched(format_args!("its server answered {status}"))),
            }
        }
        Err(unfetched(format_args!(
            "it has over {MAX_REDIRECTS} redirects"
        )))
    }
}
