//! The service that the examples watch: a shop on diesel and PostgreSQL, with three faults.
//!
//! It needs `DATABASE_URL`, and prints its port and its process id.
//!
//! | Route | Fault |
//! |---|---|
//! | `/orders/{id}` | Deadlocks under concurrent requests |
//! | `/invoices/{id}` | Blocks its worker |
//! | `/exports/{id}` | Keeps a connection for an hour |

#![allow(dead_code, reason = "each example uses a part of this")]

use std::error::Error;
use std::net::TcpListener;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use blockwatch::r2d2::{Pool, PooledConnection};
use diesel::prelude::*;
use diesel::r2d2::ConnectionManager;

const HOUR: Duration = Duration::from_secs(3600);

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;
type Manager = ConnectionManager<PgConnection>;

#[derive(Clone)]
pub struct Shop {
    pool: Pool<Manager>,
}

impl Shop {
    pub fn open() -> Outcome<Self> {
        let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a PostgreSQL")?;
        let settings = diesel::r2d2::Pool::builder().max_size(3).connection_timeout(HOUR);
        let pool = Pool::new("db", settings.build(Manager::new(url))?);
        Ok(Self { pool: pool.long_hold(Duration::from_secs(2)) })
    }

    /// Every route's checkout is this one line, so only the route tells holders apart.
    fn connection(&self) -> PooledConnection<Manager> {
        self.pool.get().expect("a connection comes within the hour") // <checkout>
    }

    pub async fn order(&self) -> String {
        self.query_after(Duration::from_secs(1)).await
    }

    pub async fn export(&self) -> String {
        self.query_after(HOUR).await
    }

    pub async fn invoice(&self) -> String {
        std::thread::sleep(Duration::from_millis(100)); // <render>
        "an invoice\n".into()
    }

    async fn query_after(&self, other_work: Duration) -> String {
        let mut connection = self.connection();
        tokio::time::sleep(other_work).await;
        format!("{:?}\n", diesel::sql_query("SELECT 1").execute(&mut connection))
    }

    pub fn routes(self) -> Router {
        Router::new()
            .route("/orders/{id}", get(async |shop: State<Self>| shop.order().await))
            .route("/invoices/{id}", get(async |shop: State<Self>| shop.invoice().await))
            .route("/exports/{id}", get(async |shop: State<Self>| shop.export().await))
            .with_state(self)
    }
}

pub fn listen() -> Outcome<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    println!("port {}", listener.local_addr()?.port());
    println!("process {}", std::process::id());
    Ok(listener)
}

pub async fn serve(app: Router) -> Outcome {
    Ok(axum::serve(tokio::net::TcpListener::from_std(listen()?)?, app).await?)
}
