// SPDX-License-Identifier: GPL-2.0

//! Ids whose handlers wait to be run together.
//!
//! While a port's sends are backed up, an answer made now would only join them. So arrivals are
//! collected, and one wake-up serves them all.

use crate::id::Id;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};
use proto::time::Span;
use rdma::{
    impl_has_timer,
    work::{OwnedQueue, Timer},
};

const CAPACITY: usize = 32;
/// In case the link has stalled.
const LONGEST_WAIT: Span = Span::from_millis(1);

#[pin_data]
pub(crate) struct Batch {
    #[pin]
    ids: SpinLockIrq<KVec<Arc<Id>>>,
    #[pin]
    timer: Timer<Self>,
}

impl_has_timer!(Batch, timer, Batch::expired);

impl Batch {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let ids = KVec::with_capacity(CAPACITY, GFP_KERNEL)?;
        let batch = pin_init!(Self {
            ids <- new_spinlock_irq!(ids),
            timer <- Timer::new(),
        });
        Arc::pin_init(batch, GFP_KERNEL)
    }

    /// Has the id's mailbox emptied with the rest of the batch.
    pub(crate) fn add(self: &Arc<Self>, id: &Arc<Id>, timers: &OwnedQueue) {
        let mut ids = self.ids.lock();
        if ids.push_within_capacity(id.clone()).is_err() {
            self.release(&mut ids);
            id.schedule();
        } else if ids.len() == 1 {
            Timer::arm(self, timers, LONGEST_WAIT);
        }
    }

    fn release(self: &Arc<Self>, ids: &mut KVec<Arc<Id>>) {
        if !ids.is_empty() {
            Timer::cancel(self);
            ids.drain_all().for_each(|id| id.schedule());
        }
    }

    pub(crate) fn flush(self: &Arc<Self>) {
        self.release(&mut self.ids.lock());
    }

    fn expired(this: Arc<Self>) {
        this.flush();
    }
}
