//! Watches each worker of an actix-web server, and ties stalls and held connections to routes.
//!
//! ```
//! use actix_web::{App, HttpServer, web};
//!
//! let server = HttpServer::new(|| {
//!     App::new()
//!         .wrap(blockwatch::actix_web::WatchRoutes::new())
//!         .route("/orders/{id}", web::get().to(async || "an order"))
//! });
//! ```

use std::future::{Ready, ready};
use std::panic::Location;

use actix_web::dev::{Service, ServiceRequest, Transform, forward_ready};
use tokio::runtime::Handle;

use super::route::Route;
use crate::Named;
use crate::watch::is_watched;

/// Middleware that names each request after its method and matched pattern, such as
/// `GET /orders/{id}`.
///
/// Each worker has a runtime of its own, and this calls [`watch`](crate::watch) in it. For other
/// settings, start a [`Watch`](crate::Watch) first, in the closure that builds the `App`.
#[derive(Clone, Copy, Debug)]
pub struct WatchRoutes {
    added_at: &'static Location<'static>,
}

impl WatchRoutes {
    /// The middleware. It has no settings.
    #[track_caller]
    pub fn new() -> Self {
        Self { added_at: Location::caller() }
    }
}

impl Default for WatchRoutes {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Service<ServiceRequest>> Transform<S, ServiceRequest> for WatchRoutes {
    type Response = S::Response;
    type Error = S::Error;
    type Transform = RouteService<S>;
    type InitError = ();
    type Future = Ready<Result<RouteService<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        // Watching again would lower a threshold that the program has raised.
        if !Handle::try_current().is_ok_and(|runtime| is_watched(&runtime)) {
            crate::watch();
        }
        ready(Ok(RouteService { inner, added_at: self.added_at }))
    }
}

/// The service that [`WatchRoutes`] makes.
#[derive(Debug)]
pub struct RouteService<S> {
    inner: S,
    added_at: &'static Location<'static>,
}

impl<S: Service<ServiceRequest>> Service<ServiceRequest> for RouteService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Named<S::Future>;

    forward_ready!(inner);

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let pattern = request.match_pattern();
        let route = Route::new(self.added_at, request.method().as_str(), pattern.as_deref());
        route.serve(|| self.inner.call(request))
    }
}
