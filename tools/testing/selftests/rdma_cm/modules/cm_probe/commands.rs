// SPDX-License-Identifier: GPL-2.0

//! Runs one command, for the script or for a handler.

use crate::{
    ib,
    id::{Handler, Id, Kind},
    rdma_cm,
    session::Session,
    text::{Arguments, Reply},
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};
use rdma::bindings as c;

/// Gives what the function under test returned. In a handler, `id=0` is the handler's id.
pub(crate) fn run(
    session: &Arc<Session>,
    mut handler: Option<&mut Handler<'_>>,
    line: &str,
    reply: &mut Reply,
) -> Result<c_int> {
    let (name, arguments) = Arguments::parse(line);
    let handle = arguments.number("id")?;
    let _guard = arguments.has("guarded").then(|| session.guard.lock());

    if let (Some(handler), "sleep" | "hold") = (&mut handler, name) {
        handler.publish();
    }
    if let (Some(handler), 0) = (handler, handle) {
        // SAFETY: An id is valid while its handler runs.
        return unsafe { call(handler.id, name, arguments, reply) };
    }

    let created = match name {
        "create_id" => Some(rdma_cm::create(session, arguments)?),
        "create_cm_id" | "insert_listen" => Some(ib::create(session, name, arguments)?),
        _ => None,
    };
    if let Some(created) = created {
        let created = created.map(|id| reply.number("id", id.handle));
        return Ok(created.map_or_else(Error::to_errno, |()| 0));
    }

    match name {
        "event" => *reply = session.next_event(handle, arguments.number("timeout_ms")?)?,
        "destroy_all" => {
            session.destroy_all();
            reply.number("broken_promises", session.lock().broken_promises);
        }
        // SAFETY: These take any number, and give a static string.
        "event_msg" | "ibcm_reject_msg" => unsafe {
            let text = match name {
                "event_msg" => c::rdma_event_msg(arguments.number("value")?),
                _ => c::ibcm_reject_msg(arguments.number("value")?),
            };
            reply.string("text", text);
        },
        "destroy" => session.find(handle)?.destroy()?,
        "on" => session.find(handle)?.set_rule(arguments)?,
        "status" => session.find(handle)?.report_status(reply)?,
        "release" => session.find(handle)?.update(|id| id.released = true)?,
        _ => {
            let id = session.find(handle)?;
            let locked = id.kind == Kind::Rdma
                && (matches!(name, "accept" | "connect_locked") || arguments.has("locked"));
            // SAFETY: `with` keeps the id valid.
            return id.with(|| unsafe {
                if locked {
                    c::rdma_lock_handler(id.raw());
                }
                let ret = call(&id, name, arguments, reply);
                if locked {
                    c::rdma_unlock_handler(id.raw());
                }
                ret
            });
        }
    }
    Ok(0)
}

/// # Safety
///
/// `id` must stay valid during the call.
unsafe fn call(id: &Id, name: &str, arguments: Arguments<'_>, reply: &mut Reply) -> Result<c_int> {
    // SAFETY: By the caller's promise, and each id goes to the module that it belongs to.
    unsafe {
        match name {
            "sleep" => fsleep(Delta::from_micros(arguments.number("us")?)),
            "hold" => id.wait(|status| status.released),
            "notify" => {
                let event = arguments.number("event")?;
                // Adapters report QP events from their interrupt handlers.
                let _atomic = kernel::interrupt::local_interrupt_disable();
                return Ok(id.notify(event));
            }
            "create_qp" | "destroy_qp" | "init_qp_attr" | "modify_qp" | "query_qp" => {
                let done = id.queue_pair_command(name, arguments, reply)?;
                return Ok(done.map_or_else(Error::to_errno, |()| 0));
            }
            _ if id.kind == Kind::Rdma => return rdma_cm::call(id.raw(), name, arguments, reply),
            _ => return ib::call(id.raw(), name, arguments, reply),
        }
    }
    Ok(0)
}
