//! Watches from outside the tokio processes under `run` that do not report by themselves.

use std::collections::HashMap;
use std::fs::File;
use std::time::{Duration, Instant};

use super::streams::Streams;
use crate::cli::attach::{Attachment, Watch};
use crate::os::children;

pub(super) struct Unlinked {
    threshold: Duration,
    processes: HashMap<u32, Candidate>,
    watches_ever: u64,
}

struct Candidate {
    found: Instant,
    next_try: Instant,
    watch: Option<Watch>,
}

/// These use tokio themselves, and must not pass for the program that they start.
fn is_build_tool(pid: u32) -> bool {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let name = program.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    ["rustup", "cargo", "rustc", "sccache"].contains(&name) || name.starts_with("cargo-")
}

impl Unlinked {
    pub fn new(threshold: Duration) -> Self {
        Self { threshold, processes: HashMap::new(), watches_ever: 0 }
    }

    pub fn look_around(&mut self, streams: &Streams) {
        let now = Instant::now();
        let running = children::descendants(std::process::id()).unwrap_or_default();
        self.processes.retain(|pid, process| {
            let is_linked = streams.is_linked(*pid);
            // A watch also ends when its process becomes another program.
            if let Some(watch) = process.watch.take_if(|watch| is_linked || watch.is_over()) {
                watch.stop();
            }
            process.watch.is_some() || running.contains(pid)
        });
        for pid in running.into_iter().filter(|&pid| !streams.is_linked(pid)) {
            let new = Candidate { found: now, next_try: now, watch: None };
            let process = self.processes.entry(pid).or_insert(new);
            if process.watch.is_some() || now < process.next_try {
                continue;
            }
            // Most runtimes start at once, and most other processes never have one.
            process.next_try = now + ((now - process.found) / 20).min(Duration::from_millis(100));
            process.watch = (!is_build_tool(pid))
                .then(|| Attachment::if_at_work(pid))
                .flatten()
                .and_then(|attachment| {
                    self.watches_ever += 1;
                    let path = streams.directory().join(format!("outside-{}", self.watches_ever));
                    attachment.watch(self.threshold, File::create_new(path).ok()?).ok()
                });
        }
    }

    /// Returns when every stream is complete.
    pub fn finish(self) {
        self.processes.into_values().filter_map(|process| process.watch).for_each(Watch::stop);
    }
}
