// SPDX-License-Identifier: GPL-2.0

//! The states of an id.
//!
//! ```text
//! Idle -> Bound -> Resolving(Addr) ----> AddrResolved ----+-> Resolving(Route) -> RouteResolved
//!           |  \-> Resolving(Service) -> ServiceResolved -/                            |
//!           v                                                                          v
//!       Listening - - - - - - - - - - - a request makes a new id - - - - - - -> Connection
//!                                                                                      |
//!                      from any state: Removed, Destroyed                       Disconnected
//! ```

use super::Id;
use kernel::{prelude::*, sync::Arc};
use proto::time::Instant;
use rdma::{
    bindings,
    cma::{resolver::Resolution, sa},
};

/// The part that an id plays. Unlike its state, this outlasts its device.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Active,
    Listener,
    /// It was made for a request.
    Passive,
}

pub(super) enum State {
    Idle,
    Bound,
    Resolving(Step, Progress),
    AddrResolved,
    ServiceResolved,
    RouteResolved,
    Listening(Listener),
    /// A connection or a SIDR exchange.
    Connection(Phase),
    /// Only the end of timewait is left to report.
    Disconnected,
    /// The device is waiting for the id to be destroyed.
    Removed,
    Destroyed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Addr,
    Service,
    Route,
}

pub(super) enum Progress {
    Resolver(#[expect(dead_code, reason = "dropping it cancels it")] Resolution<Id>),
    Query(sa::Query),
    /// The consumer has yet to hear. The state changes as it does.
    Done(Result),
}

pub(super) enum Listener {
    /// On the device that has its address.
    Bound(Backlog),
    /// On every device, through a hidden listener on each.
    Wildcard(KBox<Wildcard>),
    /// On one device, for this wildcard listener.
    Hidden(Arc<Id>, Backlog),
}

/// What the consumer's answer to the last request showed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Backlog {
    Open,
    Full,
}

pub(super) struct Wildcard {
    pub(super) backlog: c_int,
    /// Each with its device's index.
    pub(super) hidden: KVec<(u32, Arc<Id>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// We have sent a request, at this time, which ib_cm may repeat this often.
    Requested(Instant, u8),
    /// The peer has the reply or the request that we sent at this time, and wants longer.
    Acknowledged(Instant),
    /// The consumer has the reply, and has yet to accept it.
    Responded,
    /// The consumer has a request, and has yet to answer.
    Offered,
    /// We have sent a reply, at this time.
    Accepted(Instant),
    Established,
    /// We have asked to disconnect.
    Closing,
    /// It was rejected or went unanswered.
    Failed,
    /// A SIDR exchange or an iWARP connection is over.
    Closed,
}

impl Phase {
    /// When we sent what the peer has yet to answer.
    pub(super) fn waiting_since(self) -> Option<Instant> {
        match self {
            Self::Requested(since, _) | Self::Acknowledged(since) | Self::Accepted(since) => {
                Some(since)
            }
            _ => None,
        }
    }
}

impl Step {
    /// The state that the step leads to, and the event that says so.
    pub(super) fn conclusion(self, succeeded: bool) -> (State, bindings::rdma_cm_event_type) {
        use bindings::*;
        match (self, succeeded) {
            (Self::Addr, true) => (State::AddrResolved, RDMA_CM_EVENT_ADDR_RESOLVED),
            (Self::Addr, false) => (State::Bound, RDMA_CM_EVENT_ADDR_ERROR),
            (Self::Service, true) => (State::ServiceResolved, RDMA_CM_EVENT_ADDRINFO_RESOLVED),
            (Self::Service, false) => (State::Bound, RDMA_CM_EVENT_ADDRINFO_ERROR),
            (Self::Route, true) => (State::RouteResolved, RDMA_CM_EVENT_ROUTE_RESOLVED),
            (Self::Route, false) => (State::AddrResolved, RDMA_CM_EVENT_ROUTE_ERROR),
        }
    }
}

impl State {
    /// The coarser state that `rdma resource` shows.
    pub(super) fn public(&self) -> bindings::rdma_cm_state {
        use bindings::*;
        match self {
            Self::Idle => RDMA_CM_IDLE,
            Self::Bound => RDMA_CM_ADDR_BOUND,
            Self::Resolving(Step::Addr, _) => RDMA_CM_ADDR_QUERY,
            Self::Resolving(Step::Service, _) => RDMA_CM_ADDRINFO_QUERY,
            Self::Resolving(Step::Route, _) => RDMA_CM_ROUTE_QUERY,
            Self::AddrResolved => RDMA_CM_ADDR_RESOLVED,
            Self::ServiceResolved => RDMA_CM_ADDRINFO_RESOLVED,
            Self::RouteResolved => RDMA_CM_ROUTE_RESOLVED,
            Self::Listening(_) => RDMA_CM_LISTEN,
            Self::Connection(_) => RDMA_CM_CONNECT,
            Self::Disconnected => RDMA_CM_DISCONNECT,
            Self::Removed => RDMA_CM_DEVICE_REMOVAL,
            Self::Destroyed => RDMA_CM_DESTROYING,
        }
    }

    /// The name that debugfs shows.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Bound => "bound",
            Self::Resolving(Step::Addr, _) => "resolving_addr",
            Self::Resolving(Step::Service, _) => "resolving_service",
            Self::Resolving(Step::Route, _) => "resolving_route",
            Self::AddrResolved => "addr_resolved",
            Self::ServiceResolved => "service_resolved",
            Self::RouteResolved => "route_resolved",
            Self::Listening(_) => "listening",
            Self::Connection(Phase::Requested(..)) => "connecting",
            Self::Connection(Phase::Acknowledged(_)) => "acknowledged",
            Self::Connection(Phase::Responded) => "responded",
            Self::Connection(Phase::Offered) => "pending",
            Self::Connection(Phase::Accepted(_)) => "accepted",
            Self::Connection(Phase::Established) => "established",
            Self::Connection(Phase::Closing) => "disconnecting",
            Self::Connection(Phase::Failed) => "failed",
            Self::Connection(Phase::Closed) => "closed",
            Self::Disconnected => "disconnected",
            Self::Removed => "device_removed",
            Self::Destroyed => "destroying",
        }
    }

    /// Notes the state of a listener's backlog, and returns whether that is news.
    pub(super) fn update_backlog(&mut self, now: Backlog) -> bool {
        match self {
            Self::Listening(Listener::Bound(backlog) | Listener::Hidden(_, backlog)) => {
                core::mem::replace(backlog, now) != now
            }
            _ => false,
        }
    }

    pub(super) fn phase(&self) -> Option<Phase> {
        match self {
            Self::Connection(phase) => Some(*phase),
            _ => None,
        }
    }

    /// Moves a connection on. An id that is past its connection stays as it is.
    pub(super) fn advance(&mut self, next: Phase) {
        if let Self::Connection(phase) = self {
            *phase = next;
        }
    }
}
