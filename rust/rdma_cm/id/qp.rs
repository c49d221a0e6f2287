// SPDX-License-Identifier: GPL-2.0

//! QP attributes, and the QP that a consumer may leave to us.

use super::{Id, Locked, State, Transport};
use crate::explain::{Cause, Fault, Outcome};
use kernel::prelude::*;
use proto::cma::{roce, PortSpace, QKey};
use rdma::{
    bindings::{self, IB_QPS_ERR, IB_QPS_INIT, IB_QPS_RTR, IB_QPS_RTS},
    cma::{
        event::Params,
        qp::{Attributes, Blueprint, QpSlot},
        sa,
    },
    trace::rdma_cma as trace,
};

impl Id {
    /// The Q_Key of a datagram id, which from now on is fixed.
    pub(super) fn qkey_or_default(&self, inner: &mut Locked<'_>) -> Result<u32> {
        let mut slot = inner.qkey.ok_or(EINVAL)?;
        let qkey = slot.or_default(|| match PortSpace::new(self.shared.space()) {
            Some(PortSpace::Udp | PortSpace::Ib) => Ok(QKey::WELL_KNOWN),
            Some(PortSpace::Ipoib) => {
                let broadcast =
                    sa::known_group(inner.attachment()?.port()?, inner.link().broadcast_gid())?;
                Ok::<_, Error>(u32::from_be(broadcast.qkey))
            }
            _ => Ok(0),
        })?;
        inner.qkey = Some(slot);
        Ok(qkey)
    }

    /// Fills in what a QP needs to enter the state that `attributes` names.
    pub(crate) fn qp_attributes(&self, attributes: &mut Attributes<'_>) -> Result {
        let mut inner = self.shared.lock();
        let attachment = inner.attachment()?;
        if attachment.adapter.is_iwarp() {
            if let Some(Transport::Iw(transport)) = &inner.transport {
                transport.qp_attributes(attributes)?;
            } else {
                attributes.set_access(0);
                attributes.mask = bindings::IB_QP_STATE | bindings::IB_QP_ACCESS_FLAGS;
            }
            attributes.set_port(attachment.port_number());
            attributes.mask |= bindings::IB_QP_PORT;
        } else {
            match inner.ib() {
                _ if inner.qkey.is_some() => self.unconnected_attributes(&mut inner, attributes)?,
                Ok(transport) => transport.qp_attributes(attributes)?,
                Err(error) if matches!(inner.state, State::Listening(_)) => return Err(error),
                Err(_) => self.unconnected_attributes(&mut inner, attributes)?,
            }
            if attributes.state() == IB_QPS_RTR {
                attributes.set_receive_psn(inner.psn());
            }
        }

        let wants = |flag| attributes.mask & flag != 0;
        let ack_timeout = inner
            .options
            .ack_timeout
            .filter(|_| wants(bindings::IB_QP_TIMEOUT));
        let min_rnr_timer = inner
            .options
            .min_rnr_timer
            .filter(|_| wants(bindings::IB_QP_MIN_RNR_TIMER));
        if let Some(timeout) = ack_timeout {
            attributes.set_ack_timeout(timeout);
        }
        if let Some(timer) = min_rnr_timer {
            attributes.set_min_rnr_timer(timer);
        }
        Ok(())
    }

    fn unconnected_attributes(
        &self,
        inner: &mut Locked<'_>,
        attributes: &mut Attributes<'_>,
    ) -> Result {
        let port = inner.attachment()?.port()?;
        attributes.set_pkey_index(port.pkey_index(if port.is_roce() {
            roce::PKEY
        } else {
            inner.link().pkey()
        })?);
        attributes.set_port(port.number());
        attributes.mask = bindings::IB_QP_STATE | bindings::IB_QP_PKEY_INDEX | bindings::IB_QP_PORT;
        if inner.qkey.is_some() {
            attributes.set_qkey(self.qkey_or_default(inner)?);
            attributes.mask |= bindings::IB_QP_QKEY;
        } else {
            attributes.set_access(0);
            attributes.mask |= bindings::IB_QP_ACCESS_FLAGS;
        }
        Ok(())
    }

    pub(crate) fn create_qp(&self, mut blueprint: Blueprint<'_>) -> Result {
        let result = self.build_qp(&mut blueprint);
        self.shared.trace_qp_create(&blueprint, result);
        result
    }

    fn build_qp(&self, blueprint: &mut Blueprint<'_>) -> Result {
        let port = match self.shared.lock().attachment()? {
            at if *at.adapter.device == *blueprint.device() => at.port_number(),
            _ => return Err(EINVAL),
        };
        let qp = blueprint.create(port)?;
        qp.modify(IB_QPS_INIT, |attributes| self.qp_attributes(attributes))?;
        if self.shared.qp_type() == bindings::IB_QPT_UD {
            qp.modify(IB_QPS_RTR, |_| Ok(()))?;
            qp.modify(IB_QPS_RTS, |attributes| {
                attributes.mask |= bindings::IB_QP_SQ_PSN;
                Ok(())
            })?;
        }
        self.shared.lock().set_local_qp(qp.number(), qp.has_srq());
        self.shared.lock_qp().install(qp);
        Ok(())
    }

    pub(crate) fn destroy_qp(&self) {
        trace::qp_destroy(self.shared.traced());
        self.shared.lock_qp().destroy();
    }

    /// Makes our QP, if there is one, ready to receive and perhaps to send. `params` are the
    /// consumer's, and override the READ depths that the peer proposed.
    pub(super) fn make_qp_ready(&self, params: Option<&Params<'_>>, to_send: bool) -> Outcome {
        let slot = self.shared.lock_qp();
        let Some(qp) = slot.get() else {
            return Ok(());
        };
        let mut states = [IB_QPS_INIT, IB_QPS_RTR, IB_QPS_RTS]
            .into_iter()
            .filter(|state| to_send || *state != IB_QPS_RTS);
        let moved = states.try_for_each(|state| {
            qp.modify(state, |attributes| {
                self.qp_attributes(attributes)?;
                match (state, params) {
                    (IB_QPS_RTR, Some(params)) => {
                        attributes.set_responder_resources(params.responder_resources)
                    }
                    (IB_QPS_RTS, Some(params)) => {
                        attributes.set_initiator_depth(params.initiator_depth)
                    }
                    _ => {}
                }
                Ok(())
            })
        });
        moved.map_err(Fault::blaming(Cause::Qp))
    }

    /// Puts our QP, if there is one, in the error state, which completes its work requests.
    pub(super) fn flush_qp(&self) -> Outcome {
        flush(&self.shared.lock_qp())
    }
}

pub(super) fn flush(slot: &QpSlot<'_>) -> Outcome {
    slot.get().map_or(Ok(()), |qp| {
        qp.modify(IB_QPS_ERR, |_| Ok(()))
            .map_err(Fault::blaming(Cause::Qp))
    })
}
