//! The demo's service: a small shop with three faults, under real traffic.
//!
//! It prints how many requests it has answered, and exits when its standard input is closed.

mod catalog;
mod database;
mod orders;
mod reports;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::Scenario;
use crate::cli::{Error, Result};
use crate::{Watch, os};

const WORKERS: usize = 8;
const BLOCKING_THREADS: usize = 64;
/// Traffic is light for this long, and then comes in bursts.
const CALM: Duration = Duration::from_millis(700);
/// Clients that would be past this many give up.
const MAX_IN_FLIGHT: usize = 400;

static SERVED: AtomicU64 = AtomicU64::new(0);

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[arg(value_enum)]
    scenario: Scenario,
    #[arg(long)]
    fixed: bool,
    /// Make no call to blockwatch, to be diagnosed from outside
    #[arg(long, conflicts_with = "fixed")]
    unwatched: bool,
}

pub(in crate::cli) fn main(
    Arguments { scenario, fixed, unwatched }: Arguments,
) -> Result<ExitCode> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(WORKERS).max_blocking_threads(BLOCKING_THREADS).enable_all();
    let runtime =
        if unwatched { builder.build() } else { Watch::new().quiet().build(&mut builder) };
    let runtime = runtime.map_err(Error::while_trying("build the demo's runtime"))?;
    let exit_with_parent = || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0);
    };
    os::spawn("demo", exit_with_parent).map_err(Error::while_trying("start a thread"))?;

    let database = || {
        database::Pool::open(!unwatched).map_err(Error::while_trying("open the demo's database"))
    };
    match scenario {
        Scenario::Dispatcher => {
            runtime.spawn(traffic(orders::Shop::new(database()?, fixed), orders::place))
        }
        Scenario::Carrier => runtime.spawn(traffic(catalog::Catalog::new(fixed), catalog::look_up)),
        Scenario::Cascade => {
            runtime.spawn(traffic(reports::Reports::new(database()?, fixed), reports::build));
            runtime.spawn(traffic((), reports::serve_file))
        }
    };
    runtime.spawn(async {
        let mut ticks = interval(Duration::from_millis(50));
        while writeln!(io::stdout(), "{}", SERVED.load(Relaxed)).is_ok() {
            ticks.tick().await;
        }
    });
    runtime.block_on(std::future::pending())
}

/// 100 requests a second, and after a while 24 more at once, five times a second.
async fn traffic<S, F>(service: S, handle: fn(Arc<S>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (service, clients) = (Arc::new(service), Arc::new(Semaphore::new(MAX_IN_FLIGHT)));
    let began = Instant::now();
    let mut ticks = interval(Duration::from_millis(10));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for tick in 0_u64.. {
        ticks.tick().await;
        let arriving = if tick % 20 == 0 && began.elapsed() > CALM { 25 } else { 1 };
        for client in (0..arriving).map_while(|_| clients.clone().try_acquire_owned().ok()) {
            let request = handle(service.clone());
            tokio::spawn(async move {
                request.await;
                SERVED.fetch_add(1, Relaxed);
                drop(client);
            });
        }
    }
}
