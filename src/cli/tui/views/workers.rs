//! The table of threads: every worker, and every running job of a blocking pool.

use std::cell::OnceCell;

use super::scene::Scene;
use super::{Focus, Room};
use crate::cli::tui::history::pulse::Activity;
use crate::cli::tui::state::{Rank, id_of};
use crate::cli::tui::widgets::chart;
use crate::cli::tui::widgets::table::{Column, Table};
use crate::cli::tui::widgets::text::{Line, Lines, gap, heading, join, line, site, wrap};
use crate::cli::tui::widgets::theme::{ACCENT, BOLD, MUTED, PLAIN};
use crate::findings::text::span;
use crate::snapshot::{Frame, Ms, Runtime, Seat, Stall};

pub struct Thread<'a> {
    runtime: &'a Runtime,
    seat: Seat,
    pub activity: Activity,
    stall: Option<&'a Stall>,
    pub site: Option<Frame>,
    /// Completes "it is in".
    what: String,
}

impl<'a> Thread<'a> {
    fn stalled(scene: &Scene, runtime: &'a Runtime, stall: &'a Stall) -> Self {
        let view = scene.moment.view();
        let place = view.place_now(stall);
        let pool = stall.checkout.as_ref().and_then(|checkout| view.snapshot.pool(checkout.pool));
        let what =
            pool.map_or_else(|| place.what(), |pool| format!("a checkout of pool {:?}", pool.name));
        let site = place.site.filter(|_| view.is_named(stall));
        Self {
            runtime,
            seat: stall.seat,
            activity: Activity::of(stall),
            stall: Some(stall),
            site,
            what,
        }
    }

    pub fn stuck_ms(&self) -> Ms {
        self.stall.map_or(0.0, Stall::duration_ms)
    }

    fn index(&self) -> Option<usize> {
        if let Seat::Worker(index) = self.seat { Some(index as usize) } else { None }
    }

    fn tid(&self) -> u32 {
        self.stall.map_or(0, |stall| stall.thread)
    }

    fn awake(&self) -> Option<u8> {
        self.runtime.busy.get(self.index()?).copied()
    }

    fn name(&self) -> String {
        match self.seat {
            Seat::Worker(index) => format!("worker {index}"),
            Seat::Body => "test body".into(),
            Seat::Job => format!("job {}", self.tid()),
        }
    }

    /// A job is meant to block, so it raises no alarm.
    fn state(&self) -> Line {
        match (self.seat, self.activity, chart::mark(self.activity)) {
            (Seat::Job, Activity::Busy, _) => line("  working", PLAIN),
            (Seat::Job, ..) => line("  waiting", PLAIN),
            (_, activity, (mark, style)) => {
                line(format!("{mark} {}", chart::name(activity)), style)
            }
        }
    }

    /// Stuck workers, the other workers, and then jobs by age.
    fn urgency(&self) -> f64 {
        match self.stall {
            Some(job) if self.seat == Seat::Job => -1.0 - job.started_ms,
            Some(_) => 1.0,
            None => 0.0,
        }
    }
}

/// The runtime's workers, by index.
pub fn of_runtime<'a>(scene: &Scene<'a>, runtime: &'a Runtime) -> Vec<Thread<'a>> {
    let free = |(index, &percent)| Thread {
        runtime,
        seat: Seat::Worker(index),
        activity: Activity::awake(percent),
        stall: None,
        site: None,
        what: String::new(),
    };
    let mut threads: Vec<_> = (0..).zip(&runtime.busy).map(free).collect();
    for stall in scene.moment.snapshot.stuck_workers(runtime.id) {
        let stalled = Thread::stalled(scene, runtime, stall);
        if let Some(slot) = stalled.index().and_then(|index| threads.get_mut(index)) {
            *slot = stalled;
        }
    }
    threads
}

pub(super) fn draw(scene: &Scene, focus: Focus, room: Room) -> Lines {
    let snapshot = &scene.moment.snapshot;
    let mut rows: Vec<_> =
        snapshot.runtimes.iter().flat_map(|runtime| of_runtime(scene, runtime)).collect();
    let others = snapshot.ongoing().filter(|stall| !matches!(stall.seat, Seat::Worker(_)));
    rows.extend(
        others.filter_map(|stall| {
            Some(Thread::stalled(scene, snapshot.runtime(stall.runtime)?, stall))
        }),
    );

    let axis = OnceCell::new();
    let lane = |one: &Thread, width| {
        let lane =
            |index| axis.get_or_init(|| scene.axis(width)).lane(one.runtime.id, index..index + 1);
        one.index().map(lane).unwrap_or_default()
    };
    let stuck_for = |one: &Thread| {
        one.stall.map(|stall| line(span(stall.duration_ms()), PLAIN)).unwrap_or_default()
    };
    let awake = |one: &Thread| {
        one.awake().map(|percent| line(format!("{percent}%"), PLAIN)).unwrap_or_default()
    };
    let place = |one: &Thread, width| {
        one.site.as_ref().map(|at| site(at, PLAIN, width)).unwrap_or_default()
    };
    let columns = vec![
        Column::text("STATE", 9, |one: &Thread, _| one.state())
            .by(|one| Rank::Number(one.urgency())),
        Column::text("THREAD", 11, |one: &Thread, _| line(one.name(), PLAIN)).by(|one| {
            Rank::Name(&one.runtime.name, one.index().map_or(u32::MAX, |index| index as u32))
        }),
        Column::text("RUNTIME", 8, |one: &Thread, _| line(&one.runtime.name, PLAIN))
            .from(if snapshot.runtimes.len() > 1 { 0 } else { 120 }),
        Column::number("FOR", 8, stuck_for).by(|one| Rank::Number(one.stuck_ms())),
        Column::number("IN USE", 7, awake)
            .by(|one| Rank::Number(one.awake().map_or(-1.0, f64::from))),
        Column::text("OVER TIME", 10, lane).stretch(2).from(100),
        Column::text("IN", 26, |one: &Thread, _| line(&one.what, PLAIN)).from(140),
        Column::text("SITE", 16, place).by(|one| Rank::of_site(one.site.as_ref())).stretch(3),
    ];
    let table = Table {
        rows: &rows,
        at: scene.moment.at,
        columns,
        id: |one| id_of((one.runtime.id, one.seat, one.index().is_none().then(|| one.tid()))),
        words: |one| {
            let site = one.site.as_ref().map(Frame::to_string).unwrap_or_default();
            format!("{} {} {} {} {site}", one.name(), one.runtime.name, one.state(), one.what)
        },
    };
    focus.draw(&table, "No runtime is watched at this moment.", room, |one| {
        details(scene, one, room.width)
    })
}

fn details(scene: &Scene, thread: &Thread, width: usize) -> Lines {
    let title = line(format!("{} of runtime {:?}  ", thread.name(), thread.runtime.name), BOLD);
    let mut lines = vec![join([title, thread.state()])];
    if let Some(stall) = thread.stall {
        let call = stall.wait.as_ref().and_then(|wait| wait.syscall.as_ref());
        let facts = [
            Some(format!("{} asleep, {} computing", span(stall.slept_ms), span(stall.computed_ms))),
            call.map(|call| format!("system call {call}")),
            Some(format!("thread {} {:?}", stall.thread, stall.thread_name)),
            stall.task.map(|task| format!("task {task}")),
            stall.label.as_ref().map(|label| format!("label {label:?}")),
            stall.strands_task.then(|| "a task is stranded in its LIFO slot".into()),
        ];
        let place =
            |at| join([line("→ ", ACCENT), site(at, ACCENT.patch(BOLD), width.saturating_sub(2))]);
        lines.extend(thread.site.as_ref().map(place));
        lines.extend(wrap(
            gap(2),
            &format!("in {} for {}", thread.what, span(stall.duration_ms())),
            PLAIN,
            width,
        ));
        lines.extend(wrap(
            gap(2),
            &facts.into_iter().flatten().collect::<Vec<_>>().join(" · "),
            MUTED,
            width,
        ));
    }
    if let Some(index) = thread.index() {
        let remark = join([chart::legend(), gap(3), scene.scale()]);
        lines.extend([Line::default(), heading("Over time", remark, width)]);
        lines.push(scene.axis(width).lane(thread.runtime.id, index..index + 1));
    }
    if let Some(stall) = thread.stall {
        lines.extend(scene.code(
            thread.site.as_ref(),
            scene.moment.view().place_now(stall).frames(),
            width,
        ));
    }
    lines
}
