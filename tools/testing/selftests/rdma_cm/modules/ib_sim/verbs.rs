// SPDX-License-Identifier: GPL-2.0

//! The verbs: ib_core's objects and work requests, turned into the fabric's.

#![expect(clippy::missing_safety_doc, reason = "all callbacks have one contract")]

use crate::{
    c,
    datagram::Membership,
    device::{Adapter, MAX_CQE, MAX_SGE, MAX_WR},
    fabric::Cq,
    memory::{Buffers, DMA_KEY},
    qp::{Operation, Qp, QpId, Receive, Request},
    ring::Ring,
};
use kernel::{error::from_result, prelude::*, rbtree::RBTreeNode, rbtree::RBTreeNodeReservation};

#[repr(C)]
struct AddressHandle {
    ib: c::ib_ah,
    attr: c::rdma_ah_attr,
}

pub(crate) fn operations() -> c::ib_device_ops {
    c::ib_device_ops {
        alloc_pd: Some(accept_pd),
        dealloc_pd: Some(accept_pd),
        get_dma_mr: Some(get_dma_mr),
        reg_user_mr: Some(reg_user_mr),
        dereg_mr: Some(dereg_mr),
        create_ah: Some(create_ah),
        create_user_ah: Some(create_ah),
        query_ah: Some(query_ah),
        destroy_ah: Some(destroy_ah),
        create_cq: Some(create_cq),
        destroy_cq: Some(destroy_cq),
        poll_cq: Some(poll_cq),
        req_notify_cq: Some(req_notify_cq),
        create_qp: Some(create_qp),
        modify_qp: Some(modify_qp),
        query_qp: Some(query_qp),
        destroy_qp: Some(destroy_qp),
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        attach_mcast: Some(set_membership::<true>),
        detach_mcast: Some(set_membership::<false>),
        size_ib_pd: size_of::<c::ib_pd>(),
        size_ib_ah: size_of::<AddressHandle>(),
        size_ib_cq: size_of::<c::ib_cq>(),
        size_ib_qp: size_of::<c::ib_qp>(),
        ..Default::default()
    }
}

/// Runs `verb`, and returns zero or its errno.
pub(crate) fn status(verb: impl FnOnce() -> Result) -> c_int {
    verb().map_or_else(Error::to_errno, |()| 0)
}

extern "C" fn accept_pd(_: *mut c::ib_pd, _: *mut c::ib_udata) -> c_int {
    0
}

extern "C" fn get_dma_mr(_: *mut c::ib_pd, _access: c_int) -> *mut c::ib_mr {
    let region = c::ib_mr {
        lkey: DMA_KEY,
        rkey: DMA_KEY,
        ..Default::default()
    };
    KBox::new(region, GFP_KERNEL).map_or(ENOMEM.to_ptr(), KBox::into_raw)
}

/// ib_core offers a device to its clients only if this exists. There is no user-space provider.
extern "C" fn reg_user_mr(
    _: *mut c::ib_pd,
    _start: u64,
    _length: u64,
    _address: u64,
    _access: c_int,
    _: *mut c::ib_dmah,
    _: *mut c::ib_udata,
) -> *mut c::ib_mr {
    EOPNOTSUPP.to_ptr()
}

unsafe extern "C" fn dereg_mr(region: *mut c::ib_mr, _: *mut c::ib_udata) -> c_int {
    // SAFETY: Every region comes from `get_dma_mr`.
    drop(unsafe { KBox::from_raw(region) });
    0
}

unsafe extern "C" fn create_ah(
    ah: *mut c::ib_ah,
    init: *mut c::rdma_ah_init_attr,
    _: *mut c::ib_udata,
) -> c_int {
    // SAFETY: ib_core's contract.
    let (ah, attr) = unsafe { (&mut *ah.cast::<AddressHandle>(), *(*init).ah_attr) };
    ah.attr = attr;
    ah.attr.grh.sgid_attr = core::ptr::null();
    0
}

unsafe extern "C" fn query_ah(ah: *mut c::ib_ah, attr: *mut c::rdma_ah_attr) -> c_int {
    // SAFETY: ib_core's contract.
    unsafe { *attr = (*ah.cast::<AddressHandle>()).attr };
    0
}

extern "C" fn destroy_ah(_: *mut c::ib_ah, _flags: u32) -> c_int {
    0
}

fn ring<T>(size: u32, limit: u32) -> Result<Ring<T>> {
    if size > limit {
        return Err(EINVAL);
    }
    Ring::new(size as usize)
}

unsafe extern "C" fn create_cq(
    cq: *mut c::ib_cq,
    init: *const c::ib_cq_init_attr,
    _: *mut c::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: ib_core's contract.
    let (adapter, size) = unsafe {
        (*cq).cqe = (*init).cqe as c_int;
        (Adapter::of((*cq).device), (*init).cqe)
    };
    status(|| {
        let queue = Cq {
            entries: ring(size, MAX_CQE)?,
            armed: false,
        };
        let node = RBTreeNode::new(cq as usize, queue, GFP_KERNEL)?;
        adapter.with(|fabric| fabric.cqs.insert(node));
        Ok(())
    })
}

unsafe extern "C" fn destroy_cq(cq: *mut c::ib_cq, _: *mut c::ib_udata) -> c_int {
    // SAFETY: ib_core's contract.
    let adapter = unsafe { Adapter::of((*cq).device) };
    adapter.with(|fabric| fabric.cqs.remove_node(&(cq as usize)));
    adapter.hardware().forget(cq as usize);
    0
}

/// # Safety
///
/// `cq` must be a live CQ of one of our devices.
unsafe fn with_cq(cq: *mut c::ib_cq, action: impl FnOnce(&mut Cq) -> c_int) -> c_int {
    // SAFETY: By this function's contract.
    let adapter = unsafe { Adapter::of((*cq).device) };
    from_result(|| {
        adapter
            .with(|fabric| fabric.cqs.get_mut(&(cq as usize)).map(action))
            .ok_or(EINVAL)
    })
}

unsafe extern "C" fn poll_cq(cq: *mut c::ib_cq, room: c_int, out: *mut c::ib_wc) -> c_int {
    let poll = |cq: &mut Cq| {
        let entries = core::iter::from_fn(|| cq.entries.pop()).take(room.max(0) as usize);
        entries.fold(0, |count, completion| {
            // SAFETY: `out` has `room` entries.
            unsafe { out.add(count as usize).write(completion) };
            count + 1
        })
    };
    // SAFETY: ib_core's contract.
    unsafe { with_cq(cq, poll) }
}

unsafe extern "C" fn req_notify_cq(cq: *mut c::ib_cq, flags: c::ib_cq_notify_flags) -> c_int {
    let arm = |cq: &mut Cq| {
        cq.armed = true;
        c_int::from(flags & c::IB_CQ_REPORT_MISSED_EVENTS != 0 && cq.entries.front().is_some())
    };
    // SAFETY: ib_core's contract.
    unsafe { with_cq(cq, arm) }
}

/// # Safety
///
/// `qp` must be a live QP of one of our devices.
unsafe fn identify(qp: *mut c::ib_qp) -> (Adapter, QpId) {
    // SAFETY: By this function's contract.
    let (adapter, qpn) = unsafe { (Adapter::of((*qp).device), (*qp).qp_num) };
    (
        adapter,
        QpId {
            adapter: adapter.index,
            qpn,
        },
    )
}

unsafe extern "C" fn create_qp(
    object: *mut c::ib_qp,
    init: *mut c::ib_qp_init_attr,
    _: *mut c::ib_udata,
) -> c_int {
    // SAFETY: ib_core's contract.
    let (adapter, init) = unsafe { (Adapter::of((*object).device), &*init) };
    status(|| {
        let fixed_qpn = match init.qp_type {
            _ if init.create_flags != 0 => return Err(EOPNOTSUPP),
            c::IB_QPT_SMI => Some(0),
            c::IB_QPT_GSI => Some(1),
            c::IB_QPT_RC | c::IB_QPT_UC | c::IB_QPT_UD => None,
            _ => return Err(EOPNOTSUPP),
        };
        let qp = Qp {
            object: object as usize,
            kind: init.qp_type,
            attr: c::ib_qp_attr {
                cap: init.cap,
                ..Default::default()
            },
            given: 0,
            signal_all: init.sq_sig_type == c::IB_SIGNAL_ALL_WR,
            heard: false,
            send_cq: init.send_cq as usize,
            recv_cq: init.recv_cq as usize,
            requests: ring(init.cap.max_send_wr, MAX_WR)?,
            receives: ring(init.cap.max_recv_wr, MAX_WR)?,
        };
        let slot = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let fresh_qpn = || {
            adapter.with(|fabric| {
                fabric.last_qpn = (fabric.last_qpn + 1).min(0xff_ffff);
                (fabric.last_qpn < 0xff_ffff).then_some(fabric.last_qpn)
            })
        };
        let qpn = fixed_qpn.or_else(fresh_qpn).ok_or(ENOSPC)?;
        let node = slot.into_node(
            QpId {
                adapter: adapter.index,
                qpn,
            },
            qp,
        );
        adapter.with(|fabric| fabric.qps.insert(node));
        // SAFETY: ib_core's contract.
        unsafe { (*object).qp_num = qpn };
        Ok(())
    })
}

unsafe extern "C" fn modify_qp(
    qp: *mut c::ib_qp,
    attr: *mut c::ib_qp_attr,
    mask: c_int,
    _: *mut c::ib_udata,
) -> c_int {
    // SAFETY: ib_core's contract.
    let ((adapter, id), attr) = unsafe { (identify(qp), &*attr) };
    status(|| adapter.with(|fabric| fabric.modify_qp(id, attr, mask as u32)))
}

unsafe extern "C" fn query_qp(
    qp: *mut c::ib_qp,
    attr: *mut c::ib_qp_attr,
    _mask: c_int,
    init: *mut c::ib_qp_init_attr,
) -> c_int {
    // SAFETY: ib_core's contract.
    let ((adapter, id), attr, init) = unsafe { (identify(qp), &mut *attr, &mut *init) };
    status(|| {
        *attr = adapter.with(|fabric| fabric.qp(id).map(|qp| qp.attr))?;
        attr.cur_qp_state = attr.qp_state;
        init.cap = attr.cap;
        Ok(())
    })
}

unsafe extern "C" fn destroy_qp(qp: *mut c::ib_qp, _: *mut c::ib_udata) -> c_int {
    // SAFETY: ib_core's contract.
    let (adapter, id) = unsafe { identify(qp) };
    adapter.with(|fabric| {
        let peer = fabric.peer(id);
        let node = fabric.qps.remove_node(&id);
        peer.and_then(|peer| fabric.progress(peer));
        node
    });
    adapter.hardware().forget(qp as usize);
    0
}

/// # Safety
///
/// The arguments must be the scatter list of a work request that is being posted.
unsafe fn buffers(list: *const c::ib_sge, count: c_int) -> Result<Buffers> {
    let entries = match count as u32 {
        0 => &[],
        // SAFETY: The list has `count` entries.
        1..=MAX_SGE => unsafe { core::slice::from_raw_parts(list, count as usize) },
        _ => return Err(EINVAL),
    };
    // SAFETY: A consumer leaves a request's memory to the adapter until it completes.
    unsafe { Buffers::new(entries) }
}

/// # Safety
///
/// `wr` must be a work request that is being posted to a QP of type `kind`.
unsafe fn request(kind: c::ib_qp_type, wr: *const c::ib_send_wr) -> Result<Request> {
    // SAFETY: The opcode and QP type tell which structure `wr` begins. A consumer that gives its
    // peer the DMA key has lent it whatever memory it names.
    unsafe {
        let buffers = buffers((*wr).sg_list, (*wr).num_sge)?;
        let connected = matches!(kind, c::IB_QPT_RC | c::IB_QPT_UC);
        let operation = match ((*wr).opcode, connected) {
            (c::IB_WR_SEND, true) => Operation::Send,
            (c::IB_WR_SEND, false) => {
                let wr = &*wr.cast::<c::ib_ud_wr>();
                Operation::Datagram {
                    address: (&(*wr.ah.cast::<AddressHandle>()).attr).into(),
                    dest_qpn: wr.remote_qpn,
                    qkey: wr.remote_qkey,
                    pkey_index: wr.pkey_index,
                }
            }
            (opcode @ (c::IB_WR_RDMA_WRITE | c::IB_WR_RDMA_READ), true) => {
                let wr = &*wr.cast::<c::ib_rdma_wr>();
                let length = buffers.len() as u32;
                let remote = Buffers::new(&[c::ib_sge {
                    addr: wr.remote_addr,
                    length,
                    lkey: wr.rkey,
                }])?;
                match opcode {
                    _ if length > 0 && wr.rkey != DMA_KEY => {
                        Operation::Invalid(c::IB_WC_REM_ACCESS_ERR)
                    }
                    c::IB_WR_RDMA_WRITE => Operation::Write(remote),
                    _ => Operation::Read(remote),
                }
            }
            _ => Operation::Invalid(c::IB_WC_LOC_QP_OP_ERR),
        };
        Ok(Request {
            wr_id: (*wr).__bindgen_anon_1.wr_id,
            signaled: (*wr).send_flags & c::IB_SEND_SIGNALED != 0,
            buffers,
            operation,
        })
    }
}

unsafe extern "C" fn post_send(
    qp: *mut c::ib_qp,
    mut wr: *const c::ib_send_wr,
    bad: *mut *const c::ib_send_wr,
) -> c_int {
    // SAFETY: ib_core's contract. A posted request may be freed at once, so `next` is read first.
    status(|| unsafe {
        let (adapter, id) = identify(qp);
        while !wr.is_null() {
            *bad = wr;
            let request = request((*qp).qp_type, wr)?;
            wr = (*wr).next;
            adapter.with(|fabric| fabric.post_send(id, request))?;
        }
        Ok(())
    })
}

unsafe extern "C" fn post_recv(
    qp: *mut c::ib_qp,
    mut wr: *const c::ib_recv_wr,
    bad: *mut *const c::ib_recv_wr,
) -> c_int {
    // SAFETY: As in `post_send`.
    status(|| unsafe {
        let (adapter, id) = identify(qp);
        while !wr.is_null() {
            *bad = wr;
            let receive = Receive {
                wr_id: (*wr).__bindgen_anon_1.wr_id,
                buffers: buffers((*wr).sg_list, (*wr).num_sge)?,
            };
            wr = (*wr).next;
            adapter.with(|fabric| fabric.post_receive(id, receive))?;
        }
        Ok(())
    })
}

unsafe extern "C" fn set_membership<const JOIN: bool>(
    qp: *mut c::ib_qp,
    gid: *mut c::ib_gid,
    lid: u16,
) -> c_int {
    // SAFETY: ib_core's contract.
    let ((adapter, qp), mgid) = unsafe { (identify(qp), (*gid).raw) };
    let member = Membership {
        qp,
        mgid,
        mlid: lid.into(),
    };
    status(|| {
        adapter.with(|fabric| {
            let members = &mut fabric.memberships;
            if JOIN {
                return Ok(members.push(member, GFP_ATOMIC)?);
            }
            let index = members
                .iter()
                .position(|other| *other == member)
                .ok_or(EINVAL)?;
            members.remove(index)?;
            Ok(())
        })
    })
}
