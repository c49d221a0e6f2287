// SPDX-License-Identifier: GPL-2.0

//! A message reaches the id that it names.

use super::{Id, Sender, Talk};
use crate::{
    index::Conflict,
    port::Group,
    receive::Inbound,
    report::{Cause, Count},
    route::Route,
    tables::Claim,
    trace,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    connection::State,
    effects::{Input, Refusal},
    exchange::Exchange,
    message::{Body, Lap, Rep},
};

/// Why an id has not taken a message.
pub(crate) enum Unheard<'a> {
    /// It is not for the exchange that the id has now.
    Stranger(Inbound<'a>),
    /// It is a REP for a QP that this other id is connected to.
    Stale(Inbound<'a>, Arc<Id>),
    Dropped(Count),
}

impl Id {
    pub(crate) fn receive<'a>(self: &Arc<Self>, inbound: Inbound<'a>) -> Result<(), Unheard<'a>> {
        let alternate = match &inbound.message.body {
            Body::Lap(lap) => Some(
                self.proposed_route(&inbound, lap)
                    .map_err(Unheard::Dropped)?,
            ),
            _ => None,
        };
        let mut inner = self.inner.lock();
        let Some(talk) = inner.talk() else {
            return Err(Unheard::Stranger(inbound));
        };
        let source = inbound.roce_header().map(|header| header.source);
        if source != talk.route.is_roce().then(|| talk.route.address.dgid()) {
            return Err(Unheard::Dropped(Count::WrongAddress));
        }
        if let Body::Rep(rep) = &inbound.message.body {
            match self.claim_replier(talk, &inbound, rep) {
                Ok(()) => {}
                Err(Conflict::HeldBy(old)) => return Err(Unheard::Stale(inbound, old)),
                Err(Conflict::NoMemory) => return Err(Unheard::Dropped(Count::NoMemory)),
            }
        }
        let mut effects = match talk.exchange.receive(inbound.message, inbound.now) {
            Ok(effects) => effects,
            Err(Refusal::Stranger) => return Err(Unheard::Stranger(inbound)),
            Err(_) => {
                trace::unexpected(&self.public, &inbound.message.body);
                return Err(Unheard::Dropped(Count::WrongState));
            }
        };
        if matches!(inbound.message.body, Body::Req(_)) && talk.is_late_for_handler(inbound.now) {
            effects = (talk.exchange.step(Input::Stalled, inbound.now)).unwrap_or(effects);
        }
        if effects.duplicate {
            inbound
                .port
                .count(Group::Duplicates, inbound.message.body.kind());
        } else if alternate.is_some() {
            talk.alternate = alternate;
        }
        if let (Body::Rej(rej), Some(_)) = (&inbound.message.body, effects.event) {
            self.explain_rej(talk, Cause::RejReceived(rej.reason));
        }
        self.commit(inner, &mut effects, Some(inbound.mad), inbound.now);
        Ok(())
    }

    /// Claims the QP in the REP that a connection is waiting for.
    fn claim_replier(
        self: &Arc<Self>,
        talk: &mut Talk,
        inbound: &Inbound<'_>,
        rep: &Rep,
    ) -> Result<(), Conflict> {
        let Exchange::Connection(connection) = &talk.exchange else {
            return Ok(());
        };
        if !matches!(connection.state(), State::ReqSent(retry) if retry.sends() > 0) {
            return Ok(());
        }
        let origin = inbound.origin(rep.guid);
        self.adapter
            .tables
            .lock()
            .claims
            .insert(Claim::qpn(origin, connection.qpn_in(rep)), self)?;
        talk.sender = Some(Sender {
            origin,
            fingerprint: inbound.fingerprint(origin),
            span: connection.peer_span(),
            is_patient: false,
        });
        let waited = inbound.now.nanos().saturating_sub(talk.started.nanos());
        self.adapter.shared.diagnostics.connected(waited);
        Ok(())
    }

    /// The route that a LAP proposes. RoCE has no alternate paths.
    fn proposed_route(&self, inbound: &Inbound<'_>, lap: &Lap) -> Result<KBox<Route>, Count> {
        let (pkey, mtu) = match self.inner.lock().talk().map(|talk| &talk.exchange) {
            Some(Exchange::Connection(it)) if !inbound.hardware.is_roce() => it.pkey_and_mtu(),
            _ => return Err(Count::WrongState),
        };
        let path = lap.path(inbound.mad.ib_arrival(inbound.hardware), pkey, mtu);
        let route = Route::along(&self.adapter, &rdma::path::to_c(&path), None)
            .map_err(|_| Count::Malformed)?;
        KBox::new(route, GFP_KERNEL).map_err(|_| Count::NoMemory)
    }
}
