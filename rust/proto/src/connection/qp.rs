// SPDX-License-Identifier: GPL-2.0

//! What the handshake decides for the QP.

use super::{Alternate, Connection, State, Transport};
use crate::{time::Timeout, Psn, Qpn};

/// For the move to INIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Init {
    /// Whether the peer may read and do atomics, as well as write.
    pub remote_reads: bool,
}

/// For the move to RTR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Rtr {
    pub mtu: u8,
    pub remote_qpn: Qpn,
    pub rq_psn: Psn,
    /// Only for a QP that responds reliably.
    pub responder_resources: Option<u8>,
}

/// For a QP that sends requests reliably.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Requester {
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub initiator_depth: u8,
}

/// For the move to RTS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Rts {
    Start {
        sq_psn: Psn,
        requester: Option<Requester>,
        ack_timeout: Option<Timeout>,
    },
    /// The QP is running, and is to load its alternate path.
    Rearm,
}

impl Connection {
    /// Known from the REQ on.
    pub fn qp_init(&self) -> Option<Init> {
        (self.knows_peer_qp() || matches!(self.state, State::ReqSent(_))).then_some(Init {
            remote_reads: self.responder_resources != 0,
        })
    }

    /// Known once the peer has described its QP.
    pub fn qp_rtr(&self) -> Option<Rtr> {
        let responds = matches!(self.transport, Transport::Rc | Transport::XrcTarget);
        self.knows_peer_qp().then_some(Rtr {
            mtu: self.mtu,
            remote_qpn: self.remote_qpn,
            rq_psn: self.rq_psn,
            responder_resources: responds.then_some(self.responder_resources),
        })
    }

    /// Known once the peer has described its QP.
    pub fn qp_rts(&self) -> Option<Rts> {
        if matches!(self.state, State::Established(alternate) if alternate != Alternate::Untouched)
        {
            return Some(Rts::Rearm);
        }
        let requests = matches!(self.transport, Transport::Rc | Transport::XrcInitiator);
        self.knows_peer_qp().then_some(Rts::Start {
            sq_psn: self.sq_psn,
            requester: requests.then_some(Requester {
                retry_count: self.retry_count,
                rnr_retry_count: self.rnr_retry_count,
                initiator_depth: self.initiator_depth,
            }),
            ack_timeout: (self.transport != Transport::Uc).then_some(self.ack_timeout),
        })
    }

    /// The ACK timeout on the alternate path, if there is one.
    pub fn alternate_ack_timeout(&self) -> Option<Timeout> {
        self.alternate_ack_timeout
    }

    fn knows_peer_qp(&self) -> bool {
        use State::*;
        matches!(
            self.state,
            ReqRcvd { .. } | RepSent(_) | RepRcvd { .. } | Established(_)
        )
    }
}
