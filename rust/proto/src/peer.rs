// SPDX-License-Identifier: GPL-2.0

//! What a port knows of a peer: how fast it answers, and how much it may be sent at once.

use crate::{
    retry::Awaited,
    time::{Instant, Span},
};

/// Nothing is repeated sooner than this.
pub const MIN_PATIENCE: Span = Span::from_millis(150);
/// The patience for a peer that has not answered yet.
const FIRST_PATIENCE: Span = Span::from_millis(300);
/// One very slow answer must not turn early retries off for long.
const MAX_SAMPLE_MICROS: u64 = 4_000_000;

/// A quarter of a Linux peer's receive ring.
const MAX_WINDOW: u32 = 128;
/// Half of our own ring, which the answers have to fit.
const PORT_WINDOW: u32 = 256;
const MIN_WINDOW: u32 = 4;

/// How many requests may be on their way to one peer while `busy_peers` share the port.
///
/// Each peer is sure of its share, so silent ones cannot starve another.
pub fn window(busy_peers: u32) -> u32 {
    (PORT_WINDOW / busy_peers.max(1)).clamp(MIN_WINDOW, MAX_WINDOW)
}

/// One answered message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Sample {
    pub message: Awaited,
    pub sent: Instant,
    pub answered: Instant,
}

/// How a peer has been answering one type of message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// How long an answer may take before it is well overdue.
    pub patience: Span,
    /// When the most recently sent of the answered messages was sent.
    pub newest_answered: Instant,
    /// When the last answer came.
    pub last_answer: Instant,
}

#[derive(Clone, Copy, Debug, Default)]
struct Estimate {
    /// The smoothed response time and its mean deviation, in microseconds.
    micros: Option<(u32, u32)>,
    newest_answered: Instant,
    last_answer: Instant,
}

/// A peer's response times. Each type of message has its own, because a different step of the
/// peer's application answers each.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResponseTimes([Estimate; 4]);

impl ResponseTimes {
    /// Takes an answer into account.
    pub fn learn(&mut self, sample: Sample) {
        let Some(estimate) = self.0.get_mut(sample.message as usize) else {
            return;
        };
        let nanos = sample.answered.nanos().saturating_sub(sample.sent.nanos());
        let took = (nanos / 1000).min(MAX_SAMPLE_MICROS) as u32;
        estimate.micros = Some(match estimate.micros {
            None => (took, took / 2),
            Some((mean, spread)) => (
                (7 * mean + took) / 8,
                (3 * spread + mean.abs_diff(took)) / 4,
            ),
        });
        estimate.newest_answered = estimate.newest_answered.max(sample.sent);
        estimate.last_answer = sample.answered;
    }

    /// What to expect for one type of message.
    pub fn pace(&self, message: Awaited) -> Pace {
        let estimate = self.0.get(message as usize).copied().unwrap_or_default();
        let patience = estimate.micros.map_or(FIRST_PATIENCE, |(mean, spread)| {
            Span::from_millis((2 * mean + 4 * spread) / 1000).max(MIN_PATIENCE)
        });
        Pace {
            patience,
            newest_answered: estimate.newest_answered,
            last_answer: estimate.last_answer,
        }
    }
}
