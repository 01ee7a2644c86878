//! Ties an axum service's stalls and held connections to their routes.
//!
//! ```sh
//! cargo run --example axum_routes
//! curl http://127.0.0.1:PORT/invoices/7
//! blockwatch dump PID
//! ```

mod shop;

#[tokio::main(worker_threads = 1)]
async fn main() -> shop::Outcome {
    let routes = shop::Shop::open()?.routes();
    blockwatch::watch();
    shop::serve(routes.layer(blockwatch::axum::RouteLayer::new())).await
}
