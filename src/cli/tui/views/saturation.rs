//! How full each runtime, blocking pool and pool is, now and over time.

use super::pool;
use super::scene::Scene;
use crate::cli::tui::history::pulse::{Level, Resource};
use crate::cli::tui::widgets::chart::{Axis, level_style, meter};
use crate::cli::tui::widgets::text::{Line, Lines, WIDE, fit, gap, heading, join, line};
use crate::cli::tui::widgets::theme::{ACCENT, BAD, BOLD, MUTED, PLAIN};
use crate::findings::text::counted;
use crate::snapshot::Runtime;

/// The three columns that charts and lanes share, so that they line up in time.
pub struct Grid<'a> {
    width: usize,
    label: usize,
    pub axis: Axis<'a>,
    pub now: usize,
}

impl<'a> Grid<'a> {
    pub fn new(scene: &Scene<'a>, width: usize) -> Self {
        let (label, now) = if width >= WIDE { (22, 60) } else { (15, (width * 2 / 5).min(44)) };
        Self { width, label, axis: scene.axis(width.saturating_sub(label + now + 2)), now }
    }

    pub fn row(&self, label: Line, past: Line, now: Line) -> Line {
        join([fit(label, self.label), gap(1), past, gap(1), fit(now, self.now)])
    }
}

pub struct Gauge {
    label: String,
    /// `None` for the demo's throughput.
    of: Option<(Resource, Level)>,
    figures: Line,
    /// What waits for it.
    backlog: u64,
    /// A percentage that is steadier than the level, for choosing what to show.
    load: u8,
}

pub fn gauges(scene: &Scene) -> Vec<Gauge> {
    let snapshot = &scene.moment.snapshot;
    let mut gauges = Vec::new();
    if scene.demo.is_some() {
        let so_far = scene.throughput.iter().rfind(|(at, _)| *at <= scene.moment.at);
        let rate = so_far.map_or(0.0, |(_, rate)| *rate);
        let style = if rate < 0.5 { BAD } else { ACCENT };
        let figures = line(format!("{rate:.0} requests a second"), style.patch(BOLD));
        gauges.push(Gauge {
            label: "throughput".into(),
            of: None,
            load: 0,
            figures,
            backlog: u64::MAX,
        });
    }
    for runtime in &snapshot.runtimes {
        gauges.extend(of_runtime(scene, runtime));
    }
    gauges.extend(snapshot.pools.iter().map(|one| Gauge {
        label: format!("{} {}", pool::kind(one), one.name),
        of: Some((Resource::Pool(one.id), Level::of_pool(one))),
        load: one.load.as_ref().map_or(0, |load| (load.utilization(one.size) * 100.0) as u8),
        figures: pool::occupancy(one),
        backlog: if one.bulkhead { 0 } else { one.waiting },
    }));
    gauges
}

fn of_runtime(scene: &Scene, runtime: &Runtime) -> [Gauge; 2] {
    let snapshot = &scene.moment.snapshot;
    let stuck = snapshot.stuck_workers(runtime.id).count();
    let queue = |jobs: u64, style| {
        if jobs > 0 { line(format!(", {jobs} queued"), style) } else { Line::default() }
    };
    let workers = match stuck {
        0 => line(counted(runtime.workers(), "worker"), PLAIN),
        _ => line(format!("{stuck}/{} stuck", runtime.workers()), BAD.patch(BOLD)),
    };
    let tasks =
        (runtime.tasks > 0).then(|| line(format!(", {}", counted(runtime.tasks, "task")), PLAIN));
    let blocking = &runtime.blocking;
    let threads = match blocking.limit {
        Some(limit) => format!("{}/{limit} busy", blocking.busy),
        None => format!("{} busy, limit unknown", blocking.busy),
    };
    let queued = blocking.queued.unwrap_or(0);
    [
        Gauge {
            label: format!("runtime {}", runtime.name),
            of: Some((Resource::Workers(runtime.id), Level::of_workers(runtime, snapshot))),
            load: u8::MAX,
            figures: join([workers, tasks.unwrap_or_default(), queue(runtime.queued, PLAIN)]),
            backlog: stuck as u64,
        },
        Gauge {
            label: if snapshot.runtimes.len() > 1 {
                format!("blocking {}", runtime.name)
            } else {
                "blocking pool".into()
            },
            of: Some((Resource::BlockingPool(runtime.id), Level::of_blocking_pool(runtime))),
            load: u8::MAX - 1,
            figures: join([line(threads, PLAIN), queue(queued, BAD.patch(BOLD))]),
            backlog: queued,
        },
    ]
}

/// A heading and the `most` fullest of `gauges`, each `height` lines tall.
pub fn draw(scene: &Scene, grid: &Grid, gauges: Vec<Gauge>, most: usize, height: usize) -> Lines {
    let total = gauges.len();
    let mut shown: Vec<_> = gauges.into_iter().enumerate().collect();
    shown.sort_by_key(|(_, gauge)| std::cmp::Reverse((gauge.backlog, gauge.load)));
    shown.truncate(most);
    shown.sort_by_key(|(index, _)| *index);

    let hidden =
        if most < total { format!("the fullest {most} of {total}, ") } else { String::new() };
    let mut lines =
        vec![heading("Saturation", join([line(hidden, MUTED), scene.scale()]), grid.width)];
    for (_, Gauge { label, of, figures, .. }) in shown {
        let (mut chart, now) = match of {
            None => (grid.axis.rates(&scene.throughput, height), figures),
            Some((resource, level)) => {
                let (percent, style) = (level.percent, level_style(level));
                let bar = (grid.width >= WIDE)
                    .then(|| join([meter(f64::from(percent) / 100.0, None, style, 12), gap(1)]));
                let percent = line(format!("{percent:>3}% "), style.patch(BOLD));
                (
                    grid.axis.levels(resource, height),
                    join([bar.unwrap_or_default(), percent, figures]),
                )
            }
        };
        let base = chart.pop().unwrap_or_default();
        lines.extend(
            chart.into_iter().map(|upper| grid.row(Line::default(), upper, Line::default())),
        );
        lines.push(grid.row(line(label, PLAIN), base, now));
    }
    lines
}
