//! Marks the boundaries of every poll through tokio's unstable hooks, and keeps the user's own.

use std::sync::Arc;

use tokio::runtime::{Builder, TaskMeta};

use super::Watch;
use crate::instrument::slot::{self, Slot};

type Hook = Arc<dyn Fn(&TaskMeta<'_>) + Send + Sync>;

#[derive(Default)]
pub(super) struct UserHooks {
    before: Option<Hook>,
    after: Option<Hook>,
}

impl UserHooks {
    pub fn install(&self, builder: &mut Builder) {
        let (before, after) = (self.before.clone(), self.after.clone());
        builder.on_before_task_poll(move |task| {
            before.iter().for_each(|hook| hook(task));
            slot::with(|slot| slot.begin_poll(task.id()));
        });
        builder.on_after_task_poll(move |task| {
            slot::with(Slot::end_region);
            after.iter().for_each(|hook| hook(task));
        });
    }
}

impl Watch {
    /// Has [`build`](Self::build) run `hook` as [`Builder::on_before_task_poll`] would.
    pub fn on_before_task_poll(
        mut self,
        hook: impl Fn(&TaskMeta<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.before = Some(Arc::new(hook));
        self
    }

    /// Has [`build`](Self::build) run `hook` as [`Builder::on_after_task_poll`] would.
    pub fn on_after_task_poll(
        mut self,
        hook: impl Fn(&TaskMeta<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.after = Some(Arc::new(hook));
        self
    }
}
