//! Serves tokio-console, where the task that a finding names can be looked up.
//!
//! ```sh
//! cargo run --example console_tasks
//! curl --parallel --parallel-immediate "http://127.0.0.1:PORT/orders/[1-20]" &
//! blockwatch dump PID --json
//! tokio-console http://CONSOLE
//! ```

mod shop;

use tracing_subscriber::prelude::*;

#[tokio::main(worker_threads = 1)]
async fn main() -> shop::Outcome {
    let routes = shop::Shop::open()?.routes();
    let console = std::net::TcpListener::bind("127.0.0.1:0")?;
    println!("console {}", console.local_addr()?);
    tracing_subscriber::registry().with(blockwatch::console::layer(console)?).init();
    blockwatch::watch();
    shop::serve(routes).await
}
