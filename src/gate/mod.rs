//! Judges a report against budgets, for `test()`, `blockwatch run` and `blockwatch report`.

pub(crate) mod baseline;
pub(crate) mod budget;
pub(crate) mod config;
mod guard;
pub(crate) mod judge;
mod test;
mod trial;

pub use guard::TestGuard;
pub use test::{Test, test};
