//! Reads this process's debug info, on a thread that lives only while there is work for it.
//!
//! The first look-up takes a few hundred milliseconds and tens of megabytes. Neither the watchdog
//! nor the diagnosis waits for it, and the memory is freed when the thread ends.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Symbol;
use crate::instrument::lock;
use crate::os;

const LINGER: Duration = Duration::from_secs(5);

pub(crate) type Resolved = Vec<(u64, Vec<Symbol>)>;

pub(crate) struct Resolver {
    /// The way to the thread, while it runs.
    requests: Arc<Mutex<Option<Sender<Vec<u64>>>>>,
    reply: Arc<dyn Fn(Resolved) + Send + Sync>,
}

impl Resolver {
    pub fn new(reply: impl Fn(Resolved) + Send + Sync + 'static) -> Self {
        Self { requests: Arc::default(), reply: Arc::new(reply) }
    }

    /// Every address gets a reply, even if that has no names.
    pub fn resolve(&self, addresses: Vec<u64>) {
        let mut requests = lock(&self.requests);
        if requests.is_none() {
            let (sender, receiver) = mpsc::channel();
            let (shared, reply) = (self.requests.clone(), self.reply.clone());
            let started = os::spawn("names", move || serve(&receiver, &shared, &*reply));
            *requests = started.is_ok().then_some(sender);
        }
        match &*requests {
            Some(thread) => drop(thread.send(addresses)),
            None => (self.reply)(addresses.into_iter().map(|at| (at, Vec::new())).collect()),
        }
    }
}

fn serve(
    receiver: &Receiver<Vec<u64>>,
    requests: &Mutex<Option<Sender<Vec<u64>>>>,
    reply: &dyn Fn(Resolved),
) {
    // Under the lock, so that no request arrives between the last look and the end.
    let last_call = |_| {
        let mut requests = lock(requests);
        receiver.try_recv().inspect_err(|_| *requests = None)
    };
    while let Ok(addresses) = receiver.recv_timeout(LINGER).or_else(last_call) {
        wait_for_a_descriptor();
        reply(addresses.into_iter().map(|address| (address, symbols_at(address))).collect());
    }
    backtrace::clear_symbol_cache();
    os::return_freed_memory();
}

/// Without one, debug info cannot be opened, and the addresses would stay nameless for good.
fn wait_for_a_descriptor() {
    /// `EMFILE`, on every Unix.
    const TOO_MANY_OPEN_FILES: i32 = 24;
    let is_out = || {
        std::fs::File::open("/")
            .is_err_and(|error| error.raw_os_error() == Some(TOO_MANY_OPEN_FILES))
    };
    (0..100).take_while(|_| is_out()).for_each(|_| std::thread::sleep(Duration::from_millis(100)));
}

fn symbols_at(address: u64) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    // `backtrace` takes a return address, and looks one byte before it.
    backtrace::resolve((address + 1) as *mut _, |symbol| {
        symbols.push(Symbol {
            function: symbol.name().map(|name| format!("{name:#}")),
            path: symbol.filename().map(|path| path.to_string_lossy().into_owned()),
            line: symbol.lineno(),
        });
    });
    symbols
}
