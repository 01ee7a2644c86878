//! Colours that read on light and on dark, and the marks that say the same without them.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier, Style};

use crate::findings::Severity;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.add_modifier(Modifier::BOLD);
pub const INVERSE: Style = BOLD.add_modifier(Modifier::REVERSED);
pub const MUTED: Style = PLAIN.fg(GREY);
pub const ACCENT: Style = PLAIN.fg(Color::Indexed(32));
pub const GOOD: Style = PLAIN.fg(Color::Green);
// A palette's own yellow is mostly lost on white.
pub const WARNING: Style = PLAIN.fg(Color::Indexed(172));
pub const BAD: Style = PLAIN.fg(Color::Red);

const GREY: Color = Color::Indexed(244);

pub fn of_severity(severity: Severity) -> (&'static str, Style) {
    match severity {
        Severity::Error => ("✖", BAD),
        Severity::Warning => ("▲", WARNING),
        Severity::Note => ("◆", ACCENT),
    }
}

/// For `NO_COLOR`.
pub fn drain_colour(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        if std::mem::take(&mut cell.fg) == GREY {
            cell.modifier |= Modifier::DIM;
        }
    }
}
