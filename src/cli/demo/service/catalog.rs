//! The carrier deadlock: a client with an async face, and a condition variable deep inside.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::Bulkhead;
use crate::instrument::lock;

const SESSIONS: usize = 4;

pub(super) struct Catalog {
    client: SearchClient,
    /// The fix.
    gate: Option<Bulkhead>,
}

impl Catalog {
    pub fn new(fixed: bool) -> Self {
        let client = SearchClient { idle_sessions: Mutex::new(SESSIONS), returned: Condvar::new() };
        Self { client, gate: fixed.then(|| Bulkhead::new("search", SESSIONS)) }
    }
}

pub(super) async fn look_up(catalog: Arc<Catalog>) {
    let _turn = match &catalog.gate {
        Some(gate) => Some(gate.enter().await),
        None => None,
    };
    catalog.client.search().await;
}

struct SearchClient {
    idle_sessions: Mutex<usize>,
    returned: Condvar,
}

impl SearchClient {
    async fn search(&self) {
        self.take_session();
        tokio::time::sleep(Duration::from_millis(10)).await;
        *lock(&self.idle_sessions) += 1;
        self.returned.notify_one();
    }

    fn take_session(&self) {
        let idle = self.returned.wait_while(lock(&self.idle_sessions), |idle| *idle == 0);
        idle.into_iter().for_each(|mut idle| *idle -= 1);
    }
}
