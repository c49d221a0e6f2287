// SPDX-License-Identifier: GPL-2.0

//! What passes between rdma_cm and its consumers: events up, connection parameters down.
//!
//! C header: `include/rdma/rdma_cm.h`

use super::private_data;
use crate::{bindings, mad::AhAttr};
use core::marker::PhantomData;
use kernel::prelude::*;

/// The values that two ends exchange to connect, `struct rdma_conn_param`.
#[derive(Clone, Copy, Default)]
pub struct Params<'a> {
    /// The consumer's own data.
    pub data: &'a [u8],
    /// How many incoming RDMA READs the sender can serve at once.
    pub responder_resources: u8,
    /// How many it will have outstanding.
    pub initiator_depth: u8,
    /// Whether it uses end-to-end flow control.
    pub flow_control: u8,
    /// How often a packet is retried.
    pub retry_count: u8,
    /// How often it is retried when the receiver is not ready.
    pub rnr_retry_count: u8,
    /// Whether the QP has a shared receive queue.
    pub srq: bool,
    /// The QP's number.
    pub qp_num: u32,
    /// A datagram QP's Q_Key, or zero for the default.
    pub qkey: u32,
    /// Vendor options.
    pub ece: bindings::rdma_ucm_ece,
}

/// Borrows a consumer's private data. A length with no data stands for zeros.
///
/// # Safety
///
/// `data` must be null, or readable for `length` bytes during `'a`.
pub unsafe fn consumer_data<'a>(data: *const c_void, length: u8) -> &'a [u8] {
    let zeros: &[u8; 256] = &[0; 256];
    let data = if data.is_null() {
        zeros.as_ptr().cast()
    } else {
        data
    };
    // SAFETY: As the caller promises, or from the constant.
    unsafe { super::bytes(data, length.into()) }
}

impl Params<'_> {
    /// Reads a consumer's parameters. Null gives `None`.
    ///
    /// # Safety
    ///
    /// `raw` must be null, or readable along with its private data while the result lives.
    pub unsafe fn from_c(raw: *const bindings::rdma_conn_param) -> Option<Self> {
        // SAFETY: As the caller promises.
        let raw = unsafe { raw.as_ref() }?;
        Some(Self {
            // SAFETY: As the caller promises.
            data: unsafe { consumer_data(raw.private_data, raw.private_data_len) },
            responder_resources: raw.responder_resources,
            initiator_depth: raw.initiator_depth,
            flow_control: raw.flow_control,
            retry_count: raw.retry_count,
            rnr_retry_count: raw.rnr_retry_count,
            srq: raw.srq != 0,
            qp_num: raw.qp_num,
            qkey: raw.qkey,
            ece: Default::default(),
        })
    }
}

/// An event for a consumer, `struct rdma_cm_event`.
///
/// # Invariants
///
/// Whatever it points to lives for `'a`.
pub struct Event<'a> {
    pub(super) raw: bindings::rdma_cm_event,
    _borrows: PhantomData<&'a [u8]>,
}

impl<'a> Event<'a> {
    /// An event with no parameters.
    pub fn new(kind: bindings::rdma_cm_event_type, status: c_int) -> Self {
        let mut raw = bindings::rdma_cm_event::default();
        (raw.event, raw.status) = (kind, status);
        Self {
            raw,
            _borrows: PhantomData,
        }
    }

    /// An event that reports `error`.
    pub fn failed(kind: bindings::rdma_cm_event_type, error: Error) -> Self {
        Self::new(kind, error.to_errno())
    }

    /// Adds the peer's private data.
    pub fn with_data(mut self, data: &'a [u8]) -> Self {
        // The datagram parameters start with the same two fields.
        let param = &mut self.raw.param;
        (param.conn.private_data, param.conn.private_data_len) =
            private_data(data).unwrap_or((core::ptr::null(), 0));
        self
    }

    /// Adds the peer's connection parameters.
    pub fn with_params(mut self, peer: &Params<'a>) -> Self {
        let param = &mut self.raw.param;
        param.conn.responder_resources = peer.responder_resources;
        param.conn.initiator_depth = peer.initiator_depth;
        param.conn.flow_control = peer.flow_control;
        param.conn.retry_count = peer.retry_count;
        param.conn.rnr_retry_count = peer.rnr_retry_count;
        param.conn.srq = peer.srq.into();
        param.conn.qp_num = peer.qp_num;
        self.raw.ece = peer.ece;
        self.with_data(peer.data)
    }

    /// Adds what it takes to send a datagram.
    pub fn with_destination(mut self, address: &'a AhAttr, qp_num: u32, qkey: u32) -> Self {
        let param = &mut self.raw.param;
        (param.ud.ah_attr, param.ud.qp_num, param.ud.qkey) = (*address.as_raw(), qp_num, qkey);
        self
    }

    /// Adds the value that the consumer gave when it joined a group.
    pub fn with_context(mut self, context: usize) -> Self {
        self.raw.param.ud.private_data = context as *const c_void;
        self
    }
}
