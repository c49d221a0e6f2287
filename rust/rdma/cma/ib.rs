// SPDX-License-Identifier: GPL-2.0

//! ib_cm, from above.
//!
//! C header: `include/rdma/ib_cm.h`

use super::{
    bytes, event::Params, id::Route, private_data, qp::Attributes, sa::PathRecord, HandedBack,
};
use crate::{bindings, Device, GidAttr};
use core::{marker::PhantomData, mem::ManuallyDrop, num::NonZeroI32, ptr, ptr::NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{Arc, ArcBorrow},
};
use proto::report::Owner;

/// A REQ or a SIDR_REQ.
pub struct Request<'a> {
    /// Where it arrived.
    pub device: &'a Device,
    /// On which port.
    pub port: u32,
    /// The service that it asks for.
    pub service: u64,
    /// The partition that it names.
    pub pkey: u16,
    /// The GID entry that it was sent to, where ib_cm knows it.
    pub gid: Option<&'a GidAttr>,
    /// The type of QP.
    pub qp_type: bindings::ib_qp_type,
    /// The primary path, which a SIDR_REQ lacks.
    pub path: Option<&'a PathRecord>,
    /// The alternate path.
    pub alternate: Option<&'a PathRecord>,
    /// The sender's parameters. A SIDR_REQ has only private data.
    pub params: Params<'a>,
}

/// The answer to a SIDR_REQ.
pub struct SidrReply<'a> {
    /// One of `IB_SIDR_*`.
    pub status: u32,
    /// The private data, QP number and Q_Key.
    pub params: Params<'a>,
    /// The GID entry that the request was sent from.
    pub gid: Option<&'a GidAttr>,
}

/// Something that has happened to a connection or a SIDR exchange.
pub enum Event<'a> {
    /// The peer has the REQ or REP, and asks for more time.
    Acknowledged,
    /// The REQ, REP or SIDR_REQ went unanswered.
    TimedOut,
    /// A REP.
    Reply(Params<'a>),
    /// A REJ, with its reason and private data.
    Rejected(u32, &'a [u8]),
    /// An RTU, or the QP's first packet.
    Established,
    /// A DREQ or a DREP, or `ETIMEDOUT` for want of one.
    Disconnected(Result),
    /// The QP may be used again.
    TimewaitOver,
    /// A SIDR_REP.
    SidrReply(SidrReply<'a>),
}

/// A user of ib_cm. Both functions may sleep.
pub trait Handler: Send + Sync + Sized + 'static {
    /// Takes or refuses a request for a service that has a [`Listen`].
    fn request(request: &Request<'_>, offer: Offer<'_, Self>) -> Result<(), HandedBack>;

    /// Handles an event on a [`CmId`].
    fn event(this: &Arc<Self>, event: Event<'_>) -> Result<(), HandedBack>;
}

/// A share in the listen on one service of one device.
///
/// # Invariants
///
/// The pointer is a share that this value owns.
pub struct Listen(NonNull<bindings::ib_cm_id>);

// SAFETY: Any thread may destroy an id.
unsafe impl Send for Listen {}

impl Listen {
    /// Starts to pass requests for `service` to `T`, unless they already are.
    pub fn new<T: Handler>(device: &Device, service: u64) -> Result<Self> {
        // SAFETY: The device is valid, and the handler uses no context.
        let raw = unsafe {
            bindings::ib_cm_insert_listen(device.as_raw(), Some(on_request::<T>), service.to_be())
        };
        NonNull::new(from_err_ptr(raw)?).map(Self).ok_or(EINVAL)
    }

    /// Tells ib_cm whom to name in its records of the requests that it turns away.
    pub fn set_owner(&self, owner: &Owner) {
        let (name, pid) = match owner {
            Owner::Process(name, pid) => (name.as_bytes(), *pid),
            Owner::Kernel(name) => (name.as_bytes(), 0),
            Owner::Unknown => return,
        };
        // SAFETY: By the invariant the id listens. The name is readable for its length.
        unsafe {
            bindings::try_name_listener(self.0.as_ptr(), name.as_ptr(), name.len() as u8, pid)
        }
    }
}

impl Drop for Listen {
    fn drop(&mut self) {
        // SAFETY: By the invariant the share is ours.
        unsafe { bindings::ib_destroy_cm_id(self.0.as_ptr()) }
    }
}

/// The id that ib_cm has made for a request, during [`Handler::request`].
pub struct Offer<'a, T>(NonNull<bindings::ib_cm_id>, PhantomData<&'a T>);

impl<T: Handler> Offer<'_, T> {
    /// Takes the id, and sends its events to `owner`.
    pub fn adopt(self, owner: &Arc<T>) -> CmId<T> {
        let raw = self.0.as_ptr();
        // SAFETY: The id is ours to change during its first event.
        unsafe {
            (*raw).context = Arc::as_ptr(owner).cast_mut().cast();
            (*raw).cm_handler = Some(on_event::<T>);
        }
        CmId {
            raw: self.0,
            _owner: owner.clone(),
        }
    }

    /// Has ib_cm reject the request or, for `ENOMEM`, drop it.
    pub fn refuse(self, code: NonZeroI32) -> HandedBack {
        HandedBack {
            address: self.0.addr().get(),
            code,
        }
    }
}

/// How long and how often a request is tried.
#[derive(Clone, Copy)]
pub struct Patience {
    /// The wait for each answer is 4.096 µs times two to this power.
    pub response_timeout: u8,
    /// The number of tries after the first.
    pub retries: u8,
}

/// A connection or a SIDR exchange. Dropping it waits for [`Handler::event`].
///
/// # Invariants
///
/// `raw` is an id that this value owns, and whose context is `_owner`.
pub struct CmId<T> {
    raw: NonNull<bindings::ib_cm_id>,
    _owner: Arc<T>,
}

// SAFETY: ib_cm does its own locking, and any thread may destroy an id.
unsafe impl<T: Handler> Send for CmId<T> {}

impl<T: Handler> CmId<T> {
    /// Makes an id whose events go to `owner`.
    pub fn new(device: &Device, owner: &Arc<T>) -> Result<Self> {
        let context = Arc::as_ptr(owner).cast_mut().cast();
        // SAFETY: The device is valid, and the result keeps the context.
        let raw = from_err_ptr(unsafe {
            bindings::ib_create_cm_id(device.as_raw(), Some(on_event::<T>), context)
        })?;
        Ok(Self {
            raw: NonNull::new(raw).ok_or(EINVAL)?,
            _owner: owner.clone(),
        })
    }

    /// Ends the id from within its own handler, which must return the result.
    pub fn hand_back(self, code: NonZeroI32) -> HandedBack {
        let this = ManuallyDrop::new(self);
        // SAFETY: The id is still ours. With no context, `on_event` no longer needs the owner,
        // whose reference is read out once.
        unsafe {
            (*this.as_raw()).context = ptr::null_mut();
            drop(ptr::read(&this._owner));
        }
        HandedBack {
            address: this.raw.addr().get(),
            code,
        }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_cm_id {
        self.raw.as_ptr()
    }

    /// The local communication id, by which ib_cm lists the connection.
    pub fn local_id(&self) -> u32 {
        // SAFETY: The id is valid.
        u32::from_be(unsafe { (&raw const (*self.as_raw()).local_id).read_volatile() })
    }

    /// Sends a REQ.
    pub fn send_req(
        &self,
        route: &Route<'_>,
        service: u64,
        qp_type: bindings::ib_qp_type,
        psn: u32,
        params: &Params<'_>,
        patience: Patience,
    ) -> Result {
        let (private_data, private_data_len) = private_data(params.data)?;
        let pointer =
            |path: Option<&PathRecord>| path.map_or(ptr::null(), ptr::from_ref).cast_mut();
        let mut primary = *route.primary;
        let mut req = bindings::ib_cm_req_param {
            primary_path: &mut primary,
            primary_path_inbound: pointer(route.inbound),
            primary_path_outbound: pointer(route.outbound),
            alternate_path: ptr::null_mut(),
            ppath_sgid_attr: route.gid.map_or(ptr::null(), GidAttr::as_raw),
            service_id: service.to_be(),
            qp_num: params.qp_num,
            qp_type,
            starting_psn: psn,
            private_data,
            private_data_len,
            responder_resources: params.responder_resources,
            initiator_depth: params.initiator_depth,
            remote_cm_response_timeout: patience.response_timeout,
            flow_control: params.flow_control,
            local_cm_response_timeout: patience.response_timeout,
            retry_count: params.retry_count.min(7),
            rnr_retry_count: params.rnr_retry_count.min(7),
            max_cm_retries: patience.retries,
            srq: params.srq.into(),
            ece: params.ece,
        };
        // SAFETY: The id is valid, and every pointer is valid or null. Only the primary path may
        // be written to.
        to_result(unsafe { bindings::ib_send_cm_req(self.as_raw(), &mut req) })
    }

    /// Sends a REP.
    pub fn send_rep(&self, psn: u32, params: &Params<'_>) -> Result {
        let (private_data, private_data_len) = private_data(params.data)?;
        let mut rep = bindings::ib_cm_rep_param {
            qp_num: params.qp_num,
            starting_psn: psn,
            private_data,
            private_data_len,
            responder_resources: params.responder_resources,
            initiator_depth: params.initiator_depth,
            failover_accepted: 0,
            flow_control: params.flow_control,
            rnr_retry_count: params.rnr_retry_count.min(7),
            srq: params.srq.into(),
            ece: params.ece,
        };
        // SAFETY: The id and the private data are valid.
        to_result(unsafe { bindings::ib_send_cm_rep(self.as_raw(), &mut rep) })
    }

    /// Sends an RTU.
    pub fn send_rtu(&self) -> Result {
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::ib_send_cm_rtu(self.as_raw(), ptr::null(), 0) })
    }

    /// Sends a REJ.
    pub fn send_rej(&self, reason: u32, data: &[u8]) -> Result {
        let (data, length) = private_data(data)?;
        // SAFETY: The id and the private data are valid.
        to_result(unsafe {
            bindings::ib_send_cm_rej(self.as_raw(), reason, ptr::null_mut(), 0, data, length)
        })
    }

    /// Sends a DREQ.
    pub fn send_dreq(&self) -> Result {
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::ib_send_cm_dreq(self.as_raw(), ptr::null(), 0) })
    }

    /// Sends a DREP.
    pub fn send_drep(&self) -> Result {
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::ib_send_cm_drep(self.as_raw(), ptr::null(), 0) })
    }

    /// Has a repeat of the REQ or REP answered with an MRA, unless it is answered already.
    pub fn prepare_mra(&self) {
        // SAFETY: The id is valid.
        unsafe { bindings::ib_prepare_cm_mra(self.as_raw()) };
    }

    /// Sends a SIDR_REQ.
    pub fn send_sidr_req(
        &self,
        route: &Route<'_>,
        service: u64,
        data: &[u8],
        patience: Patience,
    ) -> Result {
        let (private_data, private_data_len) = private_data(data)?;
        let mut path = *route.primary;
        let mut req = bindings::ib_cm_sidr_req_param {
            path: &mut path,
            sgid_attr: route.gid.map_or(ptr::null(), GidAttr::as_raw),
            service_id: service.to_be(),
            // Two to the eighth units make about a millisecond.
            timeout_ms: 1 << patience.response_timeout.saturating_sub(8).min(31),
            private_data,
            private_data_len,
            max_cm_retries: patience.retries,
        };
        // SAFETY: The id is valid, and every pointer is valid or null.
        to_result(unsafe { bindings::ib_send_cm_sidr_req(self.as_raw(), &mut req) })
    }

    /// Sends a SIDR_REP.
    pub fn send_sidr_rep(
        &self,
        status: bindings::ib_cm_sidr_status,
        params: &Params<'_>,
    ) -> Result {
        let (private_data, private_data_len) = private_data(params.data)?;
        let mut rep = bindings::ib_cm_sidr_rep_param {
            qp_num: params.qp_num,
            qkey: params.qkey,
            status,
            info: ptr::null(),
            info_length: 0,
            private_data,
            private_data_len,
            ece: params.ece,
        };
        // SAFETY: The id and the private data are valid.
        to_result(unsafe { bindings::ib_send_cm_sidr_rep(self.as_raw(), &mut rep) })
    }

    /// Fills in what the connection says about a change of QP state.
    pub fn qp_attributes(&self, attributes: &mut Attributes<'_>) -> Result {
        let mut mask = 0;
        // SAFETY: The id is valid, and both outputs are writable.
        to_result(unsafe {
            bindings::ib_cm_init_qp_attr(self.as_raw(), attributes.raw, &mut mask)
        })?;
        attributes.mask = mask as u32;
        Ok(())
    }
}

impl<T> Drop for CmId<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the id is ours. No event follows, so the owner can go next.
        unsafe { bindings::ib_destroy_cm_id(self.raw.as_ptr()) }
    }
}

/// # Safety
///
/// Only for ib_cm to call, as the handler of a [`Listen`].
unsafe extern "C" fn on_request<T: Handler>(
    raw: *mut bindings::ib_cm_id,
    event: *const bindings::ib_cm_event,
) -> c_int {
    // SAFETY: ib_cm passes a new id and its event, which names the union's member and has private
    // data of its message's size. All of it lives during the call.
    let (id, request) = unsafe {
        let (event, device) = (&*event, Device::from_raw((*raw).device));
        let data = |size: u32| bytes(event.private_data, size as usize);
        let request = match event.event {
            bindings::IB_CM_REQ_RECEIVED => {
                let req = &event.param.req_rcvd;
                let path = &*req.primary_path;
                Request {
                    device,
                    port: req.port.into(),
                    service: u64::from_be(path.service_id),
                    pkey: u16::from_be(path.pkey),
                    gid: GidAttr::from_raw(req.ppath_sgid_attr),
                    qp_type: req.qp_type,
                    path: Some(path),
                    alternate: req.alternate_path.as_ref(),
                    params: Params {
                        data: data(bindings::IB_CM_REQ_PRIVATE_DATA_SIZE),
                        responder_resources: req.responder_resources,
                        initiator_depth: req.initiator_depth,
                        flow_control: req.flow_control() as u8,
                        retry_count: req.retry_count() as u8,
                        rnr_retry_count: bindings::req_event_rnr_retry_count(req),
                        srq: bindings::req_event_srq(req),
                        qp_num: req.remote_qpn,
                        qkey: 0,
                        ece: req.ece,
                    },
                }
            }
            bindings::IB_CM_SIDR_REQ_RECEIVED => {
                let req = &event.param.sidr_req_rcvd;
                Request {
                    device,
                    port: req.port.into(),
                    service: u64::from_be(req.service_id),
                    pkey: req.pkey,
                    gid: GidAttr::from_raw(req.sgid_attr),
                    qp_type: bindings::IB_QPT_UD,
                    path: None,
                    alternate: None,
                    params: Params {
                        data: data(bindings::IB_CM_SIDR_REQ_PRIVATE_DATA_SIZE),
                        ..Params::default()
                    },
                }
            }
            _ => return EINVAL.to_errno(),
        };
        (NonNull::new_unchecked(raw), request)
    };
    HandedBack::code(T::request(&request, Offer(id, PhantomData)), raw)
}

/// # Safety
///
/// Only for ib_cm to call, as the handler of a [`CmId`].
unsafe extern "C" fn on_event<T: Handler>(
    raw: *mut bindings::ib_cm_id,
    event: *const bindings::ib_cm_event,
) -> c_int {
    // SAFETY: The id is valid during its handler.
    let context = unsafe { (*raw).context };
    if context.is_null() {
        return 0;
    }
    // SAFETY: By `CmId`'s invariant the context is a live `Arc<T>`.
    let owner: Arc<T> = unsafe { ArcBorrow::from_raw(context.cast::<T>()) }.into();
    // SAFETY: The event names the union's member, and has private data of its message's size.
    let event = unsafe {
        let event = &*event;
        let data = |size: u32| bytes(event.private_data, size as usize);
        match event.event {
            bindings::IB_CM_MRA_RECEIVED => Event::Acknowledged,
            bindings::IB_CM_REQ_ERROR
            | bindings::IB_CM_REP_ERROR
            | bindings::IB_CM_SIDR_REQ_ERROR => Event::TimedOut,
            bindings::IB_CM_REP_RECEIVED => {
                let rep = &event.param.rep_rcvd;
                Event::Reply(Params {
                    data: data(bindings::IB_CM_REP_PRIVATE_DATA_SIZE),
                    responder_resources: rep.responder_resources,
                    initiator_depth: rep.initiator_depth,
                    flow_control: rep.flow_control() as u8,
                    rnr_retry_count: rep.rnr_retry_count() as u8,
                    srq: rep.srq() != 0,
                    qp_num: rep.remote_qpn,
                    ece: rep.ece,
                    ..Params::default()
                })
            }
            bindings::IB_CM_REJ_RECEIVED => Event::Rejected(
                event.param.rej_rcvd.reason,
                data(bindings::IB_CM_REJ_PRIVATE_DATA_SIZE),
            ),
            bindings::IB_CM_RTU_RECEIVED | bindings::IB_CM_USER_ESTABLISHED => Event::Established,
            bindings::IB_CM_DREQ_RECEIVED | bindings::IB_CM_DREP_RECEIVED => {
                Event::Disconnected(Ok(()))
            }
            bindings::IB_CM_DREQ_ERROR => Event::Disconnected(Err(ETIMEDOUT)),
            bindings::IB_CM_TIMEWAIT_EXIT => Event::TimewaitOver,
            bindings::IB_CM_SIDR_REP_RECEIVED => {
                let rep = &event.param.sidr_rep_rcvd;
                Event::SidrReply(SidrReply {
                    status: rep.status,
                    params: Params {
                        data: data(bindings::IB_CM_SIDR_REP_PRIVATE_DATA_SIZE),
                        qp_num: rep.qpn,
                        qkey: rep.qkey,
                        ..Params::default()
                    },
                    gid: GidAttr::from_raw(rep.sgid_attr),
                })
            }
            // Consumers of rdma_cm have no way to load an alternate path.
            _ => return 0,
        }
    };
    HandedBack::code(T::event(&owner, event), raw)
}
