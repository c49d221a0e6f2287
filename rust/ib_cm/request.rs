// SPDX-License-Identifier: GPL-2.0

//! A REQ or SIDR_REQ, from its arrival until it has an id and waits for its listener.
//!
//! Everything that can turn a request away cheaply comes before resolving its sender's address.

use crate::{
    id::{Id, Sender, Talk, Unheard},
    listener::Listener,
    receive::{self, Inbound},
    records::Fingerprint,
    report::{Cause, Count},
    route::Route,
    tables::{Claim, Origin},
    trace,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    connection::{Connection, Lifetimes},
    effects::{Answer, Occasion},
    exchange::Exchange,
    message::{Body, Req, SidrRep},
    path::{self, Arrival},
    sidr::{self, Sidr},
    stateless,
    time::Span,
    CommId, RejectReason, ServiceId,
};
use rdma::{
    bindings, device,
    mad::{AhAttr, ReceivedMad},
};

/// What the tables make of a request.
enum Standing {
    Duplicate(Arc<Id>),
    Remembered,
    Stale(Arc<Id>),
    Unwanted,
    New(Arc<Listener>),
}

struct Request {
    service_id: ServiceId,
    origin: Origin,
    fingerprint: Fingerprint,
    span: Span,
    id: Claim,
    qpn: Option<Claim>,
}

impl Request {
    fn of(inbound: &Inbound<'_>) -> Option<Self> {
        let (service_id, origin, span, id, qpn) = match &inbound.message.body {
            Body::Req(req) => {
                let origin = inbound.origin(req.guid);
                let (id, qpn) = (Claim::id(origin, req.local_id), Claim::qpn(origin, req.qpn));
                (req.service_id, origin, req.sender_span(), id, Some(qpn))
            }
            Body::SidrReq(req) => {
                let origin = inbound.sidr_origin();
                (
                    req.service_id,
                    origin,
                    sidr::SENDER_SPAN,
                    Claim::sidr(origin, req.request_id),
                    None,
                )
            }
            _ => return None,
        };
        Some(Self {
            service_id,
            origin,
            fingerprint: inbound.fingerprint(origin),
            span,
            id,
            qpn,
        })
    }

    fn standing(&self, inbound: &Inbound<'_>) -> Standing {
        let tables = inbound.adapter.tables.lock();
        if let Some(id) = tables.claims.get(self.id) {
            Standing::Duplicate(id)
        } else if tables.records.get(self.fingerprint, inbound.now).is_some() {
            Standing::Remembered
        } else if let Some(old) = self.qpn.and_then(|qpn| tables.claims.get(qpn)) {
            Standing::Stale(old)
        } else {
            let listening = tables.listeners.get(&self.service_id);
            listening.map_or(Standing::Unwanted, |it| Standing::New(it.listener.clone()))
        }
    }
}

pub(crate) fn arrive(inbound: Inbound<'_>) {
    let (adapter, Some(request)) = (inbound.adapter, Request::of(&inbound)) else {
        return;
    };
    let standing = match request.standing(&inbound) {
        Standing::Stale(old) if old.yield_if_deferred() => request.standing(&inbound),
        standing => standing,
    };
    match standing {
        Standing::Duplicate(id) => match id.receive(inbound) {
            Ok(()) => {}
            Err(Unheard::Dropped(counter)) => adapter.count(counter),
            // It has ended this very moment.
            Err(Unheard::Stranger(inbound) | Unheard::Stale(inbound, _)) => {
                receive::answer_from_record(inbound, request.fingerprint)
            }
        },
        Standing::Remembered => receive::answer_from_record(inbound, request.fingerprint),
        Standing::Stale(old) => receive::reject_stale(inbound, &old),
        Standing::Unwanted => inbound.with_way_back(|inbound, address| {
            refuse_unwanted(&inbound, &address, request.service_id)
        }),
        Standing::New(listener) if listener.pending() >= inbound.port.pending_limit() => {
            inbound.explain(Cause::PendingLimit(inbound.port.pending_limit()));
            adapter.count(Count::PendingLimit);
        }
        Standing::New(listener) => {
            inbound.with_way_back(|inbound, address| admit(inbound, address, &request, listener))
        }
    }
}

fn refuse_unwanted(inbound: &Inbound<'_>, address: &AhAttr, service_id: ServiceId) {
    let is_elsewhere = (inbound.adapter.shared.adapters.lock().values())
        .any(|adapter| adapter.tables.lock().listeners.get(&service_id).is_some());
    inbound.explain(if is_elsewhere {
        Cause::OtherDevice
    } else {
        Cause::NoListener
    });
    inbound.adapter.count(Count::RejectedNoListener);
    match stateless::reply(inbound.message, Answer::SidrRep(SidrRep::UNSUPPORTED), None) {
        Some(reply) => inbound.reply(address, &reply, Occasion::First),
        None => {
            trace::no_listener(&inbound.message.body);
            inbound.reject(address, RejectReason::INVALID_SERVICE_ID, &[]);
        }
    }
}

fn admit(inbound: Inbound<'_>, address: AhAttr, request: &Request, listener: Arc<Listener>) {
    let (adapter, tid) = (inbound.adapter, inbound.message.tid);
    let local_id = adapter.new_comm_id();
    let (mut talk, remote_id) = match &inbound.message.body {
        Body::Req(req) => match connection(&inbound, &address, req, local_id) {
            Ok(talk) => (talk, req.local_id),
            Err(Unusable::NoMemory) => return adapter.count(Count::NoMemory),
            Err(Unusable::Rejected(reason)) => return refuse_unusable(&inbound, &address, reason),
            Err(Unusable::Alternate(primary)) => {
                return refuse_unusable(&inbound, &primary.address, RejectReason::INVALID_ALT_GID)
            }
        },
        Body::SidrReq(req) => {
            let (port, pkey_index) = (inbound.port.clone(), inbound.mad.pkey_index());
            let route = Route {
                port,
                address,
                pkey_index,
                data_lid: None,
            };
            (
                Talk::new(
                    Exchange::Sidr(Sidr::asked(*req, tid)),
                    route,
                    None,
                    inbound.now,
                ),
                req.request_id,
            )
        }
        _ => return,
    };
    let Request {
        origin,
        fingerprint,
        span,
        ..
    } = *request;
    talk.await_listener(
        Sender {
            origin,
            fingerprint,
            span,
            is_patient: false,
        },
        &listener,
    );
    match Id::for_request(
        adapter,
        talk,
        inbound.mad,
        (request.service_id, local_id, remote_id),
    ) {
        Ok(id) => listener.submit(id, inbound.port),
        Err(counter) => adapter.count(counter),
    }
}

enum Unusable {
    Rejected(RejectReason),
    /// The primary route has been accepted, and carries the REJ.
    Alternate(Route),
    NoMemory,
}

/// How a REQ came, given the address that leads back to its sender.
pub(crate) fn arrival(port: device::Port<'_>, mad: &ReceivedMad, address: &AhAttr) -> Arrival {
    match address.next_hop().zip(address.sgid()) {
        Some((hop, sgid)) => Arrival::Roce {
            v2: sgid.kind() == bindings::IB_GID_TYPE_ROCE_UDP_ENCAP,
            dmac: hop.dmac,
        },
        None => mad.ib_arrival(port),
    }
}

fn connection(
    inbound: &Inbound<'_>,
    address: &AhAttr,
    req: &Req,
    local_id: CommId,
) -> Result<Talk, Unusable> {
    use {RejectReason as Reason, Unusable::Rejected};

    let transport = req
        .receiver_transport()
        .ok_or(Rejected(Reason::INVALID_TRANSPORT_TYPE))?;
    let arrival = arrival(inbound.hardware, &inbound.mad, address);
    let primary = req.primary_path(arrival, address.hop_limit());
    let alternate = req.alternate_path(arrival);
    // A REQ must not aim our REPs, or a QP, at a third party.
    if inbound
        .roce_header()
        .is_some_and(|it| (it.source, it.destination) != (primary.dgid, primary.sgid))
    {
        return Err(Rejected(Reason::INVALID_GID));
    }
    let along = |path, sgid| Route::along(inbound.adapter, &rdma::path::to_c(path), sgid).ok();
    let mut route = along(&primary, address.sgid()).ok_or(Rejected(Reason::INVALID_GID))?;
    route.data_lid = path::data_lid(req.data_lid(arrival));
    let alternate_route = match &alternate {
        None => None,
        Some(path) => {
            // Nothing in a REQ says which netdev an alternate RoCE path would use.
            let Some(alternate) = along(path, None).filter(|route| !route.is_roce()) else {
                return Err(Unusable::Alternate(route));
            };
            Some(KBox::new(alternate, GFP_KERNEL).map_err(|_| Unusable::NoMemory)?)
        }
    };
    let lifetimes = Lifetimes {
        primary: primary.packet_lifetime,
        alternate: alternate.map(|path| path.packet_lifetime),
    };
    let connection =
        Connection::requested(req, transport, lifetimes, inbound.message.tid, local_id);
    Ok(Talk::new(
        Exchange::Connection(connection),
        route,
        alternate_route,
        inbound.now,
    ))
}

fn refuse_unusable(inbound: &Inbound<'_>, address: &AhAttr, reason: RejectReason) {
    inbound.explain(Cause::Unusable(reason));
    inbound.adapter.count(Count::RejectedBadPath);
    // The refusal of a GID suggests one that would do.
    let suggestion = match (reason, inbound.message.body) {
        (RejectReason::INVALID_GID, _) => inbound.hardware.gid(0).ok(),
        (RejectReason::INVALID_ALT_GID, Body::Req(req)) => Some(req.primary.remote_gid),
        _ => None,
    };
    inbound.reject(
        address,
        reason,
        suggestion.as_ref().map_or(&[], |gid| &gid.0),
    );
}
