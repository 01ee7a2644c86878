//! Hands new pools and threads to the watchdog, whether or not it exists yet.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::lock;

pub(crate) struct Inbox<T> {
    items: Mutex<Vec<Arc<T>>>,
    /// Keeps the watchdog off the lock, which a fork would copy as held.
    has_items: AtomicBool,
}

impl<T> Inbox<T> {
    /// Items are kept after their owner has dropped them, so that a short life is still seen,
    /// until this many are waiting.
    const PATIENCE: usize = 256;

    pub const fn new() -> Self {
        Self { items: Mutex::new(Vec::new()), has_items: AtomicBool::new(false) }
    }

    pub fn push(&self, item: Arc<T>) {
        let mut items = lock(&self.items);
        if items.len() >= Self::PATIENCE && items.len() == items.capacity() {
            items.retain(|item| Arc::strong_count(item) > 1);
            // Room for as many again keeps the sweeps rare.
            let alive = items.len();
            items.reserve(alive);
        }
        items.push(item);
        self.has_items.store(true, Relaxed);
    }

    /// Never waits, and holds the lock for no more than a swap.
    pub fn take(&self) -> Vec<Arc<T>> {
        let Some(Ok(mut items)) = self.has_items.load(Relaxed).then(|| self.items.try_lock())
        else {
            return Vec::new();
        };
        self.has_items.store(false, Relaxed);
        std::mem::take(&mut *items)
    }
}
