//! Puts budgets on a test that already has a runtime.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::{fmt, thread};

use tokio::runtime::Handle;

use super::test::Test;
use super::trial::{CHECK_EVERY, Trial, failure, start_service};
use crate::os;

/// Fails its test when it is dropped, if a budget was broken. See [`Test::guard`].
#[must_use = "bind it, as in `let _budget = ...`, or the budget ends at once"]
pub struct TestGuard {
    trial: Trial,
    /// Dropping it ends the thread that looks out for a hang.
    _lookout: Sender<()>,
}

impl Test {
    /// Applies the budgets to the current runtime, until the guard is dropped.
    ///
    /// ```
    /// # use std::time::Duration;
    /// #[tokio::test]
    /// async fn places_an_order() {
    ///     let _budget = blockwatch::test().max_block(Duration::from_millis(10)).guard();
    ///     // ...
    /// }
    /// ```
    ///
    /// A stuck thread cannot be made to panic. So if the test hangs, this prints the diagnosis and
    /// ends the whole test process with status 101, where [`run`](Self::run) fails just one test.
    /// On a multi-thread runtime, it sees the body's own sleeps but not its computing.
    ///
    /// # Panics
    ///
    /// Outside a runtime.
    #[track_caller]
    pub fn guard(self) -> TestGuard {
        let runtime = Handle::current();
        let trial = Trial::new(start_service(), &runtime, self.budget, false);
        let (lookout, dropped) = mpsc::channel();
        let (watched, test) =
            (trial.clone(), thread::current().name().unwrap_or("a test").to_owned());
        let look_out = move || {
            while dropped.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
                if watched.is_hung() {
                    os::write_stderr(&format!(
                        "\n{test} cannot go on\n{}",
                        failure(&watched.abandon())
                    ));
                    std::process::exit(101);
                }
            }
        };
        os::spawn("guard", look_out)
            .unwrap_or_else(|error| panic!("blockwatch cannot watch this test: {error}"));
        trial.begin(&runtime, None);
        TestGuard { trial, _lookout: lookout }
    }
}

impl Drop for TestGuard {
    fn drop(&mut self) {
        let report = self.trial.end();
        if !report.violations.is_empty() && !thread::panicking() {
            panic!("{}", failure(&report));
        }
    }
}

impl fmt::Debug for TestGuard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TestGuard").finish_non_exhaustive()
    }
}
