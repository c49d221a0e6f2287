// SPDX-License-Identifier: GPL-2.0

//! Connections and SIDR exchanges through ib_cm, on InfiniBand and RoCE.

use super::{enter, request, Id, Locked, Phase, State, Transport};
use crate::explain::{Cause, Count, Fault, Outcome};
use kernel::{prelude::*, sync::Arc};
use proto::{
    cma::{port, Addr, IpHeader},
    RejectReason,
};
use rdma::{
    bindings,
    cma::{
        event::{Event, Params},
        ib::{self, Patience},
        id::HandlerGuard,
        HandedBack,
    },
    mad::AhAttr,
    trace::rdma_cma as trace,
};

impl Id {
    /// Sends a REQ or a SIDR_REQ.
    pub(super) fn send_request(
        self: &Arc<Self>,
        mut inner: Locked<'_>,
        params: &Params<'_>,
    ) -> Result {
        let (attachment, route) = (inner.attachment()?, inner.route().ok_or(EINVAL)?);
        let destination = inner.destination().ok_or(EINVAL)?;
        let mut buffer = [0; bindings::IB_CM_SIDR_REQ_PRIVATE_DATA_SIZE as usize];
        let data = match inner.source() {
            Some(Addr::Ip(source)) => {
                // A service's address is a GID, whatever our own is.
                let destination = destination.ip().unwrap_or(source.ip());
                IpHeader {
                    source,
                    destination,
                }
                .prepend(params.data, &mut buffer)
                .ok_or(EINVAL)?
            }
            _ => IpHeader::disguise(params.data, &mut buffer).ok_or(EINVAL)?,
        };
        let service = port::service_id(self.shared.space(), &destination);
        let settings = attachment.settings()?;
        let patience = Patience {
            response_timeout: settings.response_timeout(),
            retries: settings.retries(),
        };

        let transport = ib::CmId::new(&attachment.adapter.device, self)?;
        let now = rdma::clock::now();
        let sent = if inner.qkey.is_some() {
            trace::send_sidr_req(self.shared.traced());
            transport.send_sidr_req(&route, service, data, patience)
        } else {
            trace::send_req(self.shared.traced());
            transport.send_req(
                &route,
                service,
                self.shared.qp_type(),
                inner.psn(),
                &Params { data, ..*params },
                patience,
            )
        };
        if sent.is_err() {
            drop(inner);
            return sent;
        }
        inner.show_ib(&transport);
        inner.transport = Some(Transport::Ib(transport));
        enter(
            &mut inner,
            State::Connection(Phase::Requested(now, patience.retries)),
        );
        Ok(())
    }

    /// Readies the QP and sends a REP.
    pub(super) fn send_reply(&self, params: &Params<'_>) -> Outcome {
        self.make_qp_ready(Some(params), true)?;
        let mut inner = self.shared.lock();
        trace::send_rep(self.shared.traced());
        inner.ib()?.send_rep(inner.psn(), params)?;
        inner.state.advance(Phase::Accepted(rdma::clock::now()));
        Ok(())
    }

    /// Readies the QP and answers a REP with an RTU.
    pub(super) fn confirm_reply(&self) -> Outcome {
        self.make_qp_ready(None, true)?;
        let mut inner = self.shared.lock();
        trace::send_rtu(self.shared.traced());
        inner.ib()?.send_rtu()?;
        inner.state.advance(Phase::Established);
        Ok(())
    }

    /// Answers a SIDR_REQ with our QP number and Q_Key.
    pub(super) fn send_sidr_reply(&self, params: &Params<'_>) -> Outcome {
        let mut inner = self.shared.lock();
        let qkey = match params.qkey {
            0 => self.qkey_or_default(&mut inner)?,
            wanted => use_qkey(&mut inner, wanted)?,
        };
        trace::send_sidr_rep(self.shared.traced());
        inner
            .ib()?
            .send_sidr_rep(bindings::IB_SIDR_SUCCESS, &Params { qkey, ..*params })?;
        inner.state.advance(Phase::Closed);
        Ok(())
    }

    pub(super) fn send_reject(&self, inner: &Locked<'_>, reason: u32, data: &[u8]) -> Result {
        let transport = inner.ib()?;
        if inner.qkey.is_some() {
            trace::send_sidr_rep(self.shared.traced());
            transport.send_sidr_rep(
                bindings::IB_SIDR_REJECT,
                &Params {
                    data,
                    ..Params::default()
                },
            )
        } else {
            trace::send_rej(self.shared.traced());
            transport.send_rej(reason, data)
        }
    }

    /// Starts a disconnect, or answers the peer's. With nothing to disconnect, it succeeds.
    pub(super) fn send_disconnect(&self, inner: &mut Locked<'_>) -> Result {
        let Ok(transport) = inner.ib() else {
            return Ok(());
        };
        trace::disconnect(self.shared.traced());
        match transport.send_dreq() {
            Ok(()) => {
                trace::sent_dreq(self.shared.traced());
                inner.state.advance(Phase::Closing);
            }
            Err(EINVAL) if transport.send_drep().is_ok() => trace::sent_drep(self.shared.traced()),
            Err(ENOMEM) => return Err(ENOMEM),
            Err(_) => {}
        }
        Ok(())
    }

    /// Has ib_cm tell a peer that repeats itself to wait, unless the consumer has answered.
    pub(super) fn ask_for_time(&self) {
        let inner = self.shared.lock();
        if let (Ok(transport), Some(Phase::Offered | Phase::Responded)) =
            (inner.ib(), inner.state.phase())
        {
            trace::prepare_mra(self.shared.traced());
            transport.prepare_mra();
        }
    }

    fn silence_cause(phase: Phase) -> Cause {
        let waited = |since| (rdma::clock::now() - since).millis() / 1000;
        let seconds = phase.waiting_since().map_or(0, waited);
        match phase {
            Phase::Acknowledged(_) => Cause::NeverAccepted,
            Phase::Requested(_, retries) => Cause::NoAnswer {
                tries: retries.saturating_add(1),
                seconds,
            },
            // The client chose how often we try.
            _ => Cause::NeverConfirmed { seconds },
        }
    }

    fn on_reply(&self, mut inner: Locked<'_>) -> Event<'static> {
        self.note_answered(&inner);
        inner.state.advance(Phase::Responded);
        drop(inner);
        self.ask_for_time();
        if !self.shared.has_qp() {
            return Event::new(bindings::RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
        }
        match self.confirm_reply() {
            Ok(()) => Event::new(bindings::RDMA_CM_EVENT_ESTABLISHED, 0),
            Err(fault) => Event::failed(bindings::RDMA_CM_EVENT_CONNECT_ERROR, self.abandon(fault)),
        }
    }

    fn on_sidr_reply(
        &self,
        mut inner: Locked<'_>,
        handler: &HandlerGuard<'_>,
        reply: &ib::SidrReply<'_>,
    ) -> Result<(), core::num::NonZeroI32> {
        let peer = &reply.params;
        let mut address_of_peer = || {
            use_qkey(&mut inner, peer.qkey)?;
            let path = inner.route().ok_or(EINVAL)?.primary;
            Ok::<_, Fault>(AhAttr::from_path(
                inner.attachment()?.port()?,
                path,
                reply.gid,
            )?)
        };
        let address = match reply.status {
            bindings::IB_SIDR_SUCCESS => address_of_peer().map_err(|fault| {
                (
                    fault.cause,
                    Event::failed(bindings::RDMA_CM_EVENT_ADDR_ERROR, fault.error),
                )
            }),
            status => {
                let cause = match status {
                    bindings::IB_SIDR_UNSUPPORTED => Cause::NoListener,
                    bindings::IB_SIDR_REJECT => Cause::PeerRefused,
                    _ => Cause::SidrStatus(status),
                };
                Err((
                    cause,
                    Event::new(bindings::RDMA_CM_EVENT_UNREACHABLE, status as c_int),
                ))
            }
        };
        match address {
            Ok(address) => {
                self.note_answered(&inner);
                inner.state.advance(Phase::Closed);
                drop(inner);
                let event = Event::new(bindings::RDMA_CM_EVENT_ESTABLISHED, 0).with_data(peer.data);
                handler.deliver(event.with_destination(&address, peer.qp_num, peer.qkey))
            }
            Err((cause, event)) => {
                self.fail(inner, cause);
                handler.deliver(event.with_data(peer.data))
            }
        }
    }
}

/// Sets the id's Q_Key, unless it has another.
pub(super) fn use_qkey(inner: &mut Locked<'_>, value: u32) -> Outcome<u32> {
    let slot = inner.qkey.as_mut().ok_or(Cause::NotDatagram.with(EINVAL))?;
    Ok(slot
        .set(value)
        .map_err(|_| Cause::QKeyConflict.with(EINVAL))?
        .get())
}

impl ib::Handler for Id {
    fn request(request: &ib::Request<'_>, offer: ib::Offer<'_, Self>) -> Result<(), HandedBack> {
        request::receive(request, offer)
    }

    fn event(this: &Arc<Self>, event: ib::Event<'_>) -> Result<(), HandedBack> {
        let handler = this.lock_handler();
        let mut inner = this.shared.lock();
        let phase = match (&inner.state, &event) {
            (State::Disconnected, ib::Event::TimewaitOver) => Phase::Closed,
            (_, ib::Event::TimewaitOver) => return Ok(()),
            (State::Connection(phase), _) => *phase,
            _ => return Ok(()),
        };
        let event = match event {
            ib::Event::Acknowledged => {
                if let Some(since) = phase.waiting_since() {
                    inner.state.advance(Phase::Acknowledged(since));
                }
                return Ok(());
            }
            ib::Event::TimedOut => {
                let cause = Self::silence_cause(phase);
                this.fail(inner, cause);
                Event::failed(bindings::RDMA_CM_EVENT_UNREACHABLE, ETIMEDOUT)
            }
            ib::Event::Reply(peer) => this.on_reply(inner).with_params(&peer),
            ib::Event::Rejected(reason, data) => {
                Count::RejectsReceived.add();
                this.fail(inner, Cause::of_reject(RejectReason(reason as u16)));
                // The event matters more than a QP that cannot be flushed.
                let _ = this.flush_qp();
                Event::new(bindings::RDMA_CM_EVENT_REJECTED, reason as c_int).with_data(data)
            }
            ib::Event::Established => {
                if phase != Phase::Closing {
                    inner.state.advance(Phase::Established);
                }
                drop(inner);
                Event::new(bindings::RDMA_CM_EVENT_ESTABLISHED, 0)
            }
            ib::Event::Disconnected(result) => {
                enter(&mut inner, State::Disconnected);
                drop(inner);
                Event::new(
                    bindings::RDMA_CM_EVENT_DISCONNECTED,
                    result.err().map_or(0, Error::to_errno),
                )
            }
            ib::Event::TimewaitOver => {
                drop(inner);
                Event::new(bindings::RDMA_CM_EVENT_TIMEWAIT_EXIT, 0)
            }
            ib::Event::SidrReply(reply) => {
                let answer = this.on_sidr_reply(inner, &handler, &reply);
                return this.obey(handler, answer);
            }
        };
        let answer = handler.deliver(event);
        this.obey(handler, answer)
    }
}
