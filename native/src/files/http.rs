//! HTTP requests that time out, and that show a token only to the server it is for.

use std::sync::Arc;
use std::time::Duration;

use tokenrail_engine::{Code, Error, Result};
use tokenrail_hub::pause_before_retry;
use ureq::config::ConfigBuilder;
use ureq::http::{Method, Request, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Body};
use url::{Position, Url};

pub(super) type Response = ureq::http::Response<Body>;

const MAX_REDIRECTS: usize = 10;
const DEFAULT_TIMEOUT_SECONDS: u32 = 30;

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    /// A URL, and the bearer token for its origin.
    credentials: Option<(String, String)>,
}

/// What all of this program's HTTP clients have in common. Each follows redirects by itself.
pub(crate) fn agent_config() -> ConfigBuilder<AgentScope> {
    #[allow(
        deprecated,
        reason = "aws-lc adds post-quantum key exchange, and minutes of build"
    )]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crypto)
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("tokenrail/", env!("CARGO_PKG_VERSION")))
        .accept_encoding("identity")
        .http_status_as_error(false)
        .max_redirects(0)
}

impl Client {
    pub(super) fn new(credentials: Option<(String, String)>) -> Self {
        // Limits on each wait, not on the whole, since a large download may take hours.
        let timeout = Some(timeout());
        let config = agent_config()
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_send_request(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .build();
        let agent = config.new_agent();
        Self { agent, credentials }
    }

    /// Asks for a file from `offset` on.
    pub(super) fn get(&self, url: &str, offset: u64) -> Result<Response> {
        let range = format!("bytes={offset}-");
        self.follow(url, &Method::GET, Some(&range), |_| false)
    }

    /// Asks for something small, with no range.
    pub(super) fn get_whole(&self, url: &str) -> Result<Response> {
        self.follow(url, &Method::GET, None, |_| false)
    }

    /// Asks for a file's headers, and follows redirects until `is_final`.
    pub(super) fn head(&self, url: &str, is_final: fn(&Response) -> bool) -> Result<Response> {
        self.follow(url, &Method::HEAD, None, is_final)
    }

    /// ureq could follow redirects, but would show the token to other ports of the same host.
    fn follow(
        &self,
        url: &str,
        method: &Method,
        range: Option<&str>,
        is_final: fn(&Response) -> bool,
    ) -> Result<Response> {
        let mut url = parse_url(url)?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.persist(&url, method, range)?;
            let is_redirect = response.status().is_redirection() && !is_final(&response);
            match header_text(&response, "location") {
                Some(location) if is_redirect => url = redirect(&url, location)?,
                _ => return Ok(response),
            }
        }
        Err(failed("the server redirects in circles"))
    }

    fn persist(&self, url: &Url, method: &Method, range: Option<&str>) -> Result<Response> {
        let mut retries = 0;
        loop {
            let response = self.send(url, method, range)?;
            let (status, after) = (response.status(), header_text(&response, "retry-after"));
            let Some(pause) = pause_before_retry(status.as_u16(), after, retries) else {
                return Ok(response);
            };
            drop(response);
            std::thread::sleep(pause);
            retries += 1;
        }
    }

    fn send(&self, url: &Url, method: &Method, range: Option<&str>) -> Result<Response> {
        let mut request = Request::builder()
            .method(method)
            .uri(&url[..Position::AfterQuery]);
        if let Some(range) = range {
            request = request.header(header::RANGE, range);
        }
        if let Some((owner, token)) = &self.credentials
            && Url::parse(owner).is_ok_and(|owner| owner.origin() == url.origin())
        {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(());
        let request = request.map_err(|error| failed(format!("the request is malformed: {error}")));
        self.agent.run(request?).map_err(|error| {
            failed(format!(
                "the server did not answer ({error}); check the address and the connection"
            ))
        })
    }
}

fn timeout() -> Duration {
    let setting = std::env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok();
    let seconds = setting.and_then(|text| text.trim().parse().ok());
    let seconds = seconds.filter(|&seconds: &u32| seconds > 0);
    Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into())
}

pub(super) fn parse_url(url: &str) -> Result<Url> {
    Url::parse(url).map_err(|error| failed(format!("the URL is malformed: {error}")))
}

/// A URL for messages: without its query and any password, which may be secrets.
pub(super) fn display_url(url: &str) -> String {
    let shown = |url: Url| url.origin().ascii_serialization() + url.path().trim_end_matches('/');
    Url::parse(url).map_or_else(|_| url.to_owned(), shown)
}

/// Where a `Location` header leads from `url`.
pub(crate) fn redirect(url: &Url, location: &str) -> Result<Url> {
    let target = url.join(location);
    let target =
        target.map_err(|error| failed(format!("the server redirects to no URL: {error}")))?;
    if url.scheme() == "https" && target.scheme() != "https" {
        return Err(failed("the server redirects from https to plain http"));
    }
    Ok(target)
}

pub(super) fn header_text<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn header_number(response: &Response, name: &str) -> Option<u64> {
    header_text(response, name)?.trim().parse().ok()
}

pub(super) fn failed(message: impl Into<String>) -> Error {
    Code::DownloadFailed.error(message)
}

pub(super) fn refused(response: &Response) -> Error {
    failed(format!("the server answered {}", response.status()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_resolve_against_the_url() {
        let from = &parse_url("https://a.test:8/x/y?q=1/2").unwrap();
        for (location, expected) in [
            ("https://b.test/z?s=1", "https://b.test/z?s=1"),
            ("//b.test/z", "https://b.test/z"),
            ("/z?u=https://c.test", "https://a.test:8/z?u=https://c.test"),
            ("z", "https://a.test:8/x/z"),
        ] {
            assert_eq!(redirect(from, location).unwrap().as_str(), expected);
        }
        assert!(redirect(from, "http://a.test:8/x/y").is_err());
    }
}
