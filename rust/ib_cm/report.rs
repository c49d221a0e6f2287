// SPDX-License-Identifier: GPL-2.0

//! What an administrator reads in debugfs.

use crate::{
    adapter::Adapter,
    id::{Id, Role, Talk},
    listener::Lane,
    receive::Inbound,
    shared::Shared,
    trace,
};
use core::fmt::{self, Display, Write};
use kernel::{pr_warn_once, prelude::*, sync::Arc};
use proto::{
    cma::PortSpace,
    message::{Body, Req, SidrReq},
    report::{Endpoint, Failure, Name, Operation, Owner, Seconds},
    retry::{Awaited, Retry},
    time::{Instant, Span},
    CommId, Gid, RejectReason, ServiceId,
};
use rdma::{clock, debugfs::Table};

proto::counters! {
    /// The lines of `counters`.
    pub(crate) enum Count {
        Short = "dropped_short",
        Malformed = "dropped_malformed",
        Unknown = "dropped_unknown",
        Unmatched = "dropped_unmatched",
        WrongAddress = "dropped_wrong_address",
        WrongState = "dropped_wrong_state",
        PendingLimit = "dropped_pending_limit",
        Unresolved = "dropped_unresolved",
        Overload = "dropped_overload",
        NoMemory = "dropped_no_memory",
        Expired = "dropped_expired",
        SendsLost = "sends_lost",
        RejectedNoListener = "rejected_no_listener",
        RejectedStale = "rejected_stale",
        RejectedBadPath = "rejected_bad_path",
        RejectedDeadId = "rejected_dead_id",
        RejectedByConsumer = "rejected_by_consumer",
        Deferred = "deferred",
        AnsweredFromRecord = "answered_from_record",
        EarlyRetries = "early_retries",
        GaveUp = "gave_up",
    }
}

const RESERVED: &str = "service ids that begin with 0x02 are reserved for the CM to assign";

/// The last field of a line of `failures`.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    NoListener,
    OtherDevice,
    PendingLimit(u32),
    Stale,
    Unusable(RejectReason),
    RejSent(RejectReason),
    RejReceived(RejectReason),
    NoWayBack(Error),
    Unanswered { tries: u8, waited: Span },
    NeverAccepted { waited: Span },
    ReservedServiceId,
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = |span: Span| span.millis().saturating_add(500) / 1000;
        match *self {
            Self::NoListener => f.write_str("nothing listens on that port"),
            Self::OtherDevice => f.write_str("the listener is on another device"),
            Self::PendingLimit(limit) => {
                write!(f, "pending bound full: the listener has {limit} requests")
            }
            Self::Stale => {
                f.write_str("stale connection: the peer named a QP that is still connected")
            }
            Self::Unusable(reason) => write!(f, "the request is unusable: {}", reason.words()),
            Self::RejSent(reason) => write!(f, "this end rejected it with {reason}"),
            Self::RejReceived(reason) => write!(f, "the peer rejected it with {reason}"),
            Self::NoWayBack(error) if error == ETIMEDOUT => {
                f.write_str("the neighbour did not answer on the way back")
            }
            Self::NoWayBack(error) => write!(f, "no route back to the sender: {error:?}"),
            Self::Unanswered { tries, waited } => write!(
                f,
                "no answer after {tries} tries in {} seconds",
                seconds(waited)
            ),
            Self::NeverAccepted { waited } => {
                write!(
                    f,
                    "the peer acknowledged and never accepted in {} seconds",
                    seconds(waited)
                )
            }
            Self::ReservedServiceId => f.write_str(RESERVED),
        }
    }
}

impl Adapter {
    fn name(&self) -> Name {
        Name::new(&self.device.name())
    }

    /// Whom a request for this service would reach.
    fn listener_owner(&self, service_id: ServiceId) -> Option<Owner> {
        let mut tables = self.tables.lock();
        let listening = tables.listeners.get_mut(&service_id)?;
        let callback = listening.listener.id.public.callback();
        Some(*listening.owner.get_or_insert_with(|| callback.module()))
    }

    fn explain(
        &self,
        operation: Operation,
        (source, destination): (Endpoint, Endpoint),
        owner: Owner,
        cause: Cause,
    ) {
        self.shared.diagnostics.record(Failure {
            operation,
            source,
            destination,
            device: self.name(),
            owner,
            cause,
        });
    }
}

impl Inbound<'_> {
    /// Records why this message gets its sender no connection.
    pub(crate) fn explain(&self, cause: Cause) {
        let (from, to) = match (self.header, &self.message.body) {
            (Some(header), _) => (header.source, header.destination),
            (None, Body::Req(req)) => (req.primary.local_gid, req.primary.remote_gid),
            (None, _) => Default::default(),
        };
        let (sender, receiver) = (Endpoint::Gid(from.0), Endpoint::Gid(to.0));
        let (operation, ends, owner) = match &self.message.body {
            Body::Req(Req { service_id, .. }) | Body::SidrReq(SidrReq { service_id, .. }) => (
                Operation::Accept,
                (sender, Endpoint::Service(to.0, service_id.0)),
                self.listener_owner(*service_id, cause),
            ),
            Body::Dreq(_) => (
                Operation::Disconnect,
                (sender, receiver),
                self.addressee_owner(),
            ),
            _ => (
                Operation::Connect,
                (receiver, sender),
                self.addressee_owner(),
            ),
        };
        let owner = owner.unwrap_or(Owner::Unknown);
        self.adapter.explain(operation, ends, owner, cause);
    }

    fn listener_owner(&self, service_id: ServiceId, cause: Cause) -> Option<Owner> {
        match cause {
            Cause::OtherDevice => (self.adapter.shared.adapters.lock().values())
                .find_map(|adapter| adapter.listener_owner(service_id)),
            _ => self.adapter.listener_owner(service_id),
        }
    }

    fn addressee_owner(&self) -> Option<Owner> {
        let name = self.message.body.receiver_id();
        let callback = self.adapter.tables.lock().ids.get(name)?.public.callback();
        Some(callback.module())
    }
}

impl Id {
    /// Says whom one share of this listener is for.
    pub(crate) fn name_listener(&self, owner: Owner) {
        let mut tables = self.adapter.tables.lock();
        if let Some(listening) = tables.listeners.get_mut(&self.public.service_id()) {
            let is_agreed = listening.sharers == 1 || listening.owner == Some(owner);
            listening.owner = is_agreed.then_some(owner);
        }
    }

    pub(crate) fn explain_reserved(&self, service_id: ServiceId) {
        pr_warn_once!(
            "cannot listen on service id {:#018x}: {}\n",
            service_id.0,
            RESERVED
        );
        let wanted = Endpoint::Service(Gid::default().0, service_id.0);
        self.adapter.explain(
            Operation::Listen,
            (Endpoint::Unknown, wanted),
            self.public.callback().module(),
            Cause::ReservedServiceId,
        );
    }

    /// The end that asked, and the end that it asked for.
    fn ends(&self, talk: &Talk) -> (Endpoint, Endpoint) {
        let local = match talk.route.address.sgid() {
            Some(sgid) => sgid.gid(),
            None => self
                .adapter
                .device
                .port(talk.route.port.number)
                .and_then(|port| port.gid(0).ok())
                .unwrap_or_default(),
        };
        let (from, to) = if talk.exchange.is_active() {
            (local, talk.route.peer())
        } else {
            (talk.route.peer(), local)
        };
        (
            Endpoint::Gid(from.0),
            Endpoint::Service(to.0, self.public.service_id().0),
        )
    }

    /// Records a REJ, unless the service is one of rdma_cm's, which keeps its own records.
    #[cold]
    pub(crate) fn explain_rej(&self, talk: &Talk, cause: Cause) {
        if PortSpace::of_service(self.public.service_id().0).is_some() {
            return;
        }
        let operation = match talk.exchange.is_active() {
            true => Operation::Connect,
            false => Operation::Accept,
        };
        let owner = self.public.callback().module();
        self.adapter
            .explain(operation, self.ends(talk), owner, cause);
    }

    pub(crate) fn explain_giving_up(
        &self,
        talk: &Talk,
        retry: &Retry,
        is_orphan: bool,
        now: Instant,
    ) {
        trace::gave_up(&self.public);
        self.adapter.count(Count::GaveUp);
        let operation = match retry.message() {
            Awaited::Req | Awaited::SidrReq => Operation::Connect,
            Awaited::Rep => Operation::Accept,
            Awaited::Dreq => Operation::Disconnect,
        };
        let (tries, waited) = (retry.sends(), retry.age(now));
        let cause = if retry.is_acknowledged() {
            Cause::NeverAccepted { waited }
        } else {
            Cause::Unanswered { tries, waited }
        };
        // The module that made an orphan may be gone, and another in its place.
        let owner = match is_orphan {
            true => Owner::Unknown,
            false => self.public.callback().module(),
        };
        self.adapter
            .explain(operation, self.ends(talk), owner, cause);
    }

    fn describe(&self, out: &mut dyn Write) -> fmt::Result {
        let (inner, device) = (self.inner.lock(), self.adapter.name());
        let (id, remote_id) = (self.public.local_id().0, self.public.remote_id().0);
        let talk = match &inner.role {
            Role::Talking(talk) => talk,
            Role::Listening(listener) => {
                let service = Endpoint::Service(Gid::default().0, listener.service_id.0);
                return writeln!(out, "{id:#010x} - LISTEN - - - {service} {device} consumer");
            }
            Role::Unused => return Ok(()),
        };
        let state = self.public.state_name();
        let age = Seconds(clock::now().nanos().saturating_sub(talk.started.nanos()));
        let retries = talk
            .exchange
            .retry()
            .map_or(0, |retry| retry.sends().saturating_sub(1));
        let (source, destination) = self.ends(talk);
        let holder = match talk.lane() {
            _ if inner.is_orphan() => "none",
            Some(Lane::Fresh) => "queue",
            Some(Lane::Deferred) => "backlog",
            None => "consumer",
        };
        writeln!(out, "{id:#010x} {remote_id:#010x} {state} {age} {retries} {source} {destination} {device} {holder}")
    }
}

/// The `ids` file. A row's key is its adapter's serial number, then its id.
pub(crate) struct IdList(pub(crate) Arc<Shared>);

impl IdList {
    fn first_from(&self, mut from: u64) -> Option<(u64, Arc<Id>)> {
        loop {
            let (serial, adapter) = {
                let adapters = self.0.adapters.lock();
                let cursor = adapters.cursor_lower_bound(&(from >> 32))?;
                (*cursor.current().0, cursor.current().1.clone())
            };
            let least = CommId(from.saturating_sub(serial << 32) as u32);
            if let Some((name, id)) = adapter.tables.lock().ids.first_from(least) {
                return Some(((serial << 32) | u64::from(name.0), id));
            }
            from = (serial + 1) << 32;
        }
    }
}

impl Table for IdList {
    fn heading(&self) -> &'static str {
        "id remote_id state age retries source destination device holder"
    }

    fn row(&self, from: u64, out: &mut dyn Write) -> Option<u64> {
        let (key, id) = self.first_from(from)?;
        // A row that does not fit is asked for again.
        let _ = id.describe(out);
        Some(key)
    }
}
