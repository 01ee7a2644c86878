//! Each tool, in the cheapest set-up that still times every poll.

use std::sync::LazyLock;

use dial9::{Dial9HandleTokioExt, DiskBuffer, TokioAttachOptions};
use tokio::runtime::Builder;
use tokio::task::JoinHandle;
use tokio_metrics::TaskMonitorCore;

use crate::Result;
use crate::work::{Spawn, Work};

pub struct Tool {
    pub name: &'static str,
    pub needs_tracing: bool,
    pub run: fn(Work) -> Result<()>,
}

const fn tool(name: &'static str, needs_tracing: bool, run: fn(Work) -> Result<()>) -> Tool {
    Tool { name, needs_tracing, run }
}

/// The first is what the others are compared with.
pub const TOOLS: [Tool; 9] = [
    tool("bare tokio", false, unhooked::<Plain>),
    tool("blockwatch, `watch()`", false, watched::<Plain>),
    tool("blockwatch, `named`", false, watched::<Named>),
    tool("blockwatch, hooks", false, hooked),
    tool("tokio-metrics", false, unhooked::<Monitored>),
    tool("hotpath", false, hotpath),
    tool("dial9", false, dial9),
    tool("tokio-blocked", true, tokio_blocked),
    tool("console-subscriber", true, console),
];

macro_rules! spawner {
    ($name:ident, $wrap:expr) => {
        struct $name;

        impl Spawn for $name {
            fn spawn(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
                tokio::spawn($wrap(task))
            }
        }
    };
}

/// A static monitor spares each task an `Arc`.
static MONITOR: LazyLock<TaskMonitorCore> = LazyLock::new(TaskMonitorCore::new);

spawner!(Plain, std::convert::identity);
spawner!(Named, |task| blockwatch::named("task", task));
spawner!(Monitored, |task| MONITOR.instrument(task));
spawner!(Profiled, |task| hotpath::future!(task));

fn builder() -> Builder {
    let mut builder = Builder::new_current_thread();
    builder.enable_all();
    builder
}

fn unhooked<S: Spawn>(work: Work) -> Result<()> {
    work.run::<S>(&builder().build()?)
}

fn watched<S: Spawn>(work: Work) -> Result<()> {
    let runtime = builder().build()?;
    runtime.block_on(async { blockwatch::watch() });
    work.run::<S>(&runtime)
}

fn hooked(work: Work) -> Result<()> {
    work.run::<Plain>(&blockwatch::Watch::new().build(&mut builder())?)
}

fn hotpath(work: Work) -> Result<()> {
    let _profiler = hotpath::HotpathGuardBuilder::new("peers").build();
    unhooked::<Profiled>(work)
}

/// Poll events only: no task tracking, no wake tracking and no CPU profile.
fn dial9(work: Work) -> Result<()> {
    let buffer = DiskBuffer::builder().base_path("dial9").max_total_size(256 << 20).build()?;
    let recorder = dial9::recorder(buffer).build();
    let options = TokioAttachOptions::default();
    work.run::<Plain>(&recorder.handle().attach_tokio_runtime(builder(), options)?)
}

/// Its layer alone, with nothing to format its warnings.
fn tokio_blocked(work: Work) -> Result<()> {
    #[cfg(feature = "traced")]
    {
        use tracing_subscriber::prelude::*;
        tracing_subscriber::registry().with(tokio_blocked::TokioBlockedLayer::new()).init();
    }
    unhooked::<Plain>(work)
}

/// With no client, and keeping ended tasks for a second in place of an hour.
fn console(work: Work) -> Result<()> {
    #[cfg(feature = "traced")]
    {
        use tracing_subscriber::prelude::*;
        let layer = console_subscriber::ConsoleLayer::builder()
            .retention(std::time::Duration::from_secs(1))
            .server_addr((std::net::Ipv4Addr::LOCALHOST, 0));
        tracing_subscriber::registry().with(layer.spawn()).init();
    }
    unhooked::<Plain>(work)
}
