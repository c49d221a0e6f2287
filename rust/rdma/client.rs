// SPDX-License-Identifier: GPL-2.0

//! Clients of `ib_core`, which hear of every device that comes and goes.
//!
//! C header: `include/rdma/ib_verbs.h`

use crate::{bindings, Device};
use core::{marker::PhantomData, ptr};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Full, Release},
        rcu, Arc, ArcBorrow,
    },
    types::Opaque,
};

/// What a module keeps for each device.
pub trait Client: Send + Sync + Sized + 'static {
    /// The client's name.
    const NAME: &'static CStr;

    /// The `static` that holds this client's `struct ib_client`.
    fn slot() -> &'static Slot<Self>;

    /// A device has come. After an error the client hears no more of it.
    fn add(device: &Device) -> Result<Arc<Self>>;

    /// The device is going. Nothing may use its driver once this returns.
    fn remove(this: &Arc<Self>);
}

/// Storage for a client's `struct ib_client`.
///
/// # Invariants
///
/// While `registered` is set and an RCU read lock is held, `raw` has its own client id, and the
/// client data under that id is null or a live `Arc<T>`.
pub struct Slot<T> {
    raw: Opaque<bindings::ib_client>,
    taken: AtomicFlag,
    registered: AtomicFlag,
    _client: PhantomData<T>,
}

// SAFETY: Only the one `Registration` writes `raw`; after that ib_core synchronises it.
unsafe impl<T: Client> Sync for Slot<T> {}

impl<T: Client> Slot<T> {
    /// An unused slot.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            raw: Opaque::zeroed(),
            taken: AtomicFlag::new(false),
            registered: AtomicFlag::new(false),
            _client: PhantomData,
        }
    }

    /// What [`Client::add`] returned for a device, until [`Client::remove`] has returned.
    pub fn get(&self, device: &Device) -> Option<Arc<T>> {
        let _rcu = rcu::read_lock();
        if !self.registered.load(Acquire) {
            return None;
        }
        // SAFETY: The client has an id.
        let data = unsafe { bindings::ib_get_client_data(device.as_raw(), self.raw.get()) };
        // SAFETY: By the invariant the data is a live `Arc<T>` under the read lock.
        (!data.is_null()).then(|| unsafe { ArcBorrow::from_raw(data.cast::<T>()) }.into())
    }

    /// # Safety
    ///
    /// Only for ib_core to call, as the client's `add`.
    unsafe extern "C" fn add(device: *mut bindings::ib_device) -> c_int {
        from_result(|| {
            let slot = T::slot();
            // The client has its id by now, and other clients may ask for this device at once.
            slot.registered.store(true, Release);
            // SAFETY: ib_core holds the device during the call.
            let data = T::add(unsafe { Device::from_raw(device) })?.into_raw();
            // SAFETY: Allowed during `add`. The reference is taken back in `remove`.
            unsafe { bindings::ib_set_client_data(device, slot.raw.get(), data.cast_mut().cast()) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only for ib_core to call, as the client's `remove`.
    unsafe extern "C" fn remove(device: *mut bindings::ib_device, data: *mut c_void) {
        // SAFETY: `data` is the reference that `add` stored, and `remove` runs once.
        let this = unsafe { Arc::from_raw(data.cast::<T>()) };
        T::remove(&this);
        // SAFETY: Allowed during `remove`.
        unsafe { bindings::ib_set_client_data(device, T::slot().raw.get(), ptr::null_mut()) };
        // INVARIANT: `get` may still be borrowing the reference.
        // SAFETY: `remove` may sleep.
        unsafe { bindings::synchronize_rcu_expedited() };
    }
}

/// Keeps a client registered. Dropping it removes every device.
///
/// # Invariants
///
/// `T::slot()` is registered with ib_core.
pub struct Registration<T: Client>(PhantomData<T>);

impl<T: Client> Registration<T> {
    /// Registers the client, which is given the present devices before this returns. A client
    /// can register only once.
    pub fn new() -> Result<Self> {
        let slot = T::slot();
        if slot.taken.xchg(true, Full) {
            return Err(EBUSY);
        }
        let raw = slot.raw.get();
        // SAFETY: `taken` makes this the only writer, and the slot is static.
        let result = to_result(unsafe {
            (*raw).name = T::NAME.as_char_ptr();
            (*raw).add = Some(Slot::<T>::add);
            (*raw).remove = Some(Slot::<T>::remove);
            bindings::ib_register_client(raw)
        });
        if result.is_err() {
            slot.registered.store(false, Release);
        }
        result.map(|()| Self(PhantomData))
    }
}

impl<T: Client> Drop for Registration<T> {
    fn drop(&mut self) {
        let slot = T::slot();
        // INVARIANT: Another client may get our id next, so `get` must stop first.
        slot.registered.store(false, Release);
        rcu::synchronize_rcu();
        // SAFETY: By the invariant the client is registered.
        unsafe { bindings::ib_unregister_client(slot.raw.get()) };
    }
}
