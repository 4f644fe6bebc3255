use crate::event_loop::lock;
use crate::handle::Handle;
use crate::operation::Collector;
use crate::{sys, Result, Value};
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::{sync::Arc, thread};

/// What a callback is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hook {
    Dns,
    Connect,
    Request,
    Response,
    Export,
    /// Whatever the verdict is to ask about. Without this hook, asking denies.
    Ask,
}

impl Hook {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Dns => "on_dns",
            Self::Connect => "on_connect",
            Self::Request => "on_request",
            Self::Response => "on_response",
            Self::Export => "on_export",
            Self::Ask => "ask",
        }
    }
}

/// A hook's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Deny,
    Allow,
    Ask,
    /// Leaves it to the rules.
    Pass,
}

/// What a hook is asked. Its fields come from the guest; those that do not apply are `None`.
pub struct Question {
    handle: Arc<Handle>,
    id: u64,
    fields: Value,
    reason: Option<String>,
    headers: BTreeMap<String, Value>,
    response: Value,
}

impl Question {
    /// Every field that docs/reference/policy.md lists for the hook.
    pub fn fields(&self) -> &Value {
        &self.fields
    }

    /// The rules' verdict.
    pub fn default_verdict(&self) -> Verdict {
        match self.fields["default"].as_str() {
            Some("allow") => Verdict::Allow,
            Some("ask") => Verdict::Ask,
            _ => Verdict::Deny,
        }
    }

    /// Of a lookup, a connection or a request. A connection to a bare address has none.
    pub fn host(&self) -> Option<&str> {
        self.fields["host"].as_str().or_else(|| self.fields["name"].as_str())
    }

    pub fn port(&self) -> Option<u16> {
        self.fields["port"].as_int().and_then(|port| port.try_into().ok())
    }

    pub fn method(&self) -> Option<&str> {
        self.fields["method"].as_str()
    }

    /// The tool that a request to an MCP server calls.
    pub fn tool(&self) -> Option<&str> {
        self.fields["tool"].as_str()
    }

    /// Of a request or a file. These are bytes, so that a test cannot miss what is not UTF-8.
    pub fn path(&self) -> Option<&[u8]> {
        self.fields["path"].as_bytes()
    }

    /// Of the request, in any letter case. Repeated fields are joined.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.fields["headers"][&name.to_ascii_lowercase()].as_bytes()
    }

    /// Of the response.
    pub fn status(&self) -> Option<u16> {
        self.fields["response"]["status"].as_int().and_then(|status| status.try_into().ok())
    }

    /// Waits for up to `max` bytes of the request's body or the file's content, and says whether
    /// they are the whole. Test that before trusting a search of them.
    pub fn body(&self, max: u64) -> Result<(Vec<u8>, bool)> {
        let number = |number: u64| Value::Int(number.try_into().unwrap_or(i64::MAX));
        let options = [("question", number(self.id)), ("max", number(max))];
        let (op, mut body) = (self.handle.begin("question_body", options)?, Collector::default());
        let whole = op.copy_to(&mut body)?["whole"].is_true();
        Ok((body.0, whole))
    }

    /// Gives the verdict a reason, which is logged and which the guest can read.
    pub fn set_reason(&mut self, reason: &str) {
        self.reason = Some(reason.into());
    }

    /// Replaces a header of the request or, in [`Hook::Response`], of the response.
    pub fn set_header(&mut self, name: &str, value: &str) {
        self.edit_header(name, value.into());
    }

    pub fn remove_header(&mut self, name: &str) {
        self.edit_header(name, false.into());
    }

    fn edit_header(&mut self, name: &str, value: Value) {
        self.headers.retain(|earlier, _| !earlier.eq_ignore_ascii_case(name));
        self.headers.insert(name.into(), value);
    }

    /// Answers a request in place of the server, unless a hook denies it.
    pub fn respond(&mut self, status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) {
        self.response = Value::map([
            ("status", i64::from(status).into()),
            ("headers", Value::map(headers.iter().map(|&(name, value)| (name, value.into())))),
            ("body", body.as_ref().into()),
        ]);
    }

    fn answer(self) -> Value {
        let headers = Some(self.headers).filter(|edits| !edits.is_empty()).map(Value::Map);
        Value::map([
            ("reason", self.reason.into()),
            ("set_headers", headers.into()),
            ("respond", self.response),
        ])
    }
}

/// The library denies for an answer that it cannot use, and ignores one that comes too late.
fn decide(handle: &Arc<Handle>, id: u64, verdict: Verdict, answer: &Value) {
    let (verdict, answer) = match (verdict, answer.to_c()) {
        (_, Err(error)) => return deny(handle, id, &error.to_string()),
        (Verdict::Deny, Ok(answer)) => (sys::ABX_DENY, answer),
        (Verdict::Allow, Ok(answer)) => (sys::ABX_ALLOW, answer),
        (Verdict::Ask, Ok(answer)) => (sys::ABX_ASK, answer),
        (Verdict::Pass, Ok(answer)) => (sys::ABX_PASS, answer),
    };
    let asker = handle.clone();
    handle.sender().post(move |context| {
        if let Ok(raw) = asker.raw(context) {
            // SAFETY: both are alive.
            unsafe { sys::abx_box_decide(raw, id, verdict, answer.as_ptr()) };
        }
    });
}

fn deny(handle: &Arc<Handle>, id: u64, reason: &str) {
    decide(handle, id, Verdict::Deny, &Value::map([("reason", reason.into())]));
}

/// Runs on the loop's thread.
pub(crate) fn ask(handle: &Arc<Handle>, id: u64, fields: Value) {
    let name = fields["hook"].text().unwrap_or_default();
    let judge = match lock(&handle.callbacks).as_ref().map(|all| all.hooks.get(&*name).cloned()) {
        Some(Some(judge)) => judge,
        Some(None) => return deny(handle, id, "there is nobody to ask"),
        // A box that was only opened leaves the question to its owner and to `agentbox watch`.
        None => return,
    };
    let (reason, headers, response) = Default::default();
    let mut question = Question { handle: handle.clone(), id, fields, reason, headers, response };
    let started = thread::Builder::new().name(format!("agentbox {name}")).spawn(move || {
        let handle = question.handle.clone();
        match panic::catch_unwind(AssertUnwindSafe(|| judge(&mut question))) {
            Ok(verdict) => decide(&handle, id, verdict, &question.answer()),
            Err(_) => deny(&handle, id, &format!("{name} failed")),
        }
    });
    if started.is_err() {
        deny(handle, id, "no thread could be started for the hook");
    }
}
