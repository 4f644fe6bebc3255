//! An `abx_op`, as other threads than the loop's see it.
use crate::error::check_with;
use crate::event_loop::{lock, wait_while, Context, Sender};
use crate::handle::Handle;
use crate::{sys, Error, ErrorKind, Result, Value};
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::raw::c_void;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::{mem, ptr, slice};

/// Of one stream. Beyond it the guest is held back.
const MAX_UNREAD: usize = 1 << 20;
const MAX_COLLECTED: usize = 256 << 20;
pub(crate) const PIECE_SIZE: usize = 128 << 10;

pub(crate) const STDOUT: usize = 0;
pub(crate) const STDERR: usize = 1;

#[derive(Default)]
struct State {
    unread: [VecDeque<u8>; 2],
    discards: [bool; 2],
    paused: bool,
    /// It takes no input just now.
    full: bool,
    outcome: Option<Result<Value>>,
}

pub(crate) struct Operation {
    sender: Sender,
    handle: Weak<Handle>,
    /// Only for the loop's thread. Until it is null, the library holds a count of our `Arc`.
    raw: AtomicPtr<sys::abx_op>,
    state: Mutex<State>,
    changed: Condvar,
}

unsafe extern "C" fn on_event(event: *const sys::abx_event, user: *mut c_void) {
    Arc::increment_strong_count(user.cast::<Operation>());
    let (op, event) = (Arc::from_raw(user.cast::<Operation>()), &*event);
    let raw = op.raw.load(Relaxed);
    match event.kind {
        sys::ABX_EVENT_STDOUT | sys::ABX_EVENT_STDERR if event.len > 0 => {
            let stream = usize::from(event.kind == sys::ABX_EVENT_STDERR);
            let mut state = lock(&op.state);
            if !state.discards[stream] {
                state.unread[stream].extend(slice::from_raw_parts(event.data, event.len));
            }
            if state.unread[stream].len() > MAX_UNREAD {
                state.paused = true;
                sys::abx_op_pause(raw, 1);
            }
        }
        sys::ABX_EVENT_WRITABLE => lock(&op.state).full = false,
        sys::ABX_EVENT_DONE => {
            let status =
                check_with(sys::abx_op_status(raw), || sys::string(sys::abx_op_error(raw)));
            op.end(status.map(|()| Value::copy_of(sys::abx_op_result(raw))));
        }
        _ => {
            if let Some(handle) = op.handle.upgrade() {
                handle.report(event);
            }
        }
    }
    op.changed.notify_all();
}

impl Operation {
    /// Calls `start`, a function of the library that gives an operation.
    pub fn begin(
        context: &Context,
        sender: Sender,
        handle: Weak<Handle>,
        start: impl FnOnce(sys::Out) -> i32,
    ) -> Result<Arc<Self>> {
        let mut raw = ptr::null_mut();
        context.check(start(&mut raw))?;
        let (state, changed) = Default::default();
        let op = Arc::new(Self { sender, handle, raw: raw.into(), state, changed });
        // SAFETY: the listener's count is given up in `end`, after which no event comes.
        unsafe { sys::abx_op_listen(raw, on_event, Arc::into_raw(op.clone()) as *mut c_void) };
        Ok(op)
    }

    /// Cancels it if it is not done. Must be called on the loop's thread.
    pub unsafe fn end(self: &Arc<Self>, outcome: Result<Value>) {
        let raw = self.raw.swap(ptr::null_mut(), Relaxed);
        if raw.is_null() {
            return;
        }
        sys::abx_op_free(raw);
        Arc::decrement_strong_count(Arc::as_ptr(self));
        if let Some(handle) = self.handle.upgrade() {
            handle.forget(self);
        }
        lock(&self.state).outcome = Some(outcome);
        self.changed.notify_all();
    }

    pub fn cancel(self: &Arc<Self>) {
        if lock(&self.state).outcome.is_none() {
            let op = self.clone();
            // SAFETY: a task runs on the loop's thread.
            self.sender.post(move |_| unsafe {
                op.end(Err(Error::new(ErrorKind::Canceled, "cancelled")))
            });
        }
    }

    /// Makes a call on the operation, which is alive during it.
    pub fn control(
        self: &Arc<Self>,
        call: impl FnOnce(*mut sys::abx_op) -> i32 + Send + 'static,
    ) -> Result<()> {
        let op = self.clone();
        self.sender.call(move |context| match op.raw.load(Relaxed) {
            raw if raw.is_null() => Err(Error::new(ErrorKind::Stale, "the operation has ended")),
            raw => context.check(call(raw)),
        })
    }

    /// Waits until the first part of `data` has been taken as input, and gives its length.
    pub fn write(self: &Arc<Self>, data: &[u8]) -> Result<usize> {
        let piece: Arc<[u8]> = data[..data.len().min(PIECE_SIZE)].into();
        loop {
            drop(wait_while(&self.changed, &self.state, |state| {
                state.full && state.outcome.is_none()
            }));
            let (op, sent) = (self.clone(), piece.clone());
            let written = self.control(move |raw| {
                // SAFETY: the slice is valid.
                let code = unsafe { sys::abx_op_write(raw, sent.as_ptr().cast(), sent.len()) };
                lock(&op.state).full |= code == sys::ABX_EAGAIN;
                code
            });
            match written {
                Err(error) if error.is_again() => continue,
                other => return other.map(|()| piece.len()),
            }
        }
    }

    pub fn end_input(self: &Arc<Self>) -> Result<()> {
        // SAFETY: see `control`.
        self.control(|raw| unsafe { sys::abx_op_end_input(raw) })
    }

    /// Copies `from` in, and ends the input. Only a failure of `from` is an error here.
    pub fn feed(self: &Arc<Self>, mut from: impl Read) -> Result<()> {
        let mut piece = vec![0; PIECE_SIZE];
        loop {
            match from.read(&mut piece) {
                Ok(0) => break,
                Ok(len) if self.write(&piece[..len]).is_err() => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    return Err(error.into())
                }
                _ => {}
            }
        }
        let _ = self.end_input();
        Ok(())
    }

    fn resume_if_read(self: &Arc<Self>, state: &mut State) {
        if state.paused && state.unread.iter().all(|unread| unread.len() <= MAX_UNREAD / 2) {
            state.paused = false;
            let op = self.clone();
            // SAFETY: this is the loop's thread, and the library refuses a null.
            self.sender.post(move |_| unsafe {
                sys::abx_op_pause(op.raw.load(Relaxed), 0);
            });
        }
    }

    /// A stream ends with the operation's error, so that a part never passes for the whole.
    pub fn read(self: &Arc<Self>, stream: usize, into: &mut [u8]) -> io::Result<usize> {
        let mut state = wait_while(&self.changed, &self.state, |state| {
            state.unread[stream].is_empty() && state.outcome.is_none() && !into.is_empty()
        });
        if let (true, Some(Err(error))) = (state.unread[stream].is_empty(), &state.outcome) {
            return Err(error.clone().into());
        }
        let len = state.unread[stream].read(into);
        self.resume_if_read(&mut state);
        len
    }

    pub fn discard(self: &Arc<Self>, stream: usize) {
        let mut state = lock(&self.state);
        (state.discards[stream], state.unread[stream]) = (true, VecDeque::new());
        self.resume_if_read(&mut state);
    }

    /// Copies each stream that has a sink until the operation is done, and gives its result.
    pub fn wait(self: &Arc<Self>, mut sinks: [Option<&mut dyn Write>; 2]) -> Result<Value> {
        let streams: Vec<usize> =
            [STDOUT, STDERR].into_iter().filter(|&i| sinks[i].is_some()).collect();
        loop {
            let mut state = wait_while(&self.changed, &self.state, |state| {
                state.outcome.is_none() && streams.iter().all(|&i| state.unread[i].is_empty())
            });
            let pieces: Vec<_> = streams.iter().map(|&i| mem::take(&mut state.unread[i])).collect();
            let outcome = state.outcome.clone();
            self.resume_if_read(&mut state);
            drop(state);
            for (sink, mut piece) in sinks.iter_mut().flatten().zip(pieces) {
                sink.write_all(piece.make_contiguous())?;
            }
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }
}

/// Cancels its operation when it is dropped, as after a failure or a panic of the user's reader.
pub(crate) struct Running(pub Arc<Operation>);

impl Running {
    pub fn result(self) -> Result<Value> {
        self.copy_to(&mut io::sink())
    }

    pub fn copy_to(self, sink: &mut dyn Write) -> Result<Value> {
        self.0.wait([Some(sink), Some(&mut io::sink())])
    }

    pub fn output(self) -> Result<Vec<u8>> {
        let mut all = Collector::default();
        self.copy_to(&mut all)?;
        Ok(all.0)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// A sink that a guest cannot grow without end.
#[derive(Default)]
pub(crate) struct Collector(pub Vec<u8>);

impl Write for Collector {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        if self.0.len() + piece.len() > MAX_COLLECTED {
            return Err(
                Error::new(ErrorKind::Limit, "over 256 MiB of output; stream it instead").into()
            );
        }
        self.0.write(piece)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
