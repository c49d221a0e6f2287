// SPDX-License-Identifier: GPL-2.0

//! Filling in a consumer's QP attributes.

use crate::{bindings, mad::AhAttr, Device};
use kernel::prelude::*;
use proto::{
    connection::qp::{Init, Rtr, Rts},
    time::Timeout,
};

/// One of a QP's paths.
#[expect(missing_docs)]
pub struct QpPath<'a> {
    pub address: &'a AhAttr,
    pub pkey_index: u16,
    /// Replaces the address's LID, on InfiniBand.
    pub data_lid: Option<u16>,
}

/// A consumer's `struct ib_qp_attr`. Each method sets some fields and returns their mask.
///
/// An address that is put there borrows the id's GID entry, as it does in C.
pub struct QpAttr<'a>(&'a mut bindings::ib_qp_attr);

impl QpAttr<'_> {
    /// # Safety
    ///
    /// `raw` must be writable, and used by nothing else, while the result lives. Its `qp_state`
    /// must be set; no other field is read before it is written.
    pub unsafe fn from_raw(raw: *mut bindings::ib_qp_attr) -> Self {
        // SAFETY: The caller vouches for it.
        Self(unsafe { &mut *raw })
    }

    /// The state that the consumer wants to move its QP to.
    pub fn target(&self) -> bindings::ib_qp_state {
        self.0.qp_state
    }

    /// For the move to INIT.
    pub fn init(self, init: Init, device: &Device, path: QpPath<'_>) -> c_int {
        use bindings::*;

        let mut access = IB_ACCESS_REMOTE_WRITE;
        if init.remote_reads {
            access |= IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC;
            let flushes = (IB_DEVICE_FLUSH_GLOBAL | IB_DEVICE_FLUSH_PERSISTENT) as u64;
            if device.attrs().device_cap_flags & flushes != 0 {
                access |= IB_ACCESS_FLUSH_GLOBAL | IB_ACCESS_FLUSH_PERSISTENT;
            }
        }
        self.0.qp_access_flags = access as c_int;
        (self.0.pkey_index, self.0.port_num) = (path.pkey_index, path.address.port_number());
        (IB_QP_STATE | IB_QP_ACCESS_FLAGS | IB_QP_PKEY_INDEX | IB_QP_PORT) as c_int
    }

    /// For the move to RTR.
    pub fn rtr(
        mut self,
        rtr: Rtr,
        path: QpPath<'_>,
        alternate: Option<(QpPath<'_>, Timeout)>,
    ) -> c_int {
        use bindings::*;

        let mut mask = IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN;
        self.0.ah_attr = *path.address.as_raw();
        if let (Some(lid), RDMA_AH_ATTR_TYPE_IB) = (path.data_lid, self.0.ah_attr.type_) {
            self.0.ah_attr.__bindgen_anon_1.ib.dlid = lid;
        }
        self.0.path_mtu = rtr.mtu.into();
        (self.0.dest_qp_num, self.0.rq_psn) = (rtr.remote_qpn.get(), rtr.rq_psn.get());
        if let Some(resources) = rtr.responder_resources {
            (self.0.max_dest_rd_atomic, self.0.min_rnr_timer) = (resources, 0);
            mask |= IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER;
        }
        (mask | self.alternate(alternate)) as c_int
    }

    /// For the move to RTS, or for loading an alternate path there.
    pub fn rts(mut self, rts: Rts, alternate: Option<(QpPath<'_>, Timeout)>) -> c_int {
        use bindings::*;

        let Rts::Start {
            sq_psn,
            requester,
            ack_timeout,
        } = rts
        else {
            self.0.path_mig_state = IB_MIG_REARM;
            self.alternate(alternate);
            return (IB_QP_ALT_PATH | IB_QP_PATH_MIG_STATE) as c_int;
        };
        let mut mask = IB_QP_STATE | IB_QP_SQ_PSN;
        self.0.sq_psn = sq_psn.get();
        if let Some(requester) = requester {
            (self.0.retry_cnt, self.0.rnr_retry) =
                (requester.retry_count, requester.rnr_retry_count);
            self.0.max_rd_atomic = requester.initiator_depth;
            mask |= IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC;
        }
        if let Some(timeout) = ack_timeout {
            self.0.timeout = timeout.get();
            mask |= IB_QP_TIMEOUT;
        }
        if alternate.is_some() {
            self.0.path_mig_state = IB_MIG_REARM;
            mask |= IB_QP_PATH_MIG_STATE;
        }
        mask as c_int
    }

    fn alternate(&mut self, alternate: Option<(QpPath<'_>, Timeout)>) -> bindings::ib_qp_attr_mask {
        let Some((path, timeout)) = alternate else {
            return 0;
        };
        self.0.alt_ah_attr = *path.address.as_raw();
        (self.0.alt_port_num, self.0.alt_pkey_index) =
            (path.address.port_number(), path.pkey_index);
        self.0.alt_timeout = timeout.get();
        bindings::IB_QP_ALT_PATH
    }
}
