// SPDX-License-Identifier: GPL-2.0

//! The two modules' trace events, each of which costs one static branch while it is off.
//!
//! The functions are inline, so a module needs only the trace points that it calls. Their names are
//! the events' without the prefix.
//!
//! C headers: `include/trace/ib_cma.h`, `include/trace/rdma_cma.h`

/// Defines functions that fire a trace point with the arguments after the arrow.
///
/// Each pointer among those must come from a reference, and the event must read nothing through it
/// but integers and a [`Device`](crate::Device)'s name.
macro_rules! events {
    ($prefix:ident: $($name:ident($($parameter:ident: $type:ty),*) => ($($argument:expr),*);)*) => {
        kernel::macros::paste! {$(
            #[doc = concat!("Fires `", stringify!($prefix), stringify!($name), "`.")]
            #[inline(always)]
            #[cfg_attr(not(CONFIG_TRACEPOINTS), allow(unused_variables))]
            pub fn $name($($parameter: $type),*) {
                #[cfg(CONFIG_TRACEPOINTS)]
                #[allow(improper_ctypes)]
                extern "C" {
                    static [<__tracepoint_ $prefix $name>]: kernel::bindings::tracepoint;
                }
                #[cfg(CONFIG_TRACEPOINTS)]
                // SAFETY: The key is a real trace point's, and by this macro's rule the event
                // reads only what is valid during the call.
                unsafe {
                    if kernel::jump_label::static_branch_unlikely!(
                        [<__tracepoint_ $prefix $name>],
                        kernel::bindings::tracepoint,
                        key
                    ) {
                        bindings::[<rust_do_trace_ $prefix $name>]($($argument),*);
                    }
                }
            }
        )*}
    };
}

/// The events of ib_cm. Communication ids are in host order.
pub mod ib_cma {
    use crate::bindings;
    use kernel::types::Opaque;

    type Id = Opaque<bindings::ib_cm_id>;

    events! { icm_:
        send_req(id: &Id) => (id.get());
        send_rep(id: &Id) => (id.get());
        send_dup_req(id: &Id) => (id.get());
        send_dup_rep(id: &Id) => (id.get());
        send_rtu(id: &Id) => (id.get());
        send_mra(id: &Id) => (id.get());
        send_sidr_req(id: &Id) => (id.get());
        send_sidr_rep(id: &Id) => (id.get());
        send_dreq(id: &Id) => (id.get());
        send_drep(id: &Id) => (id.get());
        dreq_skipped(id: &Id) => (id.get());
        send_cm_rtu_err(id: &Id) => (id.get());
        establish_err(id: &Id) => (id.get());
        send_drep_err(id: &Id) => (id.get());
        dreq_unknown_err(id: &Id) => (id.get());
        send_unknown_rej_err(id: &Id) => (id.get());
        rej_unknown_err(id: &Id) => (id.get());
        prepare_mra_unknown_err(id: &Id) => (id.get());
        mra_unknown_err(id: &Id) => (id.get());
        qp_init_err(id: &Id) => (id.get());
        qp_rtr_err(id: &Id) => (id.get());
        qp_rts_err(id: &Id) => (id.get());
        send_rej(id: &Id, reason: u32) => (id.get(), reason);
        no_listener_err(remote_id: u32) => (&bindings::ib_cm_id {
            remote_id: remote_id.to_be(),
            state: bindings::IB_CM_REQ_RCVD,
            ..Default::default()
        });
        issue_rej(local_id: u32, remote_id: u32) => (local_id, remote_id);
        issue_drep(local_id: u32, remote_id: u32) => (local_id, remote_id);
        staleconn_err(local_id: u32, remote_id: u32) => (local_id, remote_id);
        no_priv_err(local_id: u32, remote_id: u32) => (local_id, remote_id);
        remote_no_priv_err(remote_id: u32) => (remote_id);
        insert_failed_err(remote_id: u32) => (remote_id);
        send_rep_err(local_id: u32, state: u32) => (local_id.to_be(), state);
        rep_unknown_err(local_id: u32, remote_id: u32, state: u32) => (local_id, remote_id, state);
        handler_err(event: u32) => (event);
        mad_send_err(state: u32, wc_status: u32) => (state, wc_status);
    }
}

/// The events of rdma_cm.
pub mod rdma_cma {
    use crate::{bindings, Device};
    use kernel::types::Opaque;

    type Id = Opaque<bindings::rdma_id_private>;
    type Event = bindings::rdma_cm_event;

    events! { cm_:
        send_req(id: &Id) => (id.get());
        send_rep(id: &Id) => (id.get());
        send_rtu(id: &Id) => (id.get());
        send_rej(id: &Id) => (id.get());
        prepare_mra(id: &Id) => (id.get());
        send_sidr_req(id: &Id) => (id.get());
        send_sidr_rep(id: &Id) => (id.get());
        disconnect(id: &Id) => (id.get());
        sent_drep(id: &Id) => (id.get());
        sent_dreq(id: &Id) => (id.get());
        id_destroy(id: &Id) => (id.get());
        qp_destroy(id: &Id) => (id.get());
        id_attach(id: &Id, device: &Device) => (id.get(), device.as_raw());
        qp_create(id: &Id, pd: &Opaque<bindings::ib_pd>, attr: &bindings::ib_qp_init_attr, rc: i32)
            => (id.get(), pd.get(), attr, rc);
        req_handler(listener: &Id, ib_cm_event: i32) => (listener.get(), ib_cm_event);
        event_handler(id: &Id, event: &Event) => (id.get(), event);
        event_done(id: &Id, event: &Event, result: i32) => (id.get(), event, result);
        add_one(device: &Device) => (device.as_raw());
        remove_one(device: &Device) => (device.as_raw());
    }
}
