// SPDX-License-Identifier: GPL-2.0

//! Events, as a consumer's handler gets them.

use super::PublicId;
use crate::{bindings, mad::ReceivedMad, path, GidAttr};
use core::{mem::MaybeUninit, ptr};
use kernel::{prelude::*, sync::aref::ARef};
use proto::{
    connection::Transport,
    message::{Body, Message, Rep, Req},
    path::Path,
    retry::Awaited,
    Qpn,
};

/// What an event says besides the fields of its message. Each type of message uses only some.
#[derive(Default)]
#[expect(missing_docs)]
pub struct Circumstances {
    pub port_number: u32,
    /// The P_Key in the packet's transport header.
    pub bth_pkey: u16,
    pub sgid: Option<ARef<GidAttr>>,
    pub primary: Option<Path>,
    pub alternate: Option<Path>,
    pub remote_qpn: Qpn,
}

/// An event.
#[expect(missing_docs)]
pub enum Report<'a> {
    Unanswered(Awaited),
    Established,
    TimewaitExit,
    Received {
        message: &'a Message,
        mad: &'a mut ReceivedMad,
        circumstances: &'a Circumstances,
        listener: Option<&'a PublicId>,
    },
}

impl PublicId {
    /// Calls the consumer's handler, which may sleep, and returns what it does.
    ///
    /// The consumer is owed one call at a time, and none after it has destroyed the id.
    pub fn deliver(&self, report: Report<'_>) -> c_int {
        let mut event = bindings::ib_cm_event::default();
        let mut records = [const { MaybeUninit::uninit() }; 2];
        event.event = match report {
            Report::Established => bindings::IB_CM_USER_ESTABLISHED,
            Report::TimewaitExit => bindings::IB_CM_TIMEWAIT_EXIT,
            Report::Unanswered(message) => {
                event.param.send_status = bindings::IB_WC_RESP_TIMEOUT_ERR;
                match message {
                    Awaited::Req => bindings::IB_CM_REQ_ERROR,
                    Awaited::Rep => bindings::IB_CM_REP_ERROR,
                    Awaited::Dreq => bindings::IB_CM_DREQ_ERROR,
                    Awaited::SidrReq => bindings::IB_CM_SIDR_REQ_ERROR,
                }
            }
            Report::Received {
                message,
                mad,
                circumstances,
                listener,
            } => {
                let [primary, alternate] = &mut records;
                let (kind, bytes) = (message.body.kind(), mad.as_mut_ptr());
                event.private_data = bytes.wrapping_add(kind.private_data().start).cast();
                let pointers = Pointers {
                    listener: listener.map_or(ptr::null_mut(), |it| it.as_opaque().get()),
                    sgid: circumstances
                        .sgid
                        .as_deref()
                        .map_or(ptr::null(), GidAttr::as_raw),
                    primary: lend(circumstances.primary.as_ref(), primary),
                    alternate: lend(circumstances.alternate.as_ref(), alternate),
                    info: bytes.wrapping_add(kind.info().start).cast(),
                };
                describe(&mut event, message, circumstances, &pointers)
            }
        };
        let Some(handler) = self.callback().handler else {
            return EINVAL.to_errno();
        };
        // SAFETY: By `Callback`'s invariant the handler may be called. What the event points to
        // is borrowed by `report`, or is in `records`.
        unsafe { handler(self.as_opaque().get(), &event) }
    }
}

fn lend(
    path: Option<&Path>,
    room: &mut MaybeUninit<bindings::sa_path_rec>,
) -> *mut bindings::sa_path_rec {
    path.map_or(ptr::null_mut(), |path| room.write(path::to_c(path)))
}

struct Pointers {
    listener: *mut bindings::ib_cm_id,
    sgid: *const bindings::ib_gid_attr,
    primary: *mut bindings::sa_path_rec,
    alternate: *mut bindings::sa_path_rec,
    info: *mut c_void,
}

fn describe(
    event: &mut bindings::ib_cm_event,
    message: &Message,
    circumstances: &Circumstances,
    pointers: &Pointers,
) -> bindings::ib_cm_event_type {
    let param = &mut event.param;
    match &message.body {
        Body::Req(req) => {
            param.req_rcvd = describe_req(req, message.modifier, circumstances, pointers);
            bindings::IB_CM_REQ_RECEIVED
        }
        Body::Rep(rep) => {
            param.rep_rcvd = describe_rep(rep, message.modifier, circumstances.remote_qpn);
            bindings::IB_CM_REP_RECEIVED
        }
        Body::Mra(mra) => {
            param.mra_rcvd.service_timeout = mra.service_timeout.get();
            bindings::IB_CM_MRA_RECEIVED
        }
        Body::Rej(rej) => {
            param.rej_rcvd.reason = rej.reason.0.into();
            (param.rej_rcvd.ari, param.rej_rcvd.ari_length) = (pointers.info, rej.info_length);
            bindings::IB_CM_REJ_RECEIVED
        }
        Body::Lap(_) => {
            param.lap_rcvd.alternate_path = pointers.alternate;
            bindings::IB_CM_LAP_RECEIVED
        }
        Body::SidrReq(req) => {
            param.sidr_req_rcvd = bindings::ib_cm_sidr_req_event_param {
                listen_id: pointers.listener,
                service_id: req.service_id.0.to_be(),
                sgid_attr: pointers.sgid,
                bth_pkey: circumstances.bth_pkey,
                port: circumstances.port_number as u8,
                pkey: req.pkey,
            };
            bindings::IB_CM_SIDR_REQ_RECEIVED
        }
        Body::SidrRep(rep) => {
            param.sidr_rep_rcvd = bindings::ib_cm_sidr_rep_event_param {
                status: rep.status.into(),
                qkey: rep.qkey,
                qpn: rep.qpn.get(),
                info: pointers.info,
                sgid_attr: pointers.sgid,
                info_len: rep.info_length,
            };
            bindings::IB_CM_SIDR_REP_RECEIVED
        }
        Body::Rtu(_) => bindings::IB_CM_RTU_RECEIVED,
        Body::Dreq(_) => bindings::IB_CM_DREQ_RECEIVED,
        Body::Drep(_) => bindings::IB_CM_DREP_RECEIVED,
        Body::Apr(_) => bindings::IB_CM_APR_RECEIVED,
    }
}

/// What the sender calls local is remote to the consumer, and its depths change places.
fn describe_req(
    req: &Req,
    attr_mod: u32,
    circumstances: &Circumstances,
    pointers: &Pointers,
) -> bindings::ib_cm_req_event_param {
    let mut param = bindings::ib_cm_req_event_param {
        listen_id: pointers.listener,
        bth_pkey: circumstances.bth_pkey,
        port: circumstances.port_number as u8,
        primary_path: pointers.primary,
        alternate_path: pointers.alternate,
        ppath_sgid_attr: pointers.sgid,
        remote_ca_guid: req.guid.0.to_be(),
        remote_qkey: req.qkey,
        remote_qpn: req.qpn.get(),
        qp_type: match req.receiver_transport() {
            Some(Transport::Uc) => bindings::IB_QPT_UC,
            Some(Transport::XrcTarget) => bindings::IB_QPT_XRC_TGT,
            _ => bindings::IB_QPT_RC,
        },
        starting_psn: req.psn.get(),
        responder_resources: req.initiator_depth,
        initiator_depth: req.responder_resources,
        ece: bindings::rdma_ucm_ece {
            vendor_id: req.vendor_id,
            attr_mod,
        },
        ..Default::default()
    };
    param.set_local_cm_response_timeout(req.remote_response_timeout.get().into());
    param.set_remote_cm_response_timeout(req.local_response_timeout.get().into());
    param.set_flow_control(req.flow_control.into());
    param.set_retry_count(req.retry_count.into());
    // SAFETY: The helper only writes two fields of `param`.
    unsafe { bindings::req_event_set_rnr_and_srq(&mut param, req.rnr_retry_count, req.srq) };
    param
}

fn describe_rep(rep: &Rep, attr_mod: u32, qpn: Qpn) -> bindings::ib_cm_rep_event_param {
    let mut param = bindings::ib_cm_rep_event_param {
        remote_ca_guid: rep.guid.0.to_be(),
        remote_qkey: rep.qkey,
        remote_qpn: qpn.get(),
        starting_psn: rep.psn.get(),
        responder_resources: rep.initiator_depth,
        initiator_depth: rep.responder_resources,
        ece: bindings::rdma_ucm_ece {
            vendor_id: rep.vendor_id(),
            attr_mod,
        },
        ..Default::default()
    };
    param.set_target_ack_delay(rep.target_ack_delay.get().into());
    param.set_failover_accepted(rep.failover_accepted.into());
    param.set_flow_control(rep.flow_control.into());
    param.set_rnr_retry_count(rep.rnr_retry_count.into());
    param.set_srq(rep.srq.into());
    param
}
