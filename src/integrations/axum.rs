//! Ties the stalls and held connections of an axum service to their routes.
//!
//! ```
//! use axum::{Router, routing::get};
//!
//! let app: Router = Router::new()
//!     .route("/orders/{id}", get(async || "an order"))
//!     .layer(blockwatch::axum::RouteLayer::new());
//! ```

use std::panic::Location;
use std::task::{Context, Poll};

use axum::extract::MatchedPath;
use axum::http::Request;
use tower_layer::Layer;
use tower_service::Service;

use super::route::Route;
use crate::Named;

/// Names each request after its method and matched pattern, such as `GET /orders/{id}`.
///
/// Give it to `Router::layer`, after the routes. Around the whole router it would run before a
/// route is chosen.
#[derive(Clone, Copy, Debug)]
pub struct RouteLayer {
    added_at: &'static Location<'static>,
}

impl RouteLayer {
    /// The layer. It has no settings.
    #[track_caller]
    pub fn new() -> Self {
        Self { added_at: Location::caller() }
    }
}

impl Default for RouteLayer {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for RouteLayer {
    type Service = RouteService<S>;

    fn layer(&self, inner: S) -> RouteService<S> {
        RouteService { inner, added_at: self.added_at }
    }
}

/// The service that [`RouteLayer`] makes.
#[derive(Clone, Debug)]
pub struct RouteService<S> {
    inner: S,
    added_at: &'static Location<'static>,
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for RouteService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Named<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let pattern = request.extensions().get().map(MatchedPath::as_str);
        let route = Route::new(self.added_at, request.method().as_str(), pattern);
        route.serve(|| self.inner.call(request))
    }
}
