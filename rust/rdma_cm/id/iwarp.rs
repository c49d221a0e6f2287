// SPDX-License-Identifier: GPL-2.0

//! Connections through iw_cm.

use super::{
    enter,
    request::{turn_away, Child},
    Id, Locked, Phase, State, Transport,
};
use crate::{
    explain::{endpoint, Cause, Count, Fault, Outcome},
    select::Local,
};
use kernel::{error::to_result, prelude::*, sync::Arc};
use proto::cma::{listen::Place, Addr, PortSpace};
use rdma::{
    bindings,
    cma::{
        address::Link,
        event::{Event, Params},
        id::Nesting,
        iw::{self, Stage},
        HandedBack,
    },
    net::NetDevice,
    Device,
};

impl Id {
    /// The newest id that listens on `address` of a device.
    ///
    /// An iWARP driver gives a TCP port to one listener only. So an id that takes over during
    /// another's ADDR_CHANGE shares that one's transport, and gets its requests once it is gone.
    pub(super) fn newest_listener(&self, device: &Device, address: &Addr) -> Option<Arc<Self>> {
        let space = PortSpace::new(self.shared.space())?;
        let interface = Link::of_address(self.shared.net(), address).ok()?.interface;
        device.ports().find_map(|port| {
            let place = Place {
                device: device.index(),
                port: port.number(),
                interface,
            };
            self.namespace
                .listener(space, address.port(), &place, Some(address))
                .ok()
        })
    }

    /// The id that has taken over from this listener, if this one is destroyed.
    fn successor(&self, device: &Device, address: &Addr) -> Option<Arc<Self>> {
        if !matches!(self.shared.lock().state, State::Destroyed) {
            return None;
        }
        let successor = self.newest_listener(device, address)?;
        let is_open = matches!(successor.shared.lock().transport, Some(Transport::Iw(_)));
        is_open.then_some(successor)
    }

    pub(super) fn connect_iwarp(
        self: &Arc<Self>,
        mut inner: Locked<'_>,
        params: &Params<'_>,
    ) -> Outcome {
        let (source, destination) = (inner.source().ok_or(EINVAL)?, inner.destination());
        let device = &inner.attachment()?.adapter.device;
        let transport = iw::CmId::new(
            device,
            self,
            &source,
            destination.as_ref(),
            inner.options.tos,
            false,
        )?;
        // The QP takes its access flags from iw_cm, so that comes first.
        inner.show_iw(Some(&transport));
        inner.transport = Some(Transport::Iw(transport.clone()));
        enter(
            &mut inner,
            State::Connection(Phase::Requested(rdma::clock::now(), 0)),
        );
        drop(inner);

        Count::IwarpConnects.add();
        let outcome = self.make_qp_ready(Some(params), false).and_then(|()| {
            transport
                .connect(params)
                .map_err(Fault::blaming(|error| match error {
                    // It comes at once only from TCP. The application's refusal comes as an event.
                    ECONNREFUSED => Cause::NoListener,
                    _ => Cause::of_tcp(error),
                }))
        });
        if outcome.is_err() {
            Count::IwarpFailed.add();
            let mut inner = self.shared.lock();
            inner.show_iw::<Self>(None);
            inner.transport = None;
            enter(&mut inner, State::RouteResolved);
        }
        outcome
    }

    pub(super) fn accept_iwarp(&self, transport: &iw::CmId<Self>, params: &Params<'_>) -> Outcome {
        self.make_qp_ready(Some(params), false)?;
        // From here on a concurrent reject must stay away from iw_cm.
        let swap = |from, to| {
            let mut inner = self.shared.lock();
            (inner.state.phase() == Some(from))
                .then(|| inner.state.advance(to))
                .ok_or(EINVAL)
        };
        let accepted = Phase::Accepted(rdma::clock::now());
        swap(Phase::Offered, accepted)?;
        Ok(transport
            .accept(params)
            .or_else(|error| swap(accepted, Phase::Offered).and(Err(error)))?)
    }
}

/// Puts the child on the port that serves its address, which must be on the listener's device.
fn furnish(child: &Child, inner: &mut Locked<'_>, ends: Option<(Addr, Addr)>) -> Outcome {
    let (id, (own, peer)) = (&child.id, ends.ok_or(EAFNOSUPPORT)?);
    let link = Link::of_address(id.shared.net(), &own)
        .map_err(Fault::blaming(|_| Cause::OtherNamespace))?;
    let netdev = NetDevice::with_index(id.shared.net(), link.interface);
    let local = Local {
        address: &own,
        link: &link,
        netdev: netdev.as_deref(),
    };
    let eligible = id.eligible(inner);
    let near = child
        .adapter
        .device
        .ports()
        .find_map(|port| eligible.try_port(&child.adapter, port, &local));
    let choice = near.ok_or(Cause::OtherDevice.with(ENODEV))?;
    Ok(id.settle(inner, [&own, &peer], &link, choice)?)
}

impl iw::Handler for Id {
    fn request(
        listener: &Arc<Self>,
        event: &iw::Event<'_>,
        offer: iw::Offer<'_, Self>,
    ) -> Result<(), HandedBack> {
        // A listener on [::] gets its IPv4 clients with mapped addresses.
        let ends = event
            .ends
            .map(|(own, peer)| (own.unmapped(), peer.unmapped()));
        let listening = listener.shared.lock_handler(Nesting::Listener);
        if let Some(successor) = ends.and_then(|(own, _)| listener.successor(offer.device(), &own))
        {
            drop(listening);
            return Self::request(&successor, event, offer);
        }
        Count::IwarpRequests.add();

        let refuse = |offer: iw::Offer<'_, Self>, fault| {
            let (own, peer) = ends.unzip();
            let code = turn_away(
                fault,
                offer.device(),
                [peer, own].map(endpoint),
                Some(listener),
            );
            Err(offer.refuse(code))
        };
        let child = match listener.new_child(&listening, bindings::RDMA_PS_TCP, bindings::IB_QPT_RC)
        {
            Ok(child) => child,
            Err(fault) => return refuse(offer, fault),
        };
        let id = &child.id;
        let handler = id.shared.lock_handler(Nesting::Child);
        let mut inner = id.shared.lock();
        let adopted = match furnish(&child, &mut inner, ends) {
            Ok(()) => offer.adopt(id).map_err(|offer| (offer, ENOMEM.into())),
            Err(fault) => Err((offer, fault)),
        };
        let transport = match adopted {
            Ok(transport) => transport,
            Err((offer, fault)) => {
                drop((inner, listening));
                id.destroy_under(handler);
                return refuse(offer, fault);
            }
        };
        inner.show_iw(Some(&transport));
        inner.transport = Some(Transport::Iw(transport));
        let answer = id.offer(listener, inner, &handler, &event.params);
        drop(listening);
        id.obey(handler, answer)
    }

    fn event(this: &Arc<Self>, stage: Stage, event: &iw::Event<'_>) -> Result<(), HandedBack> {
        let handler = this.lock_handler();
        let mut inner = this.shared.lock();
        if inner.state.phase().is_none() {
            return Ok(());
        }
        let kind = match (stage, to_result(event.status)) {
            (Stage::Closed, _) => {
                Count::IwarpClosed.add();
                inner.state.advance(Phase::Closed);
                drop(inner);
                bindings::RDMA_CM_EVENT_DISCONNECTED
            }
            (Stage::Established, _) | (Stage::Reply, Ok(())) => {
                Count::IwarpEstablished.add();
                this.note_answered(&inner);
                if let Some((own, peer)) = &event.ends {
                    inner.set_source(own);
                    inner.set_destination(peer);
                }
                inner.state.advance(Phase::Established);
                drop(inner);
                bindings::RDMA_CM_EVENT_ESTABLISHED
            }
            (Stage::Reply, Err(error)) => {
                Count::IwarpFailed.add();
                this.fail(inner, Cause::of_tcp(error));
                match error {
                    ECONNRESET | ECONNREFUSED => bindings::RDMA_CM_EVENT_REJECTED,
                    ETIMEDOUT => bindings::RDMA_CM_EVENT_UNREACHABLE,
                    _ => bindings::RDMA_CM_EVENT_CONNECT_ERROR,
                }
            }
        };
        let answer = handler.deliver(Event::new(kind, event.status).with_params(&event.params));
        this.obey(handler, answer)
    }
}
