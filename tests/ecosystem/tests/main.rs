//! blockwatch against real libraries and servers. It is one executable, because each is slow to link.

mod adapters;
mod console;
mod database;
mod failures;
mod logging;
mod prometheus;
mod routes;
mod service;
#[path = "../../support/mod.rs"]
mod support;
