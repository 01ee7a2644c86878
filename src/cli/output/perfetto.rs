//! A trace in the JSON format that Perfetto and chrome://tracing open, written as it is read.
//!
//! Each runtime is a process with a thread for each worker, and each pool is a counter.

use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use crate::findings::{Finding, Kind, Report};
use crate::snapshot::{Ms, Seat, Stall};
use crate::stream::{Session, Sessions};

const MAX_WAITING: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Group {
    Runtime(u64),
    Pools,
    Findings,
}

pub(in crate::cli) struct Trace<W> {
    to: W,
    written: io::Result<u64>,
    /// The wall-clock time of the first process's start, which the trace counts from.
    origin: Option<u64>,
    /// Each group's id in the trace, and how many of its lanes have names.
    groups: HashMap<(u32, Group), (usize, usize)>,
    counters: HashMap<(usize, u64), [u64; 2]>,
    /// Stalls that have ended and have no names yet, with their process.
    waiting: Vec<(u32, Stall)>,
}

impl<W: Write> Trace<W> {
    pub fn new(mut to: W) -> Self {
        let written = to.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#).map(|()| 0);
        Self {
            to,
            written,
            origin: None,
            groups: HashMap::new(),
            counters: HashMap::new(),
            waiting: Vec::new(),
        }
    }

    /// Adds the session's latest snapshot.
    pub fn add(&mut self, session: &Session) {
        let (snapshot, pid) = (&session.snapshot, session.header.pid);
        for runtime in &snapshot.runtimes {
            let group =
                self.group(pid, Group::Runtime(runtime.id), || format!("runtime {}", runtime.name));
            self.name_workers((pid, Group::Runtime(runtime.id)), runtime.workers());
            let blocking = [runtime.blocking.busy.into(), runtime.blocking.queued.unwrap_or(0)];
            self.counter(session, (group, 0), "blocking pool", ["busy", "queued"], blocking);
        }
        for pool in &snapshot.pools {
            let group = self.group(pid, Group::Pools, || "pools".into());
            let name = format!("{} {}", if pool.bulkhead { "bulkhead" } else { "pool" }, pool.name);
            self.counter(
                session,
                (group, pool.id.into()),
                &name,
                ["held", "waiting"],
                [pool.held, pool.waiting],
            );
        }
        self.waiting.extend(
            snapshot.stalls.iter().filter(|stall| stall.ended).map(|stall| (pid, stall.clone())),
        );
        let is_full = self.waiting.len() > MAX_WAITING;
        let is_ready = |(its, stall): &mut (u32, Stall)| {
            *its == pid && (is_full || session.view().is_named(stall))
        };
        for (_, stall) in self.waiting.extract_if(.., is_ready).collect::<Vec<_>>() {
            self.stall(session, &stall);
        }
    }

    pub fn finish(mut self, sessions: &Sessions, report: &Report) -> io::Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        for session in sessions.all() {
            let pid = session.header.pid;
            let ended = waiting.iter().filter(|(its, _)| *its == pid).map(|(_, stall)| stall);
            ended.chain(session.snapshot.ongoing()).for_each(|stall| self.stall(session, stall));
            let is_pattern = |finding: &&Finding| {
                finding.pid == pid
                    && !matches!(finding.kind, Kind::BlockedWorker | Kind::BusyWorker)
            };
            for (lane, finding) in report.findings.iter().filter(is_pattern).enumerate() {
                let group = self.group(pid, Group::Findings, || "findings".into());
                let (name, details) =
                    (finding.kind.to_string(), json!({ "finding": finding.to_string() }));
                self.slice(
                    session,
                    (group, lane + 1),
                    &name,
                    (finding.started_ms, finding.duration_ms),
                    details,
                );
            }
        }
        self.written?;
        self.to.write_all(b"\n]}\n")?;
        self.to.flush()
    }

    fn stall(&mut self, session: &Session, stall: &Stall) {
        let lane = match stall.seat {
            Seat::Worker(index) => index as usize + 2,
            Seat::Body => 1,
            Seat::Job => return,
        };
        let group =
            self.group(session.header.pid, Group::Runtime(stall.runtime), || "runtime".into());
        let place = session.view().place(stall);
        let name = place.site.as_ref().map_or_else(|| place.what(), ToString::to_string);
        let details = json!({
            "in": place.what(),
            "label": stall.label,
            "task": stall.task,
            "stack": place.frames().iter().map(ToString::to_string).collect::<Vec<_>>(),
        });
        self.slice(session, (group, lane), &name, (stall.started_ms, stall.duration_ms()), details);
    }

    fn slice(
        &mut self,
        session: &Session,
        (pid, tid): (usize, usize),
        name: &str,
        (at, length): (Ms, Ms),
        args: Value,
    ) {
        let (ts, dur) = (self.micros(session, at), (length * 1000.0) as u64);
        self.event(&json!({ "ph": "X", "pid": pid, "tid": tid, "name": name, "ts": ts, "dur": dur, "args": args }));
    }

    fn counter(
        &mut self,
        session: &Session,
        key: (usize, u64),
        name: &str,
        series: [&str; 2],
        values: [u64; 2],
    ) {
        if self.counters.insert(key, values) != Some(values) {
            let ts = self.micros(session, session.snapshot.at_ms);
            let args = json!({ series[0]: values[0], series[1]: values[1] });
            self.event(&json!({ "ph": "C", "pid": key.0, "name": name, "ts": ts, "args": args }));
        }
    }

    fn group(&mut self, pid: u32, group: Group, name: impl FnOnce() -> String) -> usize {
        let next = self.groups.len() + 1;
        let (id, _) = *self.groups.entry((pid, group)).or_insert((next, 0));
        if id == next {
            let name = format!("{} (process {pid})", name());
            self.event(
                &json!({ "ph": "M", "pid": id, "name": "process_name", "args": { "name": name } }),
            );
        }
        id
    }

    fn name_workers(&mut self, key: (u32, Group), workers: usize) {
        let Some((id, named)) = self.groups.get_mut(&key) else { return };
        let (id, unnamed) = (*id, std::mem::replace(named, workers.max(*named))..workers);
        for worker in unnamed {
            let args = json!({ "name": format!("worker {worker}") });
            self.event(&json!({ "ph": "M", "pid": id, "tid": worker + 2, "name": "thread_name", "args": args }));
        }
    }

    fn micros(&mut self, session: &Session, at: Ms) -> u64 {
        let started = session.header.started_unix_ms;
        let offset = started.saturating_sub(*self.origin.get_or_insert(started));
        ((offset as Ms + at) * 1000.0) as u64
    }

    /// After an error nothing more is written, and `finish` returns it.
    fn event(&mut self, event: &Value) {
        if let Ok(count) = self.written {
            let separator = if count == 0 { "\n" } else { ",\n" };
            self.written = write!(self.to, "{separator}{event}").map(|()| count + 1);
        }
    }
}
