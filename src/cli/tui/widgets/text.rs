//! Cutting, wrapping and placing text. All that is shown passes through [`span`].

use std::sync::Arc;

use ratatui::style::Style;
use ratatui::text::Span;
use unicode_truncate::UnicodeTruncateStr;

use super::theme::{BOLD, MUTED, PLAIN};
use crate::findings::text::plain;
use crate::snapshot::{Frame, Ms};

pub type Line = ratatui::text::Line<'static>;
pub type Lines = Vec<Line>;

/// Control characters are spelled out.
pub fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(plain(text.as_ref()).into_owned(), style)
}

pub fn line(text: impl AsRef<str>, style: Style) -> Line {
    span(text, style).into()
}

pub fn join(parts: impl IntoIterator<Item = Line>) -> Line {
    parts.into_iter().flat_map(|part| part.spans).collect()
}

pub fn gap(width: usize) -> Line {
    Span::raw(" ".repeat(width)).into()
}

/// Exactly `width` wide: padded, or cut with an ellipsis.
pub fn fit(mut line: Line, width: usize) -> Line {
    let mut used = line.width();
    if used > width {
        let mut room = width.saturating_sub(1);
        let mut spans = Vec::new();
        for part in line.spans {
            let (kept, kept_width) = part.content.unicode_truncate(room);
            room -= kept_width;
            let is_cut = kept.len() < part.content.len();
            let ellipsis = if is_cut && width > 0 { "…" } else { "" };
            spans.push(Span::styled(format!("{kept}{ellipsis}"), part.style));
            if is_cut {
                break;
            }
        }
        line = spans.into();
        used = line.width();
    }
    if used < width {
        line.spans.extend(gap(width - used).spans);
    }
    line
}

pub fn flush_right(line: Line, width: usize) -> Line {
    fit(join([gap(width.saturating_sub(line.width())), line]), width)
}

/// `left` and `right` at the two ends of a line. `left` gives way.
pub fn spread(left: Line, right: Line, width: usize) -> Line {
    join([fit(left, width.saturating_sub(right.width())), right])
}

/// Cuts from the front, for a path whose end says the most.
pub fn tail(text: &str, width: usize) -> String {
    let text = plain(text);
    if text.unicode_truncate_start(width).0.len() == text.len() {
        return text.into_owned();
    }
    let kept = text.unicode_truncate_start(width.saturating_sub(1)).0;
    let boundary = kept.find('/').or_else(|| kept.find("::"));
    format!("…{}", &kept[boundary.unwrap_or(0)..])
}

/// `file:line in function`, with as much of the function as there is room for.
pub fn site(frame: &Frame, style: Style, width: usize) -> Line {
    let mut shown = line(tail(&frame.place(), width), style);
    let room = width.saturating_sub(shown.width() + 4);
    let has_room = |function: &&Arc<str>| {
        function.rsplit("::").next().is_some_and(|name| name.len() + 3 <= room)
    };
    if let Some(function) =
        frame.function.as_ref().filter(has_room).filter(|_| frame.file.is_some())
    {
        shown.push_span(span(format!(" in {}", tail(function, room)), MUTED));
    }
    shown
}

pub fn words(text: &str, width: usize) -> Vec<String> {
    let options =
        textwrap::Options::new(width.max(1)).word_splitter(textwrap::WordSplitter::NoHyphenation);
    // A number and its unit stay on one line.
    let mut bound = String::new();
    for word in plain(text).split(' ') {
        let is_unit =
            matches!(word.trim_end_matches([',', ';', ':']), "µs" | "ms" | "s" | "min" | "h");
        bound.extend([if is_unit { "\u{a0}" } else { " " }, word]);
    }
    let parts = textwrap::wrap(bound.trim_start(), options);
    parts.into_iter().map(|part| part.replace('\u{a0}', " ")).collect()
}

/// `text` wrapped, and hanging from `lead`.
pub fn wrap(lead: Line, text: &str, style: Style, width: usize) -> Lines {
    let indent = lead.width();
    let leads = std::iter::once(lead).chain(std::iter::repeat(gap(indent)));
    let parts = words(text, width.saturating_sub(indent));
    parts.into_iter().zip(leads).map(|(part, lead)| join([lead, line(part, style)])).collect()
}

pub fn paragraph(text: &str, width: usize) -> Lines {
    wrap(Line::default(), text, PLAIN, width)
}

/// `Title ───── remark`. The remark is left out where it does not fit.
pub fn heading(title: &str, remark: Line, width: usize) -> Line {
    let title = line(format!("{title} "), BOLD);
    let fits = remark.width() > 0 && title.width() + remark.width() + 2 <= width;
    let remark = if fits { join([gap(1), remark]) } else { Line::default() };
    let rule = "─".repeat(width.saturating_sub(title.width() + remark.width()));
    join([title, line(rule, MUTED), remark])
}

/// A blank line, a heading and `body`; nothing if there is no body.
pub fn section(title: &str, body: Lines, width: usize) -> Lines {
    match body.is_empty() {
        true => body,
        false => [vec![Line::default(), heading(title, Line::default(), width)], body].concat(),
    }
}

/// From this width on, things stand side by side.
pub const WIDE: usize = 140;
const GUTTER: usize = 4;

/// Two blocks, each given its width: side by side if there is room, else one above the other.
pub fn columns(
    width: usize,
    left: impl FnOnce(usize) -> Lines,
    right: impl FnOnce(usize) -> Lines,
) -> Lines {
    if width < WIDE {
        return [left(width), right(width)].concat();
    }
    beside(width, left, right)
}

pub fn beside(
    width: usize,
    left: impl FnOnce(usize) -> Lines,
    right: impl FnOnce(usize) -> Lines,
) -> Lines {
    let half = width.saturating_sub(GUTTER) / 2;
    let (left, right) = (left(half), right(width.saturating_sub(half + GUTTER)));
    let height = left.len().max(right.len());
    let (mut left, mut right) = (left.into_iter(), right.into_iter());
    let row = |_| {
        join([
            fit(left.next().unwrap_or_default(), half),
            gap(GUTTER),
            right.next().unwrap_or_default(),
        ])
    };
    (0..height).map(row).collect()
}

/// The part of `lines` that `scroll` has reached, with a mark if there is more below.
pub fn scrolled(mut lines: Lines, scroll: &mut usize, height: usize) -> Lines {
    *scroll = (*scroll).min(lines.len().saturating_sub(height));
    lines.drain(..*scroll);
    cut(lines, height, "↓ scrolls")
}

/// At most `height` lines, of which the last then tells `how` to see the rest.
pub fn cut(mut lines: Lines, height: usize, how: &str) -> Lines {
    if lines.len() > height {
        let all = lines.len();
        lines.truncate(height.saturating_sub(1));
        // A section's heading is not left without its body.
        if lines.len() >= 2 && lines[lines.len() - 2].to_string().trim().is_empty() {
            lines.pop();
        }
        let hidden = all - lines.len();
        lines.push(line(format!("… {hidden} more lines: {how}"), MUTED));
        lines.truncate(height);
    }
    lines
}

/// Time since watching began, such as `1:02:03` or `0:04.2`.
pub fn clock(at: Ms) -> String {
    let tenths = (at / 100.0) as u64;
    let (hours, minutes, seconds) = (tenths / 36_000, tenths / 600 % 60, tenths / 10 % 60);
    match hours {
        0 => format!("{minutes}:{seconds:02}.{}", tenths % 10),
        _ => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

/// A program's name without its directory.
pub fn program(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn a_fitted_line_has_exactly_its_width(parts in prop::collection::vec("[a 数\u{301}\x1b]{0,6}", 0..4), width in 0..20_usize) {
            let whole = join(parts.iter().map(|part| line(part, PLAIN)));
            prop_assert_eq!(fit(whole, width).width(), width);
        }
    }
}
