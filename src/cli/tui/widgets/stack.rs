//! A stack with the user's frames stressed, and each run of others folded into one line.

use super::text::{Line, Lines, fit, join, line, site, tail};
use super::theme::{ACCENT, BOLD, MUTED, PLAIN};
use crate::findings::text::counted;
use crate::snapshot::{Frame, Origin};

pub fn draw(stack: &[Frame], blamed: Option<&Frame>, width: usize) -> Lines {
    let is_user = |frame: &Frame| frame.origin == Origin::User;
    let blamed = blamed
        .and_then(|site| stack.iter().find(|frame| *frame == site || frame.is_same_line(site)));
    let is_blamed = |frame: &Frame| blamed.is_some_and(|blamed| std::ptr::eq(blamed, frame));
    // With no frame of the user's, folding would leave nothing.
    let has_users = stack.iter().any(is_user);
    let folds = |frame: &Frame| has_users && !is_user(frame);
    let room = width.saturating_sub(2);
    let draw_run = |run: &[Frame]| match run {
        [frame] if is_blamed(frame) => {
            join([line("▶ ", ACCENT), site(frame, ACCENT.patch(BOLD), room)])
        }
        [frame] if !folds(frame) => {
            join([line("  ", PLAIN), site(frame, if has_users { BOLD } else { PLAIN }, room)])
        }
        [inner @ .., called] => {
            let name = called.function.as_deref().map_or_else(|| called.place(), Into::into);
            let more = if inner.is_empty() {
                String::new()
            } else {
                format!(" +{}", counted(inner.len(), "frame"))
            };
            fit(
                line(
                    format!("  ⋯ {}{more}", tail(&name, room.saturating_sub(more.len() + 2))),
                    MUTED,
                ),
                width,
            )
        }
        [] => Line::default(),
    };
    stack.chunk_by(|one, two| folds(one) && folds(two)).map(draw_run).collect()
}
