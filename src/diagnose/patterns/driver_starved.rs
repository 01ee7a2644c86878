//! One stuck worker leaves timers and I/O unpolled although others idle.
//!
//! It leads only when events are seen to be waiting. Until then the stall is the finding, and
//! mentions the driver.

use super::{Diagnosis, by_place, ongoing, place_details};
use crate::diagnose::View;
use crate::findings::text::{counted, span};
use crate::findings::{Finding, Kind, Link};
use crate::snapshot::{Ms, Runtime};

const NEGLECTED_MS: Ms = 250.0;

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    view.snapshot.runtimes.iter().filter_map(|runtime| in_runtime(view, runtime)).collect()
}

fn in_runtime(view: &View, runtime: &Runtime) -> Option<Diagnosis> {
    let driver = runtime
        .unpolled_driver
        .as_ref()
        .filter(|driver| driver.events_waiting_ms >= NEGLECTED_MS)?;
    let stalls = || view.snapshot.stuck_workers(runtime.id);
    let groups = stalls().all(|stall| view.is_named(stall)).then(|| by_place(view, stalls()))?;
    let stuck = groups.concat();
    let place = &stuck.first()?.place;
    let idle = counted(runtime.workers().saturating_sub(stuck.len()), "idle worker");
    let mut evidence = place_details(&groups);
    evidence.push(format!(
        "the stuck worker was the one polling for events, and it woke none of the {idle}"
    ));
    evidence.push(format!(
        "events have been ready and uncollected for {}",
        span(driver.events_waiting_ms)
    ));
    let finding = Finding {
        duration_ms: driver.unpolled_ms,
        summary: format!(
            "nothing polls the timers and I/O of runtime {:?}, though it has {idle}",
            runtime.name
        ),
        evidence,
        help: place.kind().map_or("move the call into spawn_blocking", |kind| kind.fix()).into(),
        notes: vec!["more workers do not help: they all sleep until this one returns".into()],
        chain: vec![
            Link::new(format!("1 worker, in {}", place.what()), "has left"),
            Link::new("the timer and I/O driver", "cannot wake"),
            Link::new(idle, ""),
        ],
        ..ongoing(Kind::DriverStarved)
    };
    Some(Diagnosis::new(finding).in_runtime(runtime).explaining(&stuck))
}
