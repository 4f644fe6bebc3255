"""What `exclude` and `risks` cover, however their globs are spelt."""


def test_exclude_and_risks_cover_what_their_writer_meant(sandbox):
    hidden = ["host/s", "linked/s", "guest/s", "a.pem", "b.key", "DATA/s", "x/y/s",
              "deep/er/s.csv", "app/[id]/s", "v1/s", "home/s", "real/s"]
    kept = ["kept", "v3/s", "deep/s.txt"]
    sandbox.write({name: "made up" for name in hidden + kept})
    (sandbox.project / "alias").symlink_to("real")
    (sandbox.home / "link").symlink_to(sandbox.project)
    policy = sandbox.policy(f"""return {{
      workspace = {{ exclude = {{ "{sandbox.project}/host", "{sandbox.home}/link/linked/",
        "~/link/home", "/workspace/guest", "*.{{pem,key}}", "data/", "./x//./y", "deep/**.csv",
        "app/[id]", "v[12]", "alias/s" }} }},
      risks = {{ ["ops/"] = "r", ["*.{{tf,hcl}}"] = "r", ["/top"] = "r", ["./a/b"] = "r",
        ["{sandbox.project}/abs/**"] = "r", ["n[0-9]"] = "r" }} }}""")
    risky = ["ops/x", "sub/OPS/x", "sub/m.tf", "top", "a/b/c", "abs/x", "n1"]
    plain = ["sub/top", "a/c", "nx"]
    script = 'find . -type f; for f; do mkdir -p "$(dirname "$f")"; echo new >"$f"; done'
    seen = sandbox("run", "--name", "b", "--policy", policy, "--", "sh", "-c", script, "sh",
                   *risky, *plain).stdout
    assert sorted(seen.split()) == sorted("./" + name for name in kept)
    files = sandbox.json("diff", "b")
    assert {file["path"]: file["risks"] for file in files} == {
        **{name: ["r"] for name in risky}, **{name: [] for name in plain}}
    sandbox("exec", "b", "--", "rm", "alias")
    (link,) = sandbox.json("diff", "b", "alias")
    assert link["risks"] == ["it leads to files that are kept out of boxes"]
