// SPDX-License-Identifier: GPL-2.0

//! The functions that C calls, and the module's one global.
//!
//! C headers: `include/rdma/rdma_cm.h`, `include/rdma/rdma_cm_ib.h`
//!
//! # Safety
//!
//! Each function has the contract of its prototype, referred to below as "the contract": an `id` is
//! one that this module made and that is not destroyed during the call, and any other pointer is
//! valid for its type, or null where the header allows that.

#![allow(clippy::missing_safety_doc)]

use crate::{id::Id, Manager};
use core::{mem::ManuallyDrop, ptr};
use kernel::{prelude::*, sync::Arc};
use proto::{
    cma::{port, Addr, Family},
    Gid,
};
use rdma::{
    bindings::{self, rdma_cm_id, rdma_conn_param, rdma_ucm_ece, sockaddr},
    cma::{
        address,
        event::{consumer_data, Params},
        id::{Consumer, Creator, Host},
        qp::{Attributes, Blueprint},
    },
    export::errno,
    gid,
    global::Global,
    net::Net,
};

pub(crate) static MANAGER: Global<Manager> = Global::new();

pub(crate) fn manager() -> &'static Manager {
    // SAFETY: `Module` keeps it installed around all of its registrations. The exports are called
    // only by modules that hold this one, and that destroy their ids before they let go. What
    // those ids leave running is waited for by `Manager::quiesce`, or does not come here.
    unsafe { MANAGER.get_unchecked() }
}

// SAFETY: `Id` is `repr(C)`, and starts with a `CmId` that `Id::new` makes for it.
unsafe impl Host for Id {
    fn run(this: Arc<Self>) {
        this.attend();
    }
}

/// A reference of the call's own, since an event that the call causes can have the id destroyed.
///
/// # Safety
///
/// The contract.
unsafe fn own(id: *mut rdma_cm_id) -> Arc<Id> {
    // SAFETY: The public id is at the start of an `Id`, in an `Arc` that its namespace holds.
    Arc::clone(&ManuallyDrop::new(unsafe {
        Arc::from_raw(id.cast::<Id>())
    }))
}

/// # Safety
///
/// The contract.
unsafe fn required(address: *const sockaddr) -> Result<Addr> {
    // SAFETY: By the contract.
    unsafe { address::from_c(address) }?.ok_or(EAFNOSUPPORT)
}

fn publish(id: Result<Arc<Id>>) -> *mut rdma_cm_id {
    id.and_then(Id::register)
        .map_or_else(Error::to_ptr, |id| id.shared.as_public())
}

/// # Safety
///
/// The contract.
unsafe fn is_iwarp(id: *mut rdma_cm_id) -> Option<bool> {
    // SAFETY: By the contract. Callers ask about a connection, whose device is settled.
    unsafe {
        (*id.cast::<Id>())
            .shared
            .peek()
            .map(|(port, ..)| port.is_iwarp())
    }
}

fn event_name(event: bindings::rdma_cm_event_type) -> &'static CStr {
    match event {
        bindings::RDMA_CM_EVENT_ADDR_RESOLVED => c"address resolved",
        bindings::RDMA_CM_EVENT_ADDR_ERROR => c"address error",
        // Logs are searched for these, so the trailing space stays.
        bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => c"route resolved ",
        bindings::RDMA_CM_EVENT_ROUTE_ERROR => c"route error",
        bindings::RDMA_CM_EVENT_CONNECT_REQUEST => c"connect request",
        bindings::RDMA_CM_EVENT_CONNECT_RESPONSE => c"connect response",
        bindings::RDMA_CM_EVENT_CONNECT_ERROR => c"connect error",
        bindings::RDMA_CM_EVENT_UNREACHABLE => c"unreachable",
        bindings::RDMA_CM_EVENT_REJECTED => c"rejected",
        bindings::RDMA_CM_EVENT_ESTABLISHED => c"established",
        bindings::RDMA_CM_EVENT_DISCONNECTED => c"disconnected",
        bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => c"device removal",
        bindings::RDMA_CM_EVENT_MULTICAST_JOIN => c"multicast join",
        bindings::RDMA_CM_EVENT_MULTICAST_ERROR => c"multicast error",
        bindings::RDMA_CM_EVENT_ADDR_CHANGE => c"address change",
        bindings::RDMA_CM_EVENT_TIMEWAIT_EXIT => c"timewait exit",
        _ => c"unrecognized event",
    }
}

rdma::exports! {
    unsafe fn __rdma_create_kernel_id(
        net: *mut bindings::net,
        handler: bindings::rdma_cm_event_handler,
        context: *mut c_void,
        space: bindings::rdma_ucm_port_space,
        qp_type: bindings::ib_qp_type,
        caller: *const c_char,
    ) -> *mut rdma_cm_id {
        // SAFETY: By the contract. The name is that of the calling module, which outlives its ids.
        let (net, consumer, name) = unsafe {
            (Net::from_raw(net), Consumer::new(handler, context), CStr::from_char_ptr(caller))
        };
        publish(Id::new(net, consumer, Creator::Module(name), space, qp_type))
    }

    unsafe fn rdma_create_user_id(
        handler: bindings::rdma_cm_event_handler,
        context: *mut c_void,
        space: bindings::rdma_ucm_port_space,
        qp_type: bindings::ib_qp_type,
    ) -> *mut rdma_cm_id {
        // SAFETY: By the contract, and this is called from a system call.
        let (net, consumer) = unsafe { (Net::current(), Consumer::new(handler, context)) };
        publish(Id::new(&net, consumer, Creator::Process, space, qp_type))
    }

    unsafe fn rdma_destroy_id(id: *mut rdma_cm_id) {
        // SAFETY: By the contract.
        unsafe { own(id) }.destroy();
    }

    unsafe fn rdma_set_service_type(id: *mut rdma_cm_id, tos: c_int) {
        // SAFETY: By the contract.
        unsafe { own(id) }.set_tos(tos as u8);
    }

    unsafe fn rdma_set_ack_timeout(id: *mut rdma_cm_id, timeout: u8) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id) }.set_ack_timeout(timeout))
    }

    unsafe fn rdma_set_min_rnr_timer(id: *mut rdma_cm_id, timer: u8) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id) }.set_min_rnr_timer(timer))
    }

    unsafe fn rdma_set_reuseaddr(id: *mut rdma_cm_id, reuse: c_int) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id) }.set_reusable(reuse != 0))
    }

    unsafe fn rdma_set_afonly(id: *mut rdma_cm_id, afonly: c_int) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id) }.set_family_only(afonly != 0))
    }

    unsafe fn rdma_restrict_node_type(id: *mut rdma_cm_id, node_type: u8) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id) }.restrict_node_type(node_type))
    }

    unsafe fn rdma_bind_addr(id: *mut rdma_cm_id, address: *mut sockaddr) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id).bind(required(address)) })
    }

    unsafe fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id) }.listen(backlog))
    }

    unsafe fn rdma_resolve_addr(
        id: *mut rdma_cm_id,
        source: *mut sockaddr,
        destination: *const sockaddr,
        timeout_ms: c_ulong,
    ) -> c_int {
        // SAFETY: By the contract.
        let (id, source, destination) =
            unsafe { (own(id), address::from_c(source), required(destination)) };
        errno(id.resolve_addr(source, destination, timeout_ms))
    }

    unsafe fn rdma_resolve_ib_service(
        id: *mut rdma_cm_id,
        service: *mut bindings::rdma_ucm_ib_service,
    ) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id).resolve_service(&*service) })
    }

    unsafe fn rdma_resolve_route(id: *mut rdma_cm_id, timeout_ms: c_ulong) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id) }.resolve_route(timeout_ms))
    }

    unsafe fn rdma_set_ib_path(id: *mut rdma_cm_id, path: *mut bindings::sa_path_rec) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id).set_path(*path) })
    }

    unsafe fn rdma_create_qp(
        id: *mut rdma_cm_id,
        domain: *mut bindings::ib_pd,
        attributes: *mut bindings::ib_qp_init_attr,
    ) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id).create_qp(Blueprint::from_c(domain, attributes)) })
    }

    unsafe fn rdma_destroy_qp(id: *mut rdma_cm_id) {
        // SAFETY: By the contract.
        unsafe { own(id) }.destroy_qp();
    }

    unsafe fn rdma_init_qp_attr(
        id: *mut rdma_cm_id,
        attributes: *mut bindings::ib_qp_attr,
        mask: *mut c_int,
    ) -> c_int {
        // SAFETY: By the contract. The attributes only go back to the caller.
        let (id, mut attributes) = unsafe { (own(id), Attributes::from_c(&mut *attributes)) };
        let result = id.qp_attributes(&mut attributes);
        // SAFETY: By the contract.
        unsafe { mask.write(attributes.mask as c_int) };
        errno(result)
    }

    unsafe fn rdma_connect(id: *mut rdma_cm_id, params: *mut rdma_conn_param) -> c_int {
        // SAFETY: By the contract.
        unsafe { rdma_connect_ece(id, params, &mut Default::default()) }
    }

    unsafe fn rdma_connect_ece(
        id: *mut rdma_cm_id,
        params: *mut rdma_conn_param,
        ece: *mut rdma_ucm_ece,
    ) -> c_int {
        // SAFETY: By the contract.
        let (id, params, ece) = unsafe { (own(id), Params::from_c(params), *ece) };
        let handler = id.lock_handler();
        errno(id.connect(&handler, params, ece))
    }

    unsafe fn rdma_connect_locked(id: *mut rdma_cm_id, params: *mut rdma_conn_param) -> c_int {
        // SAFETY: By the contract, which has the caller hold the handler lock.
        errno(unsafe {
            let id = own(id);
            id.connect(&id.shared.held_handler(), Params::from_c(params), Default::default())
        })
    }

    unsafe fn rdma_accept(id: *mut rdma_cm_id, params: *mut rdma_conn_param) -> c_int {
        // SAFETY: By the contract.
        unsafe { rdma_accept_ece(id, params, &mut Default::default()) }
    }

    unsafe fn rdma_accept_ece(
        id: *mut rdma_cm_id,
        params: *mut rdma_conn_param,
        ece: *mut rdma_ucm_ece,
    ) -> c_int {
        // SAFETY: By the contract, which has the caller hold the handler lock.
        errno(unsafe {
            let id = own(id);
            id.accept(&id.shared.held_handler(), Params::from_c(params), *ece)
        })
    }

    unsafe fn rdma_lock_handler(id: *mut rdma_cm_id) {
        // SAFETY: By the contract.
        core::mem::forget(unsafe { own(id) }.lock_handler());
    }

    unsafe fn rdma_unlock_handler(id: *mut rdma_cm_id) {
        // SAFETY: By the contract, the caller took the lock with `rdma_lock_handler`.
        drop(ManuallyDrop::into_inner(unsafe { own(id).shared.held_handler() }));
    }

    unsafe fn rdma_reject(
        id: *mut rdma_cm_id,
        data: *const c_void,
        length: u8,
        reason: u8,
    ) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id).reject(reason.into(), consumer_data(data, length)) })
    }

    unsafe fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id) }.disconnect())
    }

    unsafe fn rdma_notify(id: *mut rdma_cm_id, event: bindings::ib_event_type) -> c_int {
        // SAFETY: By the contract, and an id keeps its `ib_cm_id` until it is destroyed. No reference
        // is taken, since the last one must not be dropped in an interrupt.
        errno(unsafe { (*id.cast::<Id>()).shared.notify(event) })
    }

    unsafe fn rdma_join_multicast(
        id: *mut rdma_cm_id,
        group: *mut sockaddr,
        join_state: u8,
        context: *mut c_void,
    ) -> c_int {
        // SAFETY: By the contract.
        errno(unsafe { own(id).join(required(group), join_state, context as usize) })
    }

    unsafe fn rdma_leave_multicast(id: *mut rdma_cm_id, group: *mut sockaddr) {
        // SAFETY: By the contract.
        if let (id, Ok(group)) = unsafe { (own(id), required(group)) } {
            id.leave(&group);
        }
    }

    unsafe fn rdma_get_service_id(id: *mut rdma_cm_id, address: *mut sockaddr) -> u64 {
        // SAFETY: By the contract.
        let (space, address) = unsafe { ((*id).ps, required(address)) };
        port::service_id(space, &address.unwrap_or(Addr::wildcard(Family::V4))).to_be()
    }

    unsafe fn rdma_read_gids(
        id: *mut rdma_cm_id,
        source: *mut bindings::ib_gid,
        destination: *mut bindings::ib_gid,
    ) {
        // SAFETY: By the contract. Callers ask about a connection, whose addresses are settled.
        let gids = match unsafe { (*id.cast::<Id>()).shared.peek() } {
            None => [Gid::default(); 2],
            Some((port, ends, _)) if port.is_roce() => {
                ends.map(|end| end.map_or(Gid::default(), |end| end.gid()))
            }
            Some((_, _, link)) => [link.source_gid(), link.destination_gid()],
        };
        for (out, value) in [source, destination].into_iter().zip(gids) {
            if !out.is_null() {
                // SAFETY: By the contract.
                unsafe { out.write_unaligned(gid::to_c(value)) };
            }
        }
    }

    unsafe fn rdma_iw_cm_id(id: *mut rdma_cm_id) -> *mut bindings::iw_cm_id {
        // SAFETY: By the contract.
        unsafe { (*id.cast::<Id>()).shared.iw_cm_id() }
    }

    unsafe fn rdma_event_msg(event: bindings::rdma_cm_event_type) -> *const c_char {
        event_name(event).as_char_ptr()
    }

    unsafe fn rdma_reject_msg(id: *mut rdma_cm_id, reason: c_int) -> *const c_char {
        // SAFETY: By the contract. The two tables take any number.
        unsafe {
            match is_iwarp(id) {
                Some(true) => bindings::iwcm_reject_msg(reason),
                Some(false) => bindings::ibcm_reject_msg(reason),
                None => c"unrecognized transport".as_char_ptr(),
            }
        }
    }

    unsafe fn rdma_consumer_reject_data(
        id: *mut rdma_cm_id,
        event: *mut bindings::rdma_cm_event,
        length: *mut u8,
    ) -> *const c_void {
        // SAFETY: By the contract. Both kinds of parameters start with the private data.
        unsafe {
            let by_consumer = is_iwarp(id).map(|iwarp| match iwarp {
                true => ECONNREFUSED.to_errno(),
                false => bindings::IB_CM_REJ_CONSUMER_DEFINED as c_int,
            });
            let params = Some((*event).param.conn).filter(|_| by_consumer == Some((*event).status));
            length.write(params.map_or(0, |params| params.private_data_len));
            params.map_or(ptr::null(), |params| params.private_data)
        }
    }
}
