//! The runtime cannot shut down for a blocking job.

use super::{Diagnosis, by_place, ongoing, place_details};
use crate::diagnose::View;
use crate::diagnose::waits::{self, WaitKind};
use crate::findings::text::counted;
use crate::findings::{Confidence, Finding, Kind, Link};
use crate::snapshot::{Ms, Runtime};

/// A job that ends within this was only finishing its work.
const PATIENCE_MS: Ms = 1000.0;

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    view.snapshot.runtimes.iter().filter_map(|runtime| in_runtime(view, runtime)).collect()
}

fn in_runtime(view: &View, runtime: &Runtime) -> Option<Diagnosis> {
    let duration_ms = runtime.shutdown_ms.filter(|&ms| ms >= PATIENCE_MS)?;
    // `shutdown_background` leaves jobs running too, but then nobody waits for them.
    let waits_for_shutdown = |id| {
        waits::recognize(view.stacks.get(id).map(|stack| &**stack), None)
            .is_some_and(|known| known.kind == WaitKind::Shutdown)
    };
    let jobs = || view.snapshot.jobs(runtime.id);
    if !view.snapshot.bystanders.as_ref()?.stacks.iter().any(waits_for_shutdown)
        || !jobs().all(|job| view.is_named(job))
    {
        return None;
    }
    let groups = by_place(view, jobs());
    let stuck = groups.concat();
    let help = match stuck.first()?.place.kind() {
        Some(WaitKind::Input) => {
            "tokio::io::stdin cannot be cancelled: read standard input on a thread of its own"
        }
        _ => "give the job a way to stop, or end the runtime with shutdown_timeout",
    };
    let running = counted(stuck.len(), "blocking job");
    let finding = Finding {
        confidence: Confidence::confirmed_if(!view.attached),
        duration_ms,
        summary: format!(
            "runtime {:?} is being dropped, which waits for {running} to end",
            runtime.name
        ),
        evidence: place_details(&groups),
        help: help.into(),
        chain: vec![Link::new("the runtime's shutdown", "waits for"), Link::new(running, "")],
        ..ongoing(Kind::ShutdownBlocked)
    };
    Some(Diagnosis::new(finding).in_runtime(runtime).explaining(&stuck))
}
