//! Hands new pools and threads to the watchdog, whether or not it exists yet.

use std::sync::{Arc, Mutex};

use super::lock;

pub(crate) struct Inbox<T>(Mutex<Vec<Arc<T>>>);

impl<T> Inbox<T> {
    /// Items are kept after their owner has dropped them, so that a short life is still seen,
    /// until this many are waiting.
    const PATIENCE: usize = 256;

    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn push(&self, item: Arc<T>) {
        let mut items = lock(&self.0);
        if items.len() >= Self::PATIENCE && items.len() == items.capacity() {
            items.retain(|item| Arc::strong_count(item) > 1);
            // Room for as many again keeps the sweeps rare.
            let alive = items.len();
            items.reserve(alive);
        }
        items.push(item);
    }

    /// Never waits, and holds the lock for no more than a swap.
    pub fn take(&self) -> Vec<Arc<T>> {
        self.0.try_lock().map(|mut items| std::mem::take(&mut *items)).unwrap_or_default()
    }
}
