// SPDX-License-Identifier: GPL-2.0

//! The CM class's MAD agent, and the address handles that it sends with.

use super::{reachability::LastRoute, AhAttr, ReceivedMad};
use crate::{bindings, device::Port, Device};
use core::ptr::NonNull;
use kernel::{
    error::{from_err_ptr, to_result},
    new_condvar, new_spinlock_irq,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc, ArcBorrow, CondVar, SpinLockIrq,
    },
};
use proto::message::{Mad, CM_HEADER};

/// The MAD layer queues without limit behind a stalled link.
const MAX_QUEUED_SENDS: u32 = 16384;

#[derive(Clone, Copy)]
struct RawAgent(NonNull<bindings::ib_mad_agent>);

// SAFETY: The MAD layer's functions may be called from any thread.
unsafe impl Send for RawAgent {}
// SAFETY: As above.
unsafe impl Sync for RawAgent {}

/// A port's sender. It works while a [`Registration`] exists for it.
///
/// # Invariants
///
/// The agent that `gate` names, or last named, stays registered while `passes` is not zero.
#[pin_data]
pub struct Agent {
    #[pin]
    gate: SpinLockIrq<Option<RawAgent>>,
    /// Changed only under `gate`.
    passes: Atomic<usize>,
    #[pin]
    drained: CondVar,
    queued: Atomic<u32>,
    hi_tid: Atomic<u32>,
    last_route: LastRoute,
}

/// Counts in `passes`, and so keeps the agent, its PD and the driver.
struct Pass {
    agent: Arc<Agent>,
    raw: RawAgent,
}

impl Drop for Pass {
    fn drop(&mut self) {
        let gate = self.agent.gate.lock();
        if self.agent.passes.fetch_sub(1, Relaxed) == 1 && gate.is_none() {
            self.agent.drained.notify_all();
        }
    }
}

impl Agent {
    /// An agent that is not registered yet.
    pub fn new() -> Result<Arc<Self>> {
        let agent = pin_init!(Self {
            gate <- new_spinlock_irq!(None),
            passes: Atomic::new(0),
            drained <- new_condvar!(),
            queued: Atomic::new(0),
            hi_tid: Atomic::new(0),
            last_route: LastRoute(Atomic::new(0)),
        });
        Arc::pin_init(agent, GFP_KERNEL)
    }

    /// A transaction id that the MAD layer recognises as this agent's.
    pub fn tid(&self, low: u32) -> u64 {
        (u64::from(self.hi_tid.load(Relaxed)) << 32) | u64::from(low)
    }

    /// How many address handles exist.
    pub fn handles(&self) -> usize {
        self.passes.load(Relaxed)
    }

    /// Makes a handle for an address on this agent's port. It does not sleep.
    pub fn create_handle(self: &Arc<Self>, address: AhAttr) -> Result<Arc<AddressHandle>> {
        let pass = {
            let gate = self.gate.lock();
            let raw = gate.ok_or(ENODEV)?;
            self.passes.add(1, Relaxed);
            Pass {
                agent: self.clone(),
                raw,
            }
        };
        let mut attr = *address.as_raw();
        // SAFETY: The pass keeps the agent's QP and PD. `attr` borrows `address`'s GID entry, and
        // the handle takes a reference of its own.
        let raw = from_err_ptr(unsafe {
            bindings::rdma_create_ah((*(*pass.raw.0.as_ptr()).qp).pd, &mut attr, 0)
        })?;
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        Ok(Arc::new(AddressHandle { raw, address, pass }, GFP_ATOMIC)?)
    }
}

/// An address handle, `struct ib_ah`.
///
/// Drivers take locks that are not safe against interrupts when they make and destroy one, so do
/// neither in an interrupt, nor under a lock that an interrupt takes.
///
/// # Invariants
///
/// `raw` is a handle on the PD of `pass`'s agent, which this value owns.
pub struct AddressHandle {
    raw: NonNull<bindings::ib_ah>,
    address: AhAttr,
    pass: Pass,
}

// SAFETY: A handle may be used and destroyed from any thread.
unsafe impl Send for AddressHandle {}
// SAFETY: A handle never changes.
unsafe impl Sync for AddressHandle {}

impl AddressHandle {
    /// Whether the handle was made for this address.
    pub fn leads_to(&self, address: &AhAttr) -> bool {
        self.address == *address
    }

    /// Sends a MAD once, without sleeping. An error means that it is lost.
    pub fn send(self: Arc<Self>, mad: &Mad, remote_qpn: u32, pkey_index: u16) -> Result {
        let roce_sgid = self
            .address
            .sgid()
            .filter(|_| self.address.next_hop().is_some());
        if roce_sgid
            .is_some_and(|sgid| !sgid.reaches(self.address.dgid(), &self.pass.agent.last_route))
        {
            return Err(EHOSTUNREACH);
        }
        let queued = &self.pass.agent.queued;
        if queued.load(Relaxed) >= MAX_QUEUED_SENDS {
            return Err(ENOBUFS);
        }
        // SAFETY: The pass keeps the agent registered.
        let buffer = from_err_ptr(unsafe {
            bindings::ib_create_send_mad(
                self.pass.raw.0.as_ptr(),
                remote_qpn,
                pkey_index,
                0,
                bindings::IB_MGMT_MAD_HDR as c_int,
                bindings::IB_MGMT_MAD_DATA as c_int,
                kernel::bindings::GFP_ATOMIC,
                CM_HEADER.base_version,
            )
        })?;
        queued.add(1, Relaxed);
        // SAFETY: The buffer is ours until it is posted, and has room for a MAD. It takes a
        // reference to the handle, for `finish` to drop: from the send handler, or from here if the
        // MAD layer will not call that.
        unsafe {
            (*buffer).mad.cast::<Mad>().copy_from_nonoverlapping(mad, 1);
            (*buffer).ah = self.raw.as_ptr();
            (*buffer).context[0] = self.into_raw().cast_mut().cast();
            to_result(bindings::ib_post_send_mad(buffer, core::ptr::null_mut()))
                .inspect_err(|_| Self::finish(buffer))
        }
    }

    /// # Safety
    ///
    /// `buffer` must come from [`Self::send`], and the MAD layer must be done with it.
    unsafe fn finish(buffer: *mut bindings::ib_mad_send_buf) {
        // SAFETY: `send` left this reference, which keeps the agent while the buffer is freed.
        let handle = unsafe { Arc::from_raw((*buffer).context[0].cast::<Self>()) };
        handle.pass.agent.queued.fetch_sub(1, Relaxed);
        // SAFETY: The caller is the buffer's last user.
        unsafe { bindings::ib_free_send_mad(buffer) };
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: The handle is ours, no send holds it, and `pass` is dropped afterwards.
        unsafe { bindings::rdma_destroy_ah(self.raw.as_ptr(), 0) };
    }
}

/// Takes the CM messages that arrive on a device.
pub trait Receiver: Send + Sync + Sized + 'static {
    /// Runs in process context, one MAD at a time for a port. It holds up the port's other
    /// management traffic, so it must not wait.
    fn receive(this: &Arc<Self>, port_number: u32, mad: ReceivedMad);
}

/// Keeps a port's agent registered and `IB_PORT_CM_SUP` set. Dropping it waits until every
/// [`AddressHandle`] of the agent is gone, and must happen before the client's `remove` returns.
///
/// # Invariants
///
/// `raw` is registered, with `receiver` as its context.
pub struct Registration<T: Receiver> {
    raw: RawAgent,
    agent: Arc<Agent>,
    device: ARef<Device>,
    port_number: u32,
    _receiver: Arc<T>,
}

impl<T: Receiver> Registration<T> {
    /// Registers `agent`, which must be new, for the CM class on a port.
    pub fn new(port: Port<'_>, agent: Arc<Agent>, receiver: Arc<T>) -> Result<Self> {
        let mut request = bindings::ib_mad_reg_req {
            mgmt_class: CM_HEADER.class,
            mgmt_class_version: CM_HEADER.class_version,
            ..Default::default()
        };
        request.method_mask[0] = 1 << CM_HEADER.method;
        // SAFETY: The port is valid, the request is copied, and the context is what `received`
        // expects. The result keeps the context alive until the agent is unregistered.
        let raw = from_err_ptr(unsafe {
            bindings::ib_register_mad_agent(
                port.device().as_raw(),
                port.number(),
                bindings::IB_QPT_GSI,
                &mut request,
                0,
                Some(Self::sent),
                Some(Self::received),
                Arc::as_ptr(&receiver).cast_mut().cast(),
                0,
            )
        })?;
        let raw = RawAgent(NonNull::new(raw).ok_or(ENOMEM)?);
        // SAFETY: The agent is registered, and the field is fixed.
        let hi_tid = unsafe { (*raw.0.as_ptr()).hi_tid };
        agent.hi_tid.store(hi_tid, Relaxed);
        *agent.gate.lock() = Some(raw);
        let (device, port_number) = (port.device().into(), port.number());
        let this = Self {
            raw,
            agent,
            device,
            port_number,
            _receiver: receiver,
        };
        this.change_capabilities(bindings::IB_PORT_CM_SUP, 0)?;
        Ok(this)
    }

    fn change_capabilities(&self, set_port_cap_mask: u32, clr_port_cap_mask: u32) -> Result {
        let mut change = bindings::ib_port_modify {
            set_port_cap_mask,
            clr_port_cap_mask,
            init_type: 0,
        };
        // SAFETY: A registered agent means that the driver is there.
        to_result(unsafe {
            bindings::ib_modify_port(self.device.as_raw(), self.port_number, 0, &mut change)
        })
    }

    /// # Safety
    ///
    /// Only for the MAD layer to call, as the send handler.
    unsafe extern "C" fn sent(_: *mut bindings::ib_mad_agent, done: *mut bindings::ib_mad_send_wc) {
        // SAFETY: Only `AddressHandle::send` posts on this agent, and the send is complete.
        unsafe { AddressHandle::finish((*done).send_buf) }
    }

    /// # Safety
    ///
    /// Only for the MAD layer to call, as the receive handler.
    unsafe extern "C" fn received(
        agent: *mut bindings::ib_mad_agent,
        _: *mut bindings::ib_mad_send_buf,
        mad: *mut bindings::ib_mad_recv_wc,
    ) {
        // SAFETY: By the invariant the context is a live `Arc<T>`, and the handler owns the MAD.
        let (receiver, port_number, mad) = unsafe {
            let receiver = ArcBorrow::from_raw((*agent).context.cast::<T>());
            (
                receiver,
                (*agent).port_num,
                ReceivedMad::from_raw(NonNull::new_unchecked(mad)),
            )
        };
        T::receive(&receiver.into(), port_number.into(), mad);
    }
}

impl<T: Receiver> Drop for Registration<T> {
    fn drop(&mut self) {
        // The device may be dead already, and then the flag does not matter.
        let _ = self.change_capabilities(0, bindings::IB_PORT_CM_SUP);
        let mut gate = self.agent.gate.lock();
        *gate = None;
        while self.agent.handles() != 0 {
            self.agent.drained.wait(&mut gate);
        }
        drop(gate);
        // SAFETY: By the invariant it is registered, and no pass is left to use it. This waits for
        // the handlers.
        unsafe { bindings::ib_unregister_mad_agent(self.raw.0.as_ptr()) };
    }
}
