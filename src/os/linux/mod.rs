//! Linux: threads are observed through `/proc` and `process_vm_readv`, and never stopped.

mod cgroup;
mod modules;
mod other;
mod own_thread;
mod perf;
mod process;
mod sampler;
mod syscall;
mod unwind;

pub(crate) use cgroup::quota_throttled;
pub(crate) use own_thread::{
    ask_for_priority, epoll_has_events, own_cpu_time, own_thread_locals, prefer_prompt_wakeups,
    thread_id,
};
pub(crate) use process::Process;
pub(crate) use sampler::Sampler;
pub(crate) use unwind::Unwinder;
