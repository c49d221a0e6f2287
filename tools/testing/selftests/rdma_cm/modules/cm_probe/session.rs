// SPDX-License-Identifier: GPL-2.0

//! An open file: its ids, and the events that the script has not read yet.

use crate::{
    id::{Id, Status},
    text::Reply,
    SPARED,
};
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, CondVarTimeoutResult, Mutex, MutexGuard},
    time::{msecs_to_jiffies, Msecs},
};

#[pin_data]
pub(crate) struct Session {
    #[pin]
    state: Mutex<State>,
    /// Signals any change to `state`.
    #[pin]
    changed: CondVar,
    /// Stands for a consumer's own lock. A command holds it if it says `guarded`.
    #[pin]
    pub(crate) guard: Mutex<()>,
}

#[derive(Default)]
pub(crate) struct State {
    /// Every id so far, at its handle less one. A destroyed id stays, so that an event which comes
    /// too late is counted instead of touching freed memory.
    ids: KVVec<(Arc<Id>, Status)>,
    /// Each with the handle that it is read through.
    events: KVVec<(usize, Reply)>,
    closed: bool,
    /// Events that came after their id was destroyed, or while its handler was still running.
    pub(crate) broken_promises: u32,
}

impl State {
    pub(crate) fn status(&mut self, handle: usize) -> Result<&mut Status> {
        let entry = self.ids.get_mut(handle.wrapping_sub(1));
        entry.map(|entry| &mut entry.1).ok_or(EBADF)
    }
}

impl Session {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let session = pin_init!(Self {
            state <- new_mutex!(State::default()),
            changed <- new_condvar!(),
            guard <- new_mutex!(()),
        });
        Arc::pin_init(session, SPARED)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// Repeats `attempt` after each change until it gives something.
    pub(crate) fn wait<T>(&self, mut attempt: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut state = self.lock();
        loop {
            match attempt(&mut state) {
                Some(result) => return result,
                None => self.changed.wait(&mut state),
            }
        }
    }

    /// Like [`Self::wait`], but gives up after `limit` or on a signal.
    pub(crate) fn wait_at_most<T>(
        &self,
        limit: Msecs,
        mut attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let mut left = msecs_to_jiffies(limit);
        let mut state = self.lock();
        loop {
            if let Some(result) = attempt(&mut state) {
                return Ok(result);
            } else if left == 0 {
                return Err(ETIME);
            }
            left = match self.changed.wait_interruptible_timeout(&mut state, left) {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                CondVarTimeoutResult::Timeout => 0,
                CondVarTimeoutResult::Signal { .. } => return Err(EINTR),
            };
        }
    }

    /// Adds the id that `make` builds from the next handle.
    pub(crate) fn add(
        &self,
        status: Status,
        make: impl FnOnce(usize) -> Result<Arc<Id>>,
    ) -> Result<Arc<Id>> {
        let mut state = self.lock();
        if state.closed {
            return Err(ESHUTDOWN);
        }
        let id = make(state.ids.len() + 1)?;
        state.ids.push((id.clone(), status), SPARED)?;
        Ok(id)
    }

    pub(crate) fn find(&self, handle: usize) -> Result<Arc<Id>> {
        let state = self.lock();
        let entry = state.ids.get(handle.wrapping_sub(1));
        entry.map(|entry| entry.0.clone()).ok_or(EBADF)
    }

    pub(crate) fn publish(&self, handle: usize, event: Reply) {
        // A `SPARED` allocation cannot fail.
        let _ = self.update(|state| state.events.push((handle, event), SPARED));
    }

    /// Takes the oldest event of `handle`, or of any id if that is zero.
    pub(crate) fn next_event(&self, handle: usize, limit: Msecs) -> Result<Reply> {
        self.wait_at_most(limit, |state| {
            let mut owners = state.events.iter().map(|event| event.0);
            let index = owners.position(|owner| handle == 0 || handle == owner)?;
            state.events.remove(index).ok().map(|event| event.1)
        })
    }

    /// Destroys every id.
    pub(crate) fn destroy_all(&self) {
        self.update(|state| {
            state.closed = true;
            state.ids.iter_mut().for_each(|id| id.1.released = true);
        });
        for id in (1..).map_while(|handle| self.find(handle).ok()) {
            // It may be gone already.
            let _ = id.destroy();
        }
    }

    pub(crate) fn close(&self) {
        self.destroy_all();
        // The ids refer to the session.
        drop(self.update(|state| core::mem::take(&mut state.ids)));
    }
}
