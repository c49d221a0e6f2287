// SPDX-License-Identifier: GPL-2.0

//! A connection: its state, what its two ends have agreed, and the messages that say so.

pub mod qp;
mod state;

pub use state::{Alternate, Ending, State, Terms};

use crate::{
    effects::{Answer, Effects, Input, Outgoing, Refusal},
    message::{Body, Dreq, Ids, Kind, Message, Mra, Rej, Rep, Req, Subject},
    retry::{Awaited, Budget, Retry},
    time::{Instant, Span, Timeout},
    CommId, Guid, Psn, Qpn, RejectReason,
};

/// The time that our MRAs ask for: about 66 seconds.
pub const MRA_SERVICE_TIMEOUT: Timeout = Timeout::new(24);
/// The longest interval that a peer can make us wait, so that it cannot pin memory for days.
const MAX_PEER_TIMEOUT: Timeout = Timeout::new(24);

/// The type of QP at this end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Transport {
    Rc,
    Uc,
    XrcInitiator,
    XrcTarget,
}

impl Req {
    /// The type of QP that the receiver needs, if it is one that exists.
    pub fn receiver_transport(&self) -> Option<Transport> {
        match (self.transport, self.extended_transport) {
            (0, _) => Some(Transport::Rc),
            (1, _) => Some(Transport::Uc),
            (3, 1) => Some(Transport::XrcTarget),
            _ => None,
        }
    }

    /// How long the sender goes on repeating this REQ if it hears nothing.
    pub fn sender_span(&self) -> Span {
        let interval = self.remote_response_timeout.min(MAX_PEER_TIMEOUT).span()
            + self.primary.ack_timeout.min(MAX_PEER_TIMEOUT).span();
        Budget {
            interval,
            retries: self.max_retries,
        }
        .span()
    }
}

/// One end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    state: State,
    is_active: bool,
    transport: Transport,
    budget: Budget,
    /// The transaction that our next answer belongs to.
    tid: u64,
    local_id: CommId,
    remote_id: CommId,
    local_qpn: Qpn,
    remote_qpn: Qpn,
    sq_psn: Psn,
    rq_psn: Psn,
    pkey: u16,
    mtu: u8,
    responder_resources: u8,
    initiator_depth: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    ack_timeout: Timeout,
    alternate_ack_timeout: Option<Timeout>,
}

/// The packet lifetimes of a connection's paths.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub struct Lifetimes {
    pub primary: Timeout,
    pub alternate: Option<Timeout>,
}

impl Connection {
    fn new(state: State, req: &Req, transport: Transport, lifetimes: Lifetimes, tid: u64) -> Self {
        Self {
            state,
            is_active: matches!(state, State::ReqSent(_)),
            transport,
            budget: Budget::default(),
            tid,
            local_id: CommId::NONE,
            remote_id: CommId::NONE,
            local_qpn: Qpn::default(),
            remote_qpn: Qpn::default(),
            sq_psn: Psn::default(),
            rq_psn: Psn::default(),
            pkey: req.pkey,
            mtu: req.mtu,
            responder_resources: req.responder_resources,
            initiator_depth: req.initiator_depth,
            retry_count: req.retry_count,
            rnr_retry_count: req.rnr_retry_count,
            ack_timeout: lifetimes.primary.doubled(),
            alternate_ack_timeout: lifetimes.alternate.map(Timeout::doubled),
        }
    }

    /// Begins the active end, and completes `req` for the wire. It is sent once it is
    /// [granted](Input::Granted) a slot.
    pub fn connect(req: &mut Req, transport: Transport, lifetimes: Lifetimes, tid: u64) -> Self {
        req.max_retries = req.max_retries.min(15);
        let interval = lifetimes.primary.span() * 2 + req.remote_response_timeout.span();
        let state = State::ReqSent(Retry::unsent(Awaited::Req));
        let connection = Self {
            budget: Budget {
                interval,
                retries: req.max_retries,
            },
            local_id: req.local_id,
            local_qpn: req.qpn,
            rq_psn: req.psn,
            ..Self::new(state, req, transport, lifetimes, tid)
        };
        match transport {
            Transport::Rc => {}
            Transport::Uc => req.transport = 1,
            // An XRC initiator has no receive side to describe.
            Transport::XrcInitiator | Transport::XrcTarget => {
                (req.transport, req.extended_transport, req.srq) = (3, 1, false);
                (
                    req.responder_resources,
                    req.retry_count,
                    req.rnr_retry_count,
                ) = (0, 0, 0);
            }
        }
        connection
    }

    /// Begins the passive end.
    pub fn requested(
        req: &Req,
        transport: Transport,
        lifetimes: Lifetimes,
        tid: u64,
        local_id: CommId,
    ) -> Self {
        let interval = req.local_response_timeout.min(MAX_PEER_TIMEOUT).span();
        Self {
            budget: Budget {
                interval,
                retries: req.max_retries,
            },
            local_id,
            remote_id: req.local_id,
            remote_qpn: req.qpn,
            sq_psn: req.psn,
            responder_resources: req.initiator_depth,
            initiator_depth: req.responder_resources,
            ..Self::new(
                State::ReqRcvd { mra: false },
                req,
                transport,
                lifetimes,
                tid,
            )
        }
    }

    /// Where the connection is.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Whether this end sent the REQ.
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// Our id and the peer's.
    pub fn ids(&self) -> Ids {
        Ids {
            local_id: self.local_id,
            remote_id: self.remote_id,
        }
    }

    /// The peer's QP, once it has named one.
    pub fn remote_qpn(&self) -> Qpn {
        self.remote_qpn
    }

    /// The P_Key and MTU, which every path of the connection shares.
    pub fn pkey_and_mtu(&self) -> (u16, u8) {
        (self.pkey, self.mtu)
    }

    /// The peer's QP in a REP for this connection.
    pub fn qpn_in(&self, rep: &Rep) -> Qpn {
        if self.transport == Transport::XrcInitiator {
            rep.xrc_qpn
        } else {
            rep.qpn
        }
    }

    /// How long the peer may go on repeating a message that we answer.
    pub fn peer_span(&self) -> Span {
        self.budget.span()
    }

    /// Takes one step. A message goes through [`Self::receive`] instead.
    ///
    /// Most callers know the input, and inlining leaves them only its rows of the table.
    #[inline(always)]
    pub fn step(&mut self, input: Input, now: Instant) -> Result<Effects, Refusal> {
        let terms = Terms {
            budget: self.budget,
            timewait: self.ack_timeout.span(),
            is_shared: self.transport == Transport::XrcTarget,
        };
        let (state, mut effects) = self.state.step(input, terms, now)?;
        if self.state.is_live() && !state.is_live() {
            effects.ended = Some(match effects.send {
                Some((Outgoing::Rej { reason, .. }, _)) => Answer::Rej(reason),
                _ if input == Input::Rej(RejectReason::STALE_CONN) => Answer::Afresh,
                _ => Answer::Silence,
            });
        }
        if input == Input::Migrated {
            self.ack_timeout = self.alternate_ack_timeout.unwrap_or(self.ack_timeout);
        }
        self.state = state;
        Ok(effects)
    }

    /// Accepts the connection, and completes `rep` for the wire.
    pub fn accept(&mut self, rep: &mut Rep, now: Instant) -> Result<Effects, Refusal> {
        let effects = self.step(Input::Accept, now)?;
        (self.local_qpn, self.rq_psn) = (rep.qpn, rep.psn);
        (self.initiator_depth, self.responder_resources) =
            (rep.initiator_depth, rep.responder_resources);
        (rep.local_id, rep.remote_id) = (self.local_id, self.remote_id);
        // An XRC target has no send side to describe.
        if self.transport == Transport::XrcTarget {
            rep.xrc_qpn = core::mem::take(&mut rep.qpn);
            (rep.initiator_depth, rep.flow_control, rep.srq) = (0, false, true);
        }
        Ok(effects)
    }

    /// Takes the step for a message that was addressed to this end.
    pub fn receive(&mut self, message: &Message, now: Instant) -> Result<Effects, Refusal> {
        let before = self.state;
        let effects = self.step(self.input_for(&message.body)?, now)?;
        match message.body {
            Body::Rep(rep) if matches!(before, State::ReqSent(_)) => self.learn(&rep),
            Body::Dreq(_) => self.tid = message.tid,
            Body::Lap(lap) if effects.event.is_some() => {
                self.tid = message.tid;
                self.alternate_ack_timeout = Some(lap.ack_timeout.halved().doubled());
            }
            _ => {}
        }
        Ok(effects)
    }

    /// Checks that a message is from the other end of this connection.
    fn input_for(&self, body: &Body) -> Result<Input, Refusal> {
        let received = Input::Received(body.kind());
        let (sender, input) = match *body {
            Body::Req(req) if !self.is_active => (req.local_id, received),
            Body::Rep(rep) if self.is_active => (rep.local_id, received),
            Body::Rtu(ids) if !self.is_active => (ids.local_id, received),
            Body::Drep(ids) | Body::Apr(ids) => (ids.local_id, received),
            Body::Dreq(dreq) => (dreq.local_id, received),
            Body::Lap(lap) => (lap.local_id, received),
            Body::Mra(mra) => (mra.local_id, Input::Mra(mra.subject, mra.service_timeout)),
            Body::Rej(rej) => (rej.local_id, Input::Rej(rej.reason)),
            _ => return Err(Refusal::Stranger),
        };
        // Until its REP, the peer may go by any id or none.
        let is_first_answer = matches!(self.state, State::ReqSent(_))
            && matches!(body.kind(), Kind::Rep | Kind::Rej | Kind::Mra);
        match body {
            _ if is_first_answer => Ok(input),
            _ if sender != self.remote_id => Err(Refusal::Stranger),
            Body::Rej(rej)
                if rej.subject == Subject::REQ && rej.reason != RejectReason::TIMEOUT =>
            {
                Err(Refusal::Stranger)
            }
            Body::Dreq(dreq) if dreq.remote_qpn != self.local_qpn && self.state.is_live() => {
                Err(Refusal::WrongState)
            }
            _ => Ok(input),
        }
    }

    fn learn(&mut self, rep: &Rep) {
        self.remote_id = rep.local_id;
        self.remote_qpn = self.qpn_in(rep);
        self.sq_psn = rep.psn;
        self.initiator_depth = rep.responder_resources;
        self.responder_resources = rep.initiator_depth;
        self.rnr_retry_count = rep.rnr_retry_count;
        self.ack_timeout = self.ack_timeout.plus(rep.target_ack_delay);
        self.alternate_ack_timeout = self
            .alternate_ack_timeout
            .map(|it| it.plus(rep.target_ack_delay));
    }

    /// An answer within the current transaction.
    pub fn answer(&self, body: Body) -> Message {
        Message::new(self.tid, body)
    }

    /// A message that holds nothing of the consumer's, which a REQ and a REP always do.
    ///
    /// `guid` is our adapter's, and `new_tid` is for a message that opens a transaction.
    pub fn plain(&self, message: Outgoing, guid: Guid, new_tid: u64) -> Option<Message> {
        let ids @ Ids {
            local_id,
            remote_id,
        } = self.ids();
        Some(self.answer(match message {
            Outgoing::Rtu => Body::Rtu(ids),
            Outgoing::Drep => Body::Drep(ids),
            Outgoing::Mra(subject) => Body::Mra(Mra {
                local_id,
                remote_id,
                subject,
                service_timeout: MRA_SERVICE_TIMEOUT,
            }),
            Outgoing::Rej {
                reason,
                subject,
                named,
            } => {
                let local_id = if named { local_id } else { CommId::NONE };
                let mut rej = Rej {
                    local_id,
                    remote_id,
                    subject,
                    reason,
                    ..Rej::default()
                };
                // We may not know the peer's id yet, so it must find the connection by ours.
                if reason == RejectReason::TIMEOUT {
                    (rej.timed_out_guid, rej.info_length) = (guid, 8);
                }
                Body::Rej(rej)
            }
            Outgoing::Awaited(Awaited::Dreq) => {
                let dreq = Dreq {
                    local_id,
                    remote_id,
                    remote_qpn: self.remote_qpn,
                };
                return Some(Message::new(new_tid, Body::Dreq(dreq)));
            }
            Outgoing::Awaited(_) | Outgoing::SidrRep => return None,
        }))
    }
}
