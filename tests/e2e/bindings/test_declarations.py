"""Python's and TypeScript's types declare exactly the start options that the library has.

At run time both bindings ask the library, so only type checkers depend on these lists."""
import json
import re

import pytest

from sandbox import SOURCE

# Each has a file, the pattern of one member, and its types for the library's.
LANGUAGES = {
    "python": ("python/agentbox/_settings.py", r"^    (\w+): (\w+)",
               {"str": "string", "StrPath": "string", "bool": "bool", "int": "int"}),
    "typescript": ("node/index.d.ts", r"^  (\w+)\?: (\w+)",
                   {"string": "string", "boolean": "bool", "number": "int"}),
}
OF_THE_BINDING = {"home", "on_event"}


def snake_case(name):
    return re.sub(r"[A-Z]", lambda letter: "_" + letter[0].lower(), name)


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_declared_start_options_are_those_of_the_library(sandbox, language):
    file, member, types = LANGUAGES[language]
    source = (SOURCE / "bindings" / file).read_text()
    section = source.partition("How the box is started.")[2].partition("\n\n")[0]
    declared = {snake_case(name): types.get(kind, kind)
                for name, kind in re.findall(member, section, re.M) if name not in OF_THE_BINDING}
    script = sandbox.policy('local agentbox = require "agentbox" '
                            "print(agentbox.to_json(agentbox.methods().start.options))", "list.lua")
    assert declared == json.loads(sandbox(script).stdout), f"bindings/{file}"
