//! What each worker did over time, and what it does now.

use super::saturation::Grid;
use super::scene::Scene;
use super::workers;
use crate::cli::tui::history::pulse::Activity;
use crate::cli::tui::widgets::chart;
use crate::cli::tui::widgets::text::{Lines, cut, join, line, site};
use crate::cli::tui::widgets::theme::{MUTED, PLAIN};
use crate::findings::text::span;
use crate::snapshot::Runtime;

/// A lane for each worker or, with too few `rows` for that, for each group of them.
pub fn draw(scene: &Scene, grid: &Grid, rows: usize) -> Lines {
    let runtimes = &scene.moment.snapshot.runtimes;
    let needed =
        |size: usize| runtimes.iter().map(|one| one.workers().div_ceil(size)).sum::<usize>();
    let largest = runtimes.iter().map(Runtime::workers).max().unwrap_or(1).max(1);
    let size = (1..largest).find(|&size| needed(size) <= rows).unwrap_or(largest);
    let mut lanes = Vec::new();
    for runtime in runtimes {
        let name = if runtimes.len() > 1 {
            &runtime.name
        } else if size > 1 {
            "workers"
        } else {
            "worker"
        };
        let threads = workers::of_runtime(scene, runtime);
        for (first, group) in (0..).step_by(size).zip(threads.chunks(size)) {
            let Some(worst) = group.iter().max_by_key(|one| (one.activity, one.stuck_ms() as u64))
            else {
                continue;
            };
            let label = match group.len() {
                1 => format!("{name} {first}"),
                count => format!("{name} {first}-{}", first + count - 1),
            };
            let style = chart::mark(worst.activity).1;
            let alike = group
                .iter()
                .filter(|one| chart::name(one.activity) == chart::name(worst.activity))
                .count();
            let count = if group.len() > 1 { format!("{alike} ") } else { String::new() };
            let mut now = line(format!("{count}{}", chart::name(worst.activity)), style);
            match worst.activity {
                Activity::Running(percent) if group.len() == 1 => {
                    now = join([now, line(format!(" {percent}%"), MUTED)])
                }
                Activity::Busy | Activity::Blocked => {
                    now = join([now, line(format!(" {} ", span(worst.stuck_ms())), style)])
                }
                _ => {}
            }
            let place =
                worst.site.as_ref().map(|at| site(at, PLAIN, grid.now.saturating_sub(now.width())));
            let lane = grid.axis.lane(runtime.id, first..first + group.len());
            lanes.push((
                worst.activity >= Activity::Busy,
                grid.row(line(label, PLAIN), lane, join([now, place.unwrap_or_default()])),
            ));
        }
    }
    // Only with more runtimes than rows, and then the stuck ones are shown.
    if lanes.len() > rows {
        lanes.sort_by_key(|(is_stuck, _)| !is_stuck);
    }
    cut(lanes.into_iter().map(|(_, lane)| lane).collect(), rows, "see view 3")
}
