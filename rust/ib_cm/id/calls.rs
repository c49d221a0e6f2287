// SPDX-License-Identifier: GPL-2.0

//! What a consumer can ask of an id. Only the two calls that begin an exchange may sleep.

use super::{Id, Inner, Role, Talk};
use crate::{report::Count, route::Route, trace};
use kernel::{alloc::Flags, prelude::*, sync::Arc};
use proto::{
    connection::{Connection, Lifetimes, Transport},
    effects::{Effects, Input, Outgoing, Refusal},
    exchange::Exchange,
    message::{Body, Kind, Mad, Message, PathInfo, Payload, Rep, Req, SidrRep, SidrReq},
    path,
    retry::{Awaited, Budget},
    sidr::Sidr,
    time::{Instant, Timeout},
    CommId, Guid, RejectReason, ServiceId,
};
use rdma::{bindings, clock, cm::QpAttr, GidAttr};

/// The paths of a new connection.
pub(crate) struct Paths<'a> {
    pub(crate) primary: &'a bindings::sa_path_rec,
    pub(crate) sgid: Option<&'a GidAttr>,
    pub(crate) alternate: Option<&'a bindings::sa_path_rec>,
    /// For data, where that takes other LIDs than CM messages do.
    pub(crate) inbound_lid: Option<u16>,
    pub(crate) outbound_lid: Option<u16>,
}

impl Inner {
    pub(super) fn is_idle(&self) -> bool {
        match &self.role {
            Role::Unused => true,
            Role::Listening(_) => false,
            Role::Talking(talk) => talk.exchange.is_idle(),
        }
    }
}

fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(EINVAL)
}

impl Id {
    fn ack_delay(&self) -> Timeout {
        Timeout::new(self.adapter.device.attrs().local_ca_ack_delay)
    }

    /// Sends a REQ. `req` holds the consumer's fields, and the rest are filled in here.
    pub(crate) fn connect(
        self: &Arc<Self>,
        mut req: Req,
        modifier: u32,
        transport: Transport,
        paths: Paths<'_>,
        payload: Payload<'_>,
    ) -> Result {
        let primary = rdma::path::from_c(paths.primary);
        let alternate = paths.alternate.map(rdma::path::from_c);
        require(payload.fits(Kind::Req))?;
        require(alternate.is_none_or(|it| (it.pkey, it.mtu) == (primary.pkey, primary.mtu)))?;
        require(self.inner.lock().is_idle())?;

        let mut route = Route::along(&self.adapter, paths.primary, paths.sgid)?;
        route.data_lid = paths.outbound_lid.and_then(path::data_lid);
        let alternate_route = match paths.alternate {
            Some(path) => Some(KBox::new(
                Route::along(&self.adapter, path, None)?,
                GFP_KERNEL,
            )?),
            None => None,
        };
        (req.guid, req.pkey, req.mtu) = (self.adapter.device.guid(), primary.pkey, primary.mtu);
        req.primary = PathInfo::offer(&primary, self.ack_delay(), paths.inbound_lid);
        req.alternate = alternate
            .map(|it| PathInfo::offer(&it, self.ack_delay(), None))
            .unwrap_or_default();
        let lifetimes = Lifetimes {
            primary: primary.packet_lifetime,
            alternate: alternate.map(|it| it.packet_lifetime),
        };

        self.begin(
            req.service_id,
            route,
            alternate_route,
            payload,
            |local_id, tid| {
                req.local_id = local_id;
                let connection = Connection::connect(&mut req, transport, lifetimes, tid);
                (
                    Exchange::Connection(connection),
                    Message {
                        tid,
                        modifier,
                        body: Body::Req(req),
                    },
                )
            },
        )
    }

    /// Sends a SIDR_REQ.
    pub(crate) fn ask(
        self: &Arc<Self>,
        service_id: ServiceId,
        (path, sgid): (&bindings::sa_path_rec, Option<&GidAttr>),
        budget: Budget,
        payload: Payload<'_>,
    ) -> Result {
        require(payload.fits(Kind::SidrReq))?;
        let route = Route::along(&self.adapter, path, sgid)?;
        self.begin(service_id, route, None, payload, |request_id, tid| {
            let request = SidrReq {
                request_id,
                pkey: u16::from_be(path.pkey),
                service_id,
            };
            (
                Exchange::Sidr(Sidr::ask(request, tid, budget)),
                Message::new(tid, Body::SidrReq(request)),
            )
        })
    }

    fn begin(
        self: &Arc<Self>,
        service_id: ServiceId,
        route: Route,
        alternate: Option<KBox<Route>>,
        payload: Payload<'_>,
        open: impl FnOnce(CommId, u64) -> (Exchange, Message),
    ) -> Result {
        let buffer = blank(GFP_KERNEL)?;
        let (mut inner, now) = (self.inner.lock(), clock::now());
        require(inner.is_idle())?;
        if !inner.mailbox.has_room_for_exchange() {
            return Err(EBUSY);
        }
        // A late answer to the id's last request must not be taken for an answer to this one.
        let name = if inner.talk().is_some() {
            self.adapter.new_comm_id()
        } else {
            self.public.local_id()
        };
        let enrolled = self.adapter.tables.lock().enrol_somewhere(self, name)?;
        let freed = self.vacate(&mut inner);

        let (exchange, message) = open(enrolled, route.port.agent.tid(enrolled.0));
        let mut talk = Talk::new(exchange, route, alternate, now);
        talk.kept = Some(written(buffer, &message, payload));
        inner.role = Role::Talking(talk);
        self.public.show_names(service_id, enrolled, CommId::NONE);
        self.commit(inner, &mut Effects::default(), None, now);
        Self::pass_slots_on(freed);
        Ok(())
    }

    /// Takes a step for the consumer. In a wrong state nothing changes.
    #[inline(always)]
    fn act(
        self: &Arc<Self>,
        input: Input,
        step: impl FnOnce(&mut Talk, Instant) -> Result<Effects, Refusal>,
    ) -> Result {
        let (mut inner, now) = (self.inner.lock(), clock::now());
        match inner
            .talk()
            .map_or(Err(Refusal::WrongState), |talk| step(talk, now))
        {
            Ok(mut effects) => {
                self.commit(inner, &mut effects, None, now);
                Ok(())
            }
            Err(Refusal::Connected) => Err(EISCONN),
            Err(_) => {
                trace::refused(&self.public, input);
                Err(EINVAL)
            }
        }
    }

    /// A call that carries nothing but its name. It is safe in an interrupt if it sends nothing.
    #[inline(always)]
    pub(crate) fn call(self: &Arc<Self>, input: Input) -> Result {
        self.act(
            input,
            #[inline(always)]
            |talk, now| {
                let effects = talk.exchange.step(input, now)?;
                if let (Input::Migrated, Some(alternate)) = (input, &talk.alternate) {
                    talk.route = Route::clone(alternate);
                }
                Ok(effects)
            },
        )
    }

    /// Sends a REP. `rep` holds the consumer's fields, and the rest are filled in here.
    pub(crate) fn accept(
        self: &Arc<Self>,
        mut rep: Rep,
        modifier: u32,
        payload: Payload<'_>,
    ) -> Result {
        let buffer = room_for(Kind::Rep, payload)?;
        (rep.guid, rep.target_ack_delay) = (self.adapter.device.guid(), self.ack_delay());
        self.act(Input::Accept, |talk, now| {
            let Exchange::Connection(connection) = &mut talk.exchange else {
                return Err(Refusal::WrongState);
            };
            let effects = connection.accept(&mut rep, now)?;
            let message = Message {
                modifier,
                ..connection.answer(Body::Rep(rep))
            };
            talk.kept = Some(written(buffer, &message, payload));
            Ok(effects)
        })
    }

    /// Sends a SIDR_REP.
    pub(crate) fn answer(
        self: &Arc<Self>,
        reply: SidrRep,
        modifier: u32,
        payload: Payload<'_>,
    ) -> Result {
        let buffer = room_for(Kind::SidrRep, payload)?;
        self.act(Input::Accept, |talk, now| {
            let Exchange::Sidr(sidr) = &mut talk.exchange else {
                return Err(Refusal::WrongState);
            };
            let effects = sidr.step(Input::Accept, now)?;
            let message = Message {
                modifier,
                ..sidr.answer(SidrRep {
                    info_length: payload.info.len() as u8,
                    ..reply
                })
            };
            talk.kept = Some(written(buffer, &message, payload));
            Ok(effects)
        })
    }

    /// Sends a REJ.
    pub(crate) fn reject(self: &Arc<Self>, reason: RejectReason, payload: Payload<'_>) -> Result {
        self.say(Input::Reject(reason), Kind::Rej, payload)
            .inspect(|()| self.adapter.count(Count::RejectedByConsumer))
    }

    /// Sends an RTU, a REJ, a DREQ or a DREP, which need memory only if they have a payload.
    #[inline(always)]
    pub(crate) fn say(self: &Arc<Self>, input: Input, kind: Kind, payload: Payload<'_>) -> Result {
        if payload.is_empty() {
            return self.call(input);
        }
        self.say_with(input, kind, payload)
    }

    fn say_with(self: &Arc<Self>, input: Input, kind: Kind, payload: Payload<'_>) -> Result {
        let buffer = room_for(kind, payload)?;
        self.act(input, |talk, now| {
            let effects = talk.exchange.step(input, now)?;
            // A DREQ is not sent until it has a slot, and a DREP may have been sent already.
            let outgoing = match (effects.send, kind) {
                (Some((outgoing, _)), _) => outgoing,
                (None, Kind::Drep) => Outgoing::Drep,
                (None, _) => Outgoing::Awaited(Awaited::Dreq),
            };
            let guid = if payload.info.is_empty() {
                self.adapter.device.guid()
            } else {
                Guid::default()
            };
            let tid = talk.route.port.agent.tid(self.public.local_id().0);
            talk.kept = talk.exchange.plain(outgoing, guid, tid).map(|mut message| {
                if let (Body::Rej(rej), length @ 1..) = (&mut message.body, payload.info.len()) {
                    rej.info_length = length as u8;
                }
                written(buffer, &message, payload)
            });
            Ok(effects)
        })
    }

    /// Fills in the attributes for the state that `attr` names, and returns their mask.
    pub(crate) fn qp_attr(&self, attr: QpAttr<'_>) -> Result<c_int> {
        let (mut inner, target) = (self.inner.lock(), attr.target());
        let mask = inner.talk().and_then(|talk| {
            let Exchange::Connection(connection) = &talk.exchange else {
                return None;
            };
            let primary = talk.route.for_qp();
            let alternate = talk
                .alternate
                .as_deref()
                .filter(|route| route.address.dlid() != 0);
            let alternate = alternate
                .map(Route::for_qp)
                .zip(connection.alternate_ack_timeout());
            Some(match target {
                bindings::IB_QPS_INIT => {
                    attr.init(connection.qp_init()?, &self.adapter.device, primary)
                }
                bindings::IB_QPS_RTR => attr.rtr(connection.qp_rtr()?, primary, alternate),
                bindings::IB_QPS_RTS => attr.rts(connection.qp_rts()?, alternate),
                _ => return None,
            })
        });
        mask.ok_or(EINVAL)
            .inspect_err(|_| trace::no_qp_attr(&self.public, target))
    }
}

/// Memory to keep a message in, taken before any state changes.
fn room_for(kind: Kind, payload: Payload<'_>) -> Result<KBox<Mad>> {
    require(payload.fits(kind))?;
    blank(crate::atomic())
}

fn blank(flags: Flags) -> Result<KBox<Mad>> {
    KBox::init(pin_init::init_zeroed(), flags)
}

fn written(mut blank: KBox<Mad>, message: &Message, payload: Payload<'_>) -> KBox<Mad> {
    message.write(payload, &mut blank);
    blank
}
