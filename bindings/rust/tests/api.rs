//! These boot real VMs. tests/e2e/bindings/test_rust.py runs them one at a time, in an empty folder and with
//! a rule for its web server in $DOCS_RULE.
use agentbox::*;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::{mpsc, Arc, Mutex, Weak};
use std::{env, ffi::OsStr, fmt::Debug, fs, path::PathBuf, thread, time::Duration};

fn config() -> Config {
    let rule = env::var("DOCS_RULE")
        .expect("run these with tests/e2e/run build tests/e2e/bindings/test_rust.py");
    Config::new().image("busybox").allow(&rule)
}

#[track_caller]
fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

fn output(sandbox: &Sandbox, script: &str) -> String {
    String::from_utf8(sandbox.exec(&Command::shell(script)).unwrap().stdout).unwrap()
}

struct Broken;

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ConnectionReset.into())
    }
}

#[test]
fn wrong_configs_are_errors() {
    let deep = (0..100).fold(Value::Null, |inner, _| Value::from([inner]));
    for (wrong, words) in [
        (config().settings(Value::map([("env", deep)])), "too deeply"),
        (config().settings(Value::map([("cpus", f64::NAN.into())])), "NaN"),
        (config().settings(1.into()), "must be a map"),
        (config().workspace("a\0b"), "NUL"),
        (config().option("snyc", true), "'sync'"),
    ] {
        fails(Sandbox::start(&wrong), ErrorKind::Invalid, words);
    }
    fails(Sandbox::start(&config().lua("return { alow = {} }")), ErrorKind::Policy, "allow");
    fails(Sandbox::start(&config().set("memroy", "1G")), ErrorKind::Policy, "memory");
    fails(Sandbox::open("absent"), ErrorKind::NotFound, "absent");
    fails(Value::from_json("{"), ErrorKind::Invalid, "malformed");
    let json = r#"{"a":[1,2.5,null,true,"x"]}"#;
    assert_eq!(Value::from_json(json).unwrap().to_json().unwrap(), json);
    assert!(!escape("\x1b[2J").contains('\x1b'));
}

#[test]
fn a_kill_for_memory_is_reported() -> Result<()> {
    let sandbox = Sandbox::start(&config().set("memory", "256M"))?;
    assert!(!sandbox.run(["true"])?.oom_killed);
    assert!(sandbox.run(["tail", "/dev/zero"])?.oom_killed);
    Ok(())
}

#[test]
fn any_method_is_called_by_its_name() -> Result<()> {
    let home = Home::default();
    assert!(!home.call("disk_usage", None, [])?.result["kinds"].items().is_empty());
    assert_eq!(
        home.call("approvals", None, [("folder", env::current_dir()?.into())])?.result,
        Value::List(vec![])
    );
    let url = [("url", "https://a.test/".into())];
    let checked = home.call("check", Some(&Config::new().allow("a.test")), url)?;
    assert_eq!(checked.result["verdict"].as_str(), Some("allow"));
    assert_eq!(methods()["prune"]["options"]["dry_run"].as_str(), Some("bool"));
    Ok(())
}

#[test]
fn commands_stream_and_end() -> Result<()> {
    let sandbox = Sandbox::start(&config())?;
    assert_eq!(sandbox.call("exec", [("argv", ["echo", "hi"].into())])?.output, b"hi\n");
    fails(sandbox.call("write", [("path", "/tmp/file".into())]), ErrorKind::Invalid, "would wait");
    fails(sandbox.run(["a\0b"]), ErrorKind::Invalid, "NUL");
    assert!(matches!(sandbox.run(["absent"])?.ended, Ended::NotStarted(_)));

    thread::scope(|scope| {
        for data in (0..8).map(|i| vec![i; 400_000]) {
            let cat = Command::new(["cat"]).input(data.clone());
            let sandbox = &sandbox;
            scope.spawn(move || assert!(sandbox.exec(&cat).unwrap().stdout == data));
        }
    });

    // Unread output holds the command back.
    let mut child =
        sandbox.spawn(&Command::shell("dd if=/dev/zero bs=1M count=8; touch /tmp/written"))?;
    let mut stdout = child.stdout.take().unwrap();
    stdout.read_exact(&mut [0])?;
    assert_eq!(output(&sandbox, "sleep 0.3; ls /tmp/written"), "");
    assert_eq!(io::copy(&mut stdout, &mut io::sink())?, (8 << 20) - 1);
    assert!(child.wait()?.stderr.starts_with(b"8+0 records"));

    // Dropping a child kills it.
    let mut child = sandbox.spawn(&Command::shell("echo $$ >/tmp/pid; echo; exec sleep 600"))?;
    child.stdout.as_mut().unwrap().read_exact(&mut [0])?;
    drop(child);
    assert_eq!(
        output(&sandbox, "while kill -0 $(cat /tmp/pid); do sleep 0.1; done; echo gone"),
        "gone\n"
    );

    let mut child =
        sandbox.spawn(&Command::shell("read x; stty size; exec sleep 600").tty(1, 1))?;
    let (control, mut stdin, mut seen) = (child.control(), child.stdin.take().unwrap(), [0; 7]);
    control.resize(31, 97)?;
    stdin.write_all(b"\n")?;
    child.stdout.as_mut().unwrap().read_exact(&mut seen)?;
    assert_eq!(&seen, b"\r\n31 97");
    fails(control.signal(999), ErrorKind::Invalid, "999");
    control.signal(15)?;
    assert_eq!(child.wait()?.ended, Ended::Signal(15));
    assert_eq!(stdin.write(b"late").unwrap_err().kind(), io::ErrorKind::BrokenPipe);

    // A reader or a writer fails.
    sandbox.write("/tmp/kept", "old")?;
    let half = b"half".chain(Broken);
    fails(sandbox.upload("/tmp/kept", half, &Default::default()), ErrorKind::System, "reset");
    assert_eq!(sandbox.read("/tmp/kept")?, b"old");
    let endless = Command::new(["yes"]).input(vec![0; 4 << 20]);
    fails(sandbox.exec_into(&endless, &mut [0; 10][..], io::sink()), ErrorKind::System, "");

    let port = sandbox.publish(Port { host: 0, guest: 80 })?;
    assert_eq!(sandbox.ports()?, [port]);
    sandbox.unpublish(port)?;
    let for_setup = AllowOptions { setup: true, read_only: true, ..Default::default() };
    fails(sandbox.allow_with("a.test", &for_setup), ErrorKind::Busy, "set up");
    let for_setup = DenyOptions { setup: true, ..Default::default() };
    fails(sandbox.deny_with("a.test", &for_setup), ErrorKind::Busy, "set up");
    assert_eq!(sandbox.ports()?, []);

    // A child may outlive its sandbox's handle.
    assert_eq!(Home::default().list()?[0].name, sandbox.name());
    let orphan = Sandbox::open(sandbox.name())?.spawn(&Command::new(["sleep", "600"]))?;
    fails(orphan.wait(), ErrorKind::Stale, "closed");
    assert_eq!(output(&sandbox, "echo here"), "here\n");
    Ok(())
}

fn process_state() -> (Vec<String>, PathBuf, usize) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let lines = status
        .lines()
        .filter(|line| ["Umask", "SigIgn", "SigCgt"].iter().any(|key| line.starts_with(key)));
    (
        lines.map(Into::into).collect(),
        env::current_dir().unwrap(),
        fs::read_dir("/proc/self/fd").unwrap().count(),
    )
}

fn on_request(request: &mut Question, sandbox: &Sandbox) -> Verdict {
    match request.path().unwrap() {
        b"/echo" if request.header("X-Mark") == Some(b"1") => {
            let (body, whole) = request.body(100).unwrap();
            assert!(whole);
            request.respond(200, &[], [body, output(sandbox, "echo !").into()].concat());
        }
        b"/header" => request.set_header("X-Bad", "a\r\nb"),
        b"/nul" => request.set_header("X\0", "1"),
        b"/ask" => return Verdict::Ask,
        b"/close" => sandbox.close(),
        _ => {}
    }
    Verdict::Allow
}

#[test]
fn a_hook_sees_the_tool_of_an_mcp_call() -> Result<()> {
    let server = Value::map([("url", "http://docs.test/mcp".into()), ("tools", ["who"].into())]);
    let (seen, tools) = mpsc::sync_channel(100);
    let settings = Value::map([("mcp", Value::map([("docs", server)]))]);
    let config = config().settings(settings).hook(Hook::Request, move |request| {
        seen.send(request.tool().map(String::from)).unwrap();
        Verdict::Deny
    });
    let call = r#"wget -qO- --header 'Content-Type: application/json' http://docs.test/mcp \
        --post-data '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"who"}}'"#;
    output(&Sandbox::start(&config)?, call);
    assert_eq!(tools.try_recv(), Ok(Some("who".into())));
    Ok(())
}

#[test]
fn hooks_judge_and_may_close_the_sandbox() -> Result<()> {
    Home::default().list()?; // libuv keeps a pipe from its first loop on
    let before = process_state();
    let slot = Arc::new(Mutex::new(Weak::new()));
    let (own, (logged, requests), (returned, returns)) =
        (slot.clone(), mpsc::sync_channel(100), mpsc::sync_channel(100));
    let config = config()
        .workspace(".")
        .on_event(move |event| {
            if event.kind == EventKind::Audit && event.fields["kind"].as_str() == Some("request") {
                logged.send(event.fields["path"].clone()).unwrap();
                panic!("a listener's own fault");
            }
        })
        .hook(Hook::Request, move |request| {
            let sandbox = own.lock().unwrap().upgrade().unwrap();
            let verdict = on_request(request, &sandbox);
            returned.send(request.path() == Some(b"/close")).unwrap();
            verdict
        })
        .hook(Hook::Export, |file| match file.path() {
            Some(b"private") => Verdict::Deny,
            _ => Verdict::Pass,
        });
    let sandbox = Arc::new(Sandbox::start(&config)?);
    *slot.lock().unwrap() = Arc::downgrade(&sandbox);

    let echo = "wget -qO- --header 'X-Mark: 1' --post-data hi http://docs.test/echo";
    assert_eq!(output(&sandbox, echo), "hi!\n");
    let each =
        "for p in header nul ask fine; do wget -qO /dev/null http://docs.test/$p && echo $p; done";
    assert_eq!(output(&sandbox, each), "fine\n");
    for path in ["/echo", "/header"] {
        assert_eq!(requests.recv_timeout(Duration::from_secs(60)), Ok(path.into()));
    }

    // A fork keeps the hooks of its source.
    let twice = Config::new().option("inherit", true).hook(Hook::Export, |_| Verdict::Pass);
    fails(sandbox.fork_with(&twice), ErrorKind::Policy, "on_export");
    assert_eq!(output(&sandbox.fork()?, echo), "hi!\n");
    let more = sandbox.fork_with(&Config::new().set("env.A", "1"))?;
    assert_eq!(output(&more, &format!("echo $A; {echo}")), "1\nhi!\n");
    drop(more);
    fails(sandbox.fork_with(&Config::new().image("busybox")), ErrorKind::Invalid, "'image'");

    output(&sandbox, r#"echo 1 >private; echo 2 >"$(printf 'caf\351')""#);
    let (changes, latin) = (sandbox.changes()?, OsStr::from_bytes(b"caf\xe9"));
    assert_eq!(changes.content(latin, Side::New)?, b"2\n");
    assert!(changes
        .export(&ExportOptions { paths: Some(vec![]), ..Default::default() })?
        .applied
        .is_empty());
    let exported = changes.export(&Default::default())?;
    assert_eq!(exported.applied, [PathBuf::from(latin)]);
    assert_eq!(
        (exported.held[0].path.to_str(), &*exported.held[0].why),
        (Some("private"), "policy")
    );

    fails(sandbox.run(["wget", "http://docs.test/close"]), ErrorKind::Stale, "closed");
    assert!(returns.iter().any(|closed| closed));
    fails(sandbox.fork(), ErrorKind::Stale, "closed");
    fails(changes.patch(&Default::default()), ErrorKind::Stale, "closed");
    assert_eq!(process_state(), before);
    Ok(())
}
