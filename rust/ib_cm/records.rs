// SPDX-License-Identifier: GPL-2.0

//! What has ended, so that a late duplicate gets the same answer and never reaches the consumer.

use crate::fifo;
use kernel::{prelude::*, rbtree::RBTree};
use proto::{effects::Answer, message::Mad, time::Instant};

/// How many records a device keeps.
const CAPACITY: usize = 65536;
/// How many records are compared when one has to go.
const EVICTION_CANDIDATES: usize = 4;

/// A keyed digest of a message's sender and of all its bytes. The ids alone would not do, because
/// a consumer may use an id again for a new request.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint(pub(crate) u64);

pub(crate) struct Record {
    pub(crate) answer: Answer,
    /// The answer itself, if it held anything of the consumer's.
    pub(crate) original: Option<KBox<Mad>>,
    pub(crate) expires: Instant,
}

#[derive(Default)]
pub(crate) struct Records {
    tree: RBTree<Fingerprint, Record>,
    len: usize,
}

impl Records {
    pub(crate) fn get(&self, message: Fingerprint, now: Instant) -> Option<&Record> {
        self.tree
            .get(&message)
            .filter(|record| now < record.expires)
    }

    pub(crate) fn insert(&mut self, message: Fingerprint, record: Record) -> Result {
        if self.len >= CAPACITY {
            self.evict(message);
        }
        if self
            .tree
            .try_create_and_insert(message, record, crate::atomic())?
            .is_none()
        {
            self.len += 1;
        }
        Ok(())
    }

    /// Fingerprints are random, so the neighbours of one are a random sample of the records.
    fn evict(&mut self, near: Fingerprint) {
        let first = self
            .tree
            .cursor_lower_bound(&near)
            .or_else(|| self.tree.cursor_front());
        let mut next = first.map(|cursor| *cursor.current().0);
        let mut oldest = None;
        for _ in 0..EVICTION_CANDIDATES {
            let Some(cursor) = next.and_then(|key| self.tree.cursor_lower_bound(&key)) else {
                break;
            };
            let candidate = (cursor.current().1.expires, *cursor.current().0);
            oldest = Some(oldest.map_or(candidate, |oldest| candidate.min(oldest)));
            next = cursor.peek_next().map(|(key, _)| *key);
        }
        if oldest.and_then(|(_, key)| self.tree.remove(&key)).is_some() {
            self.len -= 1;
        }
    }

    /// See [`fifo::sweep`].
    pub(crate) fn sweep(&mut self, from: Fingerprint, now: Instant) -> Option<Fingerprint> {
        fifo::sweep(&mut self.tree, from, |record| {
            let expired = now >= record.expires;
            self.len -= usize::from(expired);
            expired
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tree.is_empty()
    }
}
