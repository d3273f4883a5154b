//! What every request passes: who may ask, and how a refusal is written.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

use super::{Failure, Settings, Shared};

pub(super) async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let (path, headers) = (request.uri().path().to_owned(), request.headers());
    let settings = &server.settings;
    let origin = headers.get(header::ORIGIN).cloned();
    let is_welcome = origin.as_ref().is_none_or(|o| allows_origin(settings, o));
    let forbidden = |message: &str| Failure::new(StatusCode::FORBIDDEN, message).into_response();
    let mut response = if !allows_host(settings, headers) {
        forbidden("the server does not answer to this Host: start it with --allow-host")
    } else if !is_welcome {
        // A browser sends a simple POST without asking first, so hiding the reply is not enough.
        forbidden("pages of this origin may not call the server: start it with --allow-origin")
    } else if origin.is_some() && request.method() == Method::OPTIONS {
        preflight(headers)
    } else if !matches!(&*path, "/health" | "/v1/health") && !has_key(settings, headers) {
        Failure::new(StatusCode::UNAUTHORIZED, "the API key is missing or wrong").into_response()
    } else {
        next.run(request).await
    };

    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        let (status, code) = (failure.status.as_u16(), failure.error.code().as_str());
        // A message may quote the request.
        let text = settings.log_text.then(|| failure.error.to_string());
        tracing::warn!(?path, status, code, text, "refused");
        response = failure.response(&path);
    }
    server.metrics.count_response(response.status());
    let headers = response.headers_mut();
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    let no_sniffing = HeaderValue::from_static("nosniff");
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, no_sniffing);
    if let Some(origin) = origin.filter(|_| is_welcome) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        let exposed = HeaderValue::from_static("retry-after");
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    }
    response
}

fn lists(allowed: &[String], name: &str) -> bool {
    let covers = |entry: &String| entry == "*" || entry.eq_ignore_ascii_case(name);
    allowed.iter().any(covers)
}

fn allows_origin(settings: &Settings, origin: &HeaderValue) -> bool {
    let origin = origin.to_str();
    origin.is_ok_and(|origin| lists(&settings.allow_origin, origin))
}

/// A page whose own name has been pointed at this machine would count as of the same origin.
/// That takes a name, so an address is safe.
fn allows_host(settings: &Settings, headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST);
    // No browser leaves it out, but some health checks do.
    host.is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || name.eq_ignore_ascii_case("localhost")
                || lists(&settings.allow_host, name)
                || lists(&settings.allow_host, authority.as_str())
        })
    })
}

fn has_key(settings: &Settings, headers: &HeaderMap) -> bool {
    let Some(key) = &settings.api_key else {
        return true;
    };
    let text = |name| headers.get(name)?.to_str().ok();
    let bearer = text("authorization").and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    // How long it takes to compare hashes says nothing of the key.
    let hash = |key: &str| Sha256::digest(key.trim());
    let given = [bearer.map(|(_, token)| token), text("x-api-key")];
    let mut given = given.into_iter().flatten();
    given.any(|given| hash(given) == hash(key))
}

fn preflight(asked: &HeaderMap) -> Response {
    let fixed = [
        ("access-control-allow-methods", "GET, POST"),
        ("access-control-allow-private-network", "true"),
        ("access-control-max-age", "600"),
    ];
    let mut response = (StatusCode::NO_CONTENT, fixed).into_response();
    if let Some(names) = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    response
}
