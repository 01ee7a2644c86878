//! The cascade: queries rightly sent to the blocking pool, until the database slows down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::CALM;
use super::database::{CONNECTIONS, Pool};
use crate::Bulkhead;

pub(super) struct Reports {
    db: Pool,
    opened: Instant,
    /// The fix.
    gate: Option<Bulkhead>,
}

impl Reports {
    pub fn new(db: Pool, fixed: bool) -> Self {
        Self { db, opened: Instant::now(), gate: fixed.then(|| Bulkhead::new("db", CONNECTIONS)) }
    }

    fn query(&self) {
        let Ok(connection) = self.db.checkout(|| self.db.inner.get()) else { return };
        connection.query(Duration::from_millis(if self.opened.elapsed() < CALM { 5 } else { 400 }));
    }
}

pub(super) async fn build(reports: Arc<Reports>) {
    match reports.gate.clone() {
        Some(gate) => gate.run(move || reports.query()).await,
        None => drop(tokio::task::spawn_blocking(move || reports.query()).await),
    }
}

/// Has nothing to do with the database.
pub(super) async fn serve_file(_: Arc<()>) {
    let _ = tokio::fs::metadata(".").await;
}
