// SPDX-License-Identifier: GPL-2.0

//! The calls and events of `rdma_cm`.

use crate::{
    describe,
    id::{Id, Kind},
    session::Session,
    text::{fill, report, Arguments, Reply},
};
use core::ptr::null_mut;
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};
use rdma::bindings as c;

/// The size of the largest address, a `sockaddr_ib`.
const ADDRESS_SIZE: usize = 48;

/// As many service records as fit in a reply.
const SERVICE_RECORDS: usize = 4;

/// A `sockaddr_storage`.
#[repr(C, align(8))]
struct Address([u8; 128]);

impl Address {
    fn as_ptr<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}

/// The inner result is that of the function under test.
pub(crate) fn create(session: &Arc<Session>, arguments: Arguments<'_>) -> Result<Result<Arc<Id>>> {
    let (ps, qp_type) = (arguments.number("ps")?, arguments.number("qp_type")?);
    Ok(Id::new(session, Kind::Rdma, None, |context| {
        // SAFETY: A task in a system call has a namespace, and `context` suits `handler`.
        let id = unsafe {
            if arguments.has("user") {
                c::rdma_create_user_id(Some(handler), context, ps, qp_type)
            } else {
                let net = (*(*current!().as_ptr()).nsproxy).net_ns.cast();
                let name = c"cm_probe".as_char_ptr();
                c::__rdma_create_kernel_id(net, Some(handler), context, ps, qp_type, name)
            }
        };
        from_err_ptr(id.cast())
    }))
}

/// # Safety
///
/// `id` must stay valid during the call.
pub(crate) unsafe fn call(
    id: *mut c::rdma_cm_id,
    name: &str,
    arguments: Arguments<'_>,
    reply: &mut Reply,
) -> Result<c_int> {
    let mut address = Address(arguments.array("address")?);
    let address = &mut address;
    let data = arguments.data("data")?;
    let mut ece = describe::parse_ece(arguments)?;
    let with_ece = arguments.has("vendor_id");
    let mut param = c::rdma_conn_param {
        private_data: data.as_ptr(),
        private_data_len: data.len,
        ..Default::default()
    };
    fill!(param, arguments; responder_resources, initiator_depth, flow_control, retry_count,
        rnr_retry_count, srq, qp_num, qkey);
    let param = match name == "accept" && !arguments.has("data") {
        true => null_mut(),
        false => &raw mut param,
    };
    let timeout = arguments.number("timeout_ms")?;
    let value: c_int = arguments.number("value")?;

    // SAFETY: By the caller's promise. Every other pointer is to a local that outlives the call.
    unsafe {
        Ok(match name {
            "bind_addr" => c::rdma_bind_addr(id, address.as_ptr()),
            "resolve_addr" => {
                let mut source = Address(arguments.array("source")?);
                let source = match arguments.has("source") {
                    true => source.as_ptr(),
                    false => null_mut(),
                };
                c::rdma_resolve_addr(id, source, address.as_ptr(), timeout)
            }
            "resolve_route" => c::rdma_resolve_route(id, timeout),
            "resolve_ib_service" => {
                let mut service = c::rdma_ucm_ib_service {
                    service_name: arguments.array("service_name")?,
                    ..Default::default()
                };
                fill!(service, arguments; service_id, flags);
                c::rdma_resolve_ib_service(id, &mut service)
            }
            "set_ib_path" => {
                let mut path = describe::parse_path(arguments, "path.")?.ok_or(EPROTO)?;
                c::rdma_set_ib_path(id, &mut path)
            }
            "listen" => c::rdma_listen(id, value),
            "connect" if with_ece => c::rdma_connect_ece(id, param, &mut ece),
            "connect" => c::rdma_connect(id, param),
            "connect_locked" => c::rdma_connect_locked(id, param),
            "accept" if with_ece => c::rdma_accept_ece(id, param, &mut ece),
            "accept" => c::rdma_accept(id, param),
            "reject" => c::rdma_reject(id, data.as_ptr(), data.len, value as u8),
            "disconnect" => c::rdma_disconnect(id),
            "join_multicast" => {
                let context = arguments.number::<usize>("context")? as *mut c_void;
                c::rdma_join_multicast(id, address.as_ptr(), value as u8, context)
            }
            "set_reuseaddr" => c::rdma_set_reuseaddr(id, value),
            "set_afonly" => c::rdma_set_afonly(id, value),
            "set_ack_timeout" => c::rdma_set_ack_timeout(id, value as u8),
            "set_min_rnr_timer" => c::rdma_set_min_rnr_timer(id, value as u8),
            "restrict_node_type" => c::rdma_restrict_node_type(id, value as u8),
            _ => {
                match name {
                    "leave_multicast" => c::rdma_leave_multicast(id, address.as_ptr()),
                    "set_service_type" => c::rdma_set_service_type(id, value),
                    "get_service_id" => {
                        let service_id = c::rdma_get_service_id(id, address.as_ptr());
                        reply.number("service_id", u64::from_be(service_id));
                    }
                    "reject_msg" if !(*id).device.is_null() => {
                        reply.string("text", c::rdma_reject_msg(id, value))
                    }
                    // As RDS does.
                    "set_path_sl" => (*id).route.path_rec.as_mut().ok_or(EBADFD)?.sl = value as u8,
                    "query" => query(id, reply),
                    _ => return Err(ENOSYS),
                }
                0
            }
        })
    }
}

/// Reports the public fields.
///
/// # Safety
///
/// `id` must stay valid during the call.
unsafe fn query(id: *mut c::rdma_cm_id, reply: &mut Reply) {
    // SAFETY: By the caller's promise. The counts in a route cover its arrays.
    unsafe {
        report!(reply, *id; ps, qp_type, port_num);
        reply.number("has_qp", u8::from(!(*id).qp.is_null()));
        if let Some(device) = (*id).device.as_ref() {
            reply.string("device", device.name.as_ptr());
            reply.number("has_iw_cm_id", u8::from(!c::rdma_iw_cm_id(id).is_null()));
        }
        let (mut sgid, mut dgid) = Default::default();
        c::rdma_read_gids(id, &mut sgid, &mut dgid);
        describe::gid(reply, "sgid", &sgid);
        describe::gid(reply, "dgid", &dgid);

        let route = &(*id).route;
        reply.memory("source", &route.addr.src_addr, ADDRESS_SIZE);
        reply.memory("destination", &route.addr.dst_addr, ADDRESS_SIZE);
        let link = &route.addr.dev_addr;
        reply.bytes("src_dev_addr", &link.src_dev_addr);
        reply.bytes("dst_dev_addr", &link.dst_dev_addr);
        reply.bytes("broadcast", &link.broadcast);
        report!(reply, link; dev_type, bound_dev_if, transport, network, hoplimit);
        if let Some(sgid_attr) = link.sgid_attr.as_ref() {
            reply.group(
                "sgid_attr.",
                |reply| report!(reply, sgid_attr; index, gid_type),
            );
        }

        report!(reply, route; num_pri_alt_paths, num_service_recs);
        for (index, prefix) in (0..route.num_pri_alt_paths).zip(["path.", "alternate."]) {
            describe::path(reply, prefix, route.path_rec.add(index as usize).as_ref());
        }
        let records = SERVICE_RECORDS.min(route.num_service_recs as usize);
        let size = records * size_of::<c::sa_service_rec>();
        reply.memory("service_recs", route.service_recs, size);
    }
}

/// # Safety
///
/// The arguments must be those of a running handler.
unsafe fn describe_event(id: *mut c::rdma_cm_id, event: *mut c::rdma_cm_event) -> Reply {
    let mut reply = Reply::new();
    // SAFETY: By the caller's promise. The type of the id says which parameters are in use.
    unsafe {
        report!(reply, *event; status);
        report!(reply, (*event).ece; vendor_id, attr_mod);
        let (conn, ud) = (&(*event).param.conn, &(*event).param.ud);
        match (*event).event {
            c::RDMA_CM_EVENT_MULTICAST_JOIN | c::RDMA_CM_EVENT_MULTICAST_ERROR => {
                reply.number("context", ud.private_data as usize)
            }
            _ => reply.memory("data", conn.private_data, conn.private_data_len.into()),
        }
        if (*id).qp_type == c::IB_QPT_UD {
            report!(reply, ud; qp_num, qkey);
            describe::ah_attr(&mut reply, "ah.", &ud.ah_attr);
        } else {
            report!(reply, conn; responder_resources, initiator_depth, flow_control, retry_count,
                rnr_retry_count, srq, qp_num);
        }
        if (*event).event == c::RDMA_CM_EVENT_REJECTED {
            let mut len = 0;
            let data = c::rdma_consumer_reject_data(id, event, &mut len);
            reply.memory("consumer_data", data, len.into());
        }
    }
    reply
}

/// # Safety
///
/// Only for `rdma_cm` to call.
unsafe extern "C" fn handler(raw: *mut c::rdma_cm_id, event: *mut c::rdma_cm_event) -> c_int {
    // SAFETY: Both are valid during a handler. The context is the id's own or its listener's, and
    // a session destroys its ids before it closes.
    unsafe {
        let id = Id::from_context((*raw).context);
        let (event_type, reply) = ((*event).event, describe_event(raw, event));
        if event_type != c::RDMA_CM_EVENT_CONNECT_REQUEST {
            // Removal waits until the id is gone.
            let removed = event_type == c::RDMA_CM_EVENT_DEVICE_REMOVAL;
            return id.handle_event(None, event_type, reply, removed.into());
        }
        let adopt = |context| {
            (*raw).context = context;
            Ok(raw.cast())
        };
        match Id::new(&id.session, Kind::Rdma, Some(&id), adopt) {
            Ok(child) => child.handle_event(Some(&id), event_type, reply, 0),
            Err(error) => error.to_errno(),
        }
    }
}
