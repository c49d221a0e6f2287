// SPDX-License-Identifier: GPL-2.0

//! The part of an id that its consumer sees.

use crate::{bindings, Device};
use kernel::{prelude::*, types::Opaque};
use proto::{
    connection::{Alternate, State},
    exchange::Exchange,
    report::Owner,
    sidr, CommId, ServiceId,
};

/// A consumer's handler and the context that goes with it.
///
/// # Invariants
///
/// The handler may be called with any id that carries this callback, until the consumer destroys
/// that id or its handler returns nonzero.
#[derive(Clone, Copy)]
pub struct Callback {
    pub(super) handler: bindings::ib_cm_handler,
    context: *mut c_void,
}

impl Callback {
    /// Of an id that no consumer has been given yet.
    pub const NONE: Self = Self {
        handler: None,
        context: core::ptr::null_mut(),
    };

    /// # Safety
    ///
    /// The invariant must hold, as `ib_create_cm_id` asks of its callers.
    pub unsafe fn new(handler: bindings::ib_cm_handler, context: *mut c_void) -> Self {
        Self { handler, context }
    }

    /// Whether one listener can serve both: they have one handler, and no context.
    pub fn is_shareable_with(self, other: Self) -> bool {
        let address = |callback: Self| callback.handler.map(|handler| handler as usize);
        self.handler.is_some() && address(self) == address(other) && self.context.is_null()
    }

    /// The module that the handler is in. This searches that module's symbols, so it is slow.
    #[cold]
    #[inline(never)]
    pub fn module(self) -> Owner {
        // The longest symbol, and the longest name of a module.
        let mut printed = [0u8; 512 + 64];
        let (out, size) = (printed.as_mut_ptr(), printed.len());
        let address = self.handler.map_or(0, |handler| handler as usize);
        // SAFETY: `out` has room for `size` bytes. `%ps` takes any address, and does not follow it.
        unsafe { kernel::bindings::snprintf(out, size, c"%ps".as_char_ptr(), address) };
        Owner::of_symbol(&printed)
    }
}

/// `struct ib_cm_id`. Consumers read and write it with no lock, so every access is volatile.
#[repr(transparent)]
pub struct PublicId(Opaque<bindings::ib_cm_id>);

// SAFETY: The fields are plain words, and a handler may run on any thread.
unsafe impl Send for PublicId {}
// SAFETY: Shared access is by volatile reads and writes of single words, as in C.
unsafe impl Sync for PublicId {}

macro_rules! get {
    ($id:expr, $field:ident) => {
        // SAFETY: The structure is initialised, and the field is an aligned word.
        unsafe { (&raw const (*$id.0.get()).$field).read_volatile() }
    };
}

macro_rules! set {
    ($id:expr, $field:ident, $value:expr) => {{
        let (raw, value) = ($id.0.get(), $value);
        // SAFETY: The field is an aligned word, in an `Opaque`.
        unsafe { (&raw mut (*raw).$field).write_volatile(value) }
    }};
}

impl PublicId {
    /// An idle id. Whatever holds it must hold the device too.
    pub fn new(device: &Device, callback: Callback, local_id: CommId) -> Self {
        Self(Opaque::new(bindings::ib_cm_id {
            cm_handler: callback.handler,
            context: callback.context,
            device: device.as_raw(),
            local_id: local_id.0.to_be(),
            remote_cm_qpn: 1,
            ..Default::default()
        }))
    }

    /// The C structure.
    pub fn as_opaque(&self) -> &Opaque<bindings::ib_cm_id> {
        &self.0
    }

    /// The handler and context, which the consumer may change at any time.
    pub fn callback(&self) -> Callback {
        Callback {
            handler: get!(self, cm_handler),
            context: get!(self, context),
        }
    }

    /// Gives a new request's id its listener's handler and context.
    pub fn inherit(&self, listener: &Self) {
        let callback = listener.callback();
        set!(self, cm_handler, callback.handler);
        set!(self, context, callback.context);
    }

    /// The QP that the peer's CM is at, which a redirected consumer changes.
    pub fn remote_cm_qpn(&self) -> u32 {
        get!(self, remote_cm_qpn)
    }

    /// The `IB_CM_*` state.
    pub fn state(&self) -> bindings::ib_cm_state {
        get!(self, state)
    }

    /// Our communication id.
    pub fn local_id(&self) -> CommId {
        CommId(u32::from_be(get!(self, local_id)))
    }

    /// The peer's communication id.
    pub fn remote_id(&self) -> CommId {
        CommId(u32::from_be(get!(self, remote_id)))
    }

    /// The service that is offered or asked for.
    pub fn service_id(&self) -> ServiceId {
        ServiceId(u64::from_be(get!(self, service_id)))
    }

    /// The state's name in C, without its prefix.
    pub fn state_name(&self) -> &'static str {
        macro_rules! name {
            ($($state:ident)*) => {
                kernel::macros::paste! {
                    match self.state() {
                        $(bindings::[<IB_CM_ $state>] => stringify!($state),)*
                        _ => "IDLE",
                    }
                }
            };
        }
        name!(LISTEN REQ_SENT REQ_RCVD MRA_REQ_SENT MRA_REQ_RCVD REP_SENT REP_RCVD MRA_REP_SENT
            MRA_REP_RCVD ESTABLISHED DREQ_SENT DREQ_RCVD TIMEWAIT SIDR_REQ_SENT SIDR_REQ_RCVD)
    }

    /// Shows the names of a new exchange.
    pub fn show_names(&self, service_id: ServiceId, local_id: CommId, remote_id: CommId) {
        set!(self, service_id, service_id.0.to_be());
        set!(self, local_id, local_id.0.to_be());
        set!(self, remote_id, remote_id.0.to_be());
    }

    /// Shows that the id listens.
    pub fn show_listening(&self, service_id: ServiceId) {
        set!(self, service_id, service_id.0.to_be());
        set!(self, state, bindings::IB_CM_LISTEN);
    }

    /// Shows that the id does nothing.
    pub fn show_idle(&self) {
        set!(self, state, bindings::IB_CM_IDLE);
    }

    /// Shows where an exchange is.
    pub fn show(&self, exchange: &Exchange) {
        let state = match exchange {
            Exchange::Sidr(exchange) => match exchange.state() {
                sidr::State::Idle => bindings::IB_CM_IDLE,
                sidr::State::ReqSent(..) => bindings::IB_CM_SIDR_REQ_SENT,
                sidr::State::ReqRcvd => bindings::IB_CM_SIDR_REQ_RCVD,
            },
            Exchange::Connection(connection) => {
                set!(self, remote_id, connection.ids().remote_id.0.to_be());
                if let Some(lap_state) = lap_state(connection.state()) {
                    set!(self, lap_state, lap_state);
                }
                connection_state(connection.state())
            }
        };
        set!(self, state, state);
    }
}

fn connection_state(state: &State) -> bindings::ib_cm_state {
    match state {
        State::Idle => bindings::IB_CM_IDLE,
        State::ReqSent(retry) if retry.is_acknowledged() => bindings::IB_CM_MRA_REQ_RCVD,
        State::ReqSent(_) => bindings::IB_CM_REQ_SENT,
        State::ReqRcvd { mra: true } => bindings::IB_CM_MRA_REQ_SENT,
        State::ReqRcvd { mra: false } => bindings::IB_CM_REQ_RCVD,
        State::RepSent(retry) if retry.is_acknowledged() => bindings::IB_CM_MRA_REP_RCVD,
        State::RepSent(_) => bindings::IB_CM_REP_SENT,
        State::RepRcvd { mra: true } => bindings::IB_CM_MRA_REP_SENT,
        State::RepRcvd { mra: false } => bindings::IB_CM_REP_RCVD,
        State::Established(_) => bindings::IB_CM_ESTABLISHED,
        State::DreqSent(_) => bindings::IB_CM_DREQ_SENT,
        State::DreqRcvd { .. }
        | State::Timewait {
            after: proto::connection::Ending::CrossedDreqs,
            ..
        } => bindings::IB_CM_DREQ_RCVD,
        State::Timewait { .. } => bindings::IB_CM_TIMEWAIT,
    }
}

fn lap_state(state: &State) -> Option<bindings::ib_cm_lap_state> {
    let State::Established(alternate) = state else {
        return None;
    };
    Some(match alternate {
        Alternate::Untouched => bindings::IB_CM_LAP_UNINIT,
        Alternate::Migrated => bindings::IB_CM_LAP_IDLE,
        Alternate::LapRcvd { mra: false } => bindings::IB_CM_LAP_RCVD,
        Alternate::LapRcvd { mra: true } => bindings::IB_CM_MRA_LAP_SENT,
    })
}
