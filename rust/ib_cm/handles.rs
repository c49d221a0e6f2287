// SPDX-License-Identifier: GPL-2.0

//! The address handles that a port has used lately. Messages with the same headers share one.

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};
use proto::time::Span;
use rdma::{
    impl_has_timer,
    mad::{AddressHandle, Agent, AhAttr},
    work::{OwnedQueue, Timer},
};

/// Enough for a handshake. A handle pins its GID entry and its choice of a bond's port.
const LIFE: Span = Span::from_millis(150);
const PLACE_BITS: u32 = 9;

type Table = [Option<Arc<AddressHandle>>; 1 << PLACE_BITS];

#[derive(Default)]
struct Cache {
    /// Exists while the timer is armed. A new handle displaces the one in its place.
    table: Option<KBox<Table>>,
    closed: bool,
}

/// No handle may be dropped under the lock, or under an id's.
#[pin_data]
pub(crate) struct Handles {
    #[pin]
    cache: SpinLockIrq<Cache>,
    #[pin]
    timer: Timer<Self>,
}

impl_has_timer!(Handles, timer, Handles::expired);

fn place(address: &AhAttr) -> usize {
    (address.digest().wrapping_mul(crate::SPREAD) >> (u64::BITS - PLACE_BITS)) as usize
}

impl Handles {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let handles = pin_init!(Self {
            cache <- new_spinlock_irq!(Cache::default()),
            timer <- Timer::new(),
        });
        Arc::pin_init(handles, GFP_KERNEL)
    }

    pub(crate) fn find(&self, address: &AhAttr) -> Option<Arc<AddressHandle>> {
        let cache = self.cache.lock();
        let held = cache.table.as_ref()?[place(address)].as_ref();
        held.filter(|handle| handle.address().is_equivalent_to(address))
            .cloned()
    }

    /// Makes a handle, and keeps it if there is memory.
    pub(crate) fn create(
        self: &Arc<Self>,
        agent: &Arc<Agent>,
        address: AhAttr,
        timers: &OwnedQueue,
    ) -> Result<Arc<AddressHandle>> {
        let place = place(&address);
        let handle = AddressHandle::new(agent, address)?;
        let mut cache = self.cache.lock();
        if cache.table.is_none() && !cache.closed {
            let empty = pin_init::init_array_from_fn(|_| None);
            cache.table = KBox::init::<core::convert::Infallible>(empty, crate::atomic()).ok();
            Timer::arm(self, timers, LIFE);
        }
        let displaced = (cache.table.as_mut()).map(|table| table[place].replace(handle.clone()));
        drop(cache);
        drop(displaced);
        Ok(handle)
    }

    fn expired(this: Arc<Self>) {
        let Some(mut table) = this.cache.lock().table.take() else {
            return;
        };
        for handle in table.iter_mut().filter_map(Option::take) {
            // Some drivers spin on their firmware for each.
            drop(handle);
            kernel::task::might_sleep();
        }
    }

    /// Lets go of every handle, and keeps no more.
    pub(crate) fn close(this: &Arc<Self>) {
        this.cache.lock().closed = true;
        Timer::cancel(this);
        Self::expired(this.clone());
    }
}
