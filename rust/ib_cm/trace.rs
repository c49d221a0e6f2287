// SPDX-License-Identifier: GPL-2.0

//! Which of the `ib_cma` trace events each occurrence fires.

use proto::{
    effects::{Input, Occasion, Outgoing},
    message::{Body, Subject},
    retry::Awaited,
    CommId,
};
use rdma::{bindings, cm::PublicId, trace::ib_cma};

pub(crate) fn sending(id: &PublicId, message: Outgoing, occasion: Occasion) {
    let id = id.as_opaque();
    match (message, occasion) {
        (Outgoing::Mra(Subject::REQ), _) => ib_cma::send_dup_req(id),
        (Outgoing::Mra(Subject::REP), _) | (Outgoing::Rtu, Occasion::Duplicate) => {
            ib_cma::send_dup_rep(id)
        }
        (Outgoing::Mra(_), _) => ib_cma::send_mra(id),
        (_, Occasion::EarlyRetry | Occasion::Retry | Occasion::Duplicate) => {}
        (Outgoing::Awaited(Awaited::Req), _) => ib_cma::send_req(id),
        (Outgoing::Awaited(Awaited::Rep), _) => ib_cma::send_rep(id),
        (Outgoing::Awaited(Awaited::Dreq), _) => ib_cma::send_dreq(id),
        (Outgoing::Awaited(Awaited::SidrReq), _) => ib_cma::send_sidr_req(id),
        (Outgoing::Rej { reason, .. }, _) => ib_cma::send_rej(id, reason.0.into()),
        (Outgoing::Rtu, _) => ib_cma::send_rtu(id),
        (Outgoing::Drep, _) => ib_cma::send_drep(id),
        (Outgoing::SidrRep, _) => ib_cma::send_sidr_rep(id),
    }
}

/// A call in the wrong state.
pub(crate) fn refused(public: &PublicId, input: Input) {
    let id = public.as_opaque();
    match input {
        Input::Accept => ib_cma::send_rep_err(public.local_id().0, public.state()),
        Input::Ready => ib_cma::send_cm_rtu_err(id),
        Input::Reject(_) => ib_cma::send_unknown_rej_err(id),
        Input::Disconnect => ib_cma::dreq_skipped(id),
        Input::ConfirmDisconnect => ib_cma::send_drep_err(id),
        Input::PrepareMra => ib_cma::prepare_mra_unknown_err(id),
        Input::DataArrived => ib_cma::establish_err(id),
        _ => {}
    }
}

pub(crate) fn no_qp_attr(id: &PublicId, target: bindings::ib_qp_state) {
    match target {
        bindings::IB_QPS_INIT => ib_cma::qp_init_err(id.as_opaque()),
        bindings::IB_QPS_RTR => ib_cma::qp_rtr_err(id.as_opaque()),
        bindings::IB_QPS_RTS => ib_cma::qp_rts_err(id.as_opaque()),
        _ => {}
    }
}

/// A message in the wrong state.
pub(crate) fn unexpected(id: &PublicId, body: &Body) {
    match body {
        Body::Dreq(_) => ib_cma::dreq_unknown_err(id.as_opaque()),
        Body::Rej(_) => ib_cma::rej_unknown_err(id.as_opaque()),
        Body::Mra(_) => ib_cma::mra_unknown_err(id.as_opaque()),
        _ => {}
    }
}

/// A message that is answered although it belongs to no id.
pub(crate) fn stranger(body: &Body) {
    match body {
        Body::Dreq(dreq) => {
            ib_cma::issue_drep(dreq.local_id.0, dreq.remote_id.0);
            ib_cma::no_priv_err(dreq.local_id.0, dreq.remote_id.0);
        }
        Body::Rep(rep) => ib_cma::remote_no_priv_err(rep.remote_id.0),
        _ => {}
    }
}

pub(crate) fn stateless_rej(body: &Body) {
    match body {
        Body::Req(req) => ib_cma::issue_rej(req.local_id.0, CommId::NONE.0),
        Body::Rep(rep) => ib_cma::issue_rej(rep.local_id.0, rep.remote_id.0),
        _ => {}
    }
}

pub(crate) fn stale(body: &Body) {
    if let Body::Rep(rep) = body {
        ib_cma::staleconn_err(rep.local_id.0, rep.remote_id.0);
    }
}

pub(crate) fn no_listener(body: &Body) {
    if let Body::Req(req) = body {
        ib_cma::no_listener_err(req.local_id.0);
    }
}

/// The id must still show the state that it gave up in.
pub(crate) fn gave_up(id: &PublicId) {
    ib_cma::mad_send_err(id.state(), bindings::IB_WC_RESP_TIMEOUT_ERR);
}
