// SPDX-License-Identifier: GPL-2.0

//! A queue that an item can also leave from the middle.

use kernel::rbtree::{Entry, RBTree, RBTreeNodeReservation};

/// An item's place in a queue: the low bytes of a count, so that it packs tightly in an id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket([u8; 5]);

impl Ticket {
    /// At a million a second, a queue would have to go twelve days without emptying to run out.
    const LIMIT: u64 = 1 << 40;

    fn new(count: u64) -> Self {
        let [low @ .., _, _, _] = count.to_le_bytes();
        Self(low)
    }

    fn count(self) -> u64 {
        let mut bytes = [0; 8];
        bytes[..self.0.len()].copy_from_slice(&self.0);
        u64::from_le_bytes(bytes)
    }
}

/// How many neighbours in a queue share an allocation.
const RUN: u64 = 16;

pub(crate) struct Fifo<T> {
    /// By their counts divided by [`RUN`]. No run is empty.
    runs: RBTree<u64, [Option<T>; RUN as usize]>,
    next: u64,
    len: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            runs: RBTree::new(),
            next: 0,
            len: 0,
        }
    }
}

impl<T> Fifo<T> {
    /// Gives the item back if there is no memory. Does not sleep.
    pub(crate) fn push(&mut self, item: T) -> Result<Ticket, T> {
        let count = if self.is_empty() { 0 } else { self.next };
        if count == Ticket::LIMIT {
            return Err(item);
        }
        let run = match self.runs.entry(count / RUN) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => match RBTreeNodeReservation::new(crate::atomic()) {
                Ok(node) => entry.insert(Default::default(), node),
                Err(_) => return Err(item),
            },
        };
        run[(count % RUN) as usize] = Some(item);
        self.next = count + 1;
        self.len += 1;
        Ok(Ticket::new(count))
    }

    pub(crate) fn pop(&mut self) -> Option<(Ticket, T)> {
        let front = self.runs.cursor_front()?;
        let (number, run) = front.current();
        let ticket = Ticket::new(number * RUN + run.iter().position(Option::is_some)? as u64);
        Some((ticket, self.remove_if(ticket, |_| true)?))
    }

    /// Tickets start again when the queue empties, so a ticket alone may name a later item.
    pub(crate) fn remove_if(
        &mut self,
        ticket: Ticket,
        is_it: impl FnOnce(&mut T) -> bool,
    ) -> Option<T> {
        let mut run = self.runs.find_mut(&(ticket.count() / RUN))?;
        let item = run.get_mut()[(ticket.count() % RUN) as usize].take_if(is_it)?;
        if run.get().iter().rev().all(Option::is_none) {
            run.remove();
        }
        self.len -= 1;
        Some(item)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }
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
