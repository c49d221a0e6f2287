// SPDX-License-Identifier: GPL-2.0

//! The calls that make and break a connection, whatever its transport.

use super::{Id, Locked, Phase, State, Transport};
use crate::explain::{Cause, Fault, Outcome};
use core::num::NonZeroI32;
use kernel::{prelude::*, sync::Arc};
use proto::report::Operation;
use rdma::{
    bindings,
    cma::{event::Params, id::HandlerGuard, iw, HandedBack},
};

impl Id {
    /// Settles which QP the connection is for: ours if there is one, or else the one in `params`.
    fn with_local_qp<'a>(
        &self,
        inner: &mut Locked<'_>,
        params: Option<Params<'a>>,
        ece: bindings::rdma_ucm_ece,
    ) -> Params<'a> {
        if let Some(params) = params.filter(|_| !self.shared.has_qp()) {
            inner.set_local_qp(params.qp_num, params.srq);
        }
        let (qp_num, srq) = inner.local_qp();
        Params {
            qp_num,
            srq,
            ece,
            ..params.unwrap_or_default()
        }
    }

    pub(crate) fn connect(
        self: &Arc<Self>,
        _handler: &HandlerGuard<'_>,
        params: Option<Params<'_>>,
        ece: bindings::rdma_ucm_ece,
    ) -> Result {
        let mut inner = self.shared.lock();
        if !matches!(inner.state, State::RouteResolved) {
            return self.explain(&inner, Operation::Connect, Err(inner.wrong_state()));
        }
        let params = self.with_local_qp(&mut inner, params, ece);
        let outcome = match inner.attachment()?.adapter.is_iwarp() {
            true => self.connect_iwarp(inner, &params),
            false => self.send_request(inner, &params).map_err(Fault::from),
        };
        outcome.or_else(|_| self.explain(&self.shared.lock(), Operation::Connect, outcome))
    }

    /// Accepts a request or, with no `params`, a reply.
    pub(crate) fn accept(
        &self,
        _handler: &HandlerGuard<'_>,
        params: Option<Params<'_>>,
        ece: bindings::rdma_ucm_ece,
    ) -> Result {
        let mut inner = self.shared.lock();
        if inner.state.phase().is_none() {
            return self.explain(&inner, Operation::Accept, Err(inner.wrong_state()));
        }
        let ours = self.with_local_qp(&mut inner, params, ece);
        let (iwarp, datagram) = (inner.iw(), inner.qkey.is_some());
        let offered = inner.state.phase() == Some(Phase::Offered);
        drop(inner);
        let outcome: Outcome = match (iwarp, params) {
            (Some(transport), Some(_)) if offered => self.accept_iwarp(&transport, &ours),
            (Some(_), _) => Err(EINVAL.into()),
            (None, _) if datagram => self.send_sidr_reply(&ours),
            (None, Some(_)) => self.send_reply(&ours),
            (None, None) => self.confirm_reply(),
        };
        outcome.map_err(|fault| self.abandon(fault))
    }

    /// Gives up a connection that could not be accepted, so that neither end is left waiting.
    pub(super) fn abandon(&self, fault: Fault) -> Error {
        self.note_failure(&self.shared.lock(), fault.cause);
        // The caller is told of the first failure.
        let _ = self.flush_qp();
        let _ = self.refuse(bindings::IB_CM_REJ_CONSUMER_DEFINED, &[]);
        fault.error
    }

    /// Ends a connection that the peer or the network has failed.
    pub(super) fn fail(&self, mut inner: Locked<'_>, cause: Cause) {
        self.note_failure(&inner, cause);
        inner.state.advance(Phase::Failed);
    }

    fn refuse(&self, reason: u32, data: &[u8]) -> Result<Locked<'_>> {
        let mut inner = self.shared.lock();
        if let Some(transport) = inner.iw() {
            // Out of turn, iw_cm forgets that a connect is under way, and later meets a BUG().
            if inner.state.phase() != Some(Phase::Offered) {
                return Err(EINVAL);
            }
            inner.state.advance(Phase::Failed);
            drop(inner);
            transport.reject(data)?;
            drop(transport);
            inner = self.shared.lock();
        } else {
            self.send_reject(&inner, reason, data)?;
            inner.state.advance(Phase::Failed);
        }
        Ok(inner)
    }

    pub(crate) fn reject(&self, reason: u32, data: &[u8]) -> Result {
        self.note_refusal(&self.refuse(reason, data)?, Cause::Application);
        Ok(())
    }

    pub(crate) fn disconnect(&self) -> Result {
        let mut inner = self.shared.lock();
        if let Some(transport) = inner.iw() {
            if inner.state.phase() == Some(Phase::Established) {
                inner.state.advance(Phase::Closing);
            }
            drop(inner);
            return transport.disconnect();
        }
        if inner.transport.is_none() {
            return Err(EINVAL);
        }
        inner.next_hop = None;
        let mut flushed = Ok(());
        if self.shared.has_qp() {
            drop(inner);
            flushed = self.flush_qp();
            inner = self.shared.lock();
        }
        let outcome = flushed.and_then(|()| Ok(self.send_disconnect(&mut inner)?));
        self.explain(&inner, Operation::Disconnect, outcome)
    }

    /// Acts on the consumer's answer to an event from the transport. If that is to destroy the id,
    /// the transport must destroy its own, since it cannot wait for the handler that is running.
    pub(super) fn obey(
        self: &Arc<Self>,
        handler: HandlerGuard<'_>,
        answer: Result<(), NonZeroI32>,
    ) -> Result<(), HandedBack> {
        let Err(code) = answer else {
            return Ok(());
        };
        let Some(mut doomed) = self.doom(handler) else {
            return Ok(());
        };
        let handed_back = match doomed.transport.take() {
            Some(Transport::Ib(transport)) => Err(transport.hand_back(code)),
            Some(Transport::Iw(transport)) => iw::CmId::hand_back(transport, code),
            Some(Transport::IbListen(_)) | None => Ok(()),
        };
        doomed.finish();
        handed_back
    }
}
