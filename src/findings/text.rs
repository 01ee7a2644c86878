//! Findings as text for someone who was just paged: the verdict, the evidence, then the fix.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use super::{Finding, Kind, PoolStats, Report, RuntimeStats};
use crate::snapshot::{Frame, Ms, Origin};

/// A report shows this many findings, and counts the rest.
const MAX_FINDINGS: usize = 20;
const MAX_SYMPTOMS: usize = 3;
const MAX_FRAMES: usize = 12;
const MAX_FIGURES: usize = 6;

/// Makes users' text safe for a terminal, by spelling out whatever would steer one.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|c| if steers(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// A duration to two or three figures.
pub(crate) fn span(ms: Ms) -> String {
    match ms {
        ..0.9995 => format!("{:.0} µs", ms * 1000.0),
        ..9.95 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        ..99_950.0 => format!("{:.1} s", ms / 1000.0),
        ..6_000_000.0 => format!("{:.1} min", ms / 60_000.0),
        _ => format!("{:.1} h", ms / 3_600_000.0),
    }
}

/// `1 worker`, `2 workers`.
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

impl Display for Kind {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.as_str().replace('_', " "))
    }
}

impl Finding {
    /// The verdict, such as `dispatcher deadlock, 4.2 s and counting (confirmed)`.
    pub fn title(&self) -> String {
        let duration = span(self.duration_ms);
        let extent = match (self.ongoing, self.count) {
            _ if self.duration_ms == 0.0 => String::new(),
            (true, _) => format!(", {duration} and counting"),
            (false, 0 | 1) => format!(", {duration}"),
            (false, times) => format!(", {times} times, longest {duration}"),
        };
        format!("{}{extent} ({})", self.kind, self.confidence.as_str())
    }
}

/// The alternate form, `{:#}`, adds the stack.
impl Display for Finding {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let with_stack = formatter.alternate();
        let mut line = |indent: &str, text: &str| writeln!(formatter, "{indent}{}", plain(text));
        line("", &format!("{}: {}", self.severity().as_str(), self.title()))?;
        if let Some(site) = &self.site {
            line("  --> ", &site.to_string())?;
        }
        line("   ", &self.summary)?;
        self.evidence.iter().try_for_each(|evidence| line("   ", evidence))?;
        if with_stack && !self.stack.is_empty() {
            line("   ", "stack:")?;
            folded(&self.stack)
                .iter()
                .take(MAX_FRAMES)
                .try_for_each(|frame| line("     ", frame))?;
        }
        line("  help: ", &self.help)?;
        self.notes.iter().try_for_each(|note| line("  note: ", note))?;
        for symptom in self.symptoms.iter().take(MAX_SYMPTOMS) {
            let place = symptom.site.as_ref().map(|site| format!(" at {}", site.place()));
            line("  also: ", &(symptom.title() + &place.unwrap_or_default()))?;
        }
        match self.symptoms.len().saturating_sub(MAX_SYMPTOMS) {
            0 => Ok(()),
            more => line("  also: ", &counted(more, "more symptom")),
        }
    }
}

/// Each of the user's frames, and of each run of other frames only the one that the user called.
fn folded(stack: &[Frame]) -> Vec<String> {
    let is_user = |frame: &Frame| frame.origin == Origin::User;
    if !stack.iter().any(is_user) {
        return stack.iter().map(Frame::to_string).collect();
    }
    let mut lines: Vec<String> = stack
        .chunk_by(|one, two| !is_user(one) && !is_user(two))
        .filter_map(|run| match run {
            [.., called] if !is_user(called) => {
                let name = called.function.as_deref().map_or_else(|| called.place(), Into::into);
                Some(format!("({name})"))
            }
            _ => run.first().map(Frame::to_string),
        })
        .collect();
    lines.dedup();
    lines
}

impl Display for Report {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        for finding in self.findings.iter().take(MAX_FINDINGS) {
            // A deadlock's own account says more than one of its threads' stacks does.
            match finding.chain.is_empty() {
                true => write!(formatter, "{finding:#}")?,
                false => write!(formatter, "{finding}")?,
            }
            let process = self.processes.iter().find(|process| process.pid == finding.pid);
            if let Some(process) = process.filter(|_| self.processes.len() > 1) {
                writeln!(formatter, "  in process {}, {}", process.pid, plain(&process.program))?;
            }
            writeln!(formatter)?;
        }
        match self.findings.len() {
            0 => writeln!(formatter, "no findings")?,
            1..=MAX_FINDINGS => {}
            all => writeln!(
                formatter,
                "{}; the JSON has them all",
                counted(all - MAX_FINDINGS, "more finding")
            )?,
        }
        self.runtimes
            .iter()
            .take(MAX_FIGURES)
            .try_for_each(|runtime| writeln!(formatter, "{runtime}"))?;
        self.pools.iter().take(MAX_FIGURES).try_for_each(|pool| writeln!(formatter, "{pool}"))?;
        self.notices.iter().try_for_each(|notice| writeln!(formatter, "note: {}", plain(notice)))
    }
}

impl Display for RuntimeStats {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let (stuck, workers) = (self.stuck_workers, counted(self.workers, "worker"));
        write!(formatter, "runtime {:?}: {stuck} of {workers} stuck", self.name)?;
        write!(formatter, ", {:.0}% busy", self.busy * 100.0)?;
        if self.tasks > 0 {
            write!(formatter, ", {}", counted(self.tasks, "task"))?;
        }
        if self.blocking_busy > 0 {
            write!(formatter, ", {}", counted(self.blocking_busy, "blocking job"))?;
        }
        match self.blocking_queued {
            Some(queued @ 1..) => write!(formatter, " and {queued} queued"),
            _ => Ok(()),
        }
    }
}

impl Display for PoolStats {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, held, size, waiting, .. } = self;
        let kind = if self.bulkhead { "bulkhead" } else { "pool" };
        write!(formatter, "{kind} {name:?}: {held} of {size} held, {waiting} waiting")?;
        if let Some(capacity) = self.capacity_per_s.filter(|_| self.hold.mean_ms >= 0.01) {
            write!(formatter, ", {:.0} of at most {capacity:.0} a second", self.arrivals_per_s)?;
        }
        [(self.failures, "failed"), (self.cancellations, "cancelled")]
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, what)| write!(formatter, ", {count} {what}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_read_in_their_natural_unit() {
        let shown = [0.25, 3.12, 250.4, 4_200.0, 600_000.0, 7_200_000.0].map(span);
        assert_eq!(shown, ["250 µs", "3.1 ms", "250 ms", "4.2 s", "10.0 min", "2.0 h"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]

        #[test]
        fn users_text_cannot_steer_a_terminal(text in "(\\PC|[\\x00-\\x1f\\x7f-\\x9f\u{202e}]){0,20}") {
            let site = Frame { file: Some(text.as_str().into()), line: Some(1), ..Frame::default() };
            let finding = Finding { summary: text.clone(), site: Some(site), help: text, ..Finding::default() };
            let shown = finding.to_string();
            prop_assert_eq!(shown.lines().count(), 4);
            let steers = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
            prop_assert!(!shown.contains(steers));
        }
    }
}
