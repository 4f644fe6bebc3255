use crate::{Result, Sandbox, Value};

/// A guest's port that is published on the host's loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub host: u16,
    pub guest: u16,
}

/// For [`Sandbox::allow_with`].
#[derive(Clone, Copy, Debug, Default)]
pub struct AllowOptions {
    /// Keeps it for the project.
    pub save: bool,
    /// It is for the set-up, and not for the sandbox itself.
    pub setup: bool,
    /// Only GET and HEAD, with no body.
    pub read_only: bool,
}

/// For [`Sandbox::deny_with`].
#[derive(Clone, Copy, Debug, Default)]
pub struct DenyOptions {
    /// Keeps it for the project.
    pub save: bool,
    /// It is for the set-up, and not for the sandbox itself.
    pub setup: bool,
}

impl Sandbox {
    fn change_ports<const N: usize>(&self, options: [(&str, Value); N]) -> Result<Vec<Port>> {
        let list = self.handle.begin("ports", options)?.result()?;
        let port =
            |item: &Value| Port { host: item["host_port"].number(), guest: item["port"].number() };
        Ok(list.items().iter().map(port).collect())
    }

    /// The published ports.
    pub fn ports(&self) -> Result<Vec<Port>> {
        self.change_ports([])
    }

    /// Publishes a port. For a `host` of 0 it chooses a free one, which it returns.
    pub fn publish(&self, port: Port) -> Result<Port> {
        let all = self.change_ports([("add", format!("{}:{}", port.host, port.guest).into())])?;
        Ok(all.last().copied().filter(|_| port.host == 0).unwrap_or(port))
    }

    pub fn unpublish(&self, port: Port) -> Result<()> {
        self.change_ports([("remove", format!("{}:{}", port.host, port.guest).into())]).map(drop)
    }

    /// Adds a rule, such as "example.com" or "api.test:443=127.0.0.1:8443", while it runs.
    pub fn allow(&self, rule: &str) -> Result<()> {
        self.allow_with(rule, &AllowOptions::default())
    }

    pub fn allow_with(&self, rule: &str, options: &AllowOptions) -> Result<()> {
        let options = [
            ("rule", rule.into()),
            ("save", options.save.into()),
            ("setup", options.setup.into()),
            ("read_only", options.read_only.into()),
        ];
        self.handle.begin("allow", options)?.result().map(drop)
    }

    /// Adds a rule while it runs, and closes the open connections that the rule covers.
    pub fn deny(&self, rule: &str) -> Result<()> {
        self.deny_with(rule, &DenyOptions::default())
    }

    pub fn deny_with(&self, rule: &str, options: &DenyOptions) -> Result<()> {
        let options =
            [("rule", rule.into()), ("save", options.save.into()), ("setup", options.setup.into())];
        self.handle.begin("deny", options)?.result().map(drop)
    }

    /// Gives a secret of the policy a new value.
    pub fn set_secret(&self, name: &str, value: &str) -> Result<()> {
        let options = [("name", name.into()), ("value", value.into())];
        self.handle.begin("set_secret", options)?.result().map(drop)
    }
}
