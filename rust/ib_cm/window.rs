// SPDX-License-Identifier: GPL-2.0

//! A port's peers: the requests that wait their turn for each, and how fast each answers.

use crate::{
    fifo::{self, Fifo, Ticket},
    id::Id,
};
use kernel::{
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::Arc,
};
use proto::{
    peer::{self, Pace, ResponseTimes, Sample},
    retry::Awaited,
    time::{Instant, Span},
    Gid,
};

/// How long an idle peer's response times are kept.
const MEMORY: Span = Span::from_millis(30_000);

/// An exchange's standing with its peer's window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slot {
    None,
    Queued(Ticket),
    Held,
}

#[derive(Default)]
struct Peer {
    in_flight: u32,
    waiting: Fifo<Arc<Id>>,
    times: ResponseTimes,
    last_used: Instant,
}

#[derive(Default)]
pub(crate) struct Peers {
    tree: RBTree<Gid, Peer>,
    /// How many peers have anything in flight.
    busy: u32,
    /// A peer has been added since [`Self::take_grown`] was called.
    grown: bool,
}

impl Peer {
    fn has_room(&self, busy: u32) -> bool {
        self.in_flight < peer::window(busy)
    }

    fn take_slot(&mut self, busy: &mut u32) {
        *busy += u32::from(self.in_flight == 0);
        self.in_flight += 1;
    }
}

impl Peers {
    fn touch(&mut self, address: Gid, now: Instant) -> Option<(&mut Peer, &mut u32)> {
        let peer = match self.tree.entry(address) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                self.grown = true;
                entry.insert(
                    Peer::default(),
                    RBTreeNodeReservation::new(crate::atomic()).ok()?,
                )
            }
        };
        peer.last_used = now;
        Some((peer, &mut self.busy))
    }

    /// Takes a slot or a place in the queue. Without memory the message goes with no slot, since
    /// the window only makes things smoother.
    pub(crate) fn admit(&mut self, address: Gid, id: &Arc<Id>, now: Instant) -> Slot {
        let Some((peer, busy)) = self.touch(address, now) else {
            return Slot::None;
        };
        if peer.waiting.is_empty() && peer.has_room(*busy) {
            peer.take_slot(busy);
            return Slot::Held;
        }
        peer.waiting
            .push(id.clone())
            .map_or(Slot::None, Slot::Queued)
    }

    /// Gives a slot or a place back, and says whether [`Self::next`] has work to do.
    pub(crate) fn leave(&mut self, address: Gid, id: &Arc<Id>, slot: Slot) -> bool {
        let Some(peer) = self.tree.get_mut(&address) else {
            return false;
        };
        match slot {
            Slot::None => {}
            Slot::Queued(ticket) => drop(peer.waiting.remove_if(ticket, |it| Arc::ptr_eq(it, id))),
            Slot::Held => {
                peer.in_flight -= 1;
                self.busy -= u32::from(peer.in_flight == 0);
            }
        }
        // Slots are passed on a quarter of a window at a time, so that the sends share wake-ups.
        slot == Slot::Held
            && !peer.waiting.is_empty()
            && 4 * peer.in_flight <= 3 * peer::window(self.busy)
    }

    /// Takes a slot for the id whose turn it is.
    pub(crate) fn next(&mut self, address: Gid) -> Option<(Ticket, Arc<Id>)> {
        let peer = self
            .tree
            .get_mut(&address)
            .filter(|peer| peer.has_room(self.busy))?;
        let next = peer.waiting.pop()?;
        peer.take_slot(&mut self.busy);
        Some(next)
    }

    /// Takes the whole queue of the first peer that has one, starting at `from`.
    pub(crate) fn take_queue(&mut self, from: Gid) -> Option<(Gid, Fifo<Arc<Id>>)> {
        let mut cursor = self.tree.cursor_lower_bound_mut(&from)?;
        while cursor.current().1.waiting.is_empty() {
            cursor = cursor.move_next()?;
        }
        let (&address, peer) = cursor.current_mut();
        Some((address, core::mem::take(&mut peer.waiting)))
    }

    pub(crate) fn learn(&mut self, address: Gid, sample: Sample) {
        if let Some((peer, _)) = self.touch(address, sample.answered) {
            peer.times.learn(sample);
        }
    }

    pub(crate) fn pace(&self, address: Gid, message: Awaited) -> Pace {
        self.tree
            .get(&address)
            .map(|peer| peer.times)
            .unwrap_or_default()
            .pace(message)
    }

    pub(crate) fn take_grown(&mut self) -> bool {
        core::mem::take(&mut self.grown)
    }

    /// See [`fifo::sweep`].
    pub(crate) fn sweep(&mut self, from: Gid, now: Instant) -> Option<Gid> {
        fifo::sweep(&mut self.tree, from, |peer| {
            peer.in_flight == 0 && peer.waiting.is_empty() && now >= peer.last_used + MEMORY
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tree.is_empty()
    }
}
