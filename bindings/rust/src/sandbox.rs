use crate::config::Callbacks;
use crate::error::c_string;
use crate::event_loop::{lock, Context, EventLoop};
use crate::handle::Handle;
use crate::operation::{Collector, Operation, Running};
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
        Ok(self.call("list", None, [])?.result.items().iter().cloned().map(Info::new).collect())
    }

    /// Calls any method that needs no sandbox by its name, with its arguments among the options.
    /// `config` gives the layers of policy to a method that takes them.
    pub fn call<'a>(
        &self,
        method: &str,
        config: Option<&Config>,
        options: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Reply> {
        let (method, options) = (c_string(method, "the method")?, Value::map(options).to_c()?);
        let config = config.map(Config::to_c).transpose()?;
        let event_loop = EventLoop::new(self.0.as_deref())?;
        let sender = event_loop.sender.clone();
        let op = event_loop.sender.call(move |context| {
            let layers = config.as_ref().map_or(ptr::null(), |config| config.as_ptr());
            // SAFETY: the context is alive, and the closure owns the arguments.
            Operation::begin(context, sender, Weak::new(), |out| unsafe {
                sys::abx_call(context.0, method.as_ptr(), layers, options.as_ptr(), out)
            })
        })?;
        Reply::of(Running(op))
    }
}

/// What a call by name gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    pub result: Value,
    /// What the method yielded, up to 256 MiB.
    pub output: Vec<u8>,
}

impl Reply {
    fn of(running: Running) -> Result<Self> {
        let mut output = Collector::default();
        Ok(Self { result: running.copy_to(&mut output)?, output: output.0 })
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
        self.handle.begin("ready", [])?.result()?;
        Ok(self)
    }

    /// What the command line and [`open`](Self::open) know it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Calls any method of a sandbox by its name, with its arguments among the options.
    pub fn call<'a>(
        &self,
        method: &str,
        options: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Reply> {
        let options = options.into_iter().chain([("no_input", true.into())]);
        Reply::of(self.handle.begin(method, options)?)
    }

    pub fn inspect(&self) -> Result<Info> {
        self.handle.begin("inspect", [])?.result().map(Info::new)
    }

    /// Ends the VM. The changes can still be read and exported.
    pub fn stop(&self) -> Result<()> {
        self.handle.begin("stop", [])?.result().map(drop)
    }

    /// Stops and deletes it. Fails as `Unsaved` while there is unexported work.
    pub fn remove(&self) -> Result<()> {
        self.handle.begin("remove", [])?.result().map(drop)
    }

    /// Stops and deletes it, with any unexported work.
    pub fn force_remove(&self) -> Result<()> {
        self.handle.begin("remove", [("force", true.into())])?.result().map(drop)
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
