// SPDX-License-Identifier: GPL-2.0

//! An id's QP. It is either attached, so that `rdma_cm` moves it, or moved by the script.

use crate::{
    describe,
    id::{Id, Kind},
    text::{Arguments, Reply},
};
use core::ptr::null_mut;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::atomic::Relaxed,
};
use rdma::bindings as c;

const QUEUE_DEPTH: u32 = 4;

/// # Invariants
///
/// `pd` is valid. The others are valid or null, and `attached_to` outlives the QP.
pub(crate) struct QueuePair {
    pd: *mut c::ib_pd,
    cq: *mut c::ib_cq,
    qp: *mut c::ib_qp,
    attached_to: *mut c::rdma_cm_id,
}

// SAFETY: Verbs may be called from any thread.
unsafe impl Send for QueuePair {}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe {
            if !self.attached_to.is_null() {
                c::rdma_destroy_qp(self.attached_to);
            } else if !self.qp.is_null() {
                c::ib_destroy_qp_user(self.qp, null_mut());
            }
            if !self.cq.is_null() {
                c::ib_free_cq(self.cq);
            }
            c::ib_dealloc_pd_user(self.pd, null_mut());
        }
    }
}

/// Passes on the events that the connection manager asks to hear of, as real consumers do.
///
/// # Safety
///
/// Only for `ib_core` to call.
unsafe extern "C" fn qp_event(event: *mut c::ib_event, context: *mut c_void) {
    // SAFETY: The context is the QP's id, which is destroyed after it.
    unsafe {
        let id = &*context.cast::<Id>();
        let event = (*event).event;
        if let c::IB_EVENT_COMM_EST | c::IB_EVENT_PATH_MIG = event {
            id.notified.store(id.notify(event), Relaxed);
        }
    }
}

impl Id {
    pub(crate) fn destroy_queue_pair(&self) {
        *self.queue_pair.lock() = None;
    }

    /// # Safety
    ///
    /// The id must stay valid during the call.
    pub(crate) unsafe fn notify(&self, event: c::ib_event_type) -> c_int {
        // SAFETY: By the caller's promise.
        unsafe {
            match self.kind {
                Kind::Rdma => c::rdma_notify(self.raw(), event),
                _ => c::ib_cm_notify(self.raw(), event),
            }
        }
    }

    /// The inner result is that of the functions under test.
    ///
    /// # Safety
    ///
    /// The id must stay valid during the call.
    pub(crate) unsafe fn queue_pair_command(
        &self,
        name: &str,
        arguments: Arguments<'_>,
        reply: &mut Reply,
    ) -> Result<Result> {
        let mut slot = self.queue_pair.lock();
        let mut attr = c::ib_qp_attr {
            qp_state: arguments.number("qp_state")?,
            ..Default::default()
        };
        // SAFETY: By the caller's promise and the invariants of `QueuePair`.
        unsafe {
            let device = match self.kind {
                Kind::Rdma => (*self.raw::<c::rdma_cm_id>()).device,
                _ => (*self.raw::<c::ib_cm_id>()).device,
            };
            Ok(match (name, &*slot) {
                // Callers have to check this, and ucma does so with the same result.
                _ if device.is_null() => Err(EINVAL),
                ("init_qp_attr", _) => self.init_qp_attr(&mut attr).map(|mask| {
                    reply.number("mask", mask);
                    describe::qp_attr(reply, &attr);
                }),
                // Once destruction has begun, nobody would free the QP.
                ("create_qp", None) if self.is_live() => {
                    let qp_type = arguments.number("qp_type")?;
                    let created = self.create_qp(device, qp_type, arguments.has("attached"));
                    created.map(|created| {
                        reply.number("qp_num", (*created.qp).qp_num);
                        *slot = Some(created);
                    })
                }
                ("destroy_qp", Some(_)) => {
                    *slot = None;
                    Ok(())
                }
                ("modify_qp", Some(pair)) => self
                    .init_qp_attr(&mut attr)
                    .and_then(|mask| to_result(c::ib_modify_qp(pair.qp, &mut attr, mask))),
                ("query_qp", Some(pair)) => {
                    let all = c::IB_QP_ATTR_STANDARD_BITS as c_int;
                    let ret = c::ib_query_qp(pair.qp, &mut attr, all, &mut Default::default());
                    reply.number("qp_num", (*pair.qp).qp_num);
                    to_result(ret).map(|()| describe::qp_attr(reply, &attr))
                }
                _ => Err(EBADFD),
            })
        }
    }

    /// # Safety
    ///
    /// The id must stay valid during the call, and have a device.
    unsafe fn init_qp_attr(&self, attr: &mut c::ib_qp_attr) -> Result<c_int> {
        let mut mask = 0;
        // SAFETY: By the caller's promise.
        to_result(unsafe {
            match self.kind {
                Kind::Rdma => c::rdma_init_qp_attr(self.raw(), attr, &mut mask),
                _ => c::ib_cm_init_qp_attr(self.raw(), attr, &mut mask),
            }
        })?;
        Ok(mask)
    }

    /// # Safety
    ///
    /// The id must be on `device`, and outlive the result.
    unsafe fn create_qp(
        &self,
        device: *mut c::ib_device,
        qp_type: c::ib_qp_type,
        attached: bool,
    ) -> Result<QueuePair> {
        let name = c"cm_probe".as_char_ptr();
        let mut init = c::ib_qp_init_attr {
            event_handler: Some(qp_event),
            qp_context: core::ptr::from_ref(self).cast_mut().cast(),
            qp_type,
            ..Default::default()
        };
        (init.cap.max_send_wr, init.cap.max_recv_wr) = (QUEUE_DEPTH, QUEUE_DEPTH);
        (init.cap.max_send_sge, init.cap.max_recv_sge) = (1, 1);
        // SAFETY: By the caller's promise. Each pointer is stored once it is valid.
        unsafe {
            let mut pair = QueuePair {
                pd: from_err_ptr(c::__ib_alloc_pd(device, 0, name))?,
                cq: null_mut(),
                qp: null_mut(),
                attached_to: null_mut(),
            };
            let (entries, poll) = (2 * QUEUE_DEPTH as c_int, c::IB_POLL_DIRECT);
            pair.cq = from_err_ptr(c::__ib_alloc_cq(device, null_mut(), entries, 0, poll, name))?;
            (init.send_cq, init.recv_cq) = (pair.cq, pair.cq);
            if attached && self.kind == Kind::Rdma {
                to_result(c::rdma_create_qp(self.raw(), pair.pd, &mut init))?;
                pair.attached_to = self.raw();
                pair.qp = (*pair.attached_to).qp;
            } else {
                pair.qp = from_err_ptr(c::ib_create_qp_kernel(pair.pd, &mut init, name))?;
            }
            Ok(pair)
        }
    }
}
