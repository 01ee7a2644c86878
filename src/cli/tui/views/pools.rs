//! The table of tracked pools and bulkheads.

use std::cell::OnceCell;

use super::scene::Scene;
use super::{Focus, Room, pool};
use crate::cli::tui::history::pulse::{Level, Resource};
use crate::cli::tui::state::Rank;
use crate::cli::tui::widgets::chart::level_style;
use crate::cli::tui::widgets::table::{Column, Table};
use crate::cli::tui::widgets::text::{Line, Lines, line};
use crate::cli::tui::widgets::theme::{MUTED, PLAIN};
use crate::findings::text::span;
use crate::snapshot::{Load, Pool};

const NONE: &str = "No pool is tracked. To see who holds a pool and who waits for it, wrap its checkout: PoolTracker::new(\"db\", 10).checkout(|| pool.get())";

/// A figure that there is only while checkouts complete.
fn of_load(pool: &Pool, figure: impl Fn(&Load) -> Line) -> Line {
    pool.load.as_ref().map_or(line("-", MUTED), figure)
}

fn by_load(pool: &Pool, figure: impl Fn(&Load) -> f64) -> Rank<'_> {
    Rank::Number(pool.load.as_ref().map_or(-1.0, figure))
}

fn oldest_ms(pool: &Pool) -> f64 {
    pool.holders.iter().map(|holder| holder.age_ms).fold(0.0, f64::max)
}

pub(super) fn draw(scene: &Scene, focus: Focus, room: Room) -> Lines {
    let axis = OnceCell::new();
    let past = |one: &Pool, width| {
        axis.get_or_init(|| scene.axis(width)).levels(Resource::Pool(one.id), 1).remove(0)
    };
    let name = |one: &Pool, _| {
        line(
            if one.bulkhead { format!("{} (bulkhead)", one.name) } else { one.name.clone() },
            PLAIN,
        )
    };
    let held =
        |one: &Pool| line(format!("{}/{}", one.held, one.size), level_style(Level::of_pool(one)));
    let oldest = |one: &Pool| {
        if one.holders.is_empty() { line("-", MUTED) } else { line(span(oldest_ms(one)), PLAIN) }
    };
    let columns = vec![
        Column::text("POOL", 14, name).by(|one| Rank::Name(&one.name, one.id)).stretch(1),
        Column::number("WAITING", 8, |one: &Pool| {
            line(one.waiting.to_string(), pool::waiting_style(one))
        })
        .by(|one| Rank::Number(one.waiting as f64))
        .first(),
        Column::number("HELD", 8, held).by(|one| Rank::Number(Level::of_pool(one).percent.into())),
        Column::number("LOAD", 6, |one: &Pool| {
            of_load(one, |load| pool::utilization(load.utilization(one.size)))
        })
        .by(|one| by_load(one, |load| load.utilization(one.size))),
        Column::number("PER S", 7, |one: &Pool| {
            of_load(one, |load| line(format!("{:.0}", load.arrivals_per_s), PLAIN))
        })
        .by(|one| by_load(one, |load| load.arrivals_per_s))
        .from(100),
        Column::number("P99 WAIT", 9, |one: &Pool| {
            of_load(one, |load| line(span(load.wait.p99_ms), PLAIN))
        })
        .by(|one| by_load(one, |load| load.wait.p99_ms)),
        Column::number("P99 HOLD", 9, |one: &Pool| {
            of_load(one, |load| line(span(load.hold.p99_ms), PLAIN))
        })
        .by(|one| by_load(one, |load| load.hold.p99_ms)),
        Column::number("OLDEST", 8, oldest).by(|one| Rank::Number(oldest_ms(one))),
        Column::text("HELD OVER TIME", 16, past).stretch(4).from(120),
    ];
    let table = Table {
        rows: &scene.moment.snapshot.pools,
        at: scene.moment.at,
        columns,
        id: |one| one.id.into(),
        words: |one| {
            let sites: Vec<_> = one.uses.iter().map(|seen| seen.site.place()).collect();
            format!("{} {} {}", pool::kind(one), one.name, sites.join(" "))
        },
    };
    focus.draw(&table, NONE, room, |one| pool::details(scene, one, room.width))
}
