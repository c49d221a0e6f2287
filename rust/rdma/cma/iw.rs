// SPDX-License-Identifier: GPL-2.0

//! iw_cm, the connection manager of iWARP.
//!
//! C header: `include/rdma/iw_cm.h`

use super::{address, bytes, event::Params, private_data, qp::Attributes, HandedBack};
use crate::{bindings, Device};
use core::{marker::PhantomData, num::NonZeroI32, ptr::NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc, ArcBorrow,
    },
};
use proto::cma::Addr;

/// The stages of a connection that have an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The answer to a connect, good or bad.
    Reply,
    /// An accept has completed.
    Established,
    /// The connection has closed.
    Closed,
}

/// What an event carries.
pub struct Event<'a> {
    /// Zero, or a negative errno.
    pub status: c_int,
    /// The private data. IRD is given as `initiator_depth`, and ORD as `responder_resources`.
    pub params: Params<'a>,
    /// The local and the remote address, in a request or a reply.
    pub ends: Option<(Addr, Addr)>,
}

/// A user of iw_cm. Both functions may sleep, but the whole system's iWARP events wait meanwhile.
pub trait Handler: Send + Sync + Sized + 'static {
    /// Takes or refuses a request to `listener`.
    fn request(
        listener: &Arc<Self>,
        event: &Event<'_>,
        offer: Offer<'_, Self>,
    ) -> Result<(), HandedBack>;

    /// Handles an event on a connection.
    fn event(this: &Arc<Self>, stage: Stage, event: &Event<'_>) -> Result<(), HandedBack>;
}

/// The id that iw_cm has made for a request, during [`Handler::request`].
pub struct Offer<'a, T>(NonNull<bindings::iw_cm_id>, PhantomData<&'a T>);

impl<T: Handler> Offer<'_, T> {
    /// The device that the request came to.
    pub fn device(&self) -> &Device {
        // SAFETY: The id is valid, and its listener holds the device.
        unsafe { Device::from_raw((*self.0.as_ptr()).device) }
    }

    /// Takes the id, and sends its events to `owner`.
    pub fn adopt(self, owner: &Arc<T>) -> Result<Arc<CmId<T>>, Self> {
        let Ok(room) = kernel::sync::UniqueArc::new_uninit(GFP_KERNEL) else {
            return Err(self);
        };
        // SAFETY: The id is ours to change during its first event.
        unsafe { (*self.0.as_ptr()).context = Arc::as_ptr(owner).cast_mut().cast() };
        Ok(room.write(CmId::owning(self.0, owner)).into())
    }

    /// Has iw_cm reject the request.
    pub fn refuse(self, code: NonZeroI32) -> HandedBack {
        HandedBack {
            address: self.0.addr().get(),
            code,
        }
    }
}

/// A listener or a connection.
///
/// Its calls can wait for the network and for [`Handler::event`], so it is shared rather than used
/// under a lock. Dropping it waits for the handlers of all ids.
///
/// # Invariants
///
/// Until `handed_back` is set, `raw` is an id that this value owns, whose context is `_owner`.
pub struct CmId<T> {
    raw: NonNull<bindings::iw_cm_id>,
    handed_back: AtomicFlag,
    _owner: Arc<T>,
}

// SAFETY: Any thread may destroy an id.
unsafe impl<T: Handler> Send for CmId<T> {}
// SAFETY: iw_cm does its own locking.
unsafe impl<T: Handler> Sync for CmId<T> {}

impl<T: Handler> CmId<T> {
    fn owning(raw: NonNull<bindings::iw_cm_id>, owner: &Arc<T>) -> Self {
        Self {
            raw,
            handed_back: AtomicFlag::new(false),
            _owner: owner.clone(),
        }
    }

    /// Makes an id between two addresses, whose events go to `owner`.
    pub fn new(
        device: &Device,
        owner: &Arc<T>,
        local: &Addr,
        remote: Option<&Addr>,
        tos: Option<u8>,
        family_only: bool,
    ) -> Result<Arc<Self>> {
        let context = Arc::as_ptr(owner).cast_mut().cast();
        // SAFETY: The device is valid, and the result keeps the context.
        let raw = from_err_ptr(unsafe {
            bindings::iw_create_cm_id(device.as_raw(), Some(on_event::<T>), context)
        })?;
        let id = Self::owning(NonNull::new(raw).ok_or(EINVAL)?, owner);
        // SAFETY: Nothing else knows of the id yet.
        unsafe {
            address::store(&raw mut (*raw).local_addr, local);
            if let Some(remote) = remote {
                address::store(&raw mut (*raw).remote_addr, remote);
            }
            (*raw).tos = tos.unwrap_or(0);
            (*raw).set_tos_set(tos.is_some());
            (*raw).set_afonly(family_only);
        }
        Ok(Arc::new(id, GFP_KERNEL)?)
    }

    /// Ends the id from within its own handler, which must return the result.
    ///
    /// If another thread is still in a call on the id, that thread destroys it instead.
    pub fn hand_back(this: Arc<Self>, code: NonZeroI32) -> Result<(), HandedBack> {
        let Some(this) = Arc::into_unique_or_drop(this) else {
            return Ok(());
        };
        // SAFETY: The id is still ours. With no context, `on_event` no longer needs the owner.
        unsafe { (*this.as_raw()).context = core::ptr::null_mut() };
        this.handed_back.store(true, Release);
        Err(HandedBack {
            address: this.raw.addr().get(),
            code,
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::iw_cm_id {
        self.raw.as_ptr()
    }

    /// Starts to listen.
    pub fn listen(&self, backlog: c_int) -> Result {
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::iw_cm_listen(self.as_raw(), backlog) })
    }

    /// Starts to connect.
    pub fn connect(&self, params: &Params<'_>) -> Result {
        // SAFETY: The id and the parameters are valid.
        to_result(unsafe { bindings::iw_cm_connect(self.as_raw(), &mut to_c(params)?) })
    }

    /// Accepts the request.
    pub fn accept(&self, params: &Params<'_>) -> Result {
        // SAFETY: The id and the parameters are valid.
        to_result(unsafe { bindings::iw_cm_accept(self.as_raw(), &mut to_c(params)?) })
    }

    /// Rejects the request.
    pub fn reject(&self, data: &[u8]) -> Result {
        let (data, length) = private_data(data)?;
        // SAFETY: The id and the private data are valid.
        to_result(unsafe { bindings::iw_cm_reject(self.as_raw(), data, length) })
    }

    /// Starts an orderly close, once any connect or accept has finished.
    pub fn disconnect(&self) -> Result {
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::iw_cm_disconnect(self.as_raw(), 0) })
    }

    /// Fills in what the connection says about a change of QP state.
    pub fn qp_attributes(&self, attributes: &mut Attributes<'_>) -> Result {
        let mut mask = 0;
        // SAFETY: The id is valid, and both outputs are writable.
        to_result(unsafe {
            bindings::iw_cm_init_qp_attr(self.as_raw(), attributes.raw, &mut mask)
        })?;
        attributes.mask = mask as u32;
        Ok(())
    }
}

impl<T> Drop for CmId<T> {
    fn drop(&mut self) {
        if !self.handed_back.load(Acquire) {
            // SAFETY: By the invariant the id is ours. No event follows, so the owner can go next.
            unsafe { bindings::iw_destroy_cm_id(self.raw.as_ptr()) }
        }
    }
}

fn to_c(params: &Params<'_>) -> Result<bindings::iw_cm_conn_param> {
    let (private_data, length) = private_data(params.data)?;
    Ok(bindings::iw_cm_conn_param {
        private_data,
        private_data_len: length.into(),
        ord: params.initiator_depth.into(),
        ird: params.responder_resources.into(),
        qpn: params.qp_num,
    })
}

/// # Safety
///
/// Only for iw_cm to call, as the handler of a [`CmId`] or of a request to one.
unsafe extern "C" fn on_event<T: Handler>(
    raw: *mut bindings::iw_cm_id,
    event: *mut bindings::iw_cm_event,
) -> c_int {
    // SAFETY: iw_cm passes an id and an event that live during the call.
    let (id, context, event) = unsafe { (NonNull::new_unchecked(raw), (*raw).context, &*event) };
    if context.is_null() {
        return 0;
    }
    // SAFETY: The context is that of a live `CmId`: this one, or for a request, its listener.
    let owner: Arc<T> = unsafe { ArcBorrow::from_raw(context.cast::<T>()) }.into();
    let opening = matches!(
        event.event,
        bindings::IW_CM_EVENT_CONNECT_REQUEST | bindings::IW_CM_EVENT_CONNECT_REPLY
    );
    let mut details = Event {
        status: event.status,
        params: Params::default(),
        ends: None,
    };
    if opening {
        // SAFETY: For these two events iw_cm has copied the private data, and the driver has set
        // the addresses.
        unsafe {
            details.params.data = bytes(event.private_data, event.private_data_len.into());
            details.ends = address::load(&event.local_addr).zip(address::load(&event.remote_addr));
        }
    }
    if event.event != bindings::IW_CM_EVENT_CLOSE && event.status == 0 {
        (
            details.params.initiator_depth,
            details.params.responder_resources,
        ) = (event.ird, event.ord);
    }
    let answer = match event.event {
        bindings::IW_CM_EVENT_CONNECT_REQUEST => {
            T::request(&owner, &details, Offer(id, PhantomData))
        }
        bindings::IW_CM_EVENT_CONNECT_REPLY => T::event(&owner, Stage::Reply, &details),
        bindings::IW_CM_EVENT_ESTABLISHED => T::event(&owner, Stage::Established, &details),
        bindings::IW_CM_EVENT_CLOSE => T::event(&owner, Stage::Closed, &details),
        _ => Ok(()),
    };
    HandedBack::code(answer, raw)
}
