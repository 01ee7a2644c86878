//! Serves metrics that keep coming while the service is deadlocked.
//!
//! ```sh
//! cargo run --example prometheus_alerts 127.0.0.1:9000
//! curl --parallel --parallel-immediate "http://127.0.0.1:PORT/orders/[1-20]" &
//! curl http://127.0.0.1:9000/metrics
//! ```

mod shop;

use std::net::SocketAddr;

#[tokio::main(worker_threads = 1)]
async fn main() -> shop::Outcome {
    let address = std::env::args().nth(1).ok_or("give the address to serve metrics at")?;
    let routes = shop::Shop::open()?.routes();
    blockwatch::watch();
    blockwatch::metrics::serve_prometheus(address.parse::<SocketAddr>()?)?;
    shop::serve(routes.layer(blockwatch::axum::RouteLayer::new())).await
}
