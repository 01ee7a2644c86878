//! Logs findings as JSON, through `tracing`.
//!
//! ```sh
//! cargo run --example tracing_events
//! curl "http://127.0.0.1:PORT/invoices/[1-50]"
//! ```

mod shop;

#[tokio::main(worker_threads = 1)]
async fn main() -> shop::Outcome {
    let routes = shop::Shop::open()?.routes();
    tracing_subscriber::fmt().json().with_writer(std::io::stderr).init();
    blockwatch::Watch::new().tracing().start()?;
    shop::serve(routes.layer(blockwatch::axum::RouteLayer::new())).await
}
