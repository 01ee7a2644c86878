//! `blockwatch run`: the CI gate around a command.

mod streams;
mod unlinked;

use std::ffi::OsString;
use std::io::BufWriter;
use std::path::{self, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use super::budgets::Budgets;
use super::record::FileOptions;
use super::{Error, FAILED, Result, UNABLE, output};
use crate::findings::Finding;
use crate::gate::config::{self, Config};
use crate::gate::judge::is_hopeless;
use crate::os::children::{self, Relay};
use crate::service::{RUN_DIR_VARIABLE, THRESHOLD_VARIABLE};
use crate::snapshot::Ms;
use streams::Streams;
use unlinked::Unlinked;

const POLL_EVERY: Duration = Duration::from_millis(10);
/// A deadlock that is only suspected ends the command after this long.
const SUSPECTED_MS: Ms = 10_000.0;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Record every watched process
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    recording: FileOptions,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    budgets: Budgets,
}

pub(super) fn main(arguments: Arguments) -> Result<ExitCode> {
    let mut config = arguments.budgets.load()?;
    arguments.report.iter().try_for_each(|path| output::check_directory(path))?;
    let recorder =
        arguments.record.as_ref().map(|path| arguments.recording.create(path)).transpose()?;
    let mut streams =
        Streams::new(recorder).map_err(Error::while_trying("make a temporary directory"))?;
    let mut relay = Relay::new().map_err(Error::while_trying("catch signals"))?;
    children::adopt_orphans();
    let mut unlinked = Unlinked::new(config.budget.threshold());
    let mut child = start(&arguments, &config, &streams)?;

    // `None` if the command has to be ended.
    let status = loop {
        let status = child.try_wait().map_err(Error::while_trying("wait for the command"))?;
        streams.catch_up();
        // A test that deadlocks fails by itself, and the other tests go on.
        let is_fatal =
            |finding: &Finding| finding.test.is_none() && is_hopeless(finding, SUSPECTED_MS);
        if status.is_some() || streams.has_new_finding(is_fatal) {
            break status;
        }
        unlinked.look_around(&streams);
        relay.pass_on(child.id());
        std::thread::sleep(POLL_EVERY);
    };

    unlinked.finish();
    streams.catch_up();
    let running = streams.running();
    let (mut report, recorded) = streams.finish();
    let was_watched = !report.processes.is_empty();
    let verdict =
        was_watched.then(|| arguments.budgets.apply(&mut report, &mut config)).transpose();
    if !report.findings.is_empty() {
        output::eprint(format_args!("\n{report}"));
    }
    if status.is_none() {
        output::eprint("blockwatch: ending the command, which is deadlocked\n");
        end(&mut child, running);
    }
    output::eprint(verdict?.unwrap_or_else(|| NOTHING_WATCHED.into()));
    if let Some(path) = &arguments.report {
        let mut file = BufWriter::new(output::create(path, true)?);
        let written =
            output::write_json(&report, &mut file).and_then(|()| std::io::Write::flush(&mut file));
        written.map_err(Error::while_trying(format!("write {}", path.display())))?;
    }
    recorded.map_err(Error::while_trying("write the recording"))?;
    Ok(ExitCode::from(match status {
        Some(status) if !status.success() => children::exit_code(status),
        _ if !was_watched => UNABLE,
        _ if !report.violations.is_empty() => FAILED,
        _ => 0,
    }))
}

const NOTHING_WATCHED: &str = "blockwatch: nothing was watched; no tokio runtime ran for long enough to be seen from outside; call blockwatch::watch() in the program, or use blockwatch::test() in its tests\n";

fn start(arguments: &Arguments, config: &Config, streams: &Streams) -> Result<Child> {
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]).env(RUN_DIR_VARIABLE, streams.directory());
    command.env(THRESHOLD_VARIABLE, format!("{}ns", config.budget.threshold().as_nanos()));
    if let Some(Ok(path)) = arguments.budgets.config.as_ref().map(path::absolute) {
        command.env(config::PATH_VARIABLE, path);
    }
    if arguments.budgets.save_baseline.is_some() {
        command.env(config::SAVING_BASELINE_VARIABLE, "1");
    }
    command.spawn().map_err(Error::while_trying(format!("run {}", arguments.command[0].display())))
}

/// Ends the command and everything under it, and nothing else.
fn end(child: &mut Child, watched: Vec<u32>) {
    let under_us = children::descendants(std::process::id()).unwrap_or(watched);
    let _ = child.kill();
    under_us.into_iter().for_each(children::kill);
    let _ = child.wait();
}
