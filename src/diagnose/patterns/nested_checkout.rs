//! A holder asks the same pool for more.

use super::{Diagnosis, by_place, ongoing};
use crate::diagnose::View;
use crate::diagnose::wording::{details, grouped};
use crate::findings::text::counted;
use crate::findings::{Confidence, Finding, Kind, Link};
use crate::snapshot::{Holder, HolderState, Ms, Pool, PoolUse};

/// A task may be awaiting other things besides the pool, so a hang must stand for this long.
const HUNG_MS: Ms = 500.0;
const HELP: &str =
    "pass the connection that is held to the inner code, or return it before the call";

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    let in_pool = |pool| {
        hung(view, pool).or_else(|| pool.uses.iter().find_map(|seen| latent(view, pool, seen)))
    };
    view.snapshot.pools.iter().filter_map(in_pool).collect()
}

fn hung(view: &View, pool: &Pool) -> Option<Diagnosis> {
    let first = pool.holders.first()?;
    let wants_more =
        |holder: &Holder| holder.wants_more_at.is_some() && !pool.may_have_passed_on(holder);
    if !pool.is_exhausted()
        || !pool.all_holders_known()
        || pool.quiet_ms < HUNG_MS
        || !pool.holders.iter().all(wants_more)
    {
        return None;
    }
    // A task that has taken several at one line and wants another is fanning work out, or is an
    // accept loop whose permits have gone to the tasks that it spawned.
    let owners = grouped(&pool.holders, |holder| holder.task.ok_or(holder.thread));
    let is_loop = |holds: &Vec<&Holder>| {
        (holds.len() > 1 || owners.len() == 1)
            && holds.iter().all(|hold| hold.wants_more_at.as_ref() == Some(&hold.site))
    };
    // But one that has blocked its thread to wait for more, and for long, will never get it.
    let is_blocked = pool.holders.iter().all(|holder| holder.state == HolderState::Running);
    if owners.iter().any(is_loop) && !(is_blocked && pool.quiet_ms >= HUNG_MS * 4.0) {
        return None;
    }

    let groups = grouped(&pool.holders, |holder| (&holder.site, &holder.wants_more_at));
    let evidence = details(&groups, |group| {
        let inner = group[0].wants_more_at.as_ref().map(|site| site.place()).unwrap_or_default();
        format!("{} taken at {}, whose holders wait at {inner}", group.len(), group[0].site.place())
    });
    let finding = Finding {
        duration_ms: pool.quiet_ms,
        summary: format!("pool {:?} is hung: each of its holders waits for another of its connections", pool.name),
        site: groups[0][0].wants_more_at.clone(),
        evidence,
        help: HELP.into(),
        notes: vec!["a larger pool only postpones this; it returns when as many requests as connections come at once".into()],
        chain: vec![
            Link::new(counted(owners.len(), "holder"), "wait for"),
            Link::new(format!("pool {:?}", pool.name), "is held by"),
        ],
        test: view.test(first.runtime),
        ..ongoing(Kind::NestedCheckout)
    };
    let waiting = view
        .snapshot
        .ongoing()
        .filter(|stall| stall.checkout.as_ref().is_some_and(|c| c.pool == pool.id));
    Some(Diagnosis::new(finding).about_pool(pool).explaining(&by_place(view, waiting).concat()))
}

fn latent(view: &View, pool: &Pool, outer: &PoolUse) -> Option<Diagnosis> {
    let inner = outer.nests.as_ref()?;
    let finding = Finding {
        confidence: Confidence::Suspected,
        summary: format!("a holder of pool {:?} checks out a second connection", pool.name),
        site: Some(inner.clone()),
        evidence: vec![
            format!(
                "the first is taken at {}, and still held at {}",
                outer.site.place(),
                inner.place()
            ),
            format!(
                "this hangs if {} get between those lines at once",
                counted(pool.size, "request")
            ),
        ],
        help: HELP.into(),
        hangs_at: Some(pool.size),
        test: view.test(outer.runtime),
        id: "nested_checkout/latent".into(),
        ..ongoing(Kind::NestedCheckout)
    };
    Some(Diagnosis::new(finding).about_pool(pool))
}
