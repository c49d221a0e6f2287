// SPDX-License-Identifier: GPL-2.0

//! A queue that an item can also leave from the middle.

use kernel::rbtree::{RBTree, RBTreeNodeReservation};

/// An item's place in a queue: a big-endian count, as bytes so that it packs tightly in an id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket([u8; 5]);

pub(crate) struct Fifo<T> {
    items: RBTree<Ticket, T>,
    next: u64,
    len: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            items: RBTree::new(),
            next: 0,
            len: 0,
        }
    }
}

impl<T> Fifo<T> {
    /// Gives the item back if there is no memory. Does not sleep.
    pub(crate) fn push(&mut self, item: T) -> Result<Ticket, T> {
        if self.is_empty() {
            self.next = 0;
        }
        // At a million a second, a queue would have to go twelve days without emptying to run out.
        let ([0, 0, 0, count @ ..], Ok(node)) = (
            self.next.to_be_bytes(),
            RBTreeNodeReservation::new(crate::atomic()),
        ) else {
            return Err(item);
        };
        let ticket = Ticket(count);
        self.next += 1;
        self.len += 1;
        self.items.insert(node.into_node(ticket, item));
        Ok(ticket)
    }

    pub(crate) fn pop(&mut self) -> Option<(Ticket, T)> {
        pop_first(&mut self.items).inspect(|_| self.len -= 1)
    }

    /// Tickets start again when the queue empties, so a ticket alone may name a later item.
    pub(crate) fn remove_if(&mut self, ticket: Ticket, is_it: impl FnOnce(&T) -> bool) {
        if let Some(entry) = self
            .items
            .find_mut(&ticket)
            .filter(|entry| is_it(entry.get()))
        {
            entry.remove();
            self.len -= 1;
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }
}

pub(crate) fn pop_first<K: Ord, V>(tree: &mut RBTree<K, V>) -> Option<(K, V)> {
    Some(tree.cursor_front_mut()?.remove_current().1.to_key_value())
}

/// How many entries one call of [`sweep`] looks at, which bounds the time under a spinlock.
const SWEEP_BATCH: usize = 256;

/// Removes the `stale` entries among a batch that starts at `from`, and says where the next starts.
pub(crate) fn sweep<K: Ord + Copy, V>(
    tree: &mut RBTree<K, V>,
    from: K,
    mut stale: impl FnMut(&V) -> bool,
) -> Option<K> {
    let mut cursor = tree.cursor_lower_bound_mut(&from)?;
    for _ in 0..SWEEP_BATCH {
        let is_last = cursor.peek_next().is_none();
        // Removing the last entry moves the cursor back.
        let next = if stale(cursor.current().1) {
            cursor.remove_current().0
        } else {
            cursor.move_next()
        };
        cursor = next.filter(|_| !is_last)?;
    }
    Some(*cursor.current().0)
}
