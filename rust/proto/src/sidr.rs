// SPDX-License-Identifier: GPL-2.0

//! Service id resolution: one question and one answer, which names a datagram QP and its Q_Key.

use crate::{
    effects::{Answer, Effects, Input, Outgoing, Refusal},
    message::{Body, Kind, Message, SidrRep, SidrReq},
    retry::{Awaited, Budget, Retry, Verdict},
    time::{Instant, Span},
};

/// How long a SIDR_REQ is taken to be repeated. The message does not say; this is what Linux does.
pub const SENDER_SPAN: Span = Span::from_millis(16 * 4096);

/// Where an exchange is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum State {
    Idle,
    ReqSent(Retry, Budget),
    ReqRcvd,
}

/// One end of an exchange.
#[derive(Clone, Copy, Debug)]
pub struct Sidr {
    state: State,
    is_active: bool,
    tid: u64,
    request: SidrReq,
}

impl Sidr {
    /// Begins to ask. The request is sent once it is [granted](Input::Granted) a slot.
    pub fn ask(request: SidrReq, tid: u64, budget: Budget) -> Self {
        Self {
            state: State::ReqSent(Retry::unsent(Awaited::SidrReq), budget),
            is_active: true,
            tid,
            request,
        }
    }

    /// Begins to answer.
    pub fn asked(request: SidrReq, tid: u64) -> Self {
        Self {
            state: State::ReqRcvd,
            is_active: false,
            tid,
            request,
        }
    }

    /// Where the exchange is.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Whether this end asked.
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// The question.
    pub fn request(&self) -> &SidrReq {
        &self.request
    }

    /// Takes one step.
    pub fn step(&mut self, input: Input, now: Instant) -> Result<Effects, Refusal> {
        use {Input::*, State::*};

        let (state, effects) = match (self.state, input) {
            (ReqSent(retry, budget), Granted) if retry.sends() == 0 => (
                ReqSent(Retry::sent(Awaited::SidrReq, budget, now), budget),
                Effects::send(Outgoing::Awaited(Awaited::SidrReq)),
            ),
            (ReqSent(retry, _), Received(Kind::SidrRep)) => {
                (Idle, Effects::answered(retry.sample(now)))
            }
            (ReqSent(mut retry, budget), Timer(pace)) => {
                let verdict = retry.poll(budget, pace, now);
                let next = if verdict == Verdict::GiveUp {
                    Idle
                } else {
                    ReqSent(retry, budget)
                };
                (next, Effects::of_timer(Awaited::SidrReq, verdict))
            }
            (ReqRcvd, Accept | Destroy) => {
                let ended = Some(Answer::SidrRep(SidrRep::REJECT));
                (
                    Idle,
                    Effects {
                        ended,
                        ..Effects::send(Outgoing::SidrRep)
                    },
                )
            }
            (ReqRcvd, Received(Kind::SidrReq)) => (ReqRcvd, Effects::DUPLICATE),
            (_, Destroy) => (Idle, Effects::NONE),
            (state, Timer(_)) => (state, Effects::NONE),
            (_, Received(_) | Rej(_) | Mra(..)) => return Err(Refusal::Stranger),
            _ => return Err(Refusal::WrongState),
        };
        self.state = state;
        Ok(effects)
    }

    /// Completes an answer for the wire.
    pub fn answer(&self, reply: SidrRep) -> Message {
        let SidrReq {
            request_id,
            service_id,
            ..
        } = self.request;
        Message::new(
            self.tid,
            Body::SidrRep(SidrRep {
                request_id,
                service_id,
                ..reply
            }),
        )
    }
}
