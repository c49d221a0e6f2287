// SPDX-License-Identifier: GPL-2.0

//! Connected transports. Data moves only between QPs whose attributes agree, as on a real link.

use crate::{
    c,
    fabric::Fabric,
    qp::{Address, Operation, Qp, QpId, Request},
};

impl Fabric {
    /// Where a connected QP's packets go.
    pub(crate) fn peer(&self, id: QpId) -> Option<QpId> {
        let qp = self
            .qps
            .get(&id)
            .filter(|qp| qp.given & c::IB_QP_DEST_QPN != 0)?;
        let address = Address::from(&qp.attr.ah_attr);
        let adapter = self.route(address.dlid)?;
        let gid = self.port(adapter).gid();
        address
            .global
            .is_none_or(|route| route.dgid == gid)
            .then_some(QpId {
                adapter,
                qpn: qp.attr.dest_qp_num,
            })
    }

    /// Whether the next request waits for its peer, where hardware would retransmit.
    pub(crate) fn must_wait(&self, id: QpId) -> bool {
        let Some(qp) = self
            .qps
            .get(&id)
            .filter(|qp| qp.attr.qp_state == c::IB_QPS_RTS)
        else {
            return false;
        };
        let peer = self.peer(id).and_then(|peer| self.qps.get(&peer));
        let Some((request, peer)) = qp.requests.front().zip(peer) else {
            return false;
        };
        let needs_buffer = matches!(request.operation, Operation::Send);
        peer.attr.qp_state == c::IB_QPS_INIT
            || peer.can_receive() && needs_buffer && peer.receives.front().is_none()
    }

    /// The QP that accepts and acknowledges the packets of `id`.
    fn responder(&self, id: QpId) -> Option<(QpId, &Qp)> {
        let peer_id = self.peer(id)?;
        let (qp, peer) = (self.qps.get(&id)?, self.qps.get(&peer_id)?);
        let pkey = self.port(id.adapter).pkey(qp.attr.pkey_index)?;
        (peer.can_receive()
            && self.peer(peer_id) == Some(id)
            && peer.kind == qp.kind
            && peer.attr.rq_psn == qp.attr.sq_psn
            && peer.attr.path_mtu == qp.attr.path_mtu
            && self
                .port(peer_id.adapter)
                .admits(peer.attr.pkey_index, pkey))
        .then_some((peer_id, peer))
    }

    pub(crate) fn transfer(&mut self, id: QpId, request: &Request) -> Result<(), c::ib_wc_status> {
        let (peer_id, peer) = self.responder(id).ok_or(c::IB_WC_RETRY_EXC_ERR)?;
        let allows = |access| peer.attr.qp_access_flags as u32 & access != 0;
        let local = &request.buffers;
        match &request.operation {
            Operation::Send => self
                .receive(peer_id, local.len(), local.pieces(), |_| ())
                .map_err(|_| c::IB_WC_REM_INV_REQ_ERR)?,
            Operation::Write(remote) if allows(c::IB_ACCESS_REMOTE_WRITE) => {
                remote.scatter(local.pieces());
            }
            Operation::Read(remote)
                if allows(c::IB_ACCESS_REMOTE_READ) && peer.attr.max_dest_rd_atomic > 0 =>
            {
                local.scatter(remote.pieces());
            }
            _ => return Err(c::IB_WC_REM_ACCESS_ERR),
        }

        if let Ok(peer) = self.qp(peer_id) {
            if !core::mem::replace(&mut peer.heard, true) && peer.attr.qp_state == c::IB_QPS_RTR {
                let _ = self.raise_qp_event(peer_id, c::IB_EVENT_COMM_EST);
            }
        }
        Ok(())
    }
}
