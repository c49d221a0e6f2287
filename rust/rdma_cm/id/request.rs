// SPDX-License-Identifier: GPL-2.0

//! A request's way from a transport to a consumer.

use super::{
    enter,
    state::{Backlog, Listener, Role},
    Id, Locked, Phase, State, Transport,
};
use crate::{
    adapter::Adapter,
    explain::{self, endpoint, Cause, Count, Fault, Outcome},
    namespace::Namespace,
    neighbours::{NextHop, Watch},
    select::{Choice, Local},
};
use core::{net::IpAddr, num::NonZeroI32};
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use proto::{
    cma::{
        listen::{Miss, Place},
        Addr, HeaderError, IbAddr, IpHeader, PortSpace,
    },
    path,
    report::{Endpoint, Failure, Name, Operation, Owner},
};
use rdma::{
    bindings,
    cma::{
        address::Link,
        event::{Event, Params},
        ib,
        id::{Creator, HandlerGuard, Nesting},
        HandedBack,
    },
    device::Port,
    gid,
    net::{Net, NetDevice},
    trace::rdma_cma as trace,
    Device,
};

/// The id for a request, before the consumer has seen it.
pub(super) struct Child {
    pub(super) id: Arc<Id>,
    /// The listener's device.
    pub(super) adapter: Arc<Adapter>,
    /// The listener's address.
    listening_on: Addr,
}

/// Records and counts a request that never reached a consumer, and gives the transport's code.
#[cold]
pub(super) fn turn_away(
    fault: Fault,
    device: &Device,
    [source, destination]: [Endpoint; 2],
    listener: Option<&Id>,
) -> NonZeroI32 {
    fault.cause.refusal_counter().add();
    explain::record(Failure {
        operation: Operation::Accept,
        source,
        destination,
        device: Name::new(&device.name()),
        owner: listener.map_or(Owner::Unknown, |listener| listener.shared.lock().owner()),
        cause: fault.cause,
    });
    NonZeroI32::new(fault.error.to_errno()).unwrap_or(NonZeroI32::MIN)
}

impl Id {
    /// Makes the id for a request to this listener, whose handler lock is held.
    pub(super) fn new_child(
        &self,
        _handler: &HandlerGuard<'_>,
        space: u32,
        qp_type: bindings::ib_qp_type,
    ) -> Outcome<Child> {
        let inner = self.shared.lock();
        let consumer = match &inner.state {
            State::Listening(Listener::Hidden(parent, _)) => parent.shared.consumer(),
            State::Listening(_) => self.shared.consumer(),
            _ => return Err(Cause::NoListener.with(ECONNABORTED)),
        };
        let (adapter, listening_on) = (
            inner.attachment()?.adapter.clone(),
            inner.source().ok_or(EINVAL)?,
        );
        let id = Id::new(
            self.shared.net(),
            consumer,
            Creator::OwnerOf(&inner),
            space,
            qp_type,
        )?;
        drop(inner);
        Ok(Child {
            id: id.register()?,
            adapter,
            listening_on,
        })
    }

    /// Gives a child its addresses and its port.
    pub(super) fn settle(
        self: &Arc<Self>,
        inner: &mut Locked<'_>,
        [own, peer]: [&Addr; 2],
        link: &Link,
        choice: Choice,
    ) -> Result {
        inner.role = Role::Passive;

        inner.set_destination(peer);
        inner.set_link(link);
        self.attach(inner, choice, own)
    }

    /// Presents a child, whose transport is in place, to the consumer.
    pub(super) fn offer(
        &self,
        listener: &Id,
        mut inner: Locked<'_>,
        handler: &HandlerGuard<'_>,
        params: &Params<'_>,
    ) -> Result<(), NonZeroI32> {
        enter(&mut inner, State::Connection(Phase::Offered));
        drop(inner);
        let event = Event::new(bindings::RDMA_CM_EVENT_CONNECT_REQUEST, 0).with_params(params);
        let answer = handler.deliver(event);

        let full = answer.is_err_and(|code| code.get() == ENOMEM.to_errno());
        let backlog = if full { Backlog::Full } else { Backlog::Open };
        let is_news = listener.shared.lock().state.update_backlog(backlog);
        if full {
            let mut inner = self.shared.lock();
            inner.state.advance(Phase::Failed);
            Count::BacklogFull.add();
            // These requests come again and again, and must not push all else out of the records.
            if is_news {
                self.note_failure(&inner, Cause::BacklogFull);
            }
        }
        answer
    }
}

/// The IP side of a request that has an IP header.
struct OverIp {
    own: Addr,
    peer: Addr,
    netdev: ARef<NetDevice>,
    net: ARef<Net>,
    next_hop: IpAddr,
}

/// A REQ or SIDR_REQ, and what is known of where it is going.
struct Arrival<'a> {
    request: &'a ib::Request<'a>,
    port: Port<'a>,
    ip: Option<OverIp>,
    listener: Arc<Id>,
}

fn ip_ends(request: &ib::Request<'_>) -> Result<(Addr, Addr), HeaderError> {
    let (header, _) = IpHeader::parse(request.params.data)?;
    Ok((
        Addr::Ip((header.destination, request.service as u16).into()),
        Addr::Ip(header.source),
    ))
}

impl OverIp {
    /// Anybody can write anything in the header, so the addresses must suit the netdev.
    fn new(request: &ib::Request<'_>, port: Port<'_>, own: Addr, peer: Addr) -> Outcome<Self> {
        let netdev = match port.is_roce() {
            true => request.gid.and_then(NetDevice::of_gid),
            false => NetDevice::of_ipoib(
                port,
                request.pkey,
                request.path.map(|path| gid::from_c(&path.sgid)),
                &own,
            ),
        };
        let netdev = netdev.ok_or(Cause::NotLocal.with(ENODEV))?;
        let unreachable = Cause::NoRouteBack.with(EHOSTUNREACH);
        let net = netdev
            .namespace()
            .filter(|_| netdev.is_up())
            .ok_or(unreachable)?;
        let (own_ip, peer_ip) = own.ip().zip(peer.ip()).ok_or(EINVAL)?;
        if ![own_ip, peer_ip]
            .into_iter()
            .all(|ip| proto::cma::listen::is_host(ip, netdev.is_loopback()))
        {
            return Err(Cause::BadHeader.with(EHOSTUNREACH));
        }
        let next_hop = netdev.next_hop(&net, own_ip, peer_ip).ok_or(unreachable)?;
        Ok(Self {
            own,
            peer,
            netdev,
            net,
            next_hop,
        })
    }
}

impl<'a> Arrival<'a> {
    fn new(request: &'a ib::Request<'a>) -> Outcome<Self> {
        let port = request.device.port(request.port).ok_or(EINVAL)?;
        let ip = match ip_ends(request) {
            Ok((own, peer)) => Some(OverIp::new(request, port, own, peer)?),
            Err(HeaderError::NotIp) => None,
            Err(HeaderError::Malformed) => return Err(Cause::BadHeader.with(EINVAL)),
        };
        let (space, number) =
            PortSpace::of_service(request.service).ok_or(Cause::NoListener.with(EINVAL))?;
        let place = Place {
            device: request.device.index(),
            port: request.port,
            interface: ip.as_ref().map_or(0, |ip| ip.netdev.index()),
        };
        let namespace = Namespace::of(ip.as_ref().map_or(Net::initial(), |ip| &ip.net))?;
        let listener = namespace
            .listener(space, number, &place, ip.as_ref().map(|ip| &ip.own))
            .and_then(|listener| listener.listener_on(request.device).ok_or(Miss::Device))
            .map_err(|miss| match miss {
                // ib_cm passes on only requests that somebody listens for.
                Miss::NotListening => Cause::OtherNamespace.with(EINVAL),
                Miss::Address => Cause::OtherAddress.with(EINVAL),
                Miss::Device => Cause::OtherDevice.with(EINVAL),
            })?;
        Ok(Self {
            request,
            port,
            ip,
            listener,
        })
    }

    fn check_qp_type(&self) -> Outcome {
        let (wanted, offered) = (self.listener.shared.qp_type(), self.request.qp_type);
        // A listener of type zero takes all.
        if wanted != 0 && wanted != offered {
            return Err(Cause::WrongQpType { wanted, offered }.with(EINVAL));
        }
        Ok(())
    }

    /// The two ends, for a listener on the native address `listening_on`.
    fn native_ends(&self, listening_on: IbAddr) -> (Addr, Addr) {
        let (own, peer) = match self.request.path {
            None => (listening_on, IbAddr::default()),
            Some(path) => {
                let on_path = IbAddr {
                    pkey: self.request.pkey,
                    flow_info: u32::from_be(path.flow_label),
                    ..IbAddr::default()
                };
                (
                    IbAddr {
                        gid: gid::from_c(&path.sgid).0,
                        service: self.request.service,
                        ..on_path
                    },
                    IbAddr {
                        gid: gid::from_c(&path.dgid).0,
                        ..on_path
                    },
                )
            }
        };
        (
            Addr::Ib(IbAddr {
                service_mask: u64::MAX,
                ..own
            }),
            Addr::Ib(peer),
        )
    }

    /// Fills in the child, and returns the private data that is the consumer's.
    fn furnish(&self, child: &Child, inner: &mut Locked<'_>) -> Outcome<&'a [u8]> {
        let (request, id) = (self.request, &child.id);
        let ((own, peer), data) = match (child.listening_on, &self.ip) {
            (Addr::Ib(listening_on), _) => (self.native_ends(listening_on), request.params.data),
            (_, Some(ip)) => (
                (ip.own, ip.peer),
                request.params.data.get(IpHeader::LEN..).ok_or(EINVAL)?,
            ),
            (_, None) => return Err(Cause::OtherAddress.with(EINVAL)),
        };
        let mut link = match (&self.ip, own) {
            (Some(ip), _) => Link::of_netdev(&ip.netdev),
            (None, Addr::Ib(ib)) if !own.is_wildcard() => Link::native(own.gid(), ib.pkey),
            (None, _) => Link::native(self.port.gid(0)?, request.pkey),
        };
        id.check_space(&link)?;

        let eligible = id.eligible(inner);
        let choice = match request.gid {
            // ib_cm has done the lookup.
            Some(gid) if self.ip.is_some() && self.port.is_roce() && gid.gid() == own.gid() => {
                eligible
                    .includes(request.device)
                    .then(|| Choice::new(&child.adapter, self.port, Some(gid.into())))
            }
            _ => {
                let netdev = self.ip.as_ref().map(|ip| &*ip.netdev);
                eligible.try_port(
                    &child.adapter,
                    self.port,
                    &Local {
                        address: &own,
                        link: &link,
                        netdev,
                    },
                )
            }
        };
        let choice = choice.ok_or(Cause::NotLocal.with(ENODEV))?;

        if let Some(path) = request.path {
            link.set_destination_gid(gid::from_c(&path.dgid));
            inner.set_paths(path, request.alternate)?;
            if let (Some(ip), path::Link::RoceV1 { dmac } | path::Link::RoceV2 { dmac }) =
                (&self.ip, rdma::path::from_c(path).link)
            {
                let hop = NextHop::new(&ip.netdev, ip.next_hop, &ip.peer, dmac);
                inner.next_hop = hop.map(|hop| Watch::new(&id.namespace, hop)).transpose()?;
            }
        }
        id.settle(inner, [&own, &peer], &link, choice)?;
        Ok(data)
    }
}

/// The listener that a request has missed for this cause.
#[cold]
fn missed_listener(request: &ib::Request<'_>, cause: Cause) -> Option<Arc<Id>> {
    let (space, number) = PortSpace::of_service(request.service)?;
    let listener = |namespace: Arc<Namespace>| namespace.any_listener(space, number);
    match cause {
        Cause::OtherNamespace => Namespace::all().find_map(listener),
        Cause::OtherAddress | Cause::OtherDevice => {
            let port = request.device.port(request.port)?;
            let ends = ip_ends(request).ok();
            let ip = ends.and_then(|(own, peer)| OverIp::new(request, port, own, peer).ok());
            listener(Namespace::of(ip.as_ref().map_or(Net::initial(), |ip| &ip.net)).ok()?)
        }
        _ => None,
    }
}

/// Takes a request from ib_cm to the consumer that listens for it.
pub(super) fn receive(
    request: &ib::Request<'_>,
    offer: ib::Offer<'_, Id>,
) -> Result<(), HandedBack> {
    let refusal = |fault, listener: Option<&Id>| {
        let ends = match (ip_ends(request), request.path) {
            (Ok((own, peer)), _) => [peer, own].map(Some).map(endpoint),
            (_, Some(path)) => [
                Endpoint::Gid(gid::from_c(&path.dgid).0),
                Endpoint::Service(gid::from_c(&path.sgid).0, request.service),
            ],
            _ => [
                Endpoint::Unknown,
                Endpoint::Service([0; 16], request.service),
            ],
        };
        turn_away(fault, request.device, ends, listener)
    };
    let arrival = match Arrival::new(request) {
        Ok(arrival) => arrival,
        Err(fault) => {
            let missed = missed_listener(request, fault.cause);
            return Err(offer.refuse(refusal(fault, missed.as_deref())));
        }
    };
    let listener = arrival.listener.clone();
    let kind = if request.path.is_some() {
        bindings::IB_CM_REQ_RECEIVED
    } else {
        bindings::IB_CM_SIDR_REQ_RECEIVED
    };
    trace::req_handler(listener.shared.traced(), kind as c_int);

    let listening = listener.shared.lock_handler(Nesting::Listener);
    let child = arrival
        .check_qp_type()
        .and_then(|()| listener.new_child(&listening, listener.shared.space(), request.qp_type));
    let child = match child {
        Ok(child) => child,
        Err(fault) => return Err(offer.refuse(refusal(fault, Some(&listener)))),
    };
    let id = &child.id;
    let handler = id.shared.lock_handler(Nesting::Child);
    let mut inner = id.shared.lock();
    let furnished = arrival.furnish(&child, &mut inner);
    // The handler may take long, and the netdev must not wait for it.
    drop(arrival);
    let data = match furnished {
        Ok(data) => data,
        Err(fault) => {
            drop((inner, listening));
            id.destroy_under(handler);
            return Err(offer.refuse(refusal(fault, Some(&listener))));
        }
    };

    let transport = offer.adopt(id);
    inner.show_ib(&transport);
    inner.transport = Some(Transport::Ib(transport));
    let answer = id.offer(
        &listener,
        inner,
        &handler,
        &Params {
            data,
            ..request.params
        },
    );
    drop(listening);
    if answer.is_ok() && request.path.is_some() {
        id.ask_for_time();
    }
    id.obey(handler, answer)
}
