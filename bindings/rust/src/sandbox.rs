use crate::config::Callbacks;
use crate::error::c_string;
use crate::event_loop::{lock, Context, EventLoop};
use crate::handle::Handle;
use crate::operation::{Operation, Running};
use crate::{sys, Config, Result, Value};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, ptr};

/// Describes a sandbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    pub name: String,
    /// "starting", "running", "stopping" or "stopped".
    pub state: String,
    /// The audit log.
    pub log: Option<PathBuf>,
    /// All that `abx_box_inspect()` gives.
    pub fields: Value,
}

impl Info {
    pub(crate) fn new(fields: Value) -> Self {
        let text = |key| fields[key].text().unwrap_or_default();
        Self { name: text("name"), state: text("state"), log: fields["log"].path(), fields }
    }
}

/// A folder for all of agentbox's state. The default is `$AGENTBOX_HOME`, or else the XDG folders.
#[derive(Clone, Debug, Default)]
pub struct Home(Option<PathBuf>);

impl Home {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(Some(folder.into()))
    }

    /// [`Sandbox::start`], in this home.
    pub fn start(&self, config: &Config) -> Result<Sandbox> {
        let (layers, options) = (config.to_c()?, Value::map(config.options.clone()).to_c()?);
        let event_loop = EventLoop::new(self.0.as_deref())?;
        Sandbox::new(event_loop, Some(config.callbacks.clone()), move |context, out| {
            // SAFETY: all are alive.
            context.check(unsafe {
                sys::abx_box_start(context.0, layers.as_ptr(), options.as_ptr(), out)
            })
        })?
        .when_ready()
    }

    /// [`Sandbox::open`], in this home.
    pub fn open(&self, name: &str) -> Result<Sandbox> {
        let name = c_string(name, "the name")?;
        Sandbox::new(EventLoop::new(self.0.as_deref())?, None, move |context, out| {
            // SAFETY: all are alive.
            context.check(unsafe { sys::abx_box_open(context.0, name.as_ptr(), out) })
        })
    }

    /// Describes every sandbox.
    pub fn list(&self) -> Result<Vec<Info>> {
        let event_loop = EventLoop::new(self.0.as_deref())?;
        let sender = event_loop.sender.clone();
        let op = event_loop.sender.call(|context| {
            // SAFETY: the context is alive.
            Operation::begin(context, sender, Weak::new(), |out| unsafe {
                sys::abx_list(context.0, ptr::null(), out)
            })
        })?;
        Ok(Running(op).result()?.items().iter().cloned().map(Info::new).collect())
    }
}

/// A microVM with its policy. Dropping it [closes](Self::close) it.
pub struct Sandbox {
    name: String,
    pub(crate) handle: Arc<Handle>,
    /// `None` once it is closed.
    pub(crate) event_loop: Mutex<Option<Arc<EventLoop>>>,
}

impl Sandbox {
    /// Starts a sandbox that this process owns, and returns once it runs.
    pub fn start(config: &Config) -> Result<Self> {
        Home::default().start(config)
    }

    /// Opens one that exists, running or stopped. Closing it leaves it as it is.
    pub fn open(name: &str) -> Result<Self> {
        Home::default().open(name)
    }

    pub(crate) fn new(
        event_loop: Arc<EventLoop>,
        callbacks: Option<Callbacks>,
        create: impl FnOnce(&Context, *mut *mut sys::abx_box) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let handle = Handle::new(event_loop.sender.clone(), callbacks)?;
        Ok(Self { name: handle.attach(create)?, handle, event_loop: Some(event_loop).into() })
    }

    pub(crate) fn when_ready(self) -> Result<Self> {
        self.handle.begin_plain(sys::abx_box_ready)?.result()?;
        Ok(self)
    }

    /// What the command line and [`open`](Self::open) know it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn inspect(&self) -> Result<Info> {
        self.handle.begin_plain(sys::abx_box_inspect)?.result().map(Info::new)
    }

    /// Ends the VM. The changes can still be read and exported.
    pub fn stop(&self) -> Result<()> {
        self.handle.begin_plain(sys::abx_box_stop)?.result().map(drop)
    }

    /// Stops and deletes it. Fails as `Unsaved` while there is unexported work.
    pub fn remove(&self) -> Result<()> {
        self.handle.begin_with(sys::abx_box_remove, [])?.result().map(drop)
    }

    /// Stops and deletes it, with any unexported work.
    pub fn force_remove(&self) -> Result<()> {
        self.handle.begin_with(sys::abx_box_remove, [("force", true.into())])?.result().map(drop)
    }

    /// A sandbox that this process started is stopped, and discarded unless it was given a name.
    /// Calls that are under way, and later ones, fail as `Stale`. It may be called from a hook.
    pub fn close(&self) {
        self.handle.close();
        let event_loop = lock(&self.event_loop).take();
        drop(event_loop);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sandbox").field(&self.name).finish()
    }
}
