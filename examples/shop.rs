//! An axum service on r2d2 and SQLite that deadlocks under concurrent requests.
//!
//! ```sh
//! cargo run --example shop                  # prints its port and its process id
//! curl --parallel --parallel-immediate "http://127.0.0.1:PORT/orders?[1-30]"
//! blockwatch dump PID
//! ```
//!
//! At `/fixed/orders` it takes the same load in its stride.

use std::error::Error;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use blockwatch::{Bulkhead, PoolTracker};
use r2d2_sqlite::SqliteConnectionManager;

const CONNECTIONS: usize = 10;

#[derive(Clone)]
struct Shop {
    pool: r2d2::Pool<SqliteConnectionManager>,
    db: PoolTracker,
    gate: Bulkhead,
}

#[tokio::main(worker_threads = 8)]
pub(crate) async fn main() -> Result<(), Box<dyn Error>> {
    blockwatch::watch();

    let sqlite = SqliteConnectionManager::file(":memory:")
        .with_init(|connection| connection.execute_batch("CREATE TABLE orders (paid BOOLEAN)"));
    let shop = Shop {
        pool: r2d2::Pool::builder().max_size(CONNECTIONS as u32).build(sqlite)?,
        db: PoolTracker::new("db", CONNECTIONS),
        gate: Bulkhead::new("db", CONNECTIONS),
    };
    let app = Router::new()
        .route("/orders", get(place_order))
        .route("/fixed/orders", get(place_order_in_turn));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("port {}", listener.local_addr()?.port());
    println!("process {}", std::process::id());
    Ok(axum::serve(listener, app.with_state(shop)).await?)
}

/// Blocks its worker in the checkout, and then holds the connection across an await.
async fn place_order(State(shop): State<Shop>) -> Result<&'static str, StatusCode> {
    let connection = shop.db.checkout(|| shop.pool.get()).map_err(unavailable)?; // <checkout>
    connection.execute("INSERT INTO orders VALUES (false)", []).map_err(unavailable)?;
    charge_card().await;
    connection.execute("UPDATE orders SET paid = true WHERE NOT paid", []).map_err(unavailable)?;
    Ok("ordered\n")
}

/// The fix: wait for a turn as a task, so that the checkout never has to wait.
async fn place_order_in_turn(State(shop): State<Shop>) -> Result<&'static str, StatusCode> {
    let _turn = shop.gate.enter().await;
    place_order(State(shop)).await
}

async fn charge_card() {
    tokio::time::sleep(Duration::from_millis(200)).await;
}

fn unavailable(_: impl Error) -> StatusCode {
    StatusCode::SERVICE_UNAVAILABLE
}
