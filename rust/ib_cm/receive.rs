// SPDX-License-Identifier: GPL-2.0

//! From the wire to an id. Nothing here waits for a consumer or for the network.

use crate::{
    adapter::Adapter,
    id::{Id, Unheard},
    port::{Group, Port},
    records::Fingerprint,
    report::{Cause, Count},
    request, resolver,
    tables::{Claim, Origin},
    trace,
};
use kernel::sync::Arc;
use proto::{
    effects::{Input, Occasion},
    message::{Body, Kind, Mad, Message, ParseError, Payload},
    stateless,
    time::Instant,
    Guid, RejectReason,
};
use rdma::{
    clock, device,
    mad::{AhAttr, NextHop, ReceivedMad, RoutingHeader, SendBuffer, Target},
};

/// The QP that every CM listens on.
const GENERAL_SERVICES_QP: u32 = 1;

/// A message on its way in.
pub(crate) struct Inbound<'a> {
    pub(crate) adapter: &'a Arc<Adapter>,
    pub(crate) port: &'a Arc<Port>,
    pub(crate) hardware: device::Port<'a>,
    pub(crate) mad: ReceivedMad,
    pub(crate) message: &'a Message,
    pub(crate) header: Option<&'a RoutingHeader>,
    pub(crate) now: Instant,
    /// Set for a message that has been parked.
    resolved: Option<NextHop>,
}

pub(crate) fn from_wire(adapter: &Arc<Adapter>, port: &Arc<Port>, mad: ReceivedMad) {
    open(adapter, port, mad, |inbound| {
        port.count(Group::Received, inbound.message.body.kind());
        dispatch(inbound);
    });
}

/// Goes on with a MAD if it is a message, and counts it if not.
#[inline(always)]
pub(crate) fn open(
    adapter: &Arc<Adapter>,
    port: &Arc<Port>,
    mad: ReceivedMad,
    then: impl FnOnce(Inbound<'_>),
) {
    let Some(hardware) = adapter.device.port(port.number) else {
        return;
    };
    if mad.is_short(hardware) {
        return adapter.count(Count::Short);
    }
    let header = mad.routing_header(hardware);
    let mut message = Message::blank();
    match message.read(mad.bytes()) {
        Ok(()) if header.is_some() || !hardware.is_roce() => {
            let (header, now) = (header.as_ref(), clock::now());
            then(Inbound {
                adapter,
                port,
                hardware,
                mad,
                message: &message,
                header,
                now,
                resolved: None,
            })
        }
        Err(ParseError::Unknown) => adapter.count(Count::Unknown),
        _ => adapter.count(Count::Malformed),
    }
}

pub(crate) fn dispatch(inbound: Inbound<'_>) {
    if matches!(inbound.message.body, Body::Req(_) | Body::SidrReq(_)) {
        return request::arrive(inbound);
    }
    let adapter = inbound.adapter;
    let Some(id) = inbound.addressee() else {
        return answer_stranger(inbound);
    };
    match id.receive(inbound) {
        Ok(()) => {}
        Err(Unheard::Stranger(inbound)) => answer_stranger(inbound),
        Err(Unheard::Stale(inbound, old)) => reject_stale(inbound, &old),
        Err(Unheard::Dropped(counter)) => adapter.count(counter),
    }
}

fn answer_stranger(inbound: Inbound<'_>) {
    let message = inbound.message;
    if let Body::Rep(rep) = message.body {
        let fingerprint = inbound.fingerprint(inbound.origin(rep.guid));
        if inbound
            .adapter
            .tables
            .lock()
            .records
            .get(fingerprint, inbound.now)
            .is_some()
        {
            return answer_from_record(inbound, fingerprint);
        }
    }
    let Some(reply) = stateless::to_stranger(message) else {
        // A REJ must not overtake the parked REQ that it withdraws.
        return match inbound.header.filter(|_| inbound.resolved.is_none()) {
            Some(header) if inbound.port.resolver.lock().is_busy_with(header) => inbound.park(),
            _ => inbound.adapter.count(Count::Unmatched),
        };
    };
    inbound.with_way_back(|inbound, address| {
        trace::stranger(&message.body);
        if message.body.kind() == Kind::Dreq {
            inbound.port.count(Group::Duplicates, Kind::Dreq);
            inbound.reply(&address, &reply, Occasion::Duplicate);
        } else {
            inbound.adapter.count(Count::RejectedDeadId);
            inbound.reply(&address, &reply, Occasion::First);
        }
    });
}

/// Repeats what the first copy of this message was told.
pub(crate) fn answer_from_record(inbound: Inbound<'_>, fingerprint: Fingerprint) {
    let count = |inbound: &Inbound<'_>| {
        inbound
            .port
            .count(Group::Duplicates, inbound.message.body.kind());
        inbound.adapter.count(Count::AnsweredFromRecord);
    };
    let reply = (inbound
        .adapter
        .tables
        .lock()
        .records
        .get(fingerprint, inbound.now))
    .and_then(|record| {
        stateless::reply(inbound.message, record.answer, record.original.as_deref())
    });
    let Some(reply) = reply else {
        return count(&inbound);
    };
    inbound.with_way_back(|inbound, address| {
        count(&inbound);
        inbound.reply(&address, &reply, Occasion::Duplicate);
    });
}

/// The peer names a QP that `old` is connected to, so it has lost that connection.
pub(crate) fn reject_stale(inbound: Inbound<'_>, old: &Arc<Id>) {
    inbound.with_way_back(|inbound, address| {
        trace::stale(&inbound.message.body);
        inbound.explain(Cause::Stale);
        inbound.adapter.count(Count::RejectedStale);
        inbound.reject(&address, RejectReason::STALE_CONN, &[]);
        // One that is not established yet ends by its own retries.
        let _ = old.call(Input::Disconnect);
    });
}

impl Inbound<'_> {
    pub(crate) fn resolved(self, hop: NextHop) -> Self {
        Self {
            resolved: Some(hop),
            now: clock::now(),
            ..self
        }
    }

    /// The header, on RoCE. On InfiniBand a sender's address proves nothing: it has several LIDs,
    /// and routers and path migration change them.
    pub(crate) fn roce_header(&self) -> Option<&RoutingHeader> {
        self.header.filter(|_| self.hardware.is_roce())
    }

    /// Who sent this, given the CA GUID that it states.
    pub(crate) fn origin(&self, guid: Guid) -> Origin {
        let address = self
            .roce_header()
            .map(|header| header.source)
            .unwrap_or_default();
        Origin(self.adapter.digest_key.digest(guid.0, &address.0))
    }

    /// Who sent this SIDR_REQ, which states no GUID.
    pub(crate) fn sidr_origin(&self) -> Origin {
        let address = self.header.map(|header| header.source).unwrap_or_default();
        let lid = if self.hardware.is_roce() {
            0
        } else {
            self.mad.source_lid()
        };
        let seed = (u64::from(self.port.number) << 32) | u64::from(lid);
        Origin(self.adapter.digest_key.digest(seed, &address.0))
    }

    pub(crate) fn fingerprint(&self, origin: Origin) -> Fingerprint {
        Fingerprint(self.adapter.digest_key.digest(origin.0, self.mad.bytes()))
    }

    fn addressee(&self) -> Option<Arc<Id>> {
        let tables = self.adapter.tables.lock();
        tables
            .ids
            .get(self.message.body.receiver_id())
            .or_else(|| match self.message.body {
                // A peer that gives up before our REP knows only its own id.
                Body::Rej(rej) if rej.reason == RejectReason::TIMEOUT => tables
                    .claims
                    .get(Claim::id(self.origin(rej.timed_out_guid), rej.local_id)),
                _ => None,
            })
    }

    /// Goes on with the sender's address, which reverses the message's own header. If that takes
    /// time, the message is parked and later dispatched afresh.
    pub(crate) fn with_way_back(self, then: impl FnOnce(Self, AhAttr)) {
        let address = match self.roce_header() {
            // There is nothing to wait for on InfiniBand.
            None => AhAttr::of_sender(self.hardware, &self.mad).ok(),
            Some(header) => (self.resolved)
                .or_else(|| self.port.resolver.lock().recent_answer(header, self.now))
                .and_then(|hop| {
                    AhAttr::of_known_sender(self.hardware, &self.mad, header, hop).ok()
                }),
        };
        match address {
            Some(address) => then(self, address),
            None if self.resolved.is_none() && self.hardware.is_roce() => self.park(),
            None => self.adapter.count(Count::Unresolved),
        }
    }

    fn park(self) {
        if let Some(header) = self.header {
            resolver::park(self.adapter, self.port, header, self.mad);
        }
    }

    pub(crate) fn reject(&self, address: &AhAttr, reason: RejectReason, info: &[u8]) {
        trace::stateless_rej(&self.message.body);
        let payload = Payload {
            info,
            private_data: &[],
        };
        if let Some(rej) = stateless::reject(self.message, reason, info.len() as u8, payload) {
            self.reply(address, &rej, Occasion::First);
        }
    }

    pub(crate) fn reply(&self, address: &AhAttr, reply: &Mad, occasion: Occasion) {
        // A device that is going waits for its sends, so peers must not be able to add to them.
        if self.adapter.tables.lock().closed {
            return self.adapter.count(Count::SendsLost);
        }
        let target = Target {
            qpn: GENERAL_SERVICES_QP,
            pkey_index: self.mad.pkey_index(),
        };
        let mut buffer = SendBuffer::new(&self.port.agent, target);
        if let Ok(buffer) = &mut buffer {
            *buffer.mad() = *reply;
        }
        let sent = self.port.send(
            buffer,
            self.port.way_to(address),
            &self.adapter.shared.timers,
        );
        match Kind::of(reply).filter(|_| sent.is_ok()) {
            Some(kind) => self.port.count_sent(kind, occasion),
            None => self.adapter.count(Count::SendsLost),
        }
    }
}
