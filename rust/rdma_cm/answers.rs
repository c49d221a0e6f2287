// SPDX-License-Identifier: GPL-2.0

//! What ib_core's resolver has just said, so that connections made together can share it.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        new_mutex, Mutex,
    },
};
use proto::{
    cma::{Addr, Host},
    time::{Instant, Span},
};
use rdma::{clock, cma::address::Link, net::Net};

/// A change of a route or a neighbour ends an answer at once. This bounds the effect of any other.
const FRESH: Span = Span::from_millis(20);
const PLACES: usize = 64;

/// Everything that an answer depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Question {
    source: Host,
    destination: Host,
    interface: u32,
    route_generation: u32,
    neighbour_generation: u32,
}

struct Answer {
    question: Question,
    expires: Instant,
    /// The source that the route chose.
    source: Addr,
    link: Link,
}

#[pin_data]
pub(crate) struct Answers {
    /// Empty until the namespace has resolved something.
    #[pin]
    places: Mutex<KVec<Option<Answer>>>,
    neighbour_generation: Atomic<u32>,
}

impl Question {
    fn place(&self) -> usize {
        self.destination.digest() % PLACES
    }
}

impl Answers {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            places <- new_mutex!(KVec::new(), "rdma_cm::Answers::places"),
            neighbour_generation: Atomic::new(0),
        })
    }

    /// Call this before asking ib_core, so that a change in between outdates its answer.
    pub(crate) fn question(
        &self,
        net: &Net,
        interface: u32,
        source: &Addr,
        destination: &Addr,
    ) -> Question {
        Question {
            source: source.host(),
            destination: destination.host(),
            interface,
            route_generation: net.route_generation(),
            neighbour_generation: self.neighbour_generation.load(Acquire),
        }
    }

    /// The source address, with somebody else's port, and the link.
    pub(crate) fn find(&self, question: &Question) -> Option<(Addr, Link)> {
        let places = self.places.lock();
        let answer = places.get(question.place())?.as_ref()?;
        (answer.question == *question && clock::now() < answer.expires)
            .then_some((answer.source, answer.link))
    }

    /// Without memory, nothing is shared.
    pub(crate) fn keep(&self, question: &Question, &(source, link): &(Addr, Link)) {
        let mut places = self.places.lock();
        if places.is_empty() && places.reserve(PLACES, GFP_KERNEL).is_ok() {
            while places.len() < PLACES && places.push_within_capacity(None).is_ok() {}
        }
        if let Some(place) = places.get_mut(question.place()) {
            *place = Some(Answer {
                question: *question,
                expires: clock::now() + FRESH,
                source,
                link,
            });
        }
    }

    /// Hears that some neighbour has changed. It works in any context.
    pub(crate) fn expire(&self) {
        self.neighbour_generation.fetch_add(1, Full);
    }
}
