// SPDX-License-Identifier: GPL-2.0

//! The CM class's MAD agent.

use super::{reachability::LastRoute, send, ReceivedMad};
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
use proto::message::CM_HEADER;

/// This many unfinished sends mean that the port is not keeping up.
const BACKLOG: isize = 2;
/// Enough unfinished sends to keep a port busy while a thread wakes up.
const FEW: usize = 16;
/// As many as fit in the MAD layer's send queue.
const MANY: isize = 128;

#[derive(Clone, Copy)]
pub(super) struct RawAgent(pub(super) NonNull<bindings::ib_mad_agent>);

// SAFETY: The MAD layer's functions may be called from any thread.
unsafe impl Send for RawAgent {}
// SAFETY: As above.
unsafe impl Sync for RawAgent {}

/// # Invariants
///
/// The agent that `open` names, or last named, stays registered while there is any handle or
/// buffer, spare ones included. So do its PD and the driver.
pub(super) struct Gate {
    pub(super) open: Option<RawAgent>,
    pub(super) handles: usize,
    /// Those that are being filled or sent.
    pub(super) buffers: usize,
    pub(super) spares: send::Spares,
    /// Somebody waits for the buffers to be few.
    is_watched: bool,
}

impl Gate {
    fn is_drained(&self) -> bool {
        self.open.is_none() && self.handles == 0 && self.buffers == 0
    }
}

/// A port's sender. It works while a [`Registration`] exists for it.
#[pin_data]
pub struct Agent {
    #[pin]
    pub(super) gate: SpinLockIrq<Gate>,
    #[pin]
    drained: CondVar,
    hi_tid: Atomic<u32>,
    /// Sends that are posted and have not completed. A completion may be counted before its post.
    pub(super) unfinished: Atomic<isize>,
    pub(super) last_route: LastRoute,
}

impl Agent {
    /// An agent that is not registered yet.
    pub fn new() -> Result<Arc<Self>> {
        let gate = Gate {
            open: None,
            handles: 0,
            buffers: 0,
            spares: send::Spares::new()?,
            is_watched: false,
        };
        let agent = pin_init!(Self {
            gate <- new_spinlock_irq!(gate),
            drained <- new_condvar!(),
            hi_tid: Atomic::new(0),
            unfinished: Atomic::new(0),
            last_route: LastRoute(Atomic::new(0)),
        });
        Arc::pin_init(agent, GFP_KERNEL)
    }

    /// A transaction id that the MAD layer recognises as this agent's.
    pub fn tid(&self, low: u32) -> u64 {
        (u64::from(self.hi_tid.load(Relaxed)) << 32) | u64::from(low)
    }

    /// Whether a send would have to wait behind several others.
    pub fn is_backed_up(&self) -> bool {
        self.unfinished.load(Relaxed) >= BACKLOG
    }

    /// If many sends are unfinished, waits until few are.
    pub fn wait_for_room(&self) {
        if self.unfinished.load(Relaxed) < MANY {
            return;
        }
        let mut gate = self.gate.lock();
        while gate.buffers > FEW {
            gate.is_watched = true;
            self.drained.wait(&mut gate);
        }
    }

    /// Runs `uncount`, which takes a handle or a buffer off the gate's books.
    pub(super) fn release(&self, uncount: impl FnOnce(&mut Gate)) {
        let mut gate = self.gate.lock();
        uncount(&mut gate);
        if gate.is_drained() || (gate.is_watched && gate.buffers <= FEW) {
            gate.is_watched = false;
            self.drained.notify_all();
        }
    }
}

/// Takes the CM messages that arrive on a device.
pub trait Receiver: Send + Sync + Sized + 'static {
    /// Runs in process context, one MAD at a time for a port. It holds up the port's other
    /// management traffic, so it must not wait.
    fn receive(this: &Arc<Self>, port_number: u32, mad: ReceivedMad);

    /// Says that a port [was backed up](Agent::is_backed_up) and no longer is. It must not wait.
    fn caught_up(this: &Arc<Self>);
}

/// Keeps a port's agent registered and `IB_PORT_CM_SUP` set. Dropping it waits until every
/// address handle and send buffer of the agent is gone, and must happen before the client's `remove` returns.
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
        agent.gate.lock().open = Some(raw);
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
    unsafe extern "C" fn sent(
        agent: *mut bindings::ib_mad_agent,
        done: *mut bindings::ib_mad_send_wc,
    ) {
        // SAFETY: Only `SendBuffer::send` posts on this agent, and the send is complete.
        let handle = unsafe { send::finish((*done).send_buf) };
        if handle.agent().unfinished.fetch_sub(1, Relaxed) == BACKLOG {
            // SAFETY: By the invariant the context is a live `Arc<T>`.
            T::caught_up(&unsafe { ArcBorrow::from_raw((*agent).context.cast::<T>()) }.into());
        }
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
        gate.open = None;
        while !gate.is_drained() {
            self.agent.drained.wait(&mut gate);
        }
        gate.spares.clear();
        drop(gate);
        // SAFETY: By the invariant it is registered, and nothing is left to use it. This waits for
        // the handlers.
        unsafe { bindings::ib_unregister_mad_agent(self.raw.0.as_ptr()) };
    }
}
