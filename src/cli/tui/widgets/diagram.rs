//! A wait-for cycle or a cascade, as boxes and arrows.

use ratatui::style::Style;

use super::text::{Line, Lines, fit, gap, join, line, words, wrap};
use super::theme::{BOLD, PLAIN};
use crate::findings::Link;

/// The border and the padding of a box.
const FRAME: usize = 4;
const NARROWEST_TEXT: usize = 11;

pub fn draw(chain: &[Link], style: Style, width: usize) -> Lines {
    let Some((last, leading)) = chain.split_last() else { return Lines::new() };
    let arrows: Vec<Line> =
        leading.iter().map(|link| line(format!(" {} ", link.relation), PLAIN)).collect();
    let fixed = arrows.iter().map(Line::width).sum::<usize>() + FRAME * chain.len();
    let text_width =
        |text: &[String]| text.iter().map(|part| line(part, PLAIN).width()).max().unwrap_or(0);
    let wrapped = |limit| chain.iter().map(|link| words(&link.subject, limit)).collect::<Vec<_>>();
    let fits = |texts: &Vec<Vec<String>>| {
        fixed + texts.iter().map(|text| text_width(text)).sum::<usize>() <= width
    };
    let Some(texts) =
        (NARROWEST_TEXT..=32).rev().map(wrapped).find(fits).filter(|_| !leading.is_empty())
    else {
        return as_list(chain, style, width);
    };

    let is_cycle = !last.relation.is_empty();
    let widths: Vec<usize> = texts.iter().map(|text| text_width(text) + FRAME).collect();
    let height = texts.iter().map(Vec::len).max().unwrap_or(1);
    let arrow_row = height.div_ceil(2);
    let rule = |length: usize| "─".repeat(length);
    let part = |row: usize, index: usize| {
        let (width, arrow) = (widths[index], arrows.get(index));
        let outline = if row == 0 {
            line(format!("╭{}╮", rule(width - 2)), style)
        } else if row > height {
            let joint = match (is_cycle, index, arrow) {
                (true, 0, _) => '▲',
                (true, _, None) => '┬',
                _ => '─',
            };
            line(format!("╰{}{joint}{}╯", rule(width / 2 - 1), rule(width - width / 2 - 2)), style)
        } else {
            let text = (row - 1)
                .checked_sub((height - texts[index].len()) / 2)
                .and_then(|at| texts[index].get(at));
            let side = if row == arrow_row && arrow.is_some() { " ├" } else { " │" };
            join([
                line("│ ", style),
                fit(line(text.map_or("", String::as_str), BOLD), width - FRAME),
                line(side, style),
            ])
        };
        let between = arrow.map(|label| match row {
            _ if row == arrow_row => line(format!("{}▶", rule(label.width() - 1)), style),
            _ if row + 1 == arrow_row => label.clone(),
            _ => gap(label.width()),
        });
        join([outline, between.unwrap_or_default()])
    };
    let mut lines: Lines =
        (0..height + 2).map(|row| join((0..chain.len()).map(|index| part(row, index)))).collect();
    if is_cycle {
        let (first, last_width) = (widths[0] / 2, widths[leading.len()]);
        let inner = (lines[0].width() - last_width + last_width / 2).saturating_sub(first + 1);
        let label = line(format!(" {} ", last.relation), PLAIN);
        let rest = inner.saturating_sub(label.width());
        let (left, right) = (format!("╰{}", rule(rest / 2)), format!("{}╯", rule(rest - rest / 2)));
        lines.push(join([gap(first), line(left, style), label, line(right, style)]));
    }
    lines
}

/// For a screen too narrow for boxes.
fn as_list(chain: &[Link], style: Style, width: usize) -> Lines {
    let mut lines = Lines::new();
    for link in chain {
        lines.extend(wrap(line("● ", style), &link.subject, BOLD, width));
        if !link.relation.is_empty() {
            lines.extend(wrap(line("↓   ", style), &link.relation, PLAIN, width));
        }
    }
    if chain.last().is_some_and(|last| !last.relation.is_empty()) {
        lines.extend(wrap(line("↺ ", style), &chain[0].subject, BOLD, width));
    }
    lines
}
