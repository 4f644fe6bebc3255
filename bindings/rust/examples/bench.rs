//! Rust's side of tests/bench/bench_bindings.py.
use agentbox::{Config, Result, Sandbox};

fn main() -> Result<()> {
    let start = || Sandbox::start(&Config::new().image("busybox"));
    let mut kept = None;
    for line in std::io::stdin().lines() {
        let line = line?;
        let (verb, count) = line.split_once(' ').expect("a verb and a count");
        if verb == "exec" && kept.is_none() {
            kept = Some(start()?);
        }
        for _ in 0..count.parse().expect("a count") {
            let output = match &kept {
                Some(sandbox) if verb == "exec" => sandbox.run(["true"])?,
                _ => start()?.run(["true"])?,
            };
            assert!(output.success());
        }
        println!("ok");
    }
    Ok(())
}
