// SPDX-License-Identifier: GPL-2.0

//! The lock around the fabric, and the interrupt that reports what happened under it.

use crate::{
    c,
    fabric::{Cause, Fabric},
};
use kernel::{
    bindings, container_of, new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
    types::Opaque,
};

/// # Invariants
///
/// The object of each of the fabric's causes is alive: it passes [`Hardware::forget`] first.
#[pin_data(PinnedDrop)]
pub(crate) struct Hardware {
    #[pin]
    interrupt: Opaque<bindings::irq_work>,
    /// Held while a consumer's handler runs. Taken before `fabric`, which the handler may need.
    #[pin]
    handling: SpinLockIrq<()>,
    #[pin]
    fabric: SpinLockIrq<Fabric>,
}

// SAFETY: An `irq_work` may be queued and waited for from any thread. The rest is locked.
unsafe impl Send for Hardware {}
// SAFETY: As above.
unsafe impl Sync for Hardware {}

impl Hardware {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let fabric = Fabric::new()?;
        let interrupt = bindings::irq_work {
            func: Some(Self::handle),
            ..Default::default()
        };
        Arc::pin_init(
            pin_init!(Self {
                interrupt: Opaque::new(interrupt),
                handling <- new_spinlock_irq!(()),
                fabric <- new_spinlock_irq!(fabric),
            }),
            GFP_KERNEL,
        )
    }

    /// Runs `action` on the fabric, then interrupts if it gave cause.
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Fabric) -> T) -> T {
        let mut fabric = self.fabric.lock();
        let result = action(&mut fabric);
        if !fabric.causes.is_empty() {
            // SAFETY: The work is initialised and pinned, and `drop` waits for it.
            unsafe { bindings::irq_work_queue(self.interrupt.get()) };
        }
        result
    }

    /// Ends the interrupts of the QP or CQ at `object`, which has already left the fabric.
    pub(crate) fn forget(&self, object: usize) {
        let _handling = self.handling.lock();
        self.fabric
            .lock()
            .causes
            .retain(|cause| cause.object() != object);
    }

    fn next_cause(&self) -> Option<Cause> {
        self.fabric.lock().causes.remove(0).ok()
    }

    /// Calls the consumers' handlers, in hard interrupt context.
    ///
    /// # Safety
    ///
    /// `work` must be the `interrupt` of a live [`Hardware`].
    unsafe extern "C" fn handle(work: *mut bindings::irq_work) {
        // SAFETY: By this function's contract.
        let this = unsafe { &*container_of!(Opaque::cast_from(work), Self, interrupt) };
        let _handling = this.handling.lock();
        while let Some(cause) = this.next_cause() {
            match cause {
                // SAFETY: By the invariant the CQ is alive, and `handling` keeps it so.
                Cause::Completion(cq) => unsafe {
                    let cq = cq as *mut c::ib_cq;
                    if let Some(handler) = (*cq).comp_handler {
                        handler(cq, (*cq).cq_context);
                    }
                },
                // SAFETY: Likewise the QP.
                Cause::QpEvent(qp, event) => unsafe {
                    let qp = qp as *mut c::ib_qp;
                    let mut event = c::ib_event {
                        device: (*qp).device,
                        event,
                        ..Default::default()
                    };
                    event.element.qp = qp;
                    if let Some(handler) = (*qp).event_handler {
                        handler(&mut event, (*qp).qp_context);
                    }
                },
            }
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Hardware {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The work is initialised. The grace period covers a second run on another CPU,
        // which `irq_work_sync` can miss.
        unsafe {
            bindings::irq_work_sync(self.interrupt.get());
            bindings::synchronize_rcu();
        }
    }
}
