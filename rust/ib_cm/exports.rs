// SPDX-License-Identifier: GPL-2.0

//! The functions of `include/rdma/ib_cm.h`, which documents them.
//!
//! Each turns its C arguments into Rust values and does nothing else.
//!
//! # Safety
//!
//! Callers keep to that header: an id comes from this module and has not been destroyed, a device
//! is registered, and any other pointer is null or valid for the call, for the length given.

use crate::{
    adapter::Adapter,
    id::{Id, Paths},
};
use kernel::{
    prelude::*,
    sync::{Arc, ArcBorrow},
};
use proto::{
    connection::Transport,
    effects::Input,
    message::{Kind, Payload, Rep, Req, SidrRep},
    report::{Name, Owner},
    retry::Budget,
    time::{Span, Timeout},
    Psn, Qpn, RejectReason, ServiceId,
};
use rdma::{
    bindings::{self, ib_cm_id, ib_device},
    cm::{Callback, QpAttr},
    export::errno,
    Device, GidAttr,
};

static_assert!(core::mem::offset_of!(Id, public) == 0);

/// # Safety
///
/// `raw` must be an id of this module's that has not been destroyed.
unsafe fn id(raw: *mut ib_cm_id) -> Arc<Id> {
    // SAFETY: The public part begins an `Id`, which holds a reference to itself until destroyed.
    unsafe { ArcBorrow::from_raw(raw.cast::<Id>()) }.into()
}

/// # Safety
///
/// `device` must be registered.
unsafe fn adapter(device: *mut ib_device) -> Option<Arc<Adapter>> {
    // SAFETY: The caller vouches for it.
    Adapter::of(unsafe { Device::from_raw(device) })
}

/// # Safety
///
/// `data` must be null, or readable for `length` bytes during `'a`.
unsafe fn bytes<'a>(data: *const c_void, length: u8) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: The caller vouches for it.
    unsafe { core::slice::from_raw_parts(data.cast(), length.into()) }
}

/// # Safety
///
/// As for [`bytes`].
unsafe fn private_data<'a>(data: *const c_void, length: u8) -> Payload<'a> {
    // SAFETY: The caller vouches for it.
    let private_data = unsafe { bytes(data, length) };
    Payload {
        info: &[],
        private_data,
    }
}

fn pointer(id: Result<Arc<Id>>) -> *mut ib_cm_id {
    id.map_or_else(Error::to_ptr, |id| Arc::as_ptr(&id).cast_mut().cast())
}

fn service(big_endian: u64) -> ServiceId {
    ServiceId(u64::from_be(big_endian))
}

rdma::exports! {
    unsafe fn ib_create_cm_id(device: *mut ib_device, handler: bindings::ib_cm_handler, context: *mut c_void) -> *mut ib_cm_id {
        // SAFETY: By the callers' contract.
        let (adapter, callback) = unsafe { (adapter(device), Callback::new(handler, context)) };
        pointer(adapter.ok_or(ENODEV).and_then(|adapter| Id::new(adapter, callback)))
    }

    unsafe fn ib_destroy_cm_id(raw: *mut ib_cm_id) {
        // SAFETY: By the callers' contract.
        unsafe { id(raw) }.destroy();
    }

    unsafe fn ib_cm_listen(raw: *mut ib_cm_id, service_id: u64) -> c_int {
        // SAFETY: By the callers' contract.
        errno(unsafe { id(raw) }.listen(service(service_id)))
    }

    unsafe fn ib_cm_insert_listen(device: *mut ib_device, handler: bindings::ib_cm_handler, service_id: u64) -> *mut ib_cm_id {
        // SAFETY: By the callers' contract.
        let (adapter, callback) = unsafe { (adapter(device), Callback::new(handler, core::ptr::null_mut())) };
        let listen = |adapter| Id::listen_shared(adapter, callback, service(service_id));
        pointer(adapter.ok_or(ENODEV).and_then(listen))
    }

    unsafe fn ib_send_cm_req(raw: *mut ib_cm_id, param: *mut bindings::ib_cm_req_param) -> c_int {
        // SAFETY: By the callers' contract.
        let (id, param) = unsafe { (id(raw), &*param) };
        // SAFETY: By the callers' contract.
        let (payload, paths) = unsafe {
            (private_data(param.private_data, param.private_data_len), request_paths(param))
        };
        let transport = match param.qp_type {
            bindings::IB_QPT_RC => Some(Transport::Rc),
            bindings::IB_QPT_UC => Some(Transport::Uc),
            bindings::IB_QPT_XRC_INI => Some(Transport::XrcInitiator),
            _ => None,
        };
        errno(transport.zip(paths).ok_or(EINVAL).and_then(|(transport, paths)| {
            id.connect(request(param), param.ece.attr_mod, transport, paths, payload)
        }))
    }

    unsafe fn ib_send_cm_rep(raw: *mut ib_cm_id, param: *mut bindings::ib_cm_rep_param) -> c_int {
        // SAFETY: By the callers' contract.
        let (id, param) = unsafe { (id(raw), &*param) };
        // SAFETY: By the callers' contract.
        let payload = unsafe { private_data(param.private_data, param.private_data_len) };
        errno(id.accept(reply(param), param.ece.attr_mod, payload))
    }

    unsafe fn ib_send_cm_rtu(raw: *mut ib_cm_id, data: *const c_void, length: u8) -> c_int {
        // SAFETY: By the callers' contract.
        let (id, payload) = unsafe { (id(raw), private_data(data, length)) };
        errno(id.say(Input::Ready, Kind::Rtu, payload))
    }

    unsafe fn ib_send_cm_dreq(raw: *mut ib_cm_id, data: *const c_void, length: u8) -> c_int {
        // SAFETY: By the callers' contract.
        let (id, payload) = unsafe { (id(raw), private_data(data, length)) };
        errno(id.say(Input::Disconnect, Kind::Dreq, payload))
    }

    unsafe fn ib_send_cm_drep(raw: *mut ib_cm_id, data: *const c_void, length: u8) -> c_int {
        // SAFETY: By the callers' contract.
        let (id, payload) = unsafe { (id(raw), private_data(data, length)) };
        errno(id.say(Input::ConfirmDisconnect, Kind::Drep, payload))
    }

    unsafe fn ib_send_cm_rej(
        raw: *mut ib_cm_id,
        reason: bindings::ib_cm_rej_reason,
        info: *mut c_void,
        info_length: u8,
        data: *const c_void,
        length: u8,
    ) -> c_int {
        // SAFETY: By the callers' contract.
        let (id, info, private_data) = unsafe { (id(raw), bytes(info, info_length), bytes(data, length)) };
        errno(id.reject(RejectReason(reason as u16), Payload { info, private_data }))
    }

    unsafe fn ib_prepare_cm_mra(raw: *mut ib_cm_id) -> c_int {
        // SAFETY: By the callers' contract.
        errno(unsafe { id(raw) }.call(Input::PrepareMra))
    }

    unsafe fn ib_cm_notify(raw: *mut ib_cm_id, event: bindings::ib_event_type) -> c_int {
        let input = match event {
            bindings::IB_EVENT_COMM_EST => Input::DataArrived,
            bindings::IB_EVENT_PATH_MIG => Input::Migrated,
            _ => return EINVAL.to_errno(),
        };
        // SAFETY: By the callers' contract.
        errno(unsafe { id(raw) }.call(input))
    }

    unsafe fn ib_cm_init_qp_attr(raw: *mut ib_cm_id, attr: *mut bindings::ib_qp_attr, mask: *mut c_int) -> c_int {
        // SAFETY: By the callers' contract. Only `qp_state` has to be initialised.
        let (id, attr) = unsafe { (id(raw), QpAttr::from_raw(attr)) };
        // SAFETY: By the callers' contract.
        errno(id.qp_attr(attr).map(|bits| unsafe { mask.write(bits) }))
    }

    unsafe fn ib_send_cm_sidr_req(raw: *mut ib_cm_id, param: *mut bindings::ib_cm_sidr_req_param) -> c_int {
        // SAFETY: By the callers' contract.
        let (id, param) = unsafe { (id(raw), &*param) };
        // SAFETY: By the callers' contract.
        let (path, sgid, payload) = unsafe {
            let payload = private_data(param.private_data, param.private_data_len);
            (param.path.as_ref(), GidAttr::from_raw(param.sgid_attr), payload)
        };
        let interval = Span::from_millis(param.timeout_ms.try_into().unwrap_or(u32::MAX));
        let budget = Budget { interval, retries: param.max_cm_retries };
        let ask = |path| id.ask(service(param.service_id), (path, sgid), budget, payload);
        errno(path.ok_or(EINVAL).and_then(ask))
    }

    unsafe fn ib_send_cm_sidr_rep(raw: *mut ib_cm_id, param: *mut bindings::ib_cm_sidr_rep_param) -> c_int {
        // SAFETY: By the callers' contract.
        let (id, param) = unsafe { (id(raw), &*param) };
        // SAFETY: By the callers' contract.
        let (info, private_data) = unsafe {
            (bytes(param.info, param.info_length), bytes(param.private_data, param.private_data_len))
        };
        errno(id.answer(sidr_reply(param), param.ece.attr_mod, Payload { info, private_data }))
    }

    unsafe fn ibcm_reject_msg(reason: c_int) -> *const c_char {
        RejectReason(reason.try_into().unwrap_or(0)).text().as_char_ptr()
    }

    unsafe fn ib_cm_name_listener(raw: *mut ib_cm_id, name: *const c_char, length: u8, pid: bindings::pid_t) {
        // SAFETY: By the contract in `include/ib_cm_admin.h`.
        let (id, name) = unsafe { (id(raw), Name::new(bytes(name.cast(), length))) };
        id.name_listener(if pid == 0 { Owner::Kernel(name) } else { Owner::Process(name, pid) });
    }

    unsafe fn ib_cm_tune_port(
        device: *mut ib_device,
        port_number: u32,
        knob: bindings::ib_cm_knob,
        value: *mut u32,
        write: bool,
    ) -> c_int {
        // SAFETY: By the contract in `include/ib_cm_admin.h`.
        let (adapter, new) = unsafe { (adapter(device), write.then(|| value.read())) };
        let port = adapter.as_ref().and_then(|adapter| adapter.port(port_number));
        let tuned = port.ok_or(EOPNOTSUPP).and_then(|port| port.tune(knob, new));
        // SAFETY: As above.
        errno(tuned.map(|now| unsafe { value.write(now) }))
    }
}

/// # Safety
///
/// Each of `param`'s paths, and its GID entry, must be null or outlive it.
unsafe fn request_paths(param: &bindings::ib_cm_req_param) -> Option<Paths<'_>> {
    // SAFETY: The caller vouches for the pointers. Paths for data are InfiniBand's, and in any
    // other the union's first bytes are plain data too.
    unsafe {
        let lid = |path: *mut bindings::sa_path_rec| {
            path.as_ref()
                .map(|path| u16::from_be(path.__bindgen_anon_1.ib.dlid))
        };
        Some(Paths {
            primary: param.primary_path.as_ref()?,
            sgid: GidAttr::from_raw(param.ppath_sgid_attr),
            alternate: param.alternate_path.as_ref(),
            inbound_lid: lid(param.primary_path_inbound),
            outbound_lid: lid(param.primary_path_outbound),
        })
    }
}

fn request(param: &bindings::ib_cm_req_param) -> Req {
    Req {
        vendor_id: param.ece.vendor_id,
        service_id: service(param.service_id),
        qpn: Qpn::new(param.qp_num),
        psn: Psn::new(param.starting_psn),
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        remote_response_timeout: Timeout::new(param.remote_cm_response_timeout),
        local_response_timeout: Timeout::new(param.local_cm_response_timeout),
        flow_control: param.flow_control & 1 != 0,
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
        max_retries: param.max_cm_retries,
        srq: param.srq & 1 != 0,
        ..Req::default()
    }
}

fn reply(param: &bindings::ib_cm_rep_param) -> Rep {
    let mut rep = Rep {
        qpn: Qpn::new(param.qp_num),
        psn: Psn::new(param.starting_psn),
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        failover_accepted: param.failover_accepted,
        flow_control: param.flow_control & 1 != 0,
        rnr_retry_count: param.rnr_retry_count,
        srq: param.srq & 1 != 0,
        ..Rep::default()
    };
    rep.set_vendor_id(param.ece.vendor_id);
    rep
}

fn sidr_reply(param: &bindings::ib_cm_sidr_rep_param) -> SidrRep {
    let mut rep = SidrRep {
        status: param.status as u8,
        qpn: Qpn::new(param.qp_num),
        qkey: param.qkey,
        ..SidrRep::default()
    };
    rep.set_vendor_id(param.ece.vendor_id);
    rep
}
