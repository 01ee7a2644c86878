//! `blockwatch dump`: the diagnosis of a process, now.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::source::{SILENCE, Target};
use super::{Result, attach, output};
use crate::findings::Report;
use crate::stream::{Record, Sessions};

/// How long to wait for stacks to be named before printing their addresses.
const NAMING: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The process's id
    pid: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn main(Arguments { pid, json }: Arguments) -> Result<ExitCode> {
    output::print_report(&report_when(pid, |_| true)?, json)?;
    Ok(ExitCode::SUCCESS)
}

/// Follows a process until a report is up to date and `is_ready` accepts it, or the process ends.
pub(super) fn report_when(pid: u32, mut is_ready: impl FnMut(&Report) -> bool) -> Result<Report> {
    let target = Target::Process(pid);
    let mut records = target.open(Some(SILENCE))?;
    let mut sessions = Sessions::default();
    let mut is_fresh = false;
    let began = Instant::now();
    while let Some(record) = records.next().map_err(|error| target.read_error(error))? {
        let is_snapshot = matches!(record, Record::Snapshot(_));
        sessions.apply(record);
        is_fresh |= is_snapshot
            && sessions.current().is_some_and(|session| {
                !session.header.attached || attach::has_seen_enough(&session.snapshot)
            });
        let is_named =
            sessions.current().is_some_and(|session| session.unnamed_stacks().next().is_none());
        if is_fresh && (is_named || began.elapsed() > NAMING) {
            let report = sessions.report();
            if is_ready(&report) {
                return Ok(report);
            }
        }
    }
    records.finish().map_err(|error| target.read_error(error))?;
    Ok(sessions.report())
}
