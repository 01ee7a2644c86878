//! The reporter's thread: names stacks, diagnoses, and feeds subscribers and listeners.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};

use super::Gauges;
use super::listener::{Listener, Listeners};
use super::subscriber::Subscriber;
use crate::findings::{Finding, Report};
use crate::naming::{Names, Program, Resolved, Resolver};
use crate::observe::Observed;
use crate::observe::stack_table::RawStack;
use crate::os;
use crate::stream::{Header, Record, Session};

/// If debug info cannot be read this fast, further stacks stay as addresses.
const MAX_UNNAMED: usize = 4096;

pub(super) enum Event {
    Observed(Box<Observed>),
    Resolved(Resolved),
    Subscribe(Subscriber),
    Listen(Listener),
    Current(Sender<Vec<Finding>>),
    /// Answered once the stacks seen so far are named.
    Report(Sender<Report>),
    /// The process exits. The token is dropped when the recordings are complete.
    End(Arc<()>),
}

struct Reporter {
    session: Session,
    names: Names,
    resolver: Resolver,
    /// Oldest first.
    unnamed: Vec<RawStack>,
    /// Each with the newest stack that it waits for.
    postponed: Vec<(u64, Event)>,
    subscribers: Vec<Subscriber>,
    listeners: Listeners,
    is_ending: bool,
}

pub(super) fn start(
    header: Header,
    program: &Path,
    inbox: Receiver<Event>,
    to_self: Sender<Event>,
    gauges: Arc<Gauges>,
) -> io::Result<()> {
    let mut reporter = Reporter {
        session: Session::new(header),
        names: Names::new(Program::of(program)),
        resolver: Resolver::new(move |resolved| drop(to_self.send(Event::Resolved(resolved)))),
        unnamed: Vec::new(),
        postponed: Vec::new(),
        subscribers: Vec::new(),
        listeners: Listeners::default(),
        is_ending: false,
    };
    let run = move || {
        for event in inbox {
            if matches!(event, Event::Observed(_)) {
                gauges.backlog.fetch_sub(1, Relaxed);
            }
            reporter.handle(event);
        }
    };
    os::spawn("report", run).map(drop)
}

impl Reporter {
    fn handle(&mut self, event: Event) {
        match event {
            // From here on, a thread that exits the process is only waiting for us.
            Event::Observed(_) if self.is_ending => {}
            Event::Observed(observed) => self.take_snapshot(*observed),
            Event::Resolved(resolved) => self.take_names(&resolved),
            Event::Subscribe(subscriber) => {
                self.subscribers.push(subscriber);
                self.publish(&[]);
            }
            Event::Listen(listener) => self.listeners.add(listener),
            Event::Current(reply) => drop(reply.send(self.session.current_findings())),
            Event::Report(_) | Event::End(_) => {
                self.is_ending |= matches!(event, Event::End(_));
                self.postponed.push((self.unnamed.last().map_or(0, |raw| raw.unnamed.id), event));
            }
        }
        self.answer_postponed();
    }

    fn take_snapshot(&mut self, Observed { snapshot, stacks }: Observed) {
        let mut unknown: Vec<u64> = Vec::new();
        let mut records = Vec::new();
        for raw in stacks {
            let before = unknown.len();
            if self.unnamed.len() < MAX_UNNAMED {
                unknown.extend(raw.addresses.iter().filter(|&&address| !self.names.knows(address)));
            }
            if unknown.len() == before {
                records.push(Record::Stack(self.names.name(&raw.addresses, &raw.unnamed).into()));
            } else {
                records.push(Record::Stack(raw.unnamed.clone().into()));
                self.unnamed.push(raw);
            }
        }
        if !unknown.is_empty() {
            unknown.sort_unstable();
            unknown.dedup();
            self.resolver.resolve(unknown);
        }
        records.push(Record::Snapshot(snapshot.into()));
        records.iter().for_each(|record| self.session.apply(record.clone()));
        self.publish(&records);
        self.listeners.notify(&self.session, self.unnamed.is_empty());
    }

    fn take_names(&mut self, resolved: &Resolved) {
        resolved.iter().for_each(|(address, symbols)| self.names.learn(*address, symbols));
        let names = &self.names;
        let ready =
            self.unnamed.extract_if(.., |raw| raw.addresses.iter().all(|&at| names.knows(at)));
        let named: Vec<_> =
            ready.map(|raw| Arc::new(names.name(&raw.addresses, &raw.unnamed))).collect();
        if self.unnamed.is_empty() {
            self.names.forget_if_full();
        }
        self.session.add_stacks(named.iter().cloned());
        self.publish(&named.into_iter().map(Record::Stack).collect::<Vec<_>>());
        self.listeners.notify(&self.session, self.unnamed.is_empty());
    }

    /// `records` have been applied to the session already.
    fn publish(&mut self, records: &[Record]) {
        if !self.subscribers.is_empty() {
            let lines = to_lines(records.iter().cloned());
            let preamble = || to_lines(self.session.preamble());
            self.subscribers.retain_mut(|subscriber| subscriber.send(&lines, preamble));
        }
    }

    fn answer_postponed(&mut self) {
        let oldest_unnamed = self.unnamed.first().map_or(u64::MAX, |raw| raw.unnamed.id);
        let due: Vec<_> =
            self.postponed.extract_if(.., |(newest, _)| *newest < oldest_unnamed).collect();
        for (_, event) in due {
            match event {
                Event::Report(reply) => drop(reply.send(self.session.report())),
                Event::End(token) => {
                    self.session.apply(Record::End {});
                    self.publish(&[Record::End {}]);
                    let preamble = || to_lines(self.session.preamble());
                    self.subscribers.drain(..).for_each(|one| one.finish(token.clone(), preamble));
                }
                _ => {}
            }
        }
    }
}

fn to_lines(records: impl Iterator<Item = Record>) -> Arc<[u8]> {
    let mut lines = Vec::new();
    records.for_each(|record| record.write_to(&mut lines));
    lines.into()
}
