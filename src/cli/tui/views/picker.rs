//! The processes to choose from, or how to get one.

use super::Room;
use super::chrome::titled;
use crate::cli::tui::history::History;
use crate::cli::tui::state::{Picker, Rank, id_of};
use crate::cli::tui::widgets::table::{Column, Table};
use crate::cli::tui::widgets::text::{Line, Lines, join, line, paragraph, program, tail};
use crate::cli::tui::widgets::theme::{self, ACCENT, BOLD, MUTED, PLAIN};
use crate::stream::Header;

pub(super) fn draw(picker: &mut Picker, history: Option<&History>, room: Room) -> Lines {
    if picker.processes.is_empty() {
        return titled("", nothing_watched(room.width));
    }
    let worst = |process: &Header, _| {
        let track = history
            .and_then(|history| history.tracks.iter().find(|track| track.header == *process));
        let finding = track.and_then(|track| {
            track.worst.findings.iter().min_by_key(|one| (one.severity(), one.kind))
        });
        finding.map_or(line("none", MUTED), |finding| {
            let (mark, style) = theme::of_severity(finding.severity());
            line(format!("{mark} {}", finding.kind), style)
        })
    };
    let name = |process: &Header, _| match process.program.as_str() {
        "" => line("(does not answer)", MUTED),
        path => line(program(path), PLAIN),
    };
    let mut columns = vec![
        Column::number("PID", 8, |process: &Header| line(process.pid.to_string(), PLAIN))
            .by(|process| Rank::Name("", process.pid)),
        Column::text("PROGRAM", 18, name)
            .by(|process| Rank::Name(program(&process.program), 0))
            .stretch(1),
        Column::text("PATH", 10, |process: &Header, width| {
            line(tail(&process.program, width), MUTED)
        })
        .stretch(4),
    ];
    if history.is_some() && !picker.is_of_machine() {
        columns.insert(2, Column::text("WORST FINDING", 24, worst));
    }
    let table = Table {
        rows: &picker.processes,
        at: picker.edition.into(),
        columns,
        id: |process| id_of(process.pid),
        words: |process| format!("{} {}", process.pid, process.program),
    };
    let rows = table.draw(&mut picker.table, room.width, room.height.saturating_sub(1));
    titled("choose a process", [vec![Line::default()], rows].concat())
}

fn nothing_watched(width: usize) -> Lines {
    let code = |text: &str, style| join([line("    ", PLAIN), line(text, style)]);
    let blank = || vec![Line::default()];
    [
        blank(),
        vec![line("No process of yours is being watched.", BOLD)],
        blank(),
        paragraph("Add one line to your service, inside its runtime, and start it:", width),
        blank(),
        vec![
            code("#[tokio::main]", MUTED),
            code("async fn main() {", MUTED),
            code("    blockwatch::watch();", ACCENT.patch(BOLD)),
            code("}", MUTED),
        ],
        blank(),
        paragraph("It comes from the package tokio-blockwatch. This screen opens the service as soon as it runs.", width),
        blank(),
        paragraph("For a process that is hung now, or another user's: blockwatch tui PID", width),
        paragraph("To see a broken service first: blockwatch demo", width),
    ]
    .concat()
}
