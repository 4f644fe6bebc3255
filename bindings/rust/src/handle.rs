//! An `abx_box`, as other threads than the loop's see it.
use crate::config::Callbacks;
use crate::error::c_string;
use crate::event_loop::{lock, wait_while, Context, Sender};
use crate::operation::{Operation, Running};
use crate::{hooks, sys, Error, Event, EventKind, Result, Value};
use std::os::raw::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{mpsc, Arc, Condvar, Mutex};
use std::{mem, ptr, thread};

const MAX_QUEUED_EVENTS: usize = 4096;

type Raw = *mut sys::abx_box;

pub(crate) struct Handle {
    sender: Sender,
    /// Only for the loop's thread. Null before it is attached and once it is closing.
    raw: AtomicPtr<sys::abx_box>,
    /// `None` for a box that was only opened, and once it is closed.
    pub callbacks: Mutex<Option<Callbacks>>,
    events: Mutex<Option<mpsc::SyncSender<Event>>>,
    operations: Mutex<Vec<Arc<Operation>>>,
    /// While it is true, the library holds a count of our `Arc`.
    attached: Mutex<bool>,
    detached: Condvar,
}

unsafe extern "C" fn on_event(event: *const sys::abx_event, user: *mut c_void) {
    let event = &*event;
    if event.kind != sys::ABX_EVENT_CLOSED {
        Arc::increment_strong_count(user.cast::<Handle>());
    }
    let handle = Arc::from_raw(user.cast::<Handle>());
    match event.kind {
        sys::ABX_EVENT_QUESTION => hooks::ask(&handle, event.id, Value::copy_of(event.value)),
        sys::ABX_EVENT_CLOSED => {
            *lock(&handle.attached) = false;
            handle.detached.notify_all();
        }
        _ => handle.report(event),
    }
}

impl Handle {
    pub fn new(sender: Sender, callbacks: Option<Callbacks>) -> Result<Arc<Self>> {
        let mut events = None;
        if let Some(on_event) = callbacks.as_ref().and_then(|all| all.on_event.clone()) {
            let (queue, queued) = mpsc::sync_channel(MAX_QUEUED_EVENTS);
            thread::Builder::new().name("agentbox events".into()).spawn(move || {
                for event in queued {
                    let _ = panic::catch_unwind(AssertUnwindSafe(|| on_event(event)));
                }
            })?;
            events = Some(queue);
        }
        let (raw, operations, attached, detached) = Default::default();
        let (callbacks, events) = (callbacks.into(), events.into());
        Ok(Arc::new(Self { sender, raw, callbacks, events, operations, attached, detached }))
    }

    /// Calls `create`, which gives a box through its second argument. Returns the box's name.
    pub fn attach(
        self: &Arc<Self>,
        create: impl FnOnce(&Context, *mut Raw) -> Result<()> + Send + 'static,
    ) -> Result<String> {
        let handle = self.clone();
        self.sender.call(move |context| {
            let mut raw = ptr::null_mut();
            create(context, &mut raw)?;
            handle.raw.store(raw, Relaxed);
            *lock(&handle.attached) = true;
            // SAFETY: the box is alive. The listener's count is given up at its last event.
            unsafe {
                sys::abx_box_listen(raw, on_event, Arc::into_raw(handle) as *mut c_void);
                Ok(sys::string(sys::abx_box_name(raw)))
            }
        })
    }

    pub fn raw(&self, _: &Context) -> Result<Raw> {
        Some(self.raw.load(Relaxed)).filter(|raw| !raw.is_null()).ok_or_else(Error::closed)
    }

    /// `event` must be one that the library is delivering.
    pub unsafe fn report(&self, event: &sys::abx_event) {
        let kind = match event.kind {
            sys::ABX_EVENT_NOTICE => EventKind::Notice,
            sys::ABX_EVENT_PROGRESS => EventKind::Progress,
            sys::ABX_EVENT_STATE => EventKind::State,
            sys::ABX_EVENT_AUDIT => EventKind::Audit,
            _ => return,
        };
        if let Some(queue) = &*lock(&self.events) {
            let _ = queue.try_send(Event { kind, fields: Value::copy_of(event.value) });
        }
    }

    pub fn forget(&self, op: &Arc<Operation>) {
        lock(&self.operations).retain(|other| !Arc::ptr_eq(other, op));
    }

    /// Starts a method, whose arguments are among the options.
    pub fn begin<'a>(
        self: &Arc<Self>,
        method: &str,
        options: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Running> {
        let (method, options) = (c_string(method, "the method")?, Value::map(options).to_c()?);
        let handle = self.clone();
        let started = self.sender.call(move |context| {
            let raw = handle.raw(context)?;
            let (sender, weak) = (handle.sender.clone(), Arc::downgrade(&handle));
            // SAFETY: the box is alive on this thread, and the closure owns the arguments.
            let op = Operation::begin(context, sender, weak, |out| unsafe {
                sys::abx_box_call(raw, method.as_ptr(), options.as_ptr(), out)
            })?;
            lock(&handle.operations).push(op.clone());
            Ok(op)
        });
        started.map(Running)
    }

    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Waits until the box has gone.
    pub fn close(self: &Arc<Self>) {
        let handle = self.clone();
        // SAFETY: a task runs on the loop's thread, and the library ignores a null.
        self.sender.post(move |_| unsafe {
            let operations = mem::take(&mut *lock(&handle.operations));
            operations.iter().for_each(|op| op.end(Err(Error::closed())));
            sys::abx_box_close(handle.raw.swap(ptr::null_mut(), Relaxed));
        });
        drop(wait_while(&self.detached, &self.attached, |attached| *attached));
        *lock(&self.events) = None;
        // They may own another sandbox, so they are dropped here, and with no lock held.
        let callbacks = lock(&self.callbacks).take();
        drop(callbacks);
    }
}
