//! blockwatch against real libraries and servers. It is one executable, because each is slow to link.

mod adapters;
mod console;
mod database;
mod failures;
mod logging;
mod prometheus;
mod routes;
mod service;
#[allow(unexpected_cfgs, reason = "it knows the features of the main package")]
#[path = "../../support/mod.rs"]
mod support;
