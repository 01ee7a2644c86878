//! One finding: the verdict, the evidence, the code, and the fix.

use super::scene::Scene;
use crate::cli::tui::widgets::diagram;
use crate::cli::tui::widgets::text::{
    Line, Lines, WIDE, clock, columns, gap, join, line, section, site, wrap,
};
use crate::cli::tui::widgets::theme::{self, ACCENT, BOLD, GOOD, INVERSE, MUTED, PLAIN};
use crate::findings::text::span;
use crate::findings::{Finding, StuckThread};

/// How long and how often. Only what is live is said to be counting.
fn extent(scene: &Scene, finding: &Finding) -> String {
    let duration = span(finding.duration_ms);
    let since_start = (scene.moment.at - finding.started_ms).max(0.0);
    let since_end = since_start - finding.duration_ms;
    match (finding.ongoing, finding.count) {
        (true, _) if finding.duration_ms == 0.0 => String::new(),
        (true, _) if scene.is_live => format!("{duration} and counting"),
        (true, _) => format!("{duration} by then"),
        (false, _) if finding.duration_ms == 0.0 => "over".into(),
        (false, 0 | 1) if since_end < 1000.0 => format!("just over; lasted {duration}"),
        (false, 0 | 1) => format!("over; lasted {duration}, until {} ago", span(since_end)),
        (false, times) => {
            format!("{times} times, longest {duration}, last {} ago", span(since_start))
        }
    }
}

/// What it is, where, and what happened.
pub fn verdict(scene: &Scene, finding: &Finding, width: usize) -> Lines {
    let (mark, style) = theme::of_severity(finding.severity());
    let mut lines = vec![join([
        line(format!(" {mark} {} ", finding.kind.to_string().to_uppercase()), style.patch(INVERSE)),
        line(format!(" {}", extent(scene, finding)), style.patch(BOLD)),
        line(format!(" ({})", finding.confidence.as_str()), MUTED),
    ])];
    let place =
        |at| join([line("→ ", ACCENT), site(at, ACCENT.patch(BOLD), width.saturating_sub(2))]);
    lines.extend(finding.site.as_ref().map(place));
    lines.extend(wrap(gap(2), &finding.summary, BOLD, width));
    lines
}

pub fn evidence(text: &str, width: usize) -> Lines {
    let lead = if text.starts_with(' ') { line("  · ", MUTED) } else { gap(2) };
    wrap(lead, text.trim_start(), PLAIN, width)
}

pub fn fix(finding: &Finding, width: usize) -> Lines {
    wrap(line("  fix: ", GOOD.patch(BOLD)), &finding.help, BOLD, width)
}

pub fn chain(finding: &Finding, width: usize) -> Lines {
    let lines = diagram::draw(&finding.chain, theme::of_severity(finding.severity()).1, width);
    let margin = (width.saturating_sub(lines.iter().map(Line::width).max().unwrap_or(0))).min(2);
    lines.into_iter().map(|line| join([gap(margin), line])).collect()
}

pub fn details(scene: &Scene, finding: &Finding, width: usize) -> Lines {
    let account = |diagram: Lines, width| {
        let mut lines = [verdict(scene, finding, width), diagram].concat();
        lines.extend(finding.evidence.iter().flat_map(|text| evidence(text, width)));
        lines.extend(fix(finding, width));
        lines.extend(
            finding.notes.iter().flat_map(|note| wrap(line("  note: ", MUTED), note, PLAIN, width)),
        );
        lines
    };
    [
        match width >= WIDE && !finding.chain.is_empty() {
            true => {
                columns(width, |width| account(Lines::new(), width), |width| chain(finding, width))
            }
            false => account(chain(finding, width), width),
        },
        scene.code(finding.site.as_ref(), &finding.stack, width),
        columns(
            width,
            |width| section("Threads", threads(finding), width),
            |width| section("It explains", symptoms(finding, width), width),
        ),
    ]
    .concat()
}

fn threads(finding: &Finding) -> Lines {
    let mut threads: Vec<_> = finding.threads.iter().collect();
    threads.sort_by_key(|thread| (thread.worker, thread.tid));
    let thread = |thread: &StuckThread| {
        let seat =
            thread.worker.map_or_else(|| thread.name.clone(), |index| format!("worker {index}"));
        let doing = thread.syscall.as_ref().map_or("computing".into(), |call| format!("in {call}"));
        let task = thread.task.map(|task| format!(", task {task}")).unwrap_or_default();
        join([
            line(format!("  {seat:<16}{:>8} {doing}", span(thread.duration_ms)), PLAIN),
            line(format!("  thread {}{task}", thread.tid), MUTED),
        ])
    };
    threads.into_iter().map(thread).collect()
}

fn symptoms(finding: &Finding, width: usize) -> Lines {
    finding.with_symptoms().into_iter().skip(1).map(|symptom| brief(symptom, width)).collect()
}

/// A finding in one line.
pub fn brief(finding: &Finding, width: usize) -> Line {
    let (mark, style) = theme::of_severity(finding.severity());
    let head = join([
        line(format!("  {mark} {}", finding.kind), style),
        line(format!(" from {} ", clock(finding.started_ms)), MUTED),
    ]);
    let place =
        finding.site.as_ref().map(|at| site(at, PLAIN, width.saturating_sub(head.width() + 3)));
    join([head].into_iter().chain(place.into_iter().flat_map(|place| [line("at ", MUTED), place])))
}
