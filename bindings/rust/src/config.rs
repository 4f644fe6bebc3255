use crate::error::{c_string, check, check_with};
use crate::{sys, Error, ErrorKind, Hook, Question, Result, Value, Verdict};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, ptr, sync::Arc};

/// News of a sandbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    pub kind: EventKind,
    /// As agentbox.h lists them for each kind.
    pub fields: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    Notice,
    Progress,
    State,
    Audit,
}

pub(crate) type HookFunction = Arc<dyn Fn(&mut Question) -> Verdict + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Callbacks {
    pub hooks: BTreeMap<&'static str, HookFunction>,
    pub on_event: Option<Arc<dyn Fn(Event) + Send + Sync>>,
}

impl Callbacks {
    fn hook_names(&self) -> Value {
        self.hooks.keys().copied().collect::<Vec<_>>().into()
    }

    /// Asks the library whether a fork inherits, and if so adds its source's callbacks.
    pub fn inherit(&mut self, source: Self, asked: Value, keys: Vec<&str>) -> Result<bool> {
        let options = Value::map([
            ("inherit", asked),
            ("keys", keys.into()),
            ("hooks", self.hook_names()),
            ("source_hooks", source.hook_names()),
        ]);
        let (options, mut problem) = (options.to_c()?, ptr::null_mut());
        // SAFETY: both are alive.
        let code = unsafe { sys::abx_fork_inherits(options.as_ptr(), &mut problem) };
        // SAFETY: after a failure the text is ours to free.
        check_with(code, || unsafe { sys::take_string(problem) })?;
        if code > 0 {
            self.hooks.extend(source.hooks);
            self.on_event = self.on_event.take().or(source.on_event);
        }
        Ok(code > 0)
    }
}

impl fmt::Debug for Callbacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.hooks.keys()).finish()
    }
}

#[derive(Clone, Debug)]
enum Layer {
    Set(String, OsString),
    Table(Value),
    Lua(String),
    File(PathBuf),
    Project(PathBuf),
}

/// What a sandbox may do, and how it is started. A new one grants nothing: no workspace, no network.
/// The layers of policy (docs/reference/policy.md) apply in the order of the calls, and a mistake
/// in one is reported by the start.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    layers: Vec<Layer>,
    pub(crate) options: BTreeMap<String, Value>,
    pub(crate) callbacks: Callbacks,
}

impl Config {
    pub fn new() -> Self {
        Self::default()
    }

    fn layer(mut self, layer: Layer) -> Self {
        self.layers.push(layer);
        self
    }

    /// One key in text form: `("memory", "2G")`, `("env.CI", "1")`. For a list, it appends.
    pub fn set(self, key: &str, text: impl AsRef<OsStr>) -> Self {
        self.layer(Layer::Set(key.into(), text.as_ref().into()))
    }

    pub fn image(self, image: &str) -> Self {
        self.set("image", image)
    }

    /// The folder that the sandbox gets a copy of.
    pub fn workspace(self, folder: impl AsRef<Path>) -> Self {
        self.set("workspace.path", folder.as_ref())
    }

    /// A rule such as "example.com" or "api.test:443=127.0.0.1:8443".
    pub fn allow(self, rule: &str) -> Self {
        self.set("allow", rule)
    }

    /// A map shaped like a policy's table.
    pub fn settings(self, table: Value) -> Self {
        self.layer(Layer::Table(table))
    }

    /// A Lua policy's source.
    pub fn lua(self, source: &str) -> Self {
        self.layer(Layer::Lua(source.into()))
    }

    /// A Lua policy's file.
    pub fn policy_file(self, path: impl AsRef<Path>) -> Self {
        self.layer(Layer::File(path.as_ref().into()))
    }

    /// The layers that the command line starts with in `folder`.
    pub fn project(self, folder: impl AsRef<Path>) -> Self {
        self.layer(Layer::Project(folder.as_ref().into()))
    }

    /// Keeps the sandbox under this name, or resumes it.
    pub fn name(self, name: &str) -> Self {
        self.option("name", name)
    }

    /// Another option of `abx_box_start()`, such as `("sync", true)`.
    pub fn option(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Makes `judge` part of the policy, in place of an earlier one for this hook. The guest's action
    /// waits for it. Each call has a thread of its own, so it may block, use the sandbox or close
    /// it. A panic denies; the guest learns only that the hook failed.
    pub fn hook(
        mut self,
        hook: Hook,
        judge: impl Fn(&mut Question) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.hooks.insert(hook.name(), Arc::new(judge));
        self
    }

    /// `listener` is called in order, on a thread of its own. While it is 4,096 events behind,
    /// further ones are dropped; the audit log's file is always whole.
    pub fn on_event(mut self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.callbacks.on_event = Some(Arc::new(listener));
        self
    }

    /// Names what the layers set, as `abx_fork_inherits()` takes it.
    pub(crate) fn keys(&self) -> Vec<&str> {
        let mut keys = Vec::new();
        for layer in &self.layers {
            match layer {
                Layer::Set(key, _) => keys.push(key.as_str()),
                Layer::Table(Value::Map(table)) => keys.extend(table.keys().map(String::as_str)),
                Layer::Table(_) => {}
                Layer::Lua(_) => keys.push("lua"),
                Layer::File(_) => keys.push("policy"),
                Layer::Project(_) => keys.push("project"),
            }
        }
        keys
    }

    pub(crate) fn to_c(&self) -> Result<Owned> {
        let mut config = Owned(ptr::null_mut());
        // SAFETY: the pointer is valid.
        check(unsafe { sys::abx_config_new(&mut config.0) })?;
        for layer in &self.layers {
            config.add(layer)?;
        }
        for name in self.callbacks.hooks.keys().filter(|name| **name != Hook::Ask.name()) {
            let name = c_string(name, "a hook")?;
            // SAFETY: both are alive.
            check(unsafe { sys::abx_config_add_hook(config.0, name.as_ptr()) })?;
        }
        Ok(config)
    }
}

/// An `abx_config` that is ours to free, or null.
pub(crate) struct Owned(*mut sys::abx_config);

// SAFETY: a configuration belongs to no thread, and this is its only owner.
unsafe impl Send for Owned {}

impl Owned {
    pub fn as_ptr(&self) -> *const sys::abx_config {
        self.0
    }

    fn add(&self, layer: &Layer) -> Result<()> {
        let path = |path: &Path| c_string(path.as_os_str().as_bytes(), "a path");
        if matches!(layer, Layer::Table(table) if !matches!(table, Value::Map(_))) {
            return Err(Error::new(ErrorKind::Invalid, "the settings must be a map"));
        }
        let origin = |name: &str| c_string(name, "an origin");
        // SAFETY: each temporary outlives the call that it is an argument of, which copies it.
        let code = unsafe {
            match layer {
                Layer::Set(key, text) => {
                    let (key, text) = (c_string(key, "a key")?, c_string(text.as_bytes(), key)?);
                    sys::abx_config_set(self.0, key.as_ptr(), text.as_ptr())
                }
                Layer::Table(table) => sys::abx_config_add(
                    self.0,
                    origin("Config::settings")?.as_ptr(),
                    table.to_c()?.as_ptr(),
                ),
                Layer::Lua(source) => sys::abx_config_add_lua(
                    self.0,
                    origin("Config::lua")?.as_ptr(),
                    source.as_ptr().cast(),
                    source.len(),
                ),
                Layer::File(file) => sys::abx_config_add_file(self.0, path(file)?.as_ptr()),
                Layer::Project(folder) => {
                    sys::abx_config_add_project(self.0, path(folder)?.as_ptr(), ptr::null())
                }
            }
        };
        // SAFETY: the configuration is alive.
        check_with(code, || unsafe { sys::string(sys::abx_config_error(self.0)) })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it is ours, or null.
        unsafe { sys::abx_config_free(self.0) }
    }
}
