//! The keys, and what the marks mean.

use crate::cli::tui::keys::{Binding, GROUPS};
use crate::cli::tui::widgets::chart::legend;
use crate::cli::tui::widgets::text::{Line, Lines, beside, fit, heading, line, section, wrap};
use crate::cli::tui::widgets::theme::{ACCENT, BOLD, PLAIN};

const TERMS: [(&str, &str); 4] = [
    ("busy", "computes past the threshold without yielding"),
    ("blocked", "sleeps inside task code past the threshold"),
    ("site", "the innermost line of your own code"),
    ("knee", "75% of size / mean hold, where a pool's queue starts to grow"),
];

pub fn draw(width: usize) -> Lines {
    let width = width.min(110);
    let entry = |label: &str, text: &str, width| {
        wrap(fit(line(label, ACCENT.patch(BOLD)), 11), text, PLAIN, width)
    };
    let groups = |groups: &[(&str, &[Binding])], width| -> Lines {
        let group = |(title, bindings): &(&str, &[Binding])| {
            section(
                title,
                bindings.iter().flat_map(|one| entry(one.label, one.does, width)).collect(),
                width,
            )
        };
        groups.iter().flat_map(group).skip(1).collect()
    };
    let (left, right) = GROUPS.split_at(GROUPS.len().div_ceil(2));
    let mut lines = match width >= 70 {
        true => beside(width, |width| groups(left, width), |width| groups(right, width)),
        false => groups(GROUPS, width),
    };
    lines.extend([Line::default(), heading("Words", legend(), width)]);
    lines.extend(TERMS.iter().flat_map(|(term, meaning)| entry(term, meaning, width)));
    lines
}
