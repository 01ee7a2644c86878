//! A client of tokio-console's protocol sees the task that a finding names.

use console_api::field::{Name, Value};
use console_api::instrument::InstrumentRequest;
use console_api::instrument::instrument_client::InstrumentClient;
use console_api::tasks::Task;

use crate::service::*;
use crate::support::*;

/// What the console shows in its `ID` column.
fn shown_id(task: &Task) -> Option<u64> {
    let field =
        task.fields.iter().find(|field| field.name == Some(Name::StrName("task.id".into())));
    match field?.value {
        Some(Value::U64Val(id)) => Some(id),
        _ => None,
    }
}

#[tokio::test]
async fn the_console_shows_the_stuck_task_of_a_deadlocked_service() {
    let mut program = example("console_tasks", &[]);
    let address = program.printed("console");
    let mut service = Service::of(program);
    let stuck = service.hang().threads[0].task.unwrap();

    let mut client = InstrumentClient::connect(format!("http://{address}")).await.unwrap();
    let mut updates = client.watch_updates(InstrumentRequest {}).await.unwrap().into_inner();
    let find = async {
        loop {
            let mut update = updates.message().await.unwrap().unwrap().task_update.unwrap();
            if let Some(task) = update.new_tasks.iter().find(|task| shown_id(task) == Some(stuck)) {
                return update.stats_update.remove(&task.id.unwrap().id).unwrap();
            }
        }
    };
    let stats = tokio::time::timeout(PATIENCE, find).await.expect("the console lists the task");

    let polls = stats.poll_stats.unwrap();
    let [began, ended] = [polls.last_poll_started, polls.last_poll_ended]
        .map(|time| time.map(|time| (time.seconds, time.nanos)));
    assert!(
        stats.dropped_at.is_none() && began > ended,
        "it is in the middle of a poll: {polls:?}"
    );
}
