//! Names a request after its route, in a way that a client cannot make up names.

use std::panic::Location;

use crate::Named;
use crate::instrument::sites::SiteId;
use crate::instrument::slot::{self, Wrapper};

const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

/// A name such as `GET /orders/{id}`.
pub(super) struct Route(SiteId);

impl Route {
    pub fn new(added_at: &'static Location<'static>, method: &str, pattern: Option<&str>) -> Self {
        let method = if METHODS.contains(&method) { method } else { "OTHER" };
        let name = [method, " ", pattern.unwrap_or("(no route)")].concat();
        Self(SiteId::of(added_at, Some(&name)))
    }

    /// A service can block before it returns its future, so `call` has the name too.
    pub fn serve<F>(self, call: impl FnOnce() -> F) -> Named<F> {
        let _entered = slot::enter(Wrapper::Future, self.0);
        Named::at(self.0, call())
    }
}
