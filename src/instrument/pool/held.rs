//! What a tracked checkout returns.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::ticket::Ticket;

/// A connection, permit or guard that counts as held until it is dropped.
///
/// It derefs to `C`, and is `Send` if `C` is. Its holder is whichever task or thread used it last.
pub struct Held<C> {
    // Dropped first, so that the next waiter cannot be counted in before this one is counted out.
    ticket: Ticket,
    connection: C,
}

impl<C> Held<C> {
    #[inline]
    pub(super) fn new(ticket: Ticket, connection: C) -> Self {
        Self { ticket, connection }
    }

    /// Ends the tracking, and gives up what was held. It counts as returned.
    pub fn into_inner(this: Self) -> C {
        this.connection
    }

    /// For a method that consumes the connection. It counts as held until the guard is dropped.
    #[cfg(feature = "sqlx")]
    pub(crate) fn into_parts(this: Self) -> (impl Send + use<C>, C) {
        this.ticket.note_use();
        (this.ticket, this.connection)
    }
}

impl<C> Deref for Held<C> {
    type Target = C;

    #[inline]
    fn deref(&self) -> &C {
        self.ticket.note_use();
        &self.connection
    }
}

impl<C> DerefMut for Held<C> {
    #[inline]
    fn deref_mut(&mut self) -> &mut C {
        self.ticket.note_use();
        &mut self.connection
    }
}

impl<C: fmt::Debug> fmt::Debug for Held<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.connection.fmt(formatter)
    }
}
