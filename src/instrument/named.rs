//! Gives a future a name and exact poll boundaries.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::sites::SiteId;
use super::slot::{self, Wrapper};

/// Names a future, so that its stalls carry the name.
///
/// It also marks where each poll begins and ends, which is how a stall is told from many short
/// polls on systems other than Linux. It reads no clock.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let task = tokio::spawn(blockwatch::named("refresh prices", async { 42 }));
/// assert_eq!(task.await.unwrap(), 42);
/// # }
/// ```
#[track_caller]
#[inline]
pub fn named<F: IntoFuture>(name: impl AsRef<str>, future: F) -> Named<F::IntoFuture> {
    let site = SiteId::of(Location::caller(), Some(name.as_ref()));
    Named::at(site, future.into_future())
}

pin_project_lite::pin_project! {
    /// The future that [`named`] returns.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Named<F> {
        #[pin]
        future: F,
        site: SiteId,
    }
}

impl<F> Named<F> {
    pub(crate) fn at(site: SiteId, future: F) -> Self {
        Self { future, site }
    }
}

impl<F: Future> Future for Named<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _entered = slot::enter(Wrapper::Future, *this.site);
        this.future.poll(context)
    }
}
