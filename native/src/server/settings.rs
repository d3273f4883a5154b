//! The flags of `tokenrail serve` that the server itself reads.

use axum::http::uri::Authority;
use clap::value_parser;
use url::{Position, Url};

use crate::commands::LimitAction;

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
#[group(skip)]
pub(crate) struct Settings {
    /// Requests that run at once, and conversations that stay cached
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=64))]
    pub(crate) parallel: u16,
    /// Requests that may wait their turn; more get 429
    #[arg(long, value_name = "N", default_value_t = 64)]
    pub(super) queue: u16,
    /// The default for a request's `on_limit`. Only `close` lets a guard complete a tool call
    #[arg(long, value_enum, value_name = "ACTION")]
    pub(super) on_limit: Option<LimitAction>,
    /// Require this key, as a bearer token or in x-api-key
    #[arg(long, value_name = "KEY", env = "TOKENRAIL_API_KEY", hide_env_values = true, value_parser = parse_key)]
    pub(crate) api_key: Option<String>,
    /// Let pages of this origin call the server, such as https://example.com, or * for any; may be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = parse_origin)]
    pub(super) allow_origin: Vec<String>,
    /// Answer to this host name too, or * for any; localhost and IP addresses always do; may be repeated
    #[arg(long, value_name = "NAME")]
    pub(super) allow_host: Vec<String>,
    /// Fetch the images that requests name by URL from this HOST or HOST:PORT, or * for any public one; may be repeated
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    pub(super) allow_image_host: Vec<String>,
    /// The largest request body [default: 64 MiB, of which 8 may be other than images]
    #[arg(long, value_name = "BYTES")]
    max_body: Option<usize>,
    /// Put prompts, replies and the text of errors in the log
    #[arg(long)]
    pub(super) log_text: bool,
}

impl Settings {
    pub(super) fn max_body(&self) -> usize {
        self.max_body.unwrap_or(64 << 20)
    }

    /// The most of a body that is not images. Text takes far more time and memory for each byte.
    pub(super) fn max_text(&self) -> usize {
        self.max_body.unwrap_or(8 << 20)
    }
}

/// A URL or a pattern would never match, and so fail only once a client needs it.
fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_host = text.parse::<Authority>().is_ok() && !text.contains(['*', '@']);
    let host = (is_host || text == "*").then(|| text.to_owned());
    host.ok_or("a host is a name or an address with any port, such as example.com or 10.0.0.5:9000")
}

/// An empty key, as an unset shell variable gives, would let in whoever sends an empty one.
fn parse_key(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    let can_be_sent = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
    let key = can_be_sent.then(|| key.to_owned());
    key.ok_or("a key is one or more ASCII characters, with no spaces")
}

fn parse_origin(text: &str) -> Result<String, &'static str> {
    let is_origin = |url: &Url| url.has_host() && url[Position::BeforePath..].len() <= 1;
    let url = Url::parse(text)
        .ok()
        .filter(|url| is_origin(url) && !text.contains('*'));
    let origin = url.map(|url| url[..Position::BeforePath].to_ascii_lowercase());
    let origin = origin.or_else(|| (text == "*").then(|| text.to_owned()));
    origin.ok_or("an origin is a scheme and a host with no path, such as http://localhost:5173")
}
