//! A bulkhead's own threads: started when needed, ended when the bulkhead is dropped.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{fmt, thread};

use crate::instrument::lock;

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Threads {
    name: String,
    limit: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each job has a permit, so there are never more than the limit.
    jobs: VecDeque<Job>,
    started: usize,
    idle: usize,
    closed: bool,
}

impl Threads {
    pub fn new(name: &str, limit: usize) -> Self {
        let name = format!("bulkhead-{}", name.replace('\0', ""));
        Self { name, limit, shared: Arc::default() }
    }

    pub fn submit(&self, job: Job) {
        let mut state = lock(&self.shared.state);
        if state.jobs.len() >= state.idle && state.started < self.limit {
            let shared = self.shared.clone();
            match thread::Builder::new().name(self.name.clone()).spawn(move || shared.work()) {
                Ok(_) => state.started += 1,
                Err(error) => assert!(state.started > 0, "{} has no thread: {error}", self.name),
            }
        }
        state.jobs.push_back(job);
        drop(state);
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn work(&self) {
        while let Some(job) = self.next_job() {
            // A job catches its own panic, but dropping a result that nobody awaits can panic too.
            let _ = panic::catch_unwind(AssertUnwindSafe(job));
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = lock(&self.state);
        state.idle += 1;
        let waited = self.changed.wait_while(state, |state| state.jobs.is_empty() && !state.closed);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.idle -= 1;
        state.jobs.pop_front()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        lock(&self.shared.state).closed = true;
        self.shared.changed.notify_all();
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} of {}", lock(&self.shared.state).started, self.limit)
    }
}
