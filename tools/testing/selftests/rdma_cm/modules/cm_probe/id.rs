// SPDX-License-Identifier: GPL-2.0

//! An id of either module: its lifetime, and what its handler does.
//!
//! The probe is a correct consumer whatever the script does. It never uses an id during or after
//! its destruction, and never destroys one twice.

use crate::{
    commands, devices,
    queue_pair::QueuePair,
    session::Session,
    text::{Arguments, Reply},
    SPARED,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, ArcBorrow, Mutex,
    },
    time::{ClockSource, Monotonic, Msecs},
};
use rdma::bindings as c;

/// Above the last event type of both modules.
const EVENT_TYPES: usize = 20;

/// How long a handler that is to return nonzero waits for the script's calls on its id to end. A
/// call that waits for the handler never does, and then the handler has to return zero.
const CLAIM_LIMIT: Msecs = 3000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Rdma,
    Ib,
    /// From `ib_cm_insert_listen`. Other handles may name the same `ib_cm_id`.
    SharedListen,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Life {
    #[default]
    Live,
    /// Its handler is waiting to return nonzero.
    Claimed,
    Destroying,
    Destroyed,
}

/// What a handler does about one type of event.
struct Rule {
    /// Commands, a line each.
    script: KVec<u8>,
    ret: c_int,
}

/// The part of an id that its session's lock protects.
#[derive(Default)]
pub(crate) struct Status {
    life: Life,
    calls: u32,
    handlers: u32,
    handler_left: i64,
    /// Lets the `hold` command go on.
    pub(crate) released: bool,
    rules: [Option<Arc<Rule>>; EVENT_TYPES],
}

/// # Invariants
///
/// `raw` is valid while a call is counted in the id's status, and while its handler runs.
#[pin_data]
pub(crate) struct Id {
    pub(crate) session: Arc<Session>,
    pub(crate) handle: usize,
    pub(crate) kind: Kind,
    raw: Atomic<usize>,
    #[pin]
    pub(crate) queue_pair: Mutex<Option<QueuePair>>,
    /// The last result of passing on a QP's event, or 1.
    pub(crate) notified: Atomic<i32>,
}

/// A handler that is running.
pub(crate) struct Handler<'a> {
    pub(crate) id: &'a Id,
    reader: usize,
    event: Option<Reply>,
}

impl Handler<'_> {
    /// Lets the script see the event, if it cannot yet.
    pub(crate) fn publish(&mut self) {
        if let Some(event) = self.event.take() {
            self.id.session.publish(self.reader, event);
        }
    }
}

impl Id {
    /// Makes an id around what `create` returns, given the context for its handler.
    pub(crate) fn new(
        session: &Arc<Session>,
        kind: Kind,
        listener: Option<&Id>,
        create: impl FnOnce(*mut c_void) -> Result<*mut c_void>,
    ) -> Result<Arc<Self>> {
        let mut status = Status {
            calls: 1,
            ..Status::default()
        };
        if let Some(listener) = listener {
            status.rules = listener.update(|status| status.rules.clone())?;
        }
        let id = session.add(status, |handle| {
            let id = pin_init!(Self {
                session: session.clone(),
                handle,
                kind,
                raw: Atomic::new(0),
                queue_pair <- new_mutex!(None),
                notified: Atomic::new(1),
            });
            Arc::pin_init(id, SPARED)
        })?;
        let created = create(Arc::as_ptr(&id).cast_mut().cast());
        id.raw.store(created.map_or(0, |raw| raw as usize), Relaxed);
        id.update(|status| status.calls = 0)?;
        if created.is_err() {
            let _ = id.destroy();
        }
        created.map(|_| id)
    }

    /// # Safety
    ///
    /// `context` must come from [`Self::new`], and its session must still be open.
    pub(crate) unsafe fn from_context(context: *mut c_void) -> Arc<Self> {
        // SAFETY: The session keeps a reference.
        unsafe { ArcBorrow::from_raw(context.cast::<Self>()) }.into()
    }

    pub(crate) fn raw<T>(&self) -> *mut T {
        self.raw.load(Relaxed) as *mut T
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Status) -> T) -> Result<T> {
        self.session
            .update(|state| state.status(self.handle).map(change))
    }

    pub(crate) fn wait(&self, mut done: impl FnMut(&mut Status) -> bool) {
        self.session.wait(|state| {
            let status = state.status(self.handle);
            status.map_or(true, &mut done).then_some(())
        })
    }

    /// Moves a live id on to `next`. Only one caller can.
    fn leave_life(&self, next: Life) -> bool {
        let mut first = false;
        self.wait(|status| {
            first = status.life == Life::Live;
            if first {
                status.life = next;
            }
            first || status.life != Life::Claimed
        });
        first
    }

    pub(crate) fn is_live(&self) -> bool {
        self.update(|status| status.life <= Life::Claimed) == Ok(true)
    }

    /// Keeps the id alive during `call`.
    pub(crate) fn with<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let enter = |status: &mut Status| (status.life == Life::Live).then(|| status.calls += 1);
        self.update(enter)?.ok_or(EBADF)?;
        let result = call();
        self.update(|status| status.calls -= 1)?;
        result
    }

    /// Destroys the id and its QP. If somebody else is doing so, waits for them and fails.
    pub(crate) fn destroy(&self) -> Result {
        if !self.leave_life(Life::Destroying) {
            self.wait(|status| status.life == Life::Destroyed);
            return Err(EBADF);
        }
        self.wait(|status| status.calls == 0);
        self.destroy_queue_pair();
        // SAFETY: Only this thread got to destroy the id, and no call is using it.
        unsafe {
            match self.kind {
                _ if self.raw::<()>().is_null() => {}
                Kind::Rdma => c::rdma_destroy_id(self.raw()),
                Kind::Ib | Kind::SharedListen => c::ib_destroy_cm_id(self.raw()),
            }
        }
        self.bury();
        Ok(())
    }

    fn bury(&self) {
        if self.kind != Kind::Rdma {
            devices::forget(self);
        }
        let _ = self.update(|status| status.life = Life::Destroyed);
    }

    /// Prepares for the handler to return nonzero, and says whether it may.
    fn claim(&self) -> bool {
        if !self.leave_life(Life::Claimed) {
            return false;
        }
        let idle = self.session.wait_at_most(CLAIM_LIMIT, |state| {
            (state.status(self.handle).ok()?.calls == 0).then_some(())
        });
        let life = idle.map_or(Life::Live, |()| Life::Destroying);
        let _ = self.update(|status| status.life = life);
        idle.is_ok()
    }

    pub(crate) fn set_rule(&self, arguments: Arguments<'_>) -> Result {
        let event: usize = arguments.number("event")?;
        let rule = Rule {
            script: arguments.bytes("script")?,
            ret: arguments.number("returns")?,
        };
        let rule = Arc::new(rule, SPARED)?;
        self.update(|status| status.rules.get_mut(event).map(|old| *old = Some(rule)))?
            .ok_or(EPROTO)
    }

    pub(crate) fn report_status(&self, reply: &mut Reply) -> Result {
        reply.number("notified", self.notified.load(Relaxed));
        self.update(|status| {
            reply.number("destroyed", u8::from(status.life == Life::Destroyed));
            reply.number("handlers", status.handlers);
            reply.number("handler_left", status.handler_left);
        })
    }

    /// Does the work of a handler, and gives what it is to return.
    ///
    /// A request is read through its `listener`. Without a rule, the handler returns `default`.
    pub(crate) fn handle_event(
        &self,
        listener: Option<&Id>,
        event_type: u32,
        mut event: Reply,
        default: c_int,
    ) -> c_int {
        event.number("ns", Monotonic::ktime_get());
        event.number("id", self.handle);
        event.number("event", event_type);
        event.number("reader", listener.unwrap_or(self).handle);
        event.number("thread", current!().pid());
        let Ok(rule) = self.enter_handler(listener, event_type) else {
            return 0;
        };
        let mut handler = Handler {
            id: self,
            reader: listener.unwrap_or(self).handle,
            event: Some(event),
        };

        let script = rule.as_ref().map_or(&[][..], |rule| &rule.script);
        for line in core::str::from_utf8(script).unwrap_or("").lines() {
            let ret = commands::run(&self.session, Some(&mut handler), line, &mut Reply::new());
            if let Some(event) = &mut handler.event {
                event.number("call", ret.unwrap_or_else(Error::to_errno));
            }
        }

        let mut ret = rule.map_or(default, |rule| rule.ret);
        if ret != 0 && self.claim() {
            self.destroy_queue_pair();
            self.bury();
        } else {
            ret = 0;
        }
        let _ = self.update(|status| {
            status.handlers -= 1;
            status.handler_left = Monotonic::ktime_get();
        });
        if let Some(event) = &mut handler.event {
            event.number("returned", ret);
        }
        handler.publish();
        ret
    }

    fn enter_handler(&self, listener: Option<&Id>, event_type: u32) -> Result<Option<Arc<Rule>>> {
        self.session.update(|state| {
            let owner = listener.filter(|id| id.kind != Kind::SharedListen);
            let late = state.status(owner.unwrap_or(self).handle)?.life == Life::Destroyed;
            if late || state.status(self.handle)?.handlers != 0 {
                state.broken_promises += 1;
                pr_err!("BUG: event {event_type} came after destroy or during another\n");
                return Err(EBUSY);
            }
            let status = state.status(self.handle)?;
            status.handlers += 1;
            Ok(status.rules.get(event_type as usize).cloned().flatten())
        })
    }
}
