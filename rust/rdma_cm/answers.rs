// SPDX-License-Identifier: GPL-2.0

//! What a resolver has just said, so that connections made together can share it.

use kernel::{
    prelude::*,
    sync::{new_mutex, Mutex},
};
use proto::time::{Instant, Span};
use rdma::clock;

/// Short enough that a shared answer is as good as one that was on its way.
const FRESH: Span = Span::from_millis(20);
const PLACES: usize = 32;

/// Everything that an answer depends on.
pub(crate) trait Question: Copy + PartialEq + Unpin {
    type Answer: Copy + Unpin;

    /// A number that tends to differ between peers.
    fn digest(&self) -> usize;
}

/// A question, its answer, and when that expires.
type Place<Q> = Option<(Q, <Q as Question>::Answer, Instant)>;

#[pin_data]
pub(crate) struct Answers<Q: Question> {
    /// Empty until something has been resolved. A new answer displaces the one in its place.
    #[pin]
    places: Mutex<KVec<Place<Q>>>,
}

impl<Q: Question> Answers<Q> {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            places <- new_mutex!(KVec::new(), "rdma_cm::Answers::places"),
        })
    }

    pub(crate) fn find(&self, question: &Q) -> Option<Q::Answer> {
        let places = self.places.lock();
        let (asked, answer, expires) = places.get(question.digest() % PLACES)?.as_ref()?;
        (asked == question && clock::now() < *expires).then_some(*answer)
    }

    /// Without memory, nothing is shared.
    pub(crate) fn keep(&self, question: &Q, answer: &Q::Answer) {
        let mut places = self.places.lock();
        if places.is_empty() {
            *places = KVec::from_elem(None, PLACES, GFP_KERNEL | __GFP_NOWARN).unwrap_or_default();
        }
        if let Some(place) = places.get_mut(question.digest() % PLACES) {
            *place = Some((*question, *answer, clock::now() + FRESH));
        }
    }
}
