// SPDX-License-Identifier: GPL-2.0

//! The events that an id's consumer has not had yet.

use proto::effects::Event;
use rdma::mad::ReceivedMad;

/// The state machine only moves forward, so one exchange gives at most seven events: the request,
/// an MRA, an RTU, a LAP, a DREQ, a DREP and the end of timewait. So queueing cannot fail.
const CAPACITY: usize = 8;
/// The active end gives one fewer.
const MOST_FOR_ACTIVE_END: usize = 6;

#[derive(Default)]
pub(super) struct Mailbox {
    events: [Option<Event>; CAPACITY],
    /// The message of each event that has one.
    mads: [Option<ReceivedMad>; CAPACITY],
    first: u8,
    len: u8,
}

impl Mailbox {
    fn place(&mut self, position: u8) -> Option<(&mut Option<Event>, &mut Option<ReceivedMad>)> {
        let index = usize::from(position) % CAPACITY;
        self.events.get_mut(index).zip(self.mads.get_mut(index))
    }

    pub(super) fn push(&mut self, event: Event, mad: Option<ReceivedMad>) {
        if let Some((free @ None, its_mad)) = self.place(self.first.wrapping_add(self.len)) {
            (*free, *its_mad) = (Some(event), mad);
            self.len += 1;
        }
    }

    pub(super) fn pop(&mut self) -> Option<(Event, Option<ReceivedMad>)> {
        let (event, mad) = self.place(self.first)?;
        let popped = (event.take()?, mad.take());
        self.first = self.first.wrapping_add(1);
        self.len -= 1;
        Some(popped)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether all the events of a new request would fit behind those of the last.
    pub(super) fn has_room_for_exchange(&self) -> bool {
        usize::from(self.len) + MOST_FOR_ACTIVE_END <= CAPACITY
    }
}
