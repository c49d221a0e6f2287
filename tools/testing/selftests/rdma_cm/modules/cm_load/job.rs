// SPDX-License-Identifier: GPL-2.0

//! The life of a job's ids. Handlers and commands both end them, so [`Owner`] says who does.

use core::ptr;

use kernel::{
    new_condvar, new_mutex, new_spinlock,
    prelude::*,
    sync::{atomic::Atomic, CondVar, Mutex, SetOnce, SpinLock, SpinLockGuard},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

use crate::{
    c, events,
    id::{Id, QpResources},
    settings::Settings,
    table::{Owner, Table},
};

/// What an id's context points at.
pub(crate) struct Context {
    pub(crate) job: *const Job,
    pub(crate) index: usize,
}

// SAFETY: A job may be shared between threads.
unsafe impl Send for Context {}
// SAFETY: As above.
unsafe impl Sync for Context {}

#[pin_data]
pub(crate) struct Job {
    pub(crate) settings: Settings,
    pub(crate) random: Atomic<u64>,
    contexts: SetOnce<KVVec<Context>>,
    epoch: Instant<Monotonic>,
    #[pin]
    table: SpinLock<Table>,
    #[pin]
    changed: CondVar,
    #[pin]
    qp_resources: Mutex<Option<QpResources>>,
}

pub(crate) fn sleep_us(micros: i64) {
    if micros > 0 {
        fsleep(Delta::from_micros(micros));
    }
}

impl Job {
    pub(crate) fn new(settings: Settings) -> Result<Pin<KBox<Self>>> {
        let (ids, seed) = (settings.ids, settings.seed.unwrap_or(0));
        let table = Table::new(ids)?;
        let init = pin_init!(Self {
            settings,
            random: Atomic::new(seed),
            contexts: SetOnce::new(),
            epoch: Instant::now(),
            table <- new_spinlock!(table),
            changed <- new_condvar!(),
            qp_resources <- new_mutex!(None),
        });
        let this = KBox::pin_init(init, GFP_KERNEL)?;
        let job = ptr::from_ref(&*this);
        let mut contexts = KVVec::with_capacity(ids, GFP_KERNEL)?;
        for index in 0..ids {
            contexts.push(Context { job, index }, GFP_KERNEL)?;
        }
        this.contexts.populate(contexts);
        Ok(this)
    }

    pub(crate) fn now_ns(&self) -> usize {
        self.epoch.elapsed().as_nanos() as usize
    }

    pub(crate) fn table(&self) -> SpinLockGuard<'_, Table> {
        self.table.lock()
    }

    /// Changes the table and wakes the command.
    pub(crate) fn announce<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table();
        let result = change(&mut table);
        // Under the lock, since the job may be freed as soon as its last id is.
        self.changed.notify_all();
        result
    }

    pub(crate) fn wait<T>(&self, mut ready: impl FnMut(&mut Table) -> Option<T>) -> Result<T> {
        let mut table = self.table();
        loop {
            if let Some(result) = ready(&mut table) {
                return Ok(result);
            }
            if self.changed.wait_interruptible(&mut table) {
                return Err(EINTR);
            }
        }
    }

    fn context(&self, index: usize) -> *const c_void {
        let context = self.contexts.as_ref().and_then(|all| all.get(index));
        context.map_or(ptr::null(), |context| ptr::from_ref(context).cast())
    }

    /// Creates an id that the command may use until it calls [`Self::release`].
    pub(crate) fn create(&self, datagram: bool) -> Result<(usize, &Id)> {
        let index = self.table().reserve(Owner::Command)?;
        // SAFETY: The context is what the handler expects, and a job outlives its ids.
        let id = unsafe { Id::create(datagram, Some(events::handler), self.context(index)) }
            .inspect_err(|_| self.table().free(index))?;
        self.table().slots[index].id = id;
        // SAFETY: Nothing destroys an id that a command owns.
        Ok((index, unsafe { &*id }))
    }

    /// Takes on the id that came with a request. Runs in that request's handler.
    pub(crate) fn adopt(&self, table: &mut Table, id: &Id, owner: Owner) -> Result<usize> {
        let index = table.reserve(owner)?;
        table.slots[index].id = id;
        // SAFETY: The context of a new id is its consumer's to set, and a job outlives its ids.
        unsafe { (*id.as_raw()).context = self.context(index).cast_mut() };
        Ok(index)
    }

    /// The id in a slot, for the command to use until it calls [`Self::release`].
    pub(crate) fn claim(&self, index: usize) -> Option<&Id> {
        let mut table = self.table();
        let slot = table.slots.get_mut(index)?;
        match slot.owner {
            Owner::Free | Owner::Dying => return None,
            Owner::Handler => slot.owner = Owner::Command,
            Owner::Command | Owner::Doomed => {}
        }
        // SAFETY: Nothing destroys an id that a command owns.
        unsafe { slot.id.as_ref() }
    }

    /// Hands an id to its handler, or destroys it if either of them is done with it.
    pub(crate) fn release(&self, index: usize, destroy: bool) {
        let mut table = self.table();
        let slot = &mut table.slots[index];
        match slot.owner {
            Owner::Free | Owner::Dying => return,
            Owner::Handler | Owner::Command if !destroy => {
                slot.owner = Owner::Handler;
                return;
            }
            _ => slot.owner = Owner::Dying,
        }
        let id = slot.id;
        drop(table);

        // SAFETY: Whoever marks a slot as dying is the only one to destroy its id.
        if let Some(id) = unsafe { id.as_ref() } {
            if self.settings.qp {
                id.locked(|| id.destroy_qp());
            }
            // SAFETY: As above.
            unsafe { c::rdma_destroy_id(id.as_raw()) };
        }
        self.table().free(index);
    }

    /// Ends an id from its handler, which must return the result without touching the job again.
    pub(crate) fn end(&self, index: usize, id: &Id) -> c_int {
        let mut table = self.table();
        let slot = &mut table.slots[index];
        if slot.owner != Owner::Handler {
            if slot.owner == Owner::Command {
                slot.owner = Owner::Doomed;
            }
            drop(table);
            self.finish(index);
            return 0;
        }
        slot.owner = Owner::Dying;
        table.figures.ended += 1;
        drop(table);
        id.destroy_qp();
        self.announce(|table| table.free(index));
        ECONNRESET.to_errno()
    }

    /// Tells the command, if it waits for this slot, that there is an outcome.
    pub(crate) fn finish(&self, index: usize) {
        self.announce(|table| {
            if core::mem::take(&mut table.slots[index].awaited) {
                table.push_ready(index);
            }
        });
    }

    pub(crate) fn destroy_all(&self) {
        let mut table = self.table();
        // Until its listeners are gone, a job can gain ids.
        while table.figures.ids > 0 {
            drop(table);
            (0..self.settings.ids).for_each(|index| self.release(index, true));
            table = self.table();
            while table.slots.iter().any(|slot| slot.owner == Owner::Dying) {
                self.changed.wait(&mut table);
            }
        }
        while table.pop_ready().is_some() {}
        table.figures.queued = 0;
    }

    /// Gives an id a QP, if the job uses them. All must be on one device.
    pub(crate) fn prepare_qp(&self, id: &Id) -> Result {
        if !self.settings.qp {
            return Ok(());
        }
        match &mut *self.qp_resources.lock() {
            Some(resources) => id.create_qp(resources),
            none => id.create_qp(none.insert(QpResources::new(id)?)),
        }
    }
}
