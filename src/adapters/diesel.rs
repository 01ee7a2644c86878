//! Makes a held diesel connection a connection itself.
//!
//! Diesel's queries are generic over their connection, so `load(&mut connection)` does not deref.

use diesel::connection::{
    CacheSize, Connection, ConnectionSealed, Instrumentation, LoadConnection, SimpleConnection,
    TransactionManager, TransactionManagerStatus,
};
use diesel::expression::QueryMetadata;
use diesel::migration::MigrationConnection;
use diesel::query_builder::{Query, QueryFragment, QueryId};
use diesel::query_dsl::UpdateAndFetchResults;
use diesel::{ConnectionError, ConnectionResult, QueryResult};

use crate::Held;

type StateOf<C> =
    <<C as Connection>::TransactionManager as TransactionManager<C>>::TransactionStateData;

impl<C: Connection> ConnectionSealed for Held<C> {}

impl<C: SimpleConnection> SimpleConnection for Held<C> {
    fn batch_execute(&mut self, query: &str) -> QueryResult<()> {
        C::batch_execute(self, query)
    }
}

impl<C: Connection> Connection for Held<C> {
    type Backend = C::Backend;
    type TransactionManager = HeldTransactions;

    fn establish(_: &str) -> ConnectionResult<Self> {
        Err(ConnectionError::BadConnection("a tracked connection comes from its pool".into()))
    }

    fn begin_test_transaction(&mut self) -> QueryResult<()> {
        C::begin_test_transaction(self)
    }

    fn execute_returning_count<T>(&mut self, source: &T) -> QueryResult<usize>
    where
        T: QueryFragment<C::Backend> + QueryId,
    {
        C::execute_returning_count(self, source)
    }

    fn transaction_state(&mut self) -> &mut StateOf<C> {
        C::transaction_state(self)
    }

    fn instrumentation(&mut self) -> &mut dyn Instrumentation {
        C::instrumentation(self)
    }

    fn set_instrumentation(&mut self, instrumentation: impl Instrumentation) {
        C::set_instrumentation(self, instrumentation);
    }

    fn set_prepared_statement_cache_size(&mut self, size: CacheSize) {
        C::set_prepared_statement_cache_size(self, size);
    }
}

impl<Mode, C: LoadConnection<Mode>> LoadConnection<Mode> for Held<C> {
    type Cursor<'conn, 'query>
        = C::Cursor<'conn, 'query>
    where
        C: 'conn;
    type Row<'conn, 'query>
        = C::Row<'conn, 'query>
    where
        C: 'conn;

    fn load<'conn, 'query, T>(&'conn mut self, source: T) -> QueryResult<C::Cursor<'conn, 'query>>
    where
        T: Query + QueryFragment<C::Backend> + QueryId + 'query,
        C::Backend: QueryMetadata<T::SqlType>,
    {
        C::load(self, source)
    }
}

impl<C: MigrationConnection> MigrationConnection for Held<C> {
    fn setup(&mut self) -> QueryResult<usize> {
        C::setup(self)
    }
}

impl<Changes, Output, C> UpdateAndFetchResults<Changes, Output> for Held<C>
where
    C: UpdateAndFetchResults<Changes, Output>,
{
    fn update_and_fetch(&mut self, changes: Changes) -> QueryResult<Output> {
        C::update_and_fetch(self, changes)
    }
}

/// Leaves transactions to the manager of the connection inside.
#[derive(Debug)]
pub struct HeldTransactions;

impl<C: Connection> TransactionManager<Held<C>> for HeldTransactions {
    type TransactionStateData = StateOf<C>;

    fn begin_transaction(held: &mut Held<C>) -> QueryResult<()> {
        C::TransactionManager::begin_transaction(held)
    }

    fn rollback_transaction(held: &mut Held<C>) -> QueryResult<()> {
        C::TransactionManager::rollback_transaction(held)
    }

    fn commit_transaction(held: &mut Held<C>) -> QueryResult<()> {
        C::TransactionManager::commit_transaction(held)
    }

    fn transaction_manager_status_mut(held: &mut Held<C>) -> &mut TransactionManagerStatus {
        C::TransactionManager::transaction_manager_status_mut(held)
    }
}
