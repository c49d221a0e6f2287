// SPDX-License-Identifier: GPL-2.0

//! When to send a message again, and when to give up.
//!
//! A message may be sent `retries + 1` times in `retries + 1` intervals, as the REQ advertises.
//! Some of those sends are brought forward when the peer's behaviour suggests a loss, and the rest
//! are spread over the time that is left.

use crate::{
    keyed::mix,
    peer::{Pace, Sample, MIN_PATIENCE},
    time::{Instant, Span},
};

/// How long a peer may be silent before a REQ that nothing has overtaken is repeated.
const REQ_SILENCE: Span = Span::from_millis(1200);
const MAX_EARLY_RETRIES: u8 = 5;
/// A message with a longer interval than this is taken to have left the wire all the same.
const LONGEST_FLIGHT: Span = Span::from_millis(5000);

/// The sends and the time that one message may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    /// The normal time between sends.
    pub interval: Span,
    /// How many sends may follow the first.
    pub retries: u8,
}

impl Budget {
    fn sends(self) -> u32 {
        self.retries.saturating_add(1).into()
    }

    /// The time from the first send to giving up.
    pub fn span(self) -> Span {
        self.interval * self.sends()
    }
}

/// The messages that wait for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Awaited {
    Req,
    Rep,
    Dreq,
    SidrReq,
}

impl Awaited {
    /// A Linux peer forgets a request once it has refused it, and would hand a duplicate to its
    /// consumer as new. It recognises a duplicate REP or DREQ.
    fn early_retries(self, budget: Budget) -> u8 {
        let safe = match self {
            Self::SidrReq => 0,
            Self::Req => 1,
            Self::Rep | Self::Dreq => MAX_EARLY_RETRIES,
        };
        safe.min(budget.retries / 2)
    }
}

/// What to do when the timer expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing yet.
    Wait,
    /// Send again, before the normal interval is up.
    SendEarly,
    /// Send again.
    Send,
    /// The time is spent.
    GiveUp,
}

/// The progress of one message that waits for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    message: Awaited,
    first_sent: Instant,
    /// From `first_sent`.
    last_sent: Span,
    /// When to give up, from `first_sent`.
    limit: Span,
    /// When to look again, from `last_sent`.
    check: Span,
    sends: u8,
    acknowledged: bool,
    /// It has been sent once, lately, and nothing has been heard.
    in_flight: bool,
}

impl Retry {
    /// A message that waits for its turn in the window. No time counts against it yet.
    pub fn unsent(message: Awaited) -> Self {
        Self {
            message,
            first_sent: Instant::default(),
            last_sent: Span::ZERO,
            limit: Span::ZERO,
            check: Span::ZERO,
            sends: 0,
            acknowledged: false,
            in_flight: false,
        }
    }

    /// A message that has just been sent for the first time.
    pub fn sent(message: Awaited, budget: Budget, now: Instant) -> Self {
        let mut retry = Self {
            first_sent: now,
            limit: budget.span(),
            ..Self::unsent(message)
        };
        retry.count_send(budget, now);
        retry.in_flight = true;
        retry.check = retry.check.min(LONGEST_FLIGHT);
        retry
    }

    /// Which message this is.
    pub fn message(&self) -> Awaited {
        self.message
    }

    /// How often it has been sent, up to 255.
    pub fn sends(&self) -> u8 {
        self.sends
    }

    /// Whether the peer has sent an MRA for it.
    pub fn is_acknowledged(&self) -> bool {
        self.acknowledged
    }

    /// Whether it may still be in the peer's receive ring.
    pub fn is_in_flight(&self) -> bool {
        self.in_flight
    }

    /// The time since the first send.
    pub fn age(&self, now: Instant) -> Span {
        now - self.first_sent
    }

    /// When [`Self::poll`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        (self.sends > 0).then(|| self.last_sent() + self.check)
    }

    /// What an answer that arrives now says of the peer.
    pub fn sample(&self, now: Instant) -> Option<Sample> {
        // After a retry nobody knows which send was answered, and the last gives a lower bound.
        // An MRA shows that the peer is slow and that the wire is not to blame.
        let since = if self.acknowledged {
            self.first_sent
        } else {
            self.last_sent()
        };
        (self.sends > 0).then_some(Sample {
            message: self.message,
            sent: since,
            answered: now,
        })
    }

    /// The peer has the message, and asks for `more` time.
    pub fn acknowledge(&mut self, budget: Budget, more: Span, now: Instant) {
        let granted = (self.age(now) + more).min(more * budget.sends());
        self.limit = self.limit.max(granted);
        (self.acknowledged, self.in_flight) = (true, false);
        self.check = self.normal_gap(budget);
    }

    /// Decides what is due. `pace` is `None` when early retries are off.
    pub fn poll(&mut self, budget: Budget, pace: Option<Pace>, now: Instant) -> Verdict {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Verdict::Wait;
        }
        if now >= self.first_sent + self.limit {
            return Verdict::GiveUp;
        }
        let normal = self.normal_gap(budget);
        let early = pace
            .filter(|_| self.may_go_early(budget))
            .map(|pace| self.early_gap(pace));
        let verdict = if now >= self.last_sent() + normal {
            Verdict::Send
        } else if early.is_some_and(|gap| now >= self.last_sent() + gap) {
            Verdict::SendEarly
        } else {
            // Keep looking, because a later message may be answered at any time.
            let soon = (now - self.last_sent()) + MIN_PATIENCE;
            self.check = early.map_or(normal, |gap| gap.min(soon).min(normal));
            self.in_flight &= self.age(now) < LONGEST_FLIGHT;
            if self.in_flight {
                self.check = self.check.min(LONGEST_FLIGHT);
            }
            return Verdict::Wait;
        };
        self.count_send(budget, now);
        verdict
    }

    fn last_sent(&self) -> Instant {
        self.first_sent + self.last_sent
    }

    fn count_send(&mut self, budget: Budget, now: Instant) {
        self.sends = self.sends.saturating_add(1);
        (self.last_sent, self.in_flight) = (self.age(now), false);
        self.check = self.normal_gap(budget);
        if self.may_go_early(budget) {
            self.check = self.check.min(MIN_PATIENCE);
        }
    }

    fn may_go_early(&self, budget: Budget) -> bool {
        !self.acknowledged && self.sends <= self.message.early_retries(budget)
    }

    /// The time from the last send to the next, or to giving up.
    fn normal_gap(&self, budget: Budget) -> Span {
        let left = self.limit - self.last_sent;
        let gap = if self.acknowledged {
            // A peer that states a short interval and asks for a long wait must not get a flood.
            left.min(budget.interval.max(self.limit / 256))
        } else {
            left / (budget.sends() + 1).saturating_sub(self.sends.into())
        };
        // A timer that ran late may have left less than this for each send.
        gap.max(Span::from_millis(1))
    }

    /// The time from the last send until the message counts as lost.
    fn early_gap(&self, pace: Pace) -> Span {
        let backed_off = pace.patience * (1 << (self.sends.clamp(1, 16) - 1));
        let jitter = (backed_off / 128) * (mix(self.last_sent().nanos(), !0 / 7) % 16) as u32;
        let overdue = backed_off + jitter;
        if pace.newest_answered > self.last_sent() {
            return overdue;
        }
        // A peer that is still answering older messages has ours in its queue.
        let silence = if self.message == Awaited::Req {
            overdue.max(REQ_SILENCE)
        } else {
            overdue
        };
        (pace.last_answer - self.last_sent()) + silence
    }
}
