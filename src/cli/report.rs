//! `blockwatch report`: summarizes a recording, applies budgets to it, or exports it.

use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::budgets::Budgets;
use super::output::perfetto::Trace;
use super::output::{self, flame};
use super::source::{Records, Target};
use super::{Error, FAILED, Result};
use crate::findings::Report;
use crate::findings::text::{counted, span};
use crate::gate::budget::Budget;
use crate::snapshot::{Ms, ms};
use crate::stream::{Record, Sessions};
use crate::watch::DEFAULT_THRESHOLD;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The recording, or - for standard input
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write a trace for ui.perfetto.dev, with a lane for each worker and pool
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
    /// Write a flame graph of the time that workers were stuck, as SVG
    #[arg(long, value_name = "FILE")]
    flamegraph: Option<PathBuf>,
    /// Overwrite an export if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    budgets: Budgets,
}

pub(super) fn main(arguments: Arguments) -> Result<ExitCode> {
    let mut config = arguments.budgets.load()?;
    let target = Target::file(&arguments.file);
    let mut records = target.open(None)?;
    let mut sessions = Sessions::default();
    // The header is checked before any export is created.
    let mut next = records.next().map_err(|error| target.read_error(error))?;
    records.finish().map_err(|error| target.read_error(error))?;

    let create = |path: &PathBuf| match path
        .canonicalize()
        .is_ok_and(|path| arguments.file.canonicalize().is_ok_and(|same| same == path))
    {
        true => Err(Error(format!(
            "{} is the recording itself; export to another file",
            path.display()
        ))),
        false => output::create(path, arguments.force).map(BufWriter::new),
    };
    let mut trace = arguments.perfetto.as_ref().map(create).transpose()?.map(Trace::new);
    let mut threshold: Ms = 0.0;
    while let Some(record) = next {
        let is_snapshot = matches!(record, Record::Snapshot(_));
        sessions.apply(record);
        if let Some(session) = sessions.current().filter(|_| is_snapshot) {
            threshold = session
                .snapshot
                .runtimes
                .iter()
                .map(|runtime| runtime.threshold_ms)
                .fold(threshold, Ms::max);
            trace.iter_mut().for_each(|trace| trace.add(session));
        }
        next = records.next().map_err(|error| target.read_error(error))?;
    }

    let mut report = sessions.report();
    report.notices.extend(flaws(&records, &sessions));
    let failed_to_write = |path: &Path| Error::while_trying(format!("write {}", path.display()));
    if let Some((trace, path)) = trace.zip(arguments.perfetto.as_ref()) {
        trace.finish(&sessions, &report).map_err(failed_to_write(path))?;
    }
    if let Some(path) = &arguments.flamegraph {
        flame::write(&report, create(path)?).map_err(failed_to_write(path))?;
    }
    finish(&arguments, report, &mut config, threshold)
}

fn finish(
    arguments: &Arguments,
    mut report: Report,
    config: &mut crate::gate::config::Config,
    threshold: Ms,
) -> Result<ExitCode> {
    let needed = config.budget.threshold();
    if config.budget != Budget::default() && needed < DEFAULT_THRESHOLD && ms(needed) < threshold {
        let (threshold, needed) = (span(threshold), span(ms(needed)));
        report.notices.push(format!(
            "the recording has no stall under {threshold}, and these budgets need those from {needed}; give them to `blockwatch run --record`"
        ));
    }
    let budgets = &arguments.budgets;
    let verdict =
        budgets.are_wanted(config).then(|| budgets.apply(&mut report, config)).transpose()?;
    output::print_report(&report, arguments.json)?;
    output::eprint(verdict.unwrap_or_default());
    Ok(if report.violations.is_empty() { ExitCode::SUCCESS } else { FAILED.into() })
}

/// What is wrong with the recording itself.
pub(super) fn flaws(records: &Records, sessions: &Sessions) -> Vec<String> {
    let mut flaws = Vec::new();
    let last = |session: &crate::stream::Session| span(session.snapshot.at_ms);
    let is_cut = matches!(records.finish(), Ok(true));
    if let Some(session) = sessions
        .all()
        .iter()
        .find(|session| !session.ended)
        .or(sessions.current().filter(|_| is_cut))
    {
        flaws.push(format!(
            "the recording of process {} is cut off after {}: it was killed or crashed, the disk filled up, or it is still being written",
            session.header.pid,
            last(session)
        ));
    }
    if records.damaged > 0 {
        flaws.push(format!(
            "passed over {} in the recording",
            counted(records.damaged, "damaged line")
        ));
    }
    flaws
}
