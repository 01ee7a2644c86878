//! The choice among processes: those watched on this machine, or those in one recording.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use super::TableState;
use crate::cli::source::watched_processes;
use crate::stream::Header;

const SEARCH_EVERY: Duration = Duration::from_secs(2);

pub struct Picker {
    pub processes: Vec<Header>,
    pub table: TableState,
    /// Goes up whenever `processes` is replaced.
    pub edition: u32,
    found: Option<Receiver<Vec<Header>>>,
}

impl Picker {
    pub fn among(processes: Vec<Header>) -> Self {
        Self { processes, table: TableState::default(), edition: 0, found: None }
    }

    /// Keeps looking, on a thread because a stopped process is slow to answer.
    pub fn searching(so_far: Vec<Header>) -> Self {
        let (sender, found) = mpsc::sync_channel(1);
        thread::spawn(move || {
            thread::sleep(SEARCH_EVERY);
            while sender.send(watched_processes()).is_ok() {
                thread::sleep(SEARCH_EVERY);
            }
        });
        Self { found: Some(found), ..Self::among(so_far) }
    }

    pub fn is_of_machine(&self) -> bool {
        self.found.is_some()
    }

    pub fn selected(&self) -> Option<&Header> {
        self.processes.get(*self.table.order.get(self.table.selected)?)
    }

    /// Takes in the latest search. Returns the one process that has appeared where there was none.
    pub fn refresh(&mut self) -> Option<u32> {
        let found = self.found.as_ref()?.try_recv().ok()?;
        let before = std::mem::replace(&mut self.processes, found);
        self.edition += 1;
        match (&before[..], &self.processes[..]) {
            ([], [only]) => Some(only.pid),
            _ => None,
        }
    }
}
