//! Accepts connections until a signal comes, and then lets their requests finish.

use std::io;
use std::net::TcpListener;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::interrupt;

/// How long a shutdown waits for the requests that have begun.
const GRACE: Duration = Duration::from_secs(60);
/// This also closes idle connections, so it is longer than clients and load balancers keep one.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);

/// `ready` is called once a signal would be handled.
pub(super) async fn listen(
    listener: TcpListener,
    routes: Router,
    ready: impl FnOnce(),
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let (stop, connections) = (on_signal()?, GracefulShutdown::new());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT);
    ready();
    let mut stopped = pin!(stop.notified());
    while let Either::Right((accepted, _)) = select(stopped.as_mut(), pin!(listener.accept())).await
    {
        let Ok((stream, _)) = accepted else {
            // Too many files are open, most likely, and some will close.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        // A token is a small write, which must not wait for the last one's acknowledgement.
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(routes.clone());
        tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(stream), service)));
    }
    drop(listener);
    tracing::info!("finishing the requests that have begun; a second signal ends them");
    let _ = timeout(GRACE, connections.shutdown()).await;
    Ok(())
}

fn on_signal() -> io::Result<Arc<Notify>> {
    let stop = Arc::new(Notify::new());
    let notify = {
        let stop = Arc::clone(&stop);
        move || stop.notify_one()
    };
    interrupt::on_first(notify).map_err(io::Error::other)?;
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminations = signal(SignalKind::terminate())?;
        tokio::spawn(async move {
            while terminations.recv().await.is_some() {
                interrupt::raise();
            }
        });
    }
    Ok(stop)
}
