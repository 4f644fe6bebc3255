//! The scenario that every binding runs; tests/e2e/support/scenario.py describes its steps.
use agentbox::{Command, Config, Ended, Hook, Port, Question, Result, Sandbox, Verdict};
use std::io::{BufRead, BufReader, Read, Write};
use std::{env, thread, time::Duration};

fn trim(text: Vec<u8>) -> String {
    String::from_utf8_lossy(&text).trim().into()
}

fn on_request(request: &mut Question) -> Verdict {
    match request.path() {
        Some(b"/late") => {
            thread::sleep(Duration::from_millis(50));
            request.set_header("X-Hook", "late");
            Verdict::Allow
        }
        Some(b"/no") => Verdict::Deny,
        Some(b"/raise") => panic!("as the scenario asks"),
        _ => Verdict::Pass,
    }
}

fn commands(sandbox: &Sandbox) -> Result<()> {
    let output = sandbox.exec(&Command::shell("echo out; echo err >&2; exit 3"))?;
    println!("exec: {} {} {}", output.status, trim(output.stdout), trim(output.stderr));

    let output = sandbox.exec(&Command::new(["cat"]).input(vec![0; 1 << 20]))?;
    println!("stdin: {}", output.stdout.len());

    let mut child = sandbox.spawn(&Command::shell("echo ready; read x; echo got $x"))?;
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let (mut first, mut rest) = (String::new(), Vec::new());
    stdout.read_line(&mut first)?;
    assert_eq!(first, "ready\n");
    child.stdin.take().unwrap().write_all(b"ping\n")?;
    stdout.read_to_end(&mut rest)?;
    println!("stream: {} {}", trim(rest), child.wait()?.status);

    let output =
        sandbox.exec(&Command::new(["sleep", "600"]).timeout(Duration::from_millis(100)))?;
    let ended = if output.ended == Ended::Deadline { "deadline" } else { "otherwise" };
    println!("deadline: {} {ended}", output.status);

    sandbox.write("/tmp/bytes", [0x00, 0xff, 0x0a])?;
    let digits: Vec<_> =
        sandbox.read("/tmp/bytes")?.iter().map(|byte| format!("{byte:02x}")).collect();
    println!("file: {}", digits.concat());
    println!("missing: {}", sandbox.read("missing").unwrap_err().name());
    Ok(())
}

fn network(sandbox: &Sandbox) -> Result<()> {
    let script = "for p in rules late no raise lua; do
        wget -qO /dev/null http://docs.test/$p && echo -n $p ''; done";
    println!("policy: {}", trim(sandbox.exec(&Command::shell(script))?.stdout));

    println!("port: {}", sandbox.publish(Port { host: 0, guest: 8000 })?.host);
    println!("served: {}", sandbox.run(["nc", "-l", "-p", "8000", "-e", "echo", "pong"])?.status);
    Ok(())
}

fn review(sandbox: &Sandbox) -> Result<()> {
    sandbox.exec(&Command::shell("echo two >>a.txt; echo new >b.txt"))?;
    let changes = sandbox.changes()?;
    print!("changes:");
    for file in changes.files() {
        print!(" {} {}", file.change, file.path.display());
    }

    sandbox.write("late.txt", "late\n")?;
    print!("\npatch:");
    for line in trim(changes.patch(&Default::default())?).lines() {
        if line.starts_with('+') && !line.starts_with("++") {
            print!(" {line}");
        }
    }

    print!("\nexport:");
    for path in changes.export(&Default::default())?.applied {
        print!(" {}", path.display());
    }
    println!();
    Ok(())
}

fn branch(sandbox: &Sandbox) -> Result<()> {
    const STATE: &str = "/tmp/state";
    sandbox.write(STATE, "before")?;
    sandbox.snapshot(Some("s"))?;
    sandbox.write(STATE, "after")?;
    sandbox.force_restore("s")?;
    println!("restore: {}", trim(sandbox.read(STATE)?));

    let fork = sandbox.fork()?;
    fork.write(STATE, "forked")?;
    println!("fork: {} {}", trim(fork.read(STATE)?), trim(sandbox.read(STATE)?));
    Ok(())
}

fn main() -> Result<()> {
    let mistake = Sandbox::start(&Config::new().set("memory", "lots"));
    println!("mistake: {}", mistake.unwrap_err().name());

    let policy = env::args().nth(1).expect("usage: scenario LUA_POLICY");
    let config = Config::new().image("busybox").workspace(".").lua(&policy);
    let sandbox = Sandbox::start(&config.hook(Hook::Request, on_request))?;
    println!("start: {}", sandbox.inspect()?.state);
    commands(&sandbox)?;
    network(&sandbox)?;
    review(&sandbox)?;
    branch(&sandbox)?;

    // Dropping it does the same, but then the next line would not compile.
    sandbox.close();
    println!("closed: {}", sandbox.run(["true"]).unwrap_err().name());
    Ok(())
}
