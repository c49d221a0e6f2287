// SPDX-License-Identifier: GPL-2.0

//! The events that an id's consumer has not had yet.

use proto::effects::Event;
use rdma::mad::ReceivedMad;

/// The state machine only moves forward, so one exchange gives at most seven events: the request,
/// an MRA, an RTU, a LAP, a DREQ, a DREP and the end of timewait. So queueing cannot fail.
const CAPACITY: usize = 7;
/// The active end gives one fewer.
const MOST_FOR_ACTIVE_END: usize = 6;

/// Oldest first. There is seldom more than one, so the rest just move up.
#[derive(Default)]
pub(super) struct Mailbox {
    events: [Option<Event>; CAPACITY],
    /// The message of each event that has one.
    mads: [Option<ReceivedMad>; CAPACITY],
    /// The consumer's handler is running.
    pub(super) is_delivering: bool,
}

impl Mailbox {
    pub(super) fn push(&mut self, event: Event, mad: Option<ReceivedMad>) {
        let mut places = self.events.iter_mut().zip(&mut self.mads);
        if let Some((free, its_mad)) = places.find(|(place, _)| place.is_none()) {
            (*free, *its_mad) = (Some(event), mad);
        }
    }

    pub(super) fn pop(&mut self) -> Option<(Event, Option<ReceivedMad>)> {
        let oldest = (self.events[0].take()?, self.mads[0].take());
        if self.events[1].is_some() {
            self.events.rotate_left(1);
            self.mads.rotate_left(1);
        }
        Some(oldest)
    }

    pub(super) fn clear(&mut self) {
        while self.pop().is_some() {}
    }

    pub(super) fn is_empty(&self) -> bool {
        self.events[0].is_none()
    }

    /// Whether all the events of a new request would fit behind those of the last.
    pub(super) fn has_room_for_exchange(&self) -> bool {
        self.events[CAPACITY - MOST_FOR_ACTIVE_END].is_none()
    }
}
