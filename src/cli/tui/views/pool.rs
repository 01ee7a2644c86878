//! One pool: its load against its knee, its distributions, its holders and its waiters.

use ratatui::style::Style;

use super::scene::Scene;
use crate::cli::tui::history::pulse::{Level, Resource};
use crate::cli::tui::widgets::chart::{self, meter};
use crate::cli::tui::widgets::text::{
    Line, Lines, beside, columns, gap, heading, join, line, section, site, wrap,
};
use crate::cli::tui::widgets::theme::{ACCENT, BAD, BOLD, MUTED, PLAIN};
use crate::findings::text::{counted, span};
use crate::snapshot::{Frame, Holder, HolderState, Load, Ms, Percentiles, Pool, Seat};

/// On a tall screen, this many holders are also listed one by one.
const OLDEST_HOLDERS: usize = 10;

pub fn kind(pool: &Pool) -> &'static str {
    if pool.bulkhead { "bulkhead" } else { "pool" }
}

pub fn waiting_style(pool: &Pool) -> Style {
    if pool.waiting > 0 && !pool.bulkhead { BAD.patch(BOLD) } else { PLAIN }
}

pub fn occupancy(pool: &Pool) -> Line {
    let waiting = (pool.waiting > 0)
        .then(|| line(format!(", {} waiting", pool.waiting), waiting_style(pool)));
    join([line(format!("{}/{} held", pool.held, pool.size), PLAIN), waiting.unwrap_or_default()])
}

pub fn utilization(share: f64) -> Line {
    line(format!("{:.0}%", share * 100.0), chart::level_style(Level::new(share, true)))
}

pub fn details(scene: &Scene, pool: &Pool, width: usize) -> Lines {
    let totals = format!(
        "  {}, {} failed, {} cancelled",
        counted(pool.checkouts, "checkout"),
        pool.failures,
        pool.cancellations
    );
    let mut lines = vec![join([
        line(format!("{} {:?}  ", kind(pool), pool.name), BOLD),
        occupancy(pool),
        line(totals, MUTED),
    ])];
    lines.extend(columns(
        width,
        |width| section("Holders", holders(scene, pool, width), width),
        |width| section("Waiters", waiters(scene, pool, width), width),
    ));
    let timings = |width| match &pool.load {
        Some(load) => beside(
            width,
            |width| section("Wait", distribution(&load.wait, width), width),
            |width| section("Hold", distribution(&load.hold, width), width),
        ),
        None => Lines::new(),
    };
    lines.extend(columns(width, |width| section("Load", load(pool, width), width), timings));
    lines.extend([Line::default(), heading("Held over time", scene.scale(), width)]);
    lines.extend(scene.axis(width).levels(Resource::Pool(pool.id), 3));
    let oldest = pool.holders.first().map(|holder| &holder.site);
    let source =
        |width| scene.source(oldest.or(pool.uses.first().map(|seen| &seen.site)), 4, width);
    lines.extend(columns(
        width,
        |width| section("Checkout sites", uses(pool, width), width),
        source,
    ));
    lines
}

fn load(pool: &Pool, width: usize) -> Lines {
    let Some(load) = &pool.load else {
        let text = format!(
            "no rate to show: nothing has been taken or returned for {}",
            span(pool.quiet_ms)
        );
        return wrap(gap(2), &text, PLAIN, width);
    };
    let (share, capacity) = (load.utilization(pool.size), load.capacity_per_s(pool.size));
    let side = if share >= Load::KNEE { "past" } else { "under" };
    let bar = meter(
        share,
        Some(Load::KNEE),
        chart::level_style(Level::new(share, true)),
        width.saturating_sub(34).min(60),
    );
    let mut lines = vec![join([
        gap(2),
        bar,
        gap(1),
        utilization(share),
        line(format!(", {side} the knee (┃) at {:.0}%", Load::KNEE * 100.0), PLAIN),
    ])];
    let arithmetic = format!(
        "{:.0} a second arrive; {} held {} each serve at most {capacity:.0}, and queues grow from {:.0}",
        load.arrivals_per_s,
        pool.size,
        span(load.hold.mean_ms),
        capacity * Load::KNEE
    );
    lines.extend(wrap(gap(2), &arithmetic, PLAIN, width));
    lines
}

fn distribution(of: &Percentiles, width: usize) -> Lines {
    let row = |(name, value): (&str, Ms)| {
        let bar = meter(value / of.max_ms.max(1e-3), None, ACCENT, width.saturating_sub(15));
        join([line(format!("  {name} "), MUTED), line(format!("{:>8} ", span(value)), PLAIN), bar])
    };
    [("p50", of.p50_ms), ("p90", of.p90_ms), ("p99", of.p99_ms), ("max", of.max_ms)].map(row).into()
}

/// One line for each site and kind among `members`, each of which has an age.
fn grouped<'a>(
    members: impl Iterator<Item = (&'a Frame, &'static str, Ms)>,
    width: usize,
) -> Lines {
    let mut groups: Vec<(&Frame, &str, Vec<Ms>)> = Vec::new();
    for (at, noun, age) in members {
        match groups.iter_mut().find(|group| (group.0, group.1) == (at, noun)) {
            Some(group) => group.2.push(age),
            None => groups.push((at, noun, vec![age])),
        }
    }
    let draw = |(at, noun, mut ages): (&Frame, &str, Vec<Ms>)| {
        ages.sort_by(Ms::total_cmp);
        let (youngest, oldest) = (span(ages[0]), span(ages[ages.len() - 1]));
        let age = match ages[0] {
            _ if youngest == oldest => oldest,
            ..1.0 => format!("up to {oldest}"),
            _ => format!("{youngest} to {oldest}"),
        };
        let head = join([
            line(format!("  {}", counted(ages.len(), noun)), BOLD),
            line(format!(" for {age} at "), PLAIN),
        ]);
        let room = width.saturating_sub(head.width());
        join([head, site(at, ACCENT, room)])
    };
    groups.into_iter().map(draw).collect()
}

fn holders(scene: &Scene, pool: &Pool, width: usize) -> Lines {
    let noun = |state| match state {
        HolderState::Suspended => "suspended task",
        HolderState::Running => "running task",
        HolderState::Job => "blocking job",
        HolderState::HandedBack => "finished job",
        HolderState::Thread => "thread",
    };
    let mut lines =
        grouped(pool.holders.iter().map(|one| (&one.site, noun(one.state), one.age_ms)), width);
    let oldest = pool.holders.iter().map(|one| one.age_ms).fold(1e-3, Ms::max);
    let each = |one: &Holder| {
        let who = one
            .task
            .map_or_else(|| format!("thread {}", one.thread), |task| format!("task {task}"));
        let age = line(format!("    {who:<14}{:>8} ", span(one.age_ms)), PLAIN);
        let bar = meter(one.age_ms / oldest, None, ACCENT, 12);
        let label = one.label.iter().map(|label| line(format!(" {label:?}"), PLAIN));
        let head = join([age, bar].into_iter().chain(label).chain([gap(1)]));
        let room = width.saturating_sub(head.width());
        join([head, site(&one.site, MUTED, room)])
    };
    if scene.is_tall {
        lines.extend(pool.holders.iter().take(OLDEST_HOLDERS).map(each));
    }
    match pool.held.saturating_sub(pool.holders.len() as u64) {
        0 if lines.is_empty() => lines.push(line("  none", MUTED)),
        0 => {}
        unlisted => lines.push(line(format!("  {unlisted} not listed"), MUTED)),
    }
    lines
}

fn waiters(scene: &Scene, pool: &Pool, width: usize) -> Lines {
    let threads = scene.moment.snapshot.ongoing().filter_map(|stall| {
        let checkout = stall.checkout.as_ref().filter(|checkout| checkout.pool == pool.id)?;
        let noun = if stall.seat == Seat::Job { "blocking job" } else { "blocked worker" };
        Some((&checkout.site, noun, stall.duration_ms()))
    });
    let threads: Vec<_> = threads.collect();
    let others = pool.waiting.saturating_sub(threads.len() as u64);
    let mut lines = grouped(threads.into_iter(), width);
    if others > 0 {
        lines.push(line(format!("  {others} waiting as tasks, or not for long"), PLAIN));
    }
    lines.push(match pool.waiting {
        0 => line("  none", MUTED),
        _ => line(format!("  the queue has not been empty for {}", span(pool.queue_ms)), MUTED),
    });
    lines
}

fn uses(pool: &Pool, width: usize) -> Lines {
    let mut lines = Lines::new();
    for seen in &pool.uses {
        let mut facts = vec![format!(
            "longest wait {}, longest hold {}",
            span(seen.longest_wait_ms),
            span(seen.longest_hold_ms)
        )];
        facts.extend(seen.blocks_worker.then(|| "waits on a worker's thread".into()));
        facts.extend(seen.spans_await.then(|| "held across an await".into()));
        facts.extend(
            seen.nests.as_ref().map(|inner| format!("checks out again at {}", inner.place())),
        );
        lines.push(join([gap(2), site(&seen.site, ACCENT, width.saturating_sub(2))]));
        lines.extend(wrap(gap(4), &facts.join(" · "), PLAIN, width));
    }
    lines
}
