// SPDX-License-Identifier: GPL-2.0

//! A job's ids and figures. All memory is taken up front, so none of it shows in a measurement.

use core::ptr;

use kernel::{fmt, prelude::*};

use crate::id::Id;

/// How many of the latest requests a listener can tell apart.
const SERIALS: usize = 1 << 20;

macro_rules! figures {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Default)]
        pub(crate) struct Figures {
            $($(#[$doc])* pub(crate) $name: usize,)*
        }

        impl fmt::Display for Figures {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                $(write!(f, "{}={} ", stringify!($name), self.$name)?;)*
                Ok(())
            }
        }
    };
}

figures! {
    /// Ids that exist now.
    ids,
    /// Connections that are up now.
    connected,
    /// Requests waiting to be accepted now.
    queued,
    /// Requests taken.
    requests,
    /// Requests taken that had been taken before.
    duplicates,
    /// Requests given `-ENOMEM`.
    turned_away,
    /// Connections, SIDR exchanges and joins that succeeded.
    established,
    rejected,
    unreachable,
    disconnected,
    /// DISCONNECTED events for an id that had had one.
    disconnected_again,
    removed,
    /// Ids that their handler destroyed by returning nonzero.
    ended,
    /// Other errors, from calls and from events.
    failed,
    /// The last command's duration.
    elapsed_ns,
    /// The last command's time from creating an id to success.
    median_ns,
    p99_ns,
    max_ns,
}

/// Who may use an id, and who will destroy it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    Free,
    /// Only its handler uses it, and may end it by returning nonzero.
    Handler,
    /// A command is using it.
    Command,
    /// A command is using it and will then destroy it.
    Doomed,
    /// It is being destroyed.
    Dying,
}

#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// Null for a cycle of the floor.
    pub(crate) id: *const Id,
    pub(crate) owner: Owner,
    /// A command waits for the outcome.
    pub(crate) awaited: bool,
    pub(crate) connected: bool,
    pub(crate) disconnected: bool,
    pub(crate) started_ns: usize,
}

// SAFETY: An id may be used from any thread.
unsafe impl Send for Slot {}

impl Slot {
    const FREE: Self = Self {
        id: ptr::null(),
        owner: Owner::Free,
        awaited: false,
        connected: false,
        disconnected: false,
        started_ns: 0,
    };
}

pub(crate) struct Table {
    pub(crate) slots: KVVec<Slot>,
    free: KVVec<usize>,
    /// A ring of the slots that wait for a command's attention.
    ready: KVVec<usize>,
    ready_head: usize,
    ready_tail: usize,
    seen: KVVec<u64>,
    pub(crate) latencies: KVVec<usize>,
    pub(crate) figures: Figures,
}

impl Table {
    pub(crate) fn new(ids: usize) -> Result<Self> {
        let mut free = KVVec::with_capacity(ids, GFP_KERNEL)?;
        for index in (0..ids).rev() {
            free.push(index, GFP_KERNEL)?;
        }
        Ok(Self {
            slots: KVVec::from_elem(Slot::FREE, ids, GFP_KERNEL)?,
            free,
            ready: KVVec::from_elem(0, ids, GFP_KERNEL)?,
            ready_head: 0,
            ready_tail: 0,
            seen: KVVec::from_elem(0, SERIALS / 64, GFP_KERNEL)?,
            latencies: KVVec::new(),
            figures: Figures::default(),
        })
    }

    pub(crate) fn reserve(&mut self, owner: Owner) -> Result<usize> {
        let index = self.free.pop().ok_or(ENOSPC)?;
        self.slots[index].owner = owner;
        self.figures.ids += 1;
        Ok(index)
    }

    pub(crate) fn free(&mut self, index: usize) {
        self.set_connected(index, false);
        self.slots[index] = Slot::FREE;
        self.figures.ids -= 1;
        // There is room for every slot.
        let _ = self.free.push_within_capacity(index);
    }

    pub(crate) fn set_connected(&mut self, index: usize, connected: bool) {
        let was = core::mem::replace(&mut self.slots[index].connected, connected);
        self.figures.connected += usize::from(connected);
        self.figures.connected -= usize::from(was);
    }

    pub(crate) fn push_ready(&mut self, index: usize) {
        let position = self.ready_tail % self.ready.len();
        self.ready[position] = index;
        self.ready_tail += 1;
    }

    pub(crate) fn pop_ready(&mut self) -> Option<usize> {
        if self.ready_head == self.ready_tail {
            return None;
        }
        let index = self.ready[self.ready_head % self.ready.len()];
        self.ready_head += 1;
        Some(index)
    }

    /// Counts a request. Its client numbers requests in order.
    pub(crate) fn take_request(&mut self, serial: usize) {
        let (word, bit) = (serial % SERIALS / 64, 1 << (serial % 64));
        self.figures.requests += 1;
        self.figures.duplicates += usize::from(self.seen[word] & bit != 0);
        self.seen[word] |= bit;
        self.seen[(word + SERIALS / 128) % (SERIALS / 64)] = 0;
    }
}
