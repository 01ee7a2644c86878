//! The dispatcher deadlock: a synchronous checkout, held across an await.

use std::sync::Arc;
use std::time::Duration;

use super::database::{CONNECTIONS, Pool};
use crate::Bulkhead;

pub(super) struct Shop {
    db: Pool,
    /// The fix.
    gate: Option<Bulkhead>,
}

impl Shop {
    pub fn new(db: Pool, fixed: bool) -> Self {
        Self { db, gate: fixed.then(|| Bulkhead::new("db", CONNECTIONS)) }
    }
}

pub(super) async fn place(shop: Arc<Shop>) {
    let _turn = match &shop.gate {
        Some(gate) => Some(gate.enter().await),
        None => None,
    };
    let Ok(connection) = shop.db.checkout(|| shop.db.inner.get()) else { return };
    connection.query(Duration::from_micros(200));
    charge_card().await;
    connection.query(Duration::from_micros(200));
}

async fn charge_card() {
    tokio::time::sleep(Duration::from_millis(20)).await;
}
