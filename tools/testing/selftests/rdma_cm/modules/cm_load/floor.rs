// SPDX-License-Identifier: GPL-2.0

//! The floor: a cycle's five datagrams through the MAD layer, with no connection manager.
//!
//! Each end makes one address handle and keeps it, and takes a send buffer for each datagram.

use core::{mem::zeroed, net::IpAddr, ptr};

use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
};

use crate::{c, job::Job, table::Owner};

/// A vendor's class, so that the CM keeps its own.
const CLASS: u8 = 0x0f;
const VERSION: u8 = 1;
const METHOD_SEND: u8 = 3;
const HEADER_LEN: c_int = 24;
const DATA_LEN: c_int = 232;

const REQ: u16 = 0;
const REP: u16 = 1;
const RTU: u16 = 2;
const DREQ: u16 = 3;
const DREP: u16 = 4;

/// # Invariants
///
/// `job` outlives this. The other pointers are live once `new` has set them, and null before.
pub(crate) struct Floor {
    job: *const Job,
    agent: *mut c::ib_mad_agent,
    ah: *mut c::ib_ah,
}

// SAFETY: Jobs, agents and address handles may be used from any thread.
unsafe impl Send for Floor {}

impl Floor {
    pub(crate) fn new(job: &Job) -> Result<KBox<Self>> {
        // The command never releases this id, so it holds the device until the job ends.
        let (_, id) = job.create(false)?;
        id.bind(job.settings.source(0).ok_or(EINVAL)?)?;
        let id = id.public();
        let IpAddr::V4(peer) = job.settings.destination(0)?.ip() else {
            return Err(EINVAL);
        };
        if id.device.is_null() {
            return Err(ENODEV);
        }

        // SAFETY: Zero is the default of each field.
        let (mut class, mut attr): (c::ib_mad_reg_req, c::rdma_ah_attr) = unsafe { zeroed() };
        (class.mgmt_class, class.mgmt_class_version) = (CLASS, VERSION);
        class.method_mask[0] = 1 << METHOD_SEND;
        attr.type_ = c::RDMA_AH_ATTR_TYPE_ROCE;
        attr.port_num = id.port_num;
        attr.ah_flags = c::IB_AH_GRH as u8;
        attr.grh.sgid_attr = id.route.addr.dev_addr.sgid_attr;
        attr.grh.dgid.raw = peer.to_ipv6_mapped().octets();
        attr.grh.hop_limit = 64;
        let [_, _, mac @ ..] = job.settings.mac.to_be_bytes();
        attr.__bindgen_anon_1.roce.dmac = mac;

        let (agent, ah) = (ptr::null_mut(), ptr::null_mut());
        let mut this = KBox::new(Self { job, agent, ah }, GFP_KERNEL)?;
        let context = ptr::from_mut(&mut *this).cast();
        // SAFETY: The id holds the device and the GID, and `drop` unregisters the agent.
        unsafe {
            attr.grh.sgid_index = attr.grh.sgid_attr.as_ref().ok_or(ENODEV)?.index as u8;
            this.agent = from_err_ptr(c::ib_register_mad_agent(
                id.device,
                id.port_num,
                c::IB_QPT_GSI,
                &mut class,
                0,
                Some(sent),
                Some(received),
                context,
                0,
            ))?;
            this.ah = from_err_ptr(c::rdma_create_ah((*(*this.agent).qp).pd, &mut attr, 0))?;
        }
        Ok(this)
    }

    fn job(&self) -> &Job {
        // SAFETY: By the invariant.
        unsafe { &*self.job }
    }

    pub(crate) fn start(&self) -> Result {
        let mut table = self.job().table();
        let index = table.reserve(Owner::Command)?;
        table.slots[index].awaited = true;
        drop(table);
        self.send(REQ, index as u64)
    }

    fn send(&self, message: u16, tid: u64) -> Result {
        if self.ah.is_null() {
            return Err(EAGAIN);
        }
        let flags = kernel::bindings::GFP_KERNEL;
        // SAFETY: The agent and the address handle are live. The buffer is ours until it is posted.
        unsafe {
            let buffer =
                c::ib_create_send_mad(self.agent, 1, 0, 0, HEADER_LEN, DATA_LEN, flags, VERSION);
            let buffer = from_err_ptr(buffer)?;
            (*buffer).ah = self.ah;
            let header = &mut *(*buffer).mad.cast::<c::ib_mad_hdr>();
            (header.base_version, header.class_version) = (VERSION, VERSION);
            (header.mgmt_class, header.method) = (CLASS, METHOD_SEND);
            (header.attr_id, header.tid) = (message, tid);
            to_result(c::ib_post_send_mad(buffer, ptr::null_mut()))
                .inspect_err(|_| c::ib_free_send_mad(buffer))
        }
    }

    fn answer(&self, message: u16, tid: u64) -> Result {
        match message {
            REQ => self.send(REP, tid),
            REP => self.send(RTU, tid).and_then(|()| self.send(DREQ, tid)),
            DREQ => self.send(DREP, tid),
            DREP if tid < self.job().settings.ids as u64 => {
                self.job().finish(tid as usize);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        // SAFETY: Each is live unless null. Unregistering waits for callbacks and sends, and the
        // address handle belongs to the port's protection domain, which outlives the agent.
        unsafe {
            if !self.agent.is_null() {
                c::ib_unregister_mad_agent(self.agent);
            }
            if !self.ah.is_null() {
                c::rdma_destroy_ah_user(self.ah, 0, ptr::null_mut());
            }
        }
    }
}

/// # Safety
///
/// Only for the MAD layer to call, as the send handler.
unsafe extern "C" fn sent(_agent: *mut c::ib_mad_agent, done: *mut c::ib_mad_send_wc) {
    // SAFETY: The MAD layer hands back a buffer that `send` posted.
    unsafe { c::ib_free_send_mad((*done).send_buf) };
}

/// # Safety
///
/// Only for the MAD layer to call, as the receive handler.
unsafe extern "C" fn received(
    agent: *mut c::ib_mad_agent,
    _request: *mut c::ib_mad_send_buf,
    mad: *mut c::ib_mad_recv_wc,
) {
    // SAFETY: The context is the agent's `Floor`, and the MAD is ours to read and free.
    let (floor, message, tid) = unsafe {
        let header = &(*(*mad).recv_buf.__bindgen_anon_1.mad).mad_hdr;
        let (message, tid) = (header.attr_id, header.tid);
        c::ib_free_recv_mad(mad);
        (&*(*agent).context.cast::<Floor>(), message, tid)
    };
    if floor.answer(message, tid).is_err() {
        floor.job().table().figures.failed += 1;
    }
}
