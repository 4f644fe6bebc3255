//! A context of the library, and the one thread that may touch it or its handles. A sandbox shares
//! one with its forks. The user's code is never run or dropped on it, and so cannot stall a box.
use crate::error::{check, check_with};
use crate::{sys, Error, Result, Value};
use std::path::Path;
use std::sync::{mpsc, Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{mem, ptr, thread};

/// No lock of this crate is held while the user's code runs, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn wait_while<'a, T>(
    changed: &Condvar,
    mutex: &'a Mutex<T>,
    waits: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    changed.wait_while(lock(mutex), waits).unwrap_or_else(PoisonError::into_inner)
}

/// What a task is given. It is not `Send`, so holding one shows that this is the loop's thread.
pub(crate) struct Context(pub *mut sys::abx_ctx);

impl Context {
    pub fn check(&self, code: i32) -> Result<()> {
        // SAFETY: the context is alive while tasks run.
        check_with(code, || unsafe { sys::string(sys::abx_ctx_error(self.0)) })
    }
}

type Task = Box<dyn FnOnce(&Context) + Send>;

struct Queue {
    tasks: Vec<Task>,
    open: bool,
    ctx: *mut sys::abx_ctx,
}

// SAFETY: other threads use `ctx` only to wake it, under the lock and while the queue is open.
unsafe impl Send for Queue {}

/// Sends tasks to a loop, without keeping it.
#[derive(Clone)]
pub(crate) struct Sender(Arc<Mutex<Queue>>);

impl Sender {
    /// Once the loop has ended, the task is dropped.
    pub fn post(&self, task: impl FnOnce(&Context) + Send + 'static) {
        let mut queue = lock(&self.0);
        if queue.open {
            queue.tasks.push(Box::new(task));
            // SAFETY: see Queue.
            unsafe { sys::abx_ctx_wake(queue.ctx) }
        }
    }

    /// Runs a task and waits for it.
    pub fn call<T: Send + 'static>(
        &self,
        task: impl FnOnce(&Context) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.post(move |context| drop(reply.send(task(context))));
        answer.recv().unwrap_or_else(|_| Err(Error::closed()))
    }

    fn run(&self) {
        let context = Context(lock(&self.0).ctx);
        loop {
            let mut queue = lock(&self.0);
            let (tasks, open) = (mem::take(&mut queue.tasks), queue.open);
            drop(queue);
            for task in tasks {
                task(&context);
            }
            if !open {
                break;
            }
            // SAFETY: this is the context's thread.
            unsafe { sys::abx_ctx_run(context.0, -1) };
        }
        // SAFETY: as the queue is closed, nothing wakes it any more.
        unsafe { sys::abx_ctx_free(context.0) };
    }
}

/// Dropping it waits until the context has gone with all its descriptors.
pub(crate) struct EventLoop {
    pub sender: Sender,
    thread: Option<thread::JoinHandle<()>>,
}

impl EventLoop {
    pub fn new(home: Option<&Path>) -> Result<Arc<Self>> {
        let options = Value::map([("home", home.into())]).to_c()?;
        let mut ctx = ptr::null_mut();
        // SAFETY: both pointers are valid.
        check(unsafe { sys::abx_ctx_new(ptr::null_mut(), options.as_ptr(), &mut ctx) })?;
        let sender = Sender(Arc::new(Mutex::new(Queue { tasks: Vec::new(), open: true, ctx })));
        let runner = sender.clone();
        match thread::Builder::new().name("agentbox".into()).spawn(move || runner.run()) {
            Ok(thread) => Ok(Arc::new(Self { sender, thread: Some(thread) })),
            Err(error) => {
                // SAFETY: nothing else has seen it.
                unsafe { sys::abx_ctx_free(ctx) };
                Err(error.into())
            }
        }
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        let mut queue = lock(&self.sender.0);
        queue.open = false;
        // SAFETY: the thread frees the context only after it has had this lock.
        unsafe { sys::abx_ctx_wake(queue.ctx) };
        drop(queue);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
