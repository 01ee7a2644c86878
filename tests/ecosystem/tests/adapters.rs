//! Each adapter keeps its library's call sites, counts exactly, and blames the user's line.

use std::future::pending;

use blockwatch::{Finding, Kind, PoolTracker, TrackedPool, named};
use futures_util::{FutureExt, TryStreamExt};

use crate::database;
use crate::support::*;

/// Held, checkouts, failures and cancellations.
fn counts(tracker: &PoolTracker) -> [u64; 4] {
    let counts = tracker.counts();
    assert_eq!(counts.waiting, 0);
    [counts.held, counts.checkouts, counts.failures, counts.cancellations]
}

/// Has three tasks `keep` a connection from a pool of two, and returns what is said of them.
fn long_hold<P, F>(pool: fn() -> TrackedPool<P>, keep: impl Fn(TrackedPool<P>) -> F) -> Finding
where
    P: Clone,
    F: Future<Output = ()> + Send + 'static,
{
    let program = Program::start(|| {
        let _inside = runtime(2).enter();
        let pool = pool().long_hold(ms(100));
        (0..3).for_each(|_| drop(tokio::spawn(named("export", keep(pool.clone())))));
    });
    let report = program.wait_for(|report| {
        report.find(Kind::LongHold).is_some_and(|finding| finding.summary.starts_with("2 of the 2"))
            && report.pools[0].waiting == 1
    });
    let pool = &report.pools[0];
    assert_eq!((&*pool.name, pool.size, pool.held), ("db", 2, 2));
    let finding = report.find(Kind::LongHold).unwrap();
    assert_eq!(finding.label.as_deref(), Some("export"));
    assert_says(finding, "in \"export\"");
    finding.clone()
}

#[test]
fn r2d2_names_its_holders() {
    let keep = async |pool: database::DieselPool| {
        let take = move || pool.get().unwrap(); // <r2d2>
        let _connection = tokio::task::block_in_place(take);
        pending().await
    };
    assert_at(&long_hold(|| database::diesel(2), keep), "r2d2");
}

#[test]
fn deadpool_names_its_holders() {
    let keep = async |pool: database::Deadpool| {
        let _client = pool.get().await.unwrap(); // <deadpool>
        pending().await
    };
    assert_at(&long_hold(|| database::deadpool(2), keep), "deadpool");
}

#[test]
fn bb8_names_its_holders() {
    let keep = async |pool: database::Bb8Pool| {
        let _client = pool.get().await.unwrap(); // <bb8>
        pending().await
    };
    assert_at(&long_hold(|| database::bb8(2), keep), "bb8");
}

#[test]
fn sqlx_names_the_holders_of_connections() {
    let keep = async |pool: database::SqlxPool| {
        let _connection = pool.acquire().await.unwrap(); // <acquire>
        pending().await
    };
    assert_at(&long_hold(|| database::sqlx(2), keep), "acquire");
}

#[test]
fn sqlx_names_the_holders_of_transactions() {
    let keep = async |pool: database::SqlxPool| {
        let _transaction = pool.begin().await.unwrap(); // <begin>
        pending().await
    };
    assert_at(&long_hold(|| database::sqlx(2), keep), "begin");
}

#[test]
fn sqlx_names_a_slow_query_made_by_the_pool() {
    let keep = async |pool: database::SqlxPool| {
        sqlx::Executor::execute(&pool, "SELECT pg_sleep(120)").await.unwrap(); // <execute>
    };
    assert_at(&long_hold(|| database::sqlx(2), keep), "execute");
}

#[test]
fn sqlx_labels_a_slow_query_that_is_given_the_pool() {
    let keep = async |pool: database::SqlxPool| {
        sqlx::query("SELECT pg_sleep(120)").execute(&pool).await.unwrap();
    };
    let site = long_hold(|| database::sqlx(2), keep).site.unwrap();
    assert!(site.file.unwrap().starts_with("sqlx-core-"));
}

#[test]
fn sqlx_shows_a_transaction_that_queries_its_own_pool() {
    let program = Program::start(|| {
        runtime(2).spawn(async {
            let pool = database::sqlx(1);
            let _transaction = pool.begin().await.unwrap(); // <outer>
            sqlx::query("SELECT 1").execute(&pool).await.unwrap();
        });
    });
    let finding = program.finding_where(Finding::is_deadlock);
    assert_eq!(finding.kind, Kind::NestedCheckout);
    assert_says(&finding, &format!("{}:{}", file!(), line_marked("outer")));
}

mod schema {
    diesel::table!(orders { id -> Integer, paid -> Bool });
}

#[test]
fn diesel_keeps_its_call_sites() -> Result<(), Box<dyn std::error::Error>> {
    use diesel::connection::SimpleConnection;
    use diesel::prelude::*;
    use schema::orders;

    #[derive(AsChangeset, Debug, Identifiable, Insertable, PartialEq, Queryable)]
    #[diesel(table_name = orders)]
    struct Order {
        id: i32,
        paid: bool,
    }
    fn add(connection: &mut PgConnection, id: i32) -> QueryResult<usize> {
        diesel::insert_into(orders::table).values(Order { id, paid: false }).execute(connection)
    }

    let pool = database::diesel(1);
    let mut connection = pool.get()?;
    connection
        .batch_execute("CREATE TEMP TABLE orders (id INT PRIMARY KEY, paid BOOL NOT NULL)")?;
    add(&mut connection, 1)?;
    connection.transaction(|connection| {
        let repeated = connection.transaction(|inner| add(inner, 2).and_then(|_| add(inner, 1)));
        assert!(repeated.is_err());
        add(connection, 3)
    })?;
    connection.build_transaction().serializable().run(|connection| add(connection, 4))?;
    let saved: Order = Order { id: 3, paid: true }.save_changes(&mut connection)?;
    assert!(saved.paid);
    diesel::delete(orders::table.find(4)).execute(&mut connection)?;
    let rows: Vec<(i32, bool)> = orders::table.order(orders::id).load(&mut connection)?;
    assert_eq!(rows, [(1, false), (3, true)]);

    assert!(pool.try_get().is_none() && pool.get_timeout(ms(1)).is_err());
    assert_eq!(counts(pool.tracker()), [1, 1, 2, 0]);
    drop(connection);
    assert_eq!(orders::table.count().get_result(&mut pool.get()?), Ok(2_i64));
    assert_eq!(counts(pool.tracker()), [0, 2, 2, 0]);
    Ok(())
}

#[tokio::test]
async fn deadpool_keeps_its_call_sites() -> Result<(), Box<dyn std::error::Error>> {
    let pool = database::deadpool(1);
    let mut client = pool.get().await?;
    let statement = client.prepare_cached("SELECT 1 + $1").await?;
    let transaction = client.transaction().await?;
    assert_eq!(transaction.query_one(&statement, &[&2]).await?.get::<_, i32>(0), 3);
    transaction.commit().await?;

    assert!(pool.timeout_get(&deadpool_postgres::Timeouts::wait_millis(0)).await.is_err());
    assert!(pool.get().now_or_never().is_none());
    assert_eq!(counts(pool.tracker()), [1, 1, 1, 1]);
    drop(client);
    assert_eq!((counts(pool.tracker()), pool.status().available), ([0, 1, 1, 1], 1));
    Ok(())
}

#[tokio::test]
async fn bb8_keeps_its_call_sites() -> Result<(), Box<dyn std::error::Error>> {
    let pool = database::bb8(1);
    assert_eq!(pool.get().await?.query_one("SELECT 3", &[]).await?.get::<_, i32>(0), 3);

    let mut owned = pool.get_owned().await?;
    assert!(pool.get().now_or_never().is_none());
    assert_eq!(counts(pool.tracker()), [1, 2, 0, 1]);
    tokio::spawn(async move { owned.transaction().await?.commit().await }).await??;
    assert_eq!((counts(pool.tracker()), pool.state().idle_connections), ([0, 2, 0, 1], 1));
    Ok(())
}

#[tokio::test]
async fn sqlx_runs_queries_on_the_pool() -> sqlx::Result<()> {
    use sqlx::{Executor, SqlSafeStr, Statement};

    let pool = database::sqlx(1);
    let numbers = || sqlx::query_scalar::<_, i32>("SELECT n FROM numbers ORDER BY n");
    pool.execute("CREATE TEMP TABLE numbers (n INT)").await?;
    assert_eq!(numbers().fetch_optional(&pool).await?, None);
    let insert = sqlx::query("INSERT INTO numbers VALUES ($1), (2)").bind(1);
    assert_eq!(insert.execute(&pool).await?.rows_affected(), 2);
    assert_eq!(numbers().fetch_one(&pool).await?, 1);
    assert_eq!(numbers().fetch_all(&pool).await?, [1, 2]);
    assert_eq!(pool.prepare("SELECT 1, 2".into_sql_str()).await?.columns().len(), 2);
    assert!(pool.fetch_all("SELECT nonsense").await.is_err());
    assert_eq!(counts(pool.tracker()), [0, 7, 0, 0]);

    let mut rows = numbers().fetch(&pool);
    assert_eq!(rows.try_next().await?, Some(1));
    assert_eq!(counts(pool.tracker()), [1, 8, 0, 0]);
    drop(rows);
    assert_eq!(counts(pool.tracker()), [0, 8, 0, 0]);

    pool.close().await;
    assert!(matches!(numbers().fetch_one(&pool).await, Err(sqlx::Error::PoolClosed)));
    assert_eq!(counts(pool.tracker()), [0, 8, 1, 0]);
    Ok(())
}

#[tokio::test]
async fn sqlx_keeps_its_connections_and_transactions() -> sqlx::Result<()> {
    use sqlx::{Acquire, PgConnection, Postgres};

    async fn add(connection: &mut PgConnection, n: i32) -> sqlx::Result<()> {
        sqlx::query("INSERT INTO numbers VALUES ($1)").bind(n).execute(connection).await.map(drop)
    }
    async fn all(source: impl Acquire<'_, Database = Postgres>) -> sqlx::Result<Vec<i32>> {
        let mut connection = source.acquire().await?;
        sqlx::query_scalar("SELECT n FROM numbers ORDER BY n").fetch_all(&mut *connection).await
    }

    let pool = database::sqlx(1);
    let mut connection = pool.acquire().await?;
    sqlx::query("CREATE TEMP TABLE numbers (n INT)").execute(&mut *connection).await?;
    assert!(pool.try_acquire().is_none() && pool.try_begin().await?.is_none());
    assert_eq!(counts(pool.tracker()), [1, 1, 2, 0]);
    drop(connection);

    let mut kept = pool.begin().await?;
    add(&mut kept, 1).await?;
    let mut savepoint = kept.begin().await?;
    add(&mut savepoint, 2).await?;
    savepoint.rollback().await?;
    assert_eq!(all(&mut kept).await?, [1]);
    let mut commit = Box::pin(kept.commit());
    assert_eq!(counts(pool.tracker()), [1, 2, 2, 0]);
    commit.as_mut().await?;

    let mut undone = pool.begin_with("BEGIN ISOLATION LEVEL SERIALIZABLE").await?;
    add(&mut undone, 3).await?;
    undone.rollback().await?;
    add(&mut *pool.begin().await?, 4).await?;
    assert_eq!(all(&pool).await?, [1]);
    assert_eq!(counts(pool.tracker()), [0, 5, 2, 0]);

    drop(pool.acquire().await?.detach());
    pool.acquire().await?.close().await?;
    drop(pool.acquire().await?.leak());
    assert_eq!(counts(pool.tracker()), [1, 8, 2, 0]);
    Ok(())
}
