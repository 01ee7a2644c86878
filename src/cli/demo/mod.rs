//! `blockwatch demo`: starts a really broken service in a process of its own, and diagnoses it.

pub(super) mod service;

use std::io::{self, BufRead, BufReader, IsTerminal};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, thread};

use clap::ValueEnum;

use super::{Error, Result, dump, output, tui};
use crate::findings::{Report, Severity};

/// Without a terminal, a service that shows no fault is watched for this long.
const HEALTHY: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(super) enum Scenario {
    /// Every worker waits for a connection that a suspended task holds
    #[default]
    Dispatcher,
    /// Every worker is pinned inside a library that nobody wrapped
    Carrier,
    /// A slow database fills the blocking pool, and file reads queue
    Cascade,
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[arg(value_enum, default_value_t)]
    scenario: Scenario,
    /// Apply the fix that blockwatch advises
    #[arg(long)]
    fixed: bool,
    /// Print the report as JSON, and end
    #[arg(long)]
    json: bool,
}

pub(super) fn main(Arguments { scenario, fixed, json }: Arguments) -> Result<ExitCode> {
    let demo = Demo::start(scenario, fixed)?;
    if !json && io::stdout().is_terminal() {
        return tui::show_demo(demo);
    }
    let began = Instant::now();
    let is_diagnosed = |report: &Report| {
        report.findings.iter().any(|finding| finding.severity() == Severity::Error)
    };
    let limit = if fixed { HEALTHY } else { PATIENCE };
    let report =
        dump::report_when(demo.pid(), |report| is_diagnosed(report) || began.elapsed() >= limit)?;
    output::print_report(&report, json)?;
    if !json {
        output::eprint(format_args!(
            "the service answered {} requests in {:.1?}\n",
            demo.served(),
            began.elapsed()
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// The running service. It ends when this is dropped, or when this process dies.
pub(super) struct Demo {
    pub scenario: Scenario,
    pub fixed: bool,
    child: Child,
    served: Arc<AtomicU64>,
}

impl Demo {
    /// Returns once the service is being watched.
    pub fn start(scenario: Scenario, fixed: bool) -> Result<Self> {
        let name = scenario.to_possible_value().map(|value| value.get_name().to_owned());
        let spawned = env::current_exe().and_then(|program| {
            let mut command = Command::new(program);
            command.arg("demo-service").args(name).args(fixed.then_some("--fixed"));
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
        });
        let mut child = spawned.map_err(Error::while_trying("start the demo's service"))?;
        let mut counts = child
            .stdout
            .take()
            .into_iter()
            .flat_map(|out| BufReader::new(out).lines().map_while(io::Result::ok));
        let served = Arc::new(AtomicU64::new(0));
        let demo = Self { scenario, fixed, child, served: served.clone() };
        counts.next().ok_or_else(|| Error("the demo's service did not start".into()))?;
        thread::spawn(move || {
            counts
                .filter_map(|count| count.parse().ok())
                .for_each(|count| served.store(count, Relaxed))
        });
        Ok(demo)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// How many requests the service has answered, by its own count.
    pub fn served(&self) -> u64 {
        self.served.load(Relaxed)
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        // Waiting closes its standard input, on which it exits and removes its socket.
        let _ = self.child.wait();
    }
}
