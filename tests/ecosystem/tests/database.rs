//! A tracked pool of each kind, on the PostgreSQL at `DATABASE_URL`.

use std::time::Duration;

use deadpool_postgres::tokio_postgres::NoTls;
use diesel::PgConnection;
use diesel::r2d2::ConnectionManager;

/// No pool's timeout may end a deadlock that a test is looking at.
const NEVER: Duration = Duration::from_secs(3600);

pub type DieselPool = blockwatch::r2d2::Pool<ConnectionManager<PgConnection>>;
pub type Deadpool = blockwatch::deadpool::Pool<deadpool_postgres::Manager>;
pub type Bb8Pool = blockwatch::bb8::Pool<bb8_postgres::PostgresConnectionManager<NoTls>>;
pub type SqlxPool = blockwatch::sqlx::Pool<sqlx::Postgres>;

pub fn url() -> String {
    std::env::var("DATABASE_URL").expect("set DATABASE_URL, or run these tests with .ci/ecosystem")
}

pub fn diesel(size: u32) -> DieselPool {
    let settings = diesel::r2d2::Pool::builder().max_size(size);
    DieselPool::new(
        "db",
        settings.connection_timeout(NEVER).build_unchecked(ConnectionManager::new(url())),
    )
}

pub fn deadpool(size: usize) -> Deadpool {
    let manager = deadpool_postgres::Manager::new(url().parse().unwrap(), NoTls);
    Deadpool::new("db", deadpool_postgres::Pool::builder(manager).max_size(size).build().unwrap())
}

pub fn bb8(size: u32) -> Bb8Pool {
    let manager = bb8_postgres::PostgresConnectionManager::new(url().parse().unwrap(), NoTls);
    Bb8Pool::new(
        "db",
        bb8::Pool::builder().max_size(size).connection_timeout(NEVER).build_unchecked(manager),
    )
}

pub fn sqlx(size: u32) -> SqlxPool {
    let settings = sqlx::postgres::PgPoolOptions::new().max_connections(size);
    SqlxPool::new("db", settings.acquire_timeout(NEVER).connect_lazy(&url()).unwrap())
}
