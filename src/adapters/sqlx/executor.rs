//! Runs a query on `&pool`, with a tracked checkout that lasts as long as the query.
//!
//! The trait's provided methods are written out too, or their site would be a line of sqlx's.

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sqlx::{Database, Describe, Either, Error, Execute, Executor, SqlStr};

use super::Pool;

macro_rules! futures {
    ($($method:ident -> $output:ty;)*) => {$(
        #[track_caller]
        fn $method<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<$output, Error>>
        where
            'p: 'e,
            E: 'q + Execute<'q, DB>,
        {
            let checkout = self.acquire();
            Box::pin(async move { checkout.await?.$method(query).await })
        }
    )*};
}

macro_rules! streams {
    ($($method:ident -> $item:ty;)*) => {$(
        #[track_caller]
        fn $method<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, Result<$item, Error>>
        where
            'p: 'e,
            E: 'q + Execute<'q, DB>,
        {
            let checkout = self.acquire();
            Box::pin(async_stream::try_stream! {
                let mut connection = checkout.await?;
                for await item in connection.$method(query) {
                    yield item?;
                }
            })
        }
    )*};
}

impl<'p, DB: Database> Executor<'p> for &Pool<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    type Database = DB;

    futures! {
        execute -> DB::QueryResult;
        fetch_all -> Vec<DB::Row>;
        fetch_one -> DB::Row;
        fetch_optional -> Option<DB::Row>;
    }

    streams! {
        execute_many -> DB::QueryResult;
        fetch -> DB::Row;
        fetch_many -> Either<DB::QueryResult, DB::Row>;
    }

    #[track_caller]
    fn prepare<'e>(self, sql: SqlStr) -> BoxFuture<'e, Result<DB::Statement, Error>>
    where
        'p: 'e,
    {
        self.prepare_with(sql, &[])
    }

    #[track_caller]
    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [DB::TypeInfo],
    ) -> BoxFuture<'e, Result<DB::Statement, Error>>
    where
        'p: 'e,
    {
        let checkout = self.acquire();
        Box::pin(async move { checkout.await?.prepare_with(sql, parameters).await })
    }

    #[track_caller]
    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, Result<Describe<DB>, Error>>
    where
        'p: 'e,
    {
        let checkout = self.acquire();
        Box::pin(async move { checkout.await?.describe(sql).await })
    }
}
