// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: their attributes, states and work queues.

use crate::{
    c,
    fabric::{Cause, CqId, Fabric},
    memory::Buffers,
    port::{Gid, PKEYS},
    ring::Ring,
    roce::Mac,
};
use kernel::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QpId {
    pub(crate) adapter: usize,
    pub(crate) qpn: u32,
}

/// What a global route header holds, but for the source.
#[derive(Clone, Copy)]
pub(crate) struct GlobalRoute {
    pub(crate) dgid: Gid,
    pub(crate) flow_label: u32,
    pub(crate) traffic_class: u8,
    pub(crate) hop_limit: u8,
}

/// What a RoCE address vector has in place of LIDs.
#[derive(Clone, Copy)]
pub(crate) struct Ethernet {
    pub(crate) dmac: Mac,
    pub(crate) sgid_index: u8,
}

/// An address vector.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub(crate) dlid: u32,
    pub(crate) path_bits: u8,
    pub(crate) sl: u8,
    pub(crate) rate: u8,
    pub(crate) global: Option<GlobalRoute>,
    pub(crate) ethernet: Option<Ethernet>,
}

impl From<&c::rdma_ah_attr> for Address {
    fn from(attr: &c::rdma_ah_attr) -> Self {
        // SAFETY: These unions hold only integers.
        let (ib, opa, roce, dgid) = unsafe {
            (
                attr.__bindgen_anon_1.ib,
                attr.__bindgen_anon_1.opa,
                attr.__bindgen_anon_1.roce,
                attr.grh.dgid.raw,
            )
        };
        let (dlid, path_bits) = match attr.type_ {
            c::RDMA_AH_ATTR_TYPE_OPA => (opa.dlid, opa.src_path_bits),
            c::RDMA_AH_ATTR_TYPE_ROCE => (0, 0),
            _ => (ib.dlid.into(), ib.src_path_bits),
        };
        Self {
            dlid,
            path_bits,
            sl: attr.sl,
            rate: attr.static_rate,
            global: (u32::from(attr.ah_flags) & c::IB_AH_GRH != 0).then_some(GlobalRoute {
                dgid,
                flow_label: attr.grh.flow_label,
                traffic_class: attr.grh.traffic_class,
                hop_limit: attr.grh.hop_limit,
            }),
            ethernet: (attr.type_ == c::RDMA_AH_ATTR_TYPE_ROCE).then_some(Ethernet {
                dmac: roce.dmac,
                sgid_index: attr.grh.sgid_index,
            }),
        }
    }
}

pub(crate) struct Receive {
    pub(crate) wr_id: u64,
    pub(crate) buffers: Buffers,
}

pub(crate) enum Operation {
    Datagram {
        address: Address,
        dest_qpn: u32,
        qkey: u32,
        pkey_index: u16,
    },
    Send,
    Write(Buffers),
    Read(Buffers),
    /// Something that completes in error when its turn comes.
    Invalid(c::ib_wc_status),
}

pub(crate) struct Request {
    pub(crate) wr_id: u64,
    pub(crate) signaled: bool,
    pub(crate) buffers: Buffers,
    pub(crate) operation: Operation,
}

pub(crate) struct Qp {
    /// The address of the `struct ib_qp`.
    pub(crate) object: usize,
    pub(crate) kind: c::ib_qp_type,
    pub(crate) attr: c::ib_qp_attr,
    /// The attributes that have been given since the last reset.
    pub(crate) given: u32,
    pub(crate) signal_all: bool,
    /// Whether a packet has arrived on the connection.
    pub(crate) heard: bool,
    pub(crate) send_cq: CqId,
    pub(crate) recv_cq: CqId,
    pub(crate) requests: Ring<Request>,
    pub(crate) receives: Ring<Receive>,
}

impl Qp {
    pub(crate) fn is_connected(&self) -> bool {
        matches!(self.kind, c::IB_QPT_RC | c::IB_QPT_UC)
    }

    pub(crate) fn can_receive(&self) -> bool {
        matches!(self.attr.qp_state, c::IB_QPS_RTR | c::IB_QPS_RTS)
    }

    pub(crate) fn completion(&self, wr_id: u64, status: c::ib_wc_status) -> c::ib_wc {
        let mut completion = c::ib_wc {
            status,
            qp: self.object as *mut c::ib_qp,
            port_num: 1,
            ..Default::default()
        };
        completion.__bindgen_anon_1.wr_id = wr_id;
        completion
    }

    fn modify(&mut self, new: &c::ib_qp_attr, mask: u32) -> Result {
        let has = |bit| mask & bit != 0;
        let from = self.attr.qp_state;
        let to = if has(c::IB_QP_STATE) {
            new.qp_state
        } else {
            from
        };
        let legal = to <= c::IB_QPS_ERR
            // SAFETY: It only looks up its arguments, in a table that has all these states.
            && unsafe { c::ib_modify_qp_is_ok(from, to, self.kind, mask) };
        if !legal
            || has(c::IB_QP_PORT) && new.port_num != 1
            || has(c::IB_QP_PKEY_INDEX) && usize::from(new.pkey_index) >= PKEYS
            || has(c::IB_QP_PATH_MTU) && !(c::IB_MTU_256..=c::IB_MTU_4096).contains(&new.path_mtu)
        {
            return Err(EINVAL);
        }

        macro_rules! copy {
            ($($bit:ident => $($field:ident)+,)+) => {
                $(if has(c::$bit) { $(self.attr.$field = new.$field;)+ })+
            };
        }
        copy! {
            IB_QP_STATE => qp_state,
            IB_QP_ACCESS_FLAGS => qp_access_flags,
            IB_QP_PKEY_INDEX => pkey_index,
            IB_QP_PORT => port_num,
            IB_QP_QKEY => qkey,
            IB_QP_AV => ah_attr,
            IB_QP_PATH_MTU => path_mtu,
            IB_QP_TIMEOUT => timeout,
            IB_QP_RETRY_CNT => retry_cnt,
            IB_QP_RNR_RETRY => rnr_retry,
            IB_QP_RQ_PSN => rq_psn,
            IB_QP_MAX_QP_RD_ATOMIC => max_rd_atomic,
            IB_QP_ALT_PATH => alt_ah_attr alt_pkey_index alt_port_num alt_timeout,
            IB_QP_MIN_RNR_TIMER => min_rnr_timer,
            IB_QP_SQ_PSN => sq_psn,
            IB_QP_MAX_DEST_RD_ATOMIC => max_dest_rd_atomic,
            IB_QP_PATH_MIG_STATE => path_mig_state,
            IB_QP_DEST_QPN => dest_qp_num,
        }
        // The references stay the caller's.
        self.attr.ah_attr.grh.sgid_attr = core::ptr::null();
        self.attr.alt_ah_attr.grh.sgid_attr = core::ptr::null();
        self.given |= mask;

        if to == c::IB_QPS_RESET {
            self.given = 0;
            self.heard = false;
            while self.requests.pop().is_some() {}
            while self.receives.pop().is_some() {}
        }
        Ok(())
    }
}

impl Fabric {
    pub(crate) fn qp(&mut self, id: QpId) -> Result<&mut Qp> {
        self.qps.get_mut(&id).ok_or(ENOENT)
    }

    pub(crate) fn modify_qp(&mut self, id: QpId, attr: &c::ib_qp_attr, mask: u32) -> Result {
        self.qp(id)?.modify(attr, mask)?;
        self.progress_pair(id);
        Ok(())
    }

    pub(crate) fn post_send(&mut self, id: QpId, request: Request) -> Result {
        let qp = self.qp(id)?;
        if qp.attr.qp_state < c::IB_QPS_RTS {
            return Err(EINVAL);
        }
        qp.requests.push(request)?;
        self.progress(id);
        Ok(())
    }

    pub(crate) fn post_receive(&mut self, id: QpId, receive: Receive) -> Result {
        let qp = self.qp(id)?;
        if qp.attr.qp_state == c::IB_QPS_RESET {
            return Err(EINVAL);
        }
        qp.receives.push(receive)?;
        self.progress_pair(id);
        Ok(())
    }

    pub(crate) fn raise_qp_event(&mut self, id: QpId, event: c::ib_event_type) -> Result {
        let object = self.qp(id)?.object;
        self.raise(Cause::QpEvent(object, event));
        Ok(())
    }

    /// Fails over to the alternate path.
    pub(crate) fn migrate(&mut self, id: QpId) -> Result {
        let qp = self.qp(id)?;
        if qp.given & c::IB_QP_ALT_PATH == 0 {
            return Err(EINVAL);
        }
        qp.given &= !c::IB_QP_ALT_PATH;
        qp.attr.ah_attr = qp.attr.alt_ah_attr;
        qp.attr.pkey_index = qp.attr.alt_pkey_index;
        qp.attr.timeout = qp.attr.alt_timeout;
        qp.attr.path_mig_state = c::IB_MIG_MIGRATED;
        self.raise_qp_event(id, c::IB_EVENT_PATH_MIG)
    }

    /// Runs the QP and its peer, which may have been waiting for it.
    fn progress_pair(&mut self, id: QpId) {
        self.progress(id);
        if let Some(peer) = self.peer(id) {
            self.progress(peer);
        }
    }

    /// Carries out requests until one has to wait, and flushes a QP that is in error.
    pub(crate) fn progress(&mut self, id: QpId) -> Option<()> {
        while !self.must_wait(id) {
            let qp = self.qps.get_mut(&id)?;
            let Some(request) = qp.requests.pop() else {
                break;
            };
            let outcome = match request.operation {
                _ if qp.attr.qp_state == c::IB_QPS_ERR => Err(c::IB_WC_WR_FLUSH_ERR),
                Operation::Invalid(status) => Err(status),
                Operation::Datagram { .. } => self.send_datagram(id, &request),
                _ => self.transfer(id, &request),
            };
            self.finish(id, &request, outcome.err());
        }

        loop {
            let qp = self
                .qps
                .get_mut(&id)
                .filter(|qp| qp.attr.qp_state == c::IB_QPS_ERR)?;
            let receive = qp.receives.pop()?;
            let (cq, flushed) = (
                qp.recv_cq,
                qp.completion(receive.wr_id, c::IB_WC_WR_FLUSH_ERR),
            );
            self.complete(cq, flushed);
        }
    }

    fn finish(&mut self, id: QpId, request: &Request, error: Option<c::ib_wc_status>) {
        let Ok(qp) = self.qp(id) else { return };
        if error.is_some() && qp.is_connected() {
            qp.attr.qp_state = c::IB_QPS_ERR;
        }
        if error.is_some() || request.signaled || qp.signal_all {
            let completion = c::ib_wc {
                opcode: match request.operation {
                    Operation::Write(_) => c::IB_WC_RDMA_WRITE,
                    Operation::Read(_) => c::IB_WC_RDMA_READ,
                    _ => c::IB_WC_SEND,
                },
                byte_len: request.buffers.len() as u32,
                ..qp.completion(request.wr_id, error.unwrap_or(c::IB_WC_SUCCESS))
            };
            let cq = qp.send_cq;
            self.complete(cq, completion);
        }
    }

    /// Puts a message in the QP's next receive buffer. `describe` adds to the completion.
    pub(crate) fn receive<'a>(
        &mut self,
        id: QpId,
        length: usize,
        pieces: impl IntoIterator<Item = &'a [u8]>,
        describe: impl FnOnce(&mut c::ib_wc),
    ) -> Result {
        let qp = self.qp(id)?;
        let receive = qp.receives.pop().ok_or(EAGAIN)?;
        let fits = length <= receive.buffers.len();
        let status = if fits {
            c::IB_WC_SUCCESS
        } else {
            c::IB_WC_LOC_LEN_ERR
        };
        receive.buffers.scatter(pieces);
        let mut completion = c::ib_wc {
            opcode: c::IB_WC_RECV,
            byte_len: length as u32,
            ..qp.completion(receive.wr_id, status)
        };
        describe(&mut completion);
        let cq = qp.recv_cq;
        self.complete(cq, completion);
        fits.then_some(()).ok_or(EMSGSIZE)
    }
}
