// SPDX-License-Identifier: GPL-2.0

//! Why things fail, in words for the administrator.

use crate::entry::manager;
use core::fmt::{self, Display, Formatter};
use kernel::{alloc::AllocError, prelude::*};
use proto::{
    cma::Addr,
    report::{Endpoint, Failure},
    RejectReason,
};

proto::counters! {
    /// What `counters` in debugfs shows.
    pub(crate) enum Count {
        NoListener = "rejected_no_listener",
        OtherAddress = "rejected_other_address",
        OtherDevice = "rejected_other_device",
        OtherNamespace = "rejected_other_namespace",
        WrongQpType = "rejected_wrong_qp_type",
        BadHeader = "rejected_bad_header",
        NoRouteBack = "rejected_no_route",
        Unusable = "rejected_unusable",
        Application = "rejected_by_application",
        BacklogFull = "dropped_backlog_full",
        NoMemory = "dropped_no_memory",
        RejectsReceived = "rejects_received",
        IwarpConnects = "iwarp_connects",
        IwarpRequests = "iwarp_requests",
        IwarpEstablished = "iwarp_established",
        IwarpFailed = "iwarp_failed",
        IwarpClosed = "iwarp_closed",
    }
}

impl Count {
    pub(crate) fn add(self) {
        manager().diagnostics.count(self);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Cause {
    NoListener,
    OtherAddress,
    OtherDevice,
    OtherNamespace,
    WrongQpType {
        wanted: u32,
        offered: u32,
    },
    BadHeader,
    NoRouteBack,
    Application,
    BacklogFull,
    /// A REJ that has no other cause here.
    Rejected(RejectReason),
    /// A REJ or SIDR_REP from a consumer, which may be the peer's rdma_cm.
    PeerRefused,
    SidrStatus(u32),
    Stale,
    NotLocal,
    PortTaken,
    PortsExhausted,
    NoRoute(Error),
    NeighbourSilent,
    NeighbourMoved,
    NoDevice,
    NoGid,
    NoSubnet,
    NoLoopbackDevice,
    MtuTooSmall,
    Sa(Error),
    NoAnswer {
        tries: u8,
        seconds: u32,
    },
    NeverAccepted,
    NeverConfirmed {
        seconds: u32,
    },
    TcpTimeout,
    NoBroadcastGroup,
    QKeyConflict,
    NotDatagram,
    Qp(Error),
    WrongState(&'static str),
    Other(Error),
}

impl Cause {
    /// The failure of a call that returns `error` for this cause.
    pub(crate) fn with(self, error: Error) -> Fault {
        Fault { error, cause: self }
    }

    /// What counts a request that we turned away for this cause.
    pub(crate) fn refusal_counter(self) -> Count {
        match self {
            Self::NoListener => Count::NoListener,
            Self::OtherAddress => Count::OtherAddress,
            Self::OtherDevice => Count::OtherDevice,
            Self::OtherNamespace => Count::OtherNamespace,
            Self::WrongQpType { .. } => Count::WrongQpType,
            Self::BadHeader => Count::BadHeader,
            Self::NoRouteBack => Count::NoRouteBack,
            Self::Application => Count::Application,

            Self::Other(ENOMEM) => Count::NoMemory,
            _ => Count::Unusable,
        }
    }

    /// What the failure of an iWARP connect tells us.
    pub(crate) fn of_tcp(error: Error) -> Self {
        match error {
            ECONNREFUSED | ECONNRESET => Self::PeerRefused,
            ETIMEDOUT => Self::TcpTimeout,
            ENETUNREACH | EHOSTUNREACH => Self::NoRoute(error),
            _ => Self::Other(error),
        }
    }

    /// What a REJ from the peer tells us.
    pub(crate) fn of_reject(reason: RejectReason) -> Self {
        match reason {
            RejectReason::INVALID_SERVICE_ID => Self::NoListener,
            RejectReason::CONSUMER_DEFINED => Self::PeerRefused,
            RejectReason::STALE_CONN => Self::Stale,
            _ => Self::Rejected(reason),
        }
    }
}

fn qp_type_name(qp_type: u32) -> &'static str {
    use rdma::bindings::*;
    match qp_type {
        IB_QPT_RC => "RC",
        IB_QPT_UC => "UC",
        IB_QPT_UD => "UD",
        IB_QPT_XRC_INI | IB_QPT_XRC_TGT => "XRC",
        _ => "another type",
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::NoListener => "nothing listens on that port",
            Self::OtherAddress => "the listener is on another address",
            Self::OtherDevice => "the listener is on another device",
            Self::OtherNamespace => "the listener is in another namespace",
            Self::WrongQpType { wanted, offered } => {
                let [wanted, offered] = [wanted, offered].map(qp_type_name);
                return write!(
                    f,
                    "wrong QP type: the listener takes {wanted}, the request is for {offered}"
                );
            }
            Self::BadHeader => "the request's IP header is not valid",
            Self::NoRouteBack => {
                "no route back to the client through the netdev that the request came by"
            }
            Self::Application => "the application rejected it",
            Self::BacklogFull => "backlog full",
            Self::Rejected(reason) => return write!(f, "the peer rejected it with {reason}"),
            Self::PeerRefused => "the peer refused it, and its own records say why",
            Self::SidrStatus(status) => {
                return write!(f, "the peer answered with SIDR status {status}")
            }
            Self::Stale => "stale connection: the peer still had one with this QP number",
            Self::NotLocal => "no netdev has that address",
            Self::PortTaken => "the port is in use",
            Self::PortsExhausted => "every port in ip_local_port_range is in use",
            Self::NoRoute(error) => return write!(f, "no route ({error:?})"),
            Self::NeighbourSilent => "the neighbour did not answer",
            Self::NeighbourMoved => "the next hop's MAC address changed",
            Self::NoDevice => "the route's netdev has no RDMA device",
            Self::NoGid => "no GID of the chosen RoCE version has that address",
            Self::NoSubnet => "no active port is in that subnet and partition",
            Self::NoLoopbackDevice => "loopback needs an RDMA device on lo, or an InfiniBand port",
            Self::MtuTooSmall => "the netdev's MTU is too small for RoCE",
            Self::Sa(error) => return write!(f, "the SA failed ({error:?})"),
            Self::NoAnswer { tries, seconds } => {
                return write!(f, "no answer after {tries} tries in {seconds} seconds")
            }
            Self::NeverAccepted => "the peer acknowledged and never accepted",
            Self::NeverConfirmed { seconds } => {
                return write!(
                    f,
                    "the client did not confirm our reply in {seconds} seconds"
                )
            }
            Self::TcpTimeout => "no answer before the iWARP driver gave up",
            Self::NoBroadcastGroup => "IPoIB has not joined the link's broadcast group",
            Self::QKeyConflict => "the Q_Key differs from the one in use",
            Self::NotDatagram => "only a datagram id without a QP of its own can join a group",
            Self::Qp(error) => return write!(f, "the QP could not change state ({error:?})"),
            Self::WrongState(state) => return write!(f, "not allowed in state {state}"),
            Self::Other(ENOMEM) => "out of memory",
            Self::Other(error) => return write!(f, "it failed with {error:?}"),
        })
    }
}

/// What the caller is told, and what the administrator is.
#[derive(Clone, Copy)]
pub(crate) struct Fault {
    pub(crate) error: Error,
    pub(crate) cause: Cause,
}

pub(crate) type Outcome<T = ()> = Result<T, Fault>;

impl Fault {
    /// Makes a function that blames `cause` for any error but a lack of memory.
    pub(crate) fn blaming(cause: impl Fn(Error) -> Cause) -> impl Fn(Error) -> Self {
        move |error| {
            if error == ENOMEM {
                error.into()
            } else {
                cause(error).with(error)
            }
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Cause::Other(error).with(error)
    }
}

impl From<AllocError> for Fault {
    fn from(_: AllocError) -> Self {
        ENOMEM.into()
    }
}

pub(crate) fn endpoint(address: Option<Addr>) -> Endpoint {
    match address {
        None => Endpoint::Unknown,
        Some(Addr::Ip(ip)) => Endpoint::Ip(ip),
        Some(Addr::Ib(ib)) => Endpoint::Service(ib.gid, ib.service),
    }
}

pub(crate) fn record(failure: Failure<Cause>) {
    manager().diagnostics.record(failure);
}
