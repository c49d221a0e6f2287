// SPDX-License-Identifier: GPL-2.0

//! Network namespaces.
//!
//! C header: `include/net/net_namespace.h`

use crate::{bindings, Device};
use core::{marker::PhantomData, ops::RangeInclusive, ptr::NonNull};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        aref::{ARef, AlwaysRefCounted},
        atomic::{Acquire, AtomicFlag, Full, Release},
        rcu, Arc, ArcBorrow,
    },
    types::Opaque,
};

/// A network namespace, `struct net`.
///
/// # Invariants
///
/// Its refcount is not zero, so its teardown has not begun.
#[repr(transparent)]
pub struct Net(Opaque<bindings::net>);

// SAFETY: A namespace may be used and released from any thread.
unsafe impl Send for Net {}
// SAFETY: Shared access only reads settings.
unsafe impl Sync for Net {}

// SAFETY: These are the namespace's own counting functions.
unsafe impl AlwaysRefCounted for Net {
    fn inc_ref(&self) {
        // SAFETY: By the invariant the refcount is not zero.
        unsafe { bindings::get_net(self.as_raw()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference that it owns.
        unsafe { bindings::put_net(this.as_ptr().cast()) }
    }
}

impl Net {
    /// Borrows a namespace from C.
    ///
    /// # Safety
    ///
    /// `raw` must stay referenced for `'a`.
    pub unsafe fn from_raw<'a>(raw: *const bindings::net) -> &'a Self {
        // SAFETY: `Self` is transparent, and the caller vouches for the invariant.
        unsafe { &*raw.cast() }
    }

    /// The first namespace.
    pub fn initial() -> &'static Self {
        // SAFETY: It is never torn down.
        unsafe { Self::from_raw(&raw const bindings::init_net) }
    }

    /// The namespace of the calling task.
    ///
    /// # Safety
    ///
    /// The task must not be exiting.
    pub unsafe fn current() -> ARef<Self> {
        // SAFETY: Such a task holds its namespace, and only it can change that.
        unsafe { Self::from_raw(bindings::current_net()) }.into()
    }

    /// The C structure.
    pub fn as_raw(&self) -> *mut bindings::net {
        self.0.get()
    }

    /// The ports from which one is assigned when the caller has no wish.
    pub fn local_ports(&self) -> RangeInclusive<u16> {
        let (mut low, mut high) = (0, 0);
        // SAFETY: The namespace is valid, and both outputs are writable.
        unsafe { bindings::inet_get_local_port_range(self.as_raw(), &mut low, &mut high) };
        low as u16..=high as u16
    }

    /// Whether an IPv6 wildcard excludes IPv4 by default.
    pub fn binds_v6_only(&self) -> bool {
        #[cfg(not(CONFIG_IPV6))]
        return false;
        #[cfg(CONFIG_IPV6)]
        // SAFETY: The namespace is valid, and the setting is a byte.
        return unsafe { (&raw const (*self.as_raw()).ipv6.sysctl.bindv6only).read_volatile() }
            != 0;
    }

    /// A number that changes with every route, rule and address.
    pub fn route_generation(&self) -> u32 {
        // SAFETY: The namespace is valid.
        let generation = unsafe { bindings::rt_genid_ipv4(self.as_raw()) } as u32;
        #[cfg(CONFIG_IPV6)]
        if super::has_ipv6() {
            // SAFETY: As above.
            let changes = unsafe { bindings::rt_genid_ipv6(self.as_raw()) } as u32;
            // SAFETY: With IPv6 a live namespace has these statistics, and the count is an aligned word.
            let routes = unsafe {
                (&raw const (*(*self.as_raw()).ipv6.rt6_stats).fib_rt_entries).read_volatile()
            };
            // Deleting a route shows only in their count. Adding one raises both numbers.
            return (generation.wrapping_add(changes.wrapping_mul(2))).wrapping_sub(routes);
        }
        generation
    }

    /// Whether an RDMA device may be used from here.
    pub fn can_use(&self, device: &Device) -> bool {
        // SAFETY: Both are valid.
        unsafe { bindings::rdma_dev_access_netns(device.as_raw(), self.as_raw()) }
    }
}

impl PartialEq for Net {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

/// Whether the calling task may bind ports below 1024.
pub fn may_bind_low_ports() -> bool {
    // SAFETY: It only reads the task's credentials.
    unsafe { bindings::may_bind_low_ports() }
}

/// What a module keeps for each namespace.
pub trait PerNet: Send + Sync + Sized + 'static {
    /// The `static` by which the data is found.
    fn key() -> &'static PerNetKey<Self>;

    /// A namespace is being made. An error fails that.
    fn create() -> Result<Arc<Self>>;

    /// The namespace, or the module, is going.
    fn retire(this: &Arc<Self>);
}

/// Finds a namespace's [`PerNet`] data.
///
/// # Invariants
///
/// While `registered` is set and an RCU read lock is held, slot `index` of every live namespace
/// holds an `Arc<T>`, as a raw pointer.
pub struct PerNetKey<T> {
    operations: Opaque<bindings::pernet_operations>,
    index: Opaque<c_uint>,
    taken: AtomicFlag,
    registered: AtomicFlag,
    _data: PhantomData<T>,
}

// SAFETY: Only the one `PerNetRegistration` writes, before it sets `registered`.
unsafe impl<T: PerNet> Sync for PerNetKey<T> {}

impl<T: PerNet> PerNetKey<T> {
    /// An unused key.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            operations: Opaque::zeroed(),
            index: Opaque::zeroed(),
            taken: AtomicFlag::new(false),
            registered: AtomicFlag::new(false),
            _data: PhantomData,
        }
    }

    /// The data of `net`, while the key is registered.
    pub fn get(&self, net: &Net) -> Option<Arc<T>> {
        let _rcu = rcu::read_lock();
        self.registered.load(Acquire).then(|| {
            // SAFETY: By the invariant the slot holds a live `Arc<T>`.
            unsafe { ArcBorrow::from_raw(*Self::slot(net.as_raw())) }.into()
        })
    }

    /// # Safety
    ///
    /// The key must have its index, and `net` its slot.
    unsafe fn slot(net: *mut bindings::net) -> *mut *const T {
        // SAFETY: As the caller promises.
        unsafe { bindings::net_generic(net, *T::key().index.get()) }.cast()
    }

    /// # Safety
    ///
    /// Only for the network stack to call, as `init`.
    unsafe extern "C" fn init(net: *mut bindings::net) -> c_int {
        from_result(|| {
            let data = T::create()?.into_raw();
            // SAFETY: The slot has just been allocated, with the size of a pointer.
            unsafe { *Self::slot(net) = data };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only for the network stack to call, as `exit`.
    unsafe extern "C" fn exit(net: *mut bindings::net) {
        // SAFETY: `init` stored the reference. `get` is over, since either the namespace has no
        // references or `registered` was cleared a grace period ago.
        T::retire(&unsafe { Arc::from_raw(*Self::slot(net)) });
    }
}

/// Keeps a [`PerNet`] type in every namespace.
///
/// # Invariants
///
/// The operations in `T::key()` are registered.
pub struct PerNetRegistration<T: PerNet>(PhantomData<T>);

impl<T: PerNet> PerNetRegistration<T> {
    /// Creates the data of the present namespaces, and later of each new one. It works only once.
    pub fn new() -> Result<Self> {
        let key = T::key();
        if key.taken.xchg(true, Full) {
            return Err(EBUSY);
        }
        let operations = bindings::pernet_operations {
            init: Some(PerNetKey::<T>::init),
            exit: Some(PerNetKey::<T>::exit),
            id: key.index.get(),
            size: size_of::<*const T>(),
            ..Default::default()
        };
        // SAFETY: `taken` makes this the only writer, and the key is static.
        to_result(unsafe {
            key.operations.get().write(operations);
            bindings::register_pernet_subsys(key.operations.get())
        })?;
        key.registered.store(true, Release);
        Ok(Self(PhantomData))
    }
}

impl<T: PerNet> Drop for PerNetRegistration<T> {
    fn drop(&mut self) {
        T::key().registered.store(false, Release);
        // SAFETY: By the invariant they are registered. This waits for a grace period before it
        // calls any `exit`.
        unsafe { bindings::unregister_pernet_subsys(T::key().operations.get()) };
    }
}
