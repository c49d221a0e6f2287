// SPDX-License-Identifier: GPL-2.0

//! The calls and events of `ib_cm`.

use crate::{
    describe,
    devices::DEVICES,
    id::{Id, Kind},
    session::Session,
    text::{fill, report, Arguments, Reply},
};
use core::ptr::{from_mut, null, null_mut};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{aref::ARef, Arc},
};
use rdma::{bindings as c, gid, Device, GidAttr};

// bindgen misplaces these two bit fields, so C reads them.
#[expect(improper_ctypes)]
extern "C" {
    #[link_name = "rdma_helper_req_rnr_retry_count"]
    fn req_rnr_retry_count(req: *const c::ib_cm_req_event_param) -> u8;
    #[link_name = "rdma_helper_req_srq"]
    fn req_srq(req: *const c::ib_cm_req_event_param) -> u8;
}

/// The inner result is that of the function under test.
pub(crate) fn create(
    session: &Arc<Session>,
    name: &str,
    arguments: Arguments<'_>,
) -> Result<Result<Arc<Id>>> {
    let service_id = u64::to_be(arguments.number("service_id")?);
    let kind = match name {
        "insert_listen" => Kind::SharedListen,
        _ => Kind::Ib,
    };
    let mut devices = DEVICES.lock();
    let device = devices.by_name(&arguments.bytes("device")?)?;
    let id = Id::new(session, kind, None, |context| {
        // SAFETY: The lock keeps the device valid, and `context` suits `handler`.
        let id = unsafe {
            match kind {
                Kind::Ib => c::ib_create_cm_id(device, Some(handler), context),
                _ if arguments.has("rival") => {
                    c::ib_cm_insert_listen(device, Some(rival_handler), service_id)
                }
                _ => c::ib_cm_insert_listen(device, Some(handler), service_id),
            }
        };
        from_err_ptr(id.cast())
    });
    Ok(id.inspect(|id| devices.track(device, id)))
}

/// The GID table entry that a RoCE path starts from.
fn source_gid(device: &Device, path: &c::sa_path_rec) -> Option<ARef<GidAttr>> {
    let kind = match path.rec_type {
        c::SA_PATH_REC_TYPE_ROCE_V1 => c::IB_GID_TYPE_ROCE,
        c::SA_PATH_REC_TYPE_ROCE_V2 => c::IB_GID_TYPE_ROCE_UDP_ENCAP,
        _ => return None,
    };
    GidAttr::find(device, gid::from_c(&path.sgid), kind).ok()
}

/// # Safety
///
/// `id` must stay valid during the call.
pub(crate) unsafe fn call(
    id: *mut c::ib_cm_id,
    name: &str,
    arguments: Arguments<'_>,
    reply: &mut Reply,
) -> Result<c_int> {
    let (data, info) = (arguments.data("data")?, arguments.data("info")?);
    let (private_data, private_data_len) = (data.as_ptr(), data.len);
    let service_id = u64::to_be(arguments.number("service_id")?);
    let ece = describe::parse_ece(arguments)?;
    let mut path = describe::parse_path(arguments, "path.")?;
    let pointer = |path: &mut Option<c::sa_path_rec>| path.as_mut().map_or(null_mut(), from_mut);

    // SAFETY: By the caller's promise. Every other pointer is to a local that outlives the call.
    unsafe {
        let source = path.and_then(|path| source_gid(Device::from_raw((*id).device), &path));
        let sgid_attr = source.as_ref().map_or(null(), |entry| entry.as_raw());
        Ok(match name {
            "listen" => c::ib_cm_listen(id, service_id),
            "send_req" => {
                let mut alternate = describe::parse_path(arguments, "alternate.")?;
                let mut inbound = describe::parse_path(arguments, "inbound.")?;
                let mut outbound = describe::parse_path(arguments, "outbound.")?;
                let mut param = c::ib_cm_req_param {
                    primary_path: pointer(&mut path),
                    primary_path_inbound: pointer(&mut inbound),
                    primary_path_outbound: pointer(&mut outbound),
                    alternate_path: pointer(&mut alternate),
                    ppath_sgid_attr: sgid_attr,
                    service_id,
                    private_data,
                    private_data_len,
                    ece,
                    ..Default::default()
                };
                fill!(param, arguments; qp_num, qp_type, starting_psn, responder_resources,
                    initiator_depth, remote_cm_response_timeout, local_cm_response_timeout,
                    flow_control, retry_count, rnr_retry_count, max_cm_retries, srq);
                c::ib_send_cm_req(id, &mut param)
            }
            "send_rep" => {
                let mut param = c::ib_cm_rep_param {
                    private_data,
                    private_data_len,
                    ece,
                    ..Default::default()
                };
                fill!(param, arguments; qp_num, starting_psn, responder_resources, initiator_depth,
                    failover_accepted, flow_control, rnr_retry_count, srq);
                c::ib_send_cm_rep(id, &mut param)
            }
            "send_rtu" => c::ib_send_cm_rtu(id, private_data, private_data_len),
            "send_dreq" => c::ib_send_cm_dreq(id, private_data, private_data_len),
            "send_drep" => c::ib_send_cm_drep(id, private_data, private_data_len),
            "send_rej" => {
                let (reason, ari) = (arguments.number("reason")?, info.as_ptr().cast_mut());
                c::ib_send_cm_rej(id, reason, ari, info.len, private_data, private_data_len)
            }
            "prepare_mra" => c::ib_prepare_cm_mra(id),
            "send_sidr_req" => {
                let mut param = c::ib_cm_sidr_req_param {
                    path: pointer(&mut path),
                    sgid_attr,
                    service_id,
                    private_data,
                    private_data_len,
                    ..Default::default()
                };
                fill!(param, arguments; timeout_ms, max_cm_retries);
                c::ib_send_cm_sidr_req(id, &mut param)
            }
            "send_sidr_rep" => {
                let mut param = c::ib_cm_sidr_rep_param {
                    info: info.as_ptr(),
                    info_length: info.len,
                    private_data,
                    private_data_len,
                    ece,
                    ..Default::default()
                };
                fill!(param, arguments; qp_num, qkey, status);
                c::ib_send_cm_sidr_rep(id, &mut param)
            }
            // As SRP does after a redirect.
            "set_remote_cm_qpn" => {
                fill!(*id, arguments; remote_cm_qpn);
                0
            }
            "query" => {
                report!(reply, *id; state, lap_state, remote_cm_qpn);
                reply.number("service_id", u64::from_be((*id).service_id));
                reply.number("local_id", u32::from_be((*id).local_id));
                reply.number("remote_id", u32::from_be((*id).remote_id));
                0
            }
            _ => return Err(ENOSYS),
        })
    }
}

/// Adds the event's parameters, and gives the listener if it is a request.
///
/// # Safety
///
/// `event` must be that of a running handler.
unsafe fn describe_event(reply: &mut Reply, event: &c::ib_cm_event) -> *mut c::ib_cm_id {
    let mut listener = null_mut();
    // SAFETY: The type of an event says which parameters are in use and how long its data is.
    unsafe {
        let data_size = match event.event {
            c::IB_CM_REQ_RECEIVED => {
                let req = &event.param.req_rcvd;
                listener = req.listen_id;
                report!(reply, req; bth_pkey, port, remote_qkey, remote_qpn, qp_type, starting_psn,
                    responder_resources, initiator_depth, local_cm_response_timeout(),
                    flow_control(), remote_cm_response_timeout(), retry_count());
                let (rnr_retry_count, srq) = (req_rnr_retry_count(req), req_srq(req));
                reply.number("rnr_retry_count", rnr_retry_count);
                reply.number("srq", srq);
                report!(reply, req.ece; vendor_id, attr_mod);
                reply.number("remote_ca_guid", u64::from_be(req.remote_ca_guid));
                reply.number("has_sgid_attr", u8::from(!req.ppath_sgid_attr.is_null()));
                describe::path(reply, "path.", req.primary_path.as_ref());
                describe::path(reply, "alternate.", req.alternate_path.as_ref());
                c::IB_CM_REQ_PRIVATE_DATA_SIZE
            }
            c::IB_CM_REP_RECEIVED => {
                let rep = &event.param.rep_rcvd;
                report!(reply, rep; remote_qkey, remote_qpn, starting_psn, responder_resources,
                    initiator_depth, target_ack_delay(), failover_accepted(), flow_control(),
                    rnr_retry_count(), srq());
                report!(reply, rep.ece; vendor_id, attr_mod);
                reply.number("remote_ca_guid", u64::from_be(rep.remote_ca_guid));
                c::IB_CM_REP_PRIVATE_DATA_SIZE
            }
            c::IB_CM_REJ_RECEIVED => {
                let rej = &event.param.rej_rcvd;
                reply.number("status", rej.reason);
                reply.memory("info", rej.ari, rej.ari_length.into());
                c::IB_CM_REJ_PRIVATE_DATA_SIZE
            }
            c::IB_CM_MRA_RECEIVED => {
                report!(reply, event.param.mra_rcvd; service_timeout);
                c::IB_CM_MRA_PRIVATE_DATA_SIZE
            }
            c::IB_CM_LAP_RECEIVED => {
                let path = event.param.lap_rcvd.alternate_path;
                describe::path(reply, "alternate.", path.as_ref());
                c::IB_CM_LAP_PRIVATE_DATA_SIZE
            }
            c::IB_CM_APR_RECEIVED => {
                let apr = &event.param.apr_rcvd;
                reply.number("status", apr.ap_status);
                reply.memory("info", apr.apr_info, apr.info_len.into());
                c::IB_CM_APR_PRIVATE_DATA_SIZE
            }
            c::IB_CM_SIDR_REQ_RECEIVED => {
                let req = &event.param.sidr_req_rcvd;
                listener = req.listen_id;
                report!(reply, req; bth_pkey, port, pkey);
                reply.number("service_id", u64::from_be(req.service_id));
                reply.number("has_sgid_attr", u8::from(!req.sgid_attr.is_null()));
                c::IB_CM_SIDR_REQ_PRIVATE_DATA_SIZE
            }
            c::IB_CM_SIDR_REP_RECEIVED => {
                let rep = &event.param.sidr_rep_rcvd;
                report!(reply, rep; status, qkey, qpn);
                reply.memory("info", rep.info, rep.info_len.into());
                reply.number("has_sgid_attr", u8::from(!rep.sgid_attr.is_null()));
                c::IB_CM_SIDR_REP_PRIVATE_DATA_SIZE
            }
            c::IB_CM_RTU_RECEIVED => c::IB_CM_RTU_PRIVATE_DATA_SIZE,
            c::IB_CM_DREQ_RECEIVED => c::IB_CM_DREQ_PRIVATE_DATA_SIZE,
            c::IB_CM_DREP_RECEIVED => c::IB_CM_DREP_PRIVATE_DATA_SIZE,
            // C leaves the rest of these uninitialised.
            c::IB_CM_USER_ESTABLISHED | c::IB_CM_TIMEWAIT_EXIT => return listener,
            _ => {
                reply.number("status", event.param.send_status);
                return listener;
            }
        };
        reply.memory("data", event.private_data, data_size as usize);
    }
    listener
}

/// Gives a request's id to the session of its listener. Returns the listener and the child.
///
/// # Safety
///
/// `raw` must be a request whose handler is running.
unsafe fn adopt(raw: *mut c::ib_cm_id, listener: *mut c::ib_cm_id) -> Result<[Arc<Id>; 2]> {
    let mut devices = DEVICES.lock();
    // SAFETY: By the caller's promise.
    let device = unsafe { (*raw).device };
    // A shared listener has no context to go by.
    let listener = devices.owner(listener).filter(|_| devices.has(device));
    let listener = listener.ok_or(ENODEV)?;
    let child = Id::new(&listener.session, Kind::Ib, Some(&listener), |context| {
        // SAFETY: The handler may set the context.
        unsafe { (*raw).context = context };
        Ok(raw.cast())
    })?;
    devices.track(device, &child);
    Ok([listener, child])
}

/// # Safety
///
/// Only for `ib_cm` to call.
unsafe extern "C" fn handler(raw: *mut c::ib_cm_id, event: *const c::ib_cm_event) -> c_int {
    // SAFETY: Both are valid during a handler. Any id but a request has its own context, and a
    // session destroys its ids before it closes.
    unsafe {
        let mut reply = Reply::new();
        let listener = describe_event(&mut reply, &*event);
        report!(reply, *raw; state, lap_state);
        if listener.is_null() {
            return Id::from_context((*raw).context).handle_event(None, (*event).event, reply, 0);
        }
        match adopt(raw, listener) {
            Ok([listener, child]) => child.handle_event(Some(&listener), (*event).event, reply, 0),
            Err(error) => error.to_errno(),
        }
    }
}

/// Stands for another consumer, with which a listen must not be shared.
extern "C" fn rival_handler(_: *mut c::ib_cm_id, _: *const c::ib_cm_event) -> c_int {
    ECONNREFUSED.to_errno()
}
