"""What the built-in profiles make of the user's tools and configuration. No VM runs."""
import base64
import json
import shutil

import pytest

from profile_user import TOKEN, User
from sandbox import need, write_files

ELF = b"\x7fELF"
TOOLS = ["npm", "pip", "cargo", "go", "maven", "apt", "nix", "docker"]
AGENTS = {
    "claude": ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1", "/messages"),
    "codex": ("OPENAI_API_KEY", "https://api.openai.com/v1", "/responses"),
    "gemini": ("GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta",
               "/models/m:streamGenerateContent"),
    "opencode": ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1", "/messages"),
    "copilot": ("COPILOT_GITHUB_TOKEN", "https://api.githubcopilot.com", "/chat/completions"),
}


@pytest.fixture
def user(sandbox):
    return User(sandbox)


def test_the_list_has_each_profile_and_no_module(sandbox):
    listed = {profile["name"]: profile["description"] for profile in sandbox.json("profiles")}
    assert all(listed[name] for name in [*TOOLS, *AGENTS])
    assert not [name for name in listed if "/" in name]


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_reaches_its_model_but_not_its_file_store(user, name):
    variable, api, path = AGENTS[name]
    use = f'"{name}"'
    assert user.may(use, api + path, "POST")
    assert not user.may(use, api + "/files", "POST")
    assert not user.may(use, api + path + "/batches", "POST")
    options = user.options(f'{{ "{name}", install = true }}')
    result = user.sandbox("run", *options, status=125)
    assert variable in result.stderr


def test_only_the_agents_program_is_mounted(user):
    package = "global/lib/node_modules/@openai/codex"
    platform = f"{package}/node_modules/@openai/codex-linux-x64"
    user.program(f"{package}/bin/codex.js", "#!/usr/bin/env node\n", link="codex")
    user.program(f"{platform}/vendor/x86_64-unknown-linux-musl/bin/codex", ELF)
    user.program(".local/share/claude/versions/2.1.0", ELF, link="claude")
    user.program("bin/opencode", ELF)
    user.program("wrappers/gemini", f"#!/bin/sh\nKEY={TOKEN} exec other\n", link="gemini")
    assert user.settings('"codex"')["tools"] == [str(user.home / platform)]
    assert user.settings('"claude"')["tools"] == [str(user.home / ".local/share/claude/versions")]
    for use in ('"opencode"', '"gemini"', '{ "claude", install = true }'):
        assert user.settings(use)["tools"] == []


def test_no_folder_with_the_users_own_scripts_is_mounted(user):
    user.program("own/codex", ELF, link="codex")
    assert user.settings('"codex"')["tools"] == [str(user.home / "own")]
    user.program("own/codex-work", f"#!/bin/sh\nKEY={TOKEN} exec codex\n")
    assert user.settings('"codex"')["tools"] == []
    user.program("bin/npm", "#!/bin/sh\necho https://own.test/\n")
    user.program("bin/node", f"#!/bin/sh\necho {user.sandbox.root}/home2/bin/node\n")
    (user.sandbox.root / "home2").symlink_to(user.home)
    assert user.settings('"npm"')["tools"] == []


def test_an_agent_that_is_missing_may_fetch_only_itself(user):
    write_files(user.home, {".npmrc": "registry=https://mirror.test/npm/\n"})
    for path in ("@anthropic-ai%2fclaude-code", "@anthropic-ai/claude-code-linux-x64/-/a.tgz"):
        assert user.may('"claude"', "https://mirror.test/npm/" + path)
    assert not user.may('"claude"', "https://mirror.test/npm/left-pad")


def test_a_gateways_key_goes_only_to_the_gateway(user):
    user.env.update(ANTHROPIC_BASE_URL="https://gateway.test/ai", ANTHROPIC_AUTH_TOKEN=TOKEN)
    secrets = user.settings('"claude"')["secrets"]
    assert secrets["ANTHROPIC_AUTH_TOKEN"]["hosts"] == ["gateway.test:443"]
    assert user.may('"claude"', "https://gateway.test/ai/v1/messages", "POST")
    assert not user.may('"claude"', "https://api.anthropic.com/v1/messages", "POST")
    user.env["ANTHROPIC_BASE_URL"] = "https://me:word@gateway.test"
    result = user.sandbox("run", "claude", env=user.env, status=125)
    assert "ANTHROPIC_BASE_URL must" in result.stderr


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_login_leaves_no_host_of_the_replaced_key_open_to_a_strangers_key(user, name):
    """Only a host that some secret is bound to refuses other credentials."""
    variable, api, path = AGENTS[name]
    write_files(user.sandbox.state, {f"data/logins/{name}.json": '{"version": 1}'})
    secrets = user.settings(f'"{name}"')["secrets"]
    assert variable not in secrets and user.may(f'"{name}"', api + path, "POST")
    bound = {host.removesuffix(":443") for secret in secrets.values() for host in secret["hosts"]}
    assert api.split("/")[2] in bound


@pytest.mark.parametrize("name", TOOLS)
def test_with_no_tool_to_ask_a_profile_asks_the_user(user, name):
    settings = user.settings(f'"{name}"')
    assert settings["default"] == "ask"
    told = f'{{ "{name}", registry = "https://mirror.test/v2", hosts = {{ "cdn.test/files" }} }}'
    assert user.settings(told)["default"] == "deny"
    for url in ("https://mirror.test/v2/a", "https://cdn.test/files/a"):
        assert user.may(told, url) and not user.may(told, url, "PUT")
    assert not user.may(told, "https://mirror.test/admin")


@pytest.mark.parametrize("use, message", [
    (f'{{ "npm", registry = "https://me:{TOKEN}@mirror.test" }}', "no login in it"),
    ('{ "go", registry = 7 }', "registry must be"),
    ('{ "pip", hosts = "cdn.test" }', "hosts must be a list"),
    ('{ "docker", token_hosts = { "a.test" } }', "token_hosts must be like"),
    ('{ "claude", install = "yes" }', "true or false"),
    ('{ "opencode", provider = "nobody" }', "one of anthropic"),
])
def test_bad_parameters_are_refused(user, use, message):
    result = user.sandbox("explain", *user.options(use), env=user.env, status=125)
    assert message in result.stderr and TOKEN not in result.stderr


@pytest.mark.parametrize("source, message", [
    ('require "agentbox.profiles.lib.host"; return {}', "require"),
    ('return { secrets = { A = { hosts = { "a.test" }, from = { found = "x" } } } }',
     "only for built-in"),
])
def test_other_policies_cannot_look_at_the_host(user, source, message):
    result = user.sandbox("explain", "--use", "npm", "--policy", user.sandbox.policy(source),
                          env=user.env, status=125)
    assert message in result.stderr and not result.stdout


def test_npm_follows_the_user_and_never_the_project(user):
    user.borrow("node", "npm")
    user.sandbox.write({".npmrc": "registry=https://project.test/\n", "package.json": "{}"})
    write_files(user.home, {".npmrc": (
        "\ufeff; ours\r\nregistry = https://mirror.test/npm/\r\n"
        "//mirror.test/:_authToken=${MINE}\r\n"
        f"@acme:registry=http://plain.test/\r\n//plain.test/:_authToken={TOKEN}\r\n")})
    user.env["MINE"] = TOKEN
    settings = user.settings('"npm"')
    assert [secret["hosts"] for secret in settings["secrets"].values()] == [["mirror.test:443"]]
    assert user.may('"npm"', "https://mirror.test/npm/a")
    assert user.may('"npm"', "http://plain.test/a")
    assert not user.may('"npm"', "https://project.test/a")


def test_two_registries_never_share_a_secret(user):
    write_files(user.home, {".npmrc": f"//a.test/:_authToken={TOKEN}\n//b.test/:_authToken=other"})
    use = '{ "npm", registry = "https://a.test" }, { "npm", registry = "https://b.test" }'
    secrets = user.settings(use)["secrets"].values()
    assert sorted(secret["hosts"] for secret in secrets) == [["a.test:443"], ["b.test:443"]]


def test_nothing_in_the_project_is_run_or_read(user):
    project = user.sandbox.project
    script = '#!/bin/sh\necho "https://%s.test/$PWD$FROM_PROJECT$IN_A_LIST"\n'
    user.sandbox.write({"bin/npm": script % "project", "rc": "@a:registry=https://project.test/\n"})
    (project / "bin/npm").chmod(0o755)
    (user.home / "linked").symlink_to(project / "bin")
    user.program("bin/npm", script % "own")
    user.env.update(PATH=f"{project}/bin:bin:{user.home}/linked:{user.bin}",
                    NPM_CONFIG_USERCONFIG=f"{project}/rc", FROM_PROJECT=f"{project}/x",
                    IN_A_LIST=f"/usr:{user.home}/linked:/usr")
    settings = user.settings('"npm"')
    assert "project" not in json.dumps(settings["allow"])
    assert "registry=https://own.test/\n" in settings["files"]["~/.npmrc"]


@pytest.mark.parametrize("words", [("explain", "--no-workspace", "npm"),
                                   ("run", "--image", "busybox", "npm", "--", "true")])
def test_the_projects_tools_never_run_whatever_the_workspace(user, words):
    project = user.sandbox.project
    user.sandbox.write({"bin/npm": f"#!/bin/sh\necho >{user.home}/ran\n"})
    (project / "bin/npm").chmod(0o755)
    user.program("bin/npm", "#!/bin/sh\necho https://own.test/\n")
    path = f"{project}/bin:{user.bin}:{user.sandbox.env['PATH']}"
    user.sandbox(words[0], "-C", project, *words[1:], env={"PATH": path}, cwd=user.home)
    assert not (user.home / "ran").exists()


def test_pips_other_settings_are_not_cached(user):
    user.program("bin/pip3", "#!/bin/sh\necho \":env:.token='canary'\"\n"
                             "echo \"global.index-url='https://mirror.test/simple'\"\n")
    assert user.may('"pip"', "https://mirror.test/simple/a/")
    cached = [path.read_text() for path in user.sandbox.root.rglob("lookups/*.json")]
    assert any("mirror.test" in text for text in cached) and "canary" not in str(cached)


def test_an_answer_is_cached_until_the_configuration_changes(user):
    runs = user.home / "runs"
    user.program("bin/npm", f"#!/bin/sh\necho >>{runs}\necho https://mirror.test/\n")
    for change, count in ((None, 1), (None, 1), ("file", 2), ("variable", 3), (None, 3)):
        if change == "file":
            write_files(user.home, {".npmrc": "fund=false\n"})
        if change == "variable":
            user.env["npm_config_fund"] = "true"
        assert user.may('"npm"', "https://mirror.test/a")
        assert len(runs.read_text()) == count


def test_pip_and_uv_keep_their_own_indexes(user):
    user.borrow("pip3")
    write_files(user.home, {
        ".config/pip/pip.conf": f"[global]\nindex-url = https://me:{TOKEN}@pip.test/r/simple\n"
                                "extra-index-url =\n  https://one.test/a\n  https://two.test/b\n",
        ".config/uv/uv.toml": f"[[index]] # ours\nurl = 'https://{TOKEN}@uv.test/simple'\n"
                              "default = true",
    })
    settings = user.settings('"pip"')
    assert "pip.test" not in settings["files"]["~/.config/uv/uv.toml"]
    assert "@uv.test/simple/" in settings["files"]["~/.config/uv/uv.toml"]
    assert len(settings["secrets"]) == 2
    for url in ("pip.test/r/packages/a.whl", "one.test/a/x", "two.test/b/x", "uv.test/simple/x/"):
        assert user.may('"pip"', "https://" + url)


@pytest.mark.parametrize("name, programs, rules", [
    ("npm", ["node", "npm"], 1), ("pip", ["python3", "pip3"], 2), ("maven", ["mvn", "unzip"], 1)])
def test_a_tool_that_is_not_configured_gives_its_defaults(user, name, programs, rules):
    user.borrow(*programs)
    settings = user.settings(f'"{name}"')
    assert len(settings["allow"]) >= rules and settings["default"] == "deny"


def test_cargo_learns_from_its_cache_and_leaves_the_publishing_token(user):
    write_files(user.home / ".cargo", {
        "registry/index/index.crates.test-0123/config.json":
            '{"dl": "https://static.crates.test/crates", "api": "https://crates.test"}',
        "credentials.toml": f'[registry]\ntoken = "{TOKEN}"\n'
                            f'[registries.ours]\ntoken = "{TOKEN}"\n',
        "config.toml": '[build]\nflags = [\n "a", # b\n]\n'
                       '[registries]\nours = { index = "sparse+https://ours.test/c/index/" }\n'})
    secrets = user.settings('"cargo"')["secrets"]
    assert [secret["hosts"] for secret in secrets.values()] == [["ours.test:443"]]
    for url in ("index.crates.test/1/a", "static.crates.test/crates/a", "ours.test/c/x"):
        assert user.may('"cargo"', "https://" + url)
    assert not user.may('"cargo"', "https://crates.test/api/v1/crates/new", "PUT")


def test_gradle_gets_an_empty_password_where_maven_has_a_token_as_the_user(user):
    write_files(user.home, {".m2/settings.xml": f"""<settings>
        <mirrors><mirror><id>ours</id><url>https://mirror.test/m</url><mirrorOf>*</mirrorOf>
        </mirror></mirrors>
        <servers><server><id>ours</id><username>{TOKEN}</username></server></servers>
        </settings>"""})
    settings = user.settings('"maven"')
    [name], script = settings["secrets"], settings["files"]["~/.gradle/init.d/agentbox.gradle"]
    assert f"username = '${{{name}}}'; password = '' }}" in script


def test_docker_pulls_with_a_placeholder_and_cannot_push(user):
    auth = base64.b64encode(f"me:{TOKEN}".encode()).decode()
    as_user = {"username": TOKEN, "password": "x-oauth-basic"}
    logins = {"auths": {"images.test": {"auth": auth}, "odd.test": as_user}}
    write_files(user.home, {".docker/config.json": json.dumps(logins)})
    settings = user.settings('"docker"')
    config, (name,) = json.loads(settings["files"]["~/.docker/config.json"]), settings["secrets"]
    assert config["auths"] == {"images.test": {"auth": f"${{{name}:basic:me}}"}}
    assert user.may('"docker"', "https://images.test/v2/a/manifests/1")
    assert not user.may('"docker"', "https://images.test/v2/a/blobs/uploads/", "POST")


def test_docker_asks_its_helpers_for_names_and_leaves_passwords_until_they_are_needed(user):
    user.borrow("sed", "grep", "cat")
    user.program("bin/docker-credential-store", f"""#!/bin/sh
        echo "$1" >>{user.home}/store-calls
        echo '{{"https://index.hub.test/v1/": "ada", "identity.test": "<token>"}}'""")
    user.program("bin/docker-credential-cloud", f"""#!/bin/sh
        test "$1 $(cat)" = "get cloud.test" && echo '{{"Secret": "{TOKEN}", "Username": "bot"}}'""")
    user.sandbox.write({"docker-credential-planted": f"#!/bin/sh\necho >{user.home}/ran\n"})
    (user.sandbox.project / "docker-credential-planted").chmod(0o755)
    user.env["PATH"] += f":{user.sandbox.project}"
    servers = ["https://index.hub.test/v1/", "https://index.hub.test/v1/refresh-token",
               "identity.test"]
    write_files(user.home, {".docker/config.json": "\ufeff" + json.dumps({
        "auths": dict.fromkeys(servers, {}), "credsStore": "store",
        "credHelpers": {"cloud.test": "cloud", "none.test": "cloud", "other.test": "planted"}})})
    use = '{ "docker", token_hosts = { ["cloud.test"] = "sso.test" } }'
    settings = user.settings(use)
    auths = json.loads(settings["files"]["~/.docker/config.json"])["auths"]
    found = {}
    for server, entry in auths.items():
        name, _, login = entry["auth"][2:-1].split(":")
        found[server] = login, settings["secrets"][name]["hosts"]
    assert found == {"cloud.test": ("bot", ["cloud.test:443", "sso.test:443"]),
                     servers[0]: ("ada", ["registry-1.hub.test:443", "auth.hub.test:443"])}
    assert (user.home / "store-calls").read_text() == "list\n" and not (user.home / "ran").exists()
    assert str(user.sandbox.project) not in json.dumps(settings["secrets"])
    for url in ("registry-1.hub.test/v2/a", "auth.hub.test/token", "sso.test/jwt/auth"):
        assert user.may(use, "https://" + url) and not user.may(use, "https://" + url, "POST")
    assert not user.may(use, "https://sso.test/api/projects")


def test_docker_shows_no_token_that_a_helper_keeps_as_the_users_name(user):
    user.borrow("sed", "grep", "cat")
    user.program("bin/docker-credential-store", f"""#!/bin/sh
        case "$1 $(test $1 = list || cat)" in
        list*) echo '{{"odd.test": "{TOKEN}", "long.test": "robot-of-the-build"}}';;
        *odd.test) printf '{{"Username": "{TOKEN}",\\n"Secret": "x-oauth-basic"}}';;
        *) echo '{{"Username": "robot-of-the-build", "Secret": "{TOKEN}"}}';;
        esac""")
    write_files(user.home, {".docker/config.json": json.dumps({
        "auths": {"odd.test": {}, "long.test": {}}, "credsStore": "store"})})
    settings = user.settings('"docker"')
    assert TOKEN not in json.dumps(settings)
    auths = json.loads(settings["files"]["~/.docker/config.json"])["auths"]
    assert list(auths) == ["long.test"] and "robot-of-the-build" in auths["long.test"]["auth"]


def test_docker_buys_only_tokens_that_pull_and_expire(user):
    logins = {"auths": {"images.test": {"username": "me", "password": TOKEN}}}
    write_files(user.home, {".docker/config.json": json.dumps(logins)})

    def may(query, use='"docker"'):
        return user.may(use, "https://images.test/v2/token?" + query)
    assert may("account=me&scope=repository%3Ame%2Fapp%3Apull+repository:a.test:50/b:pull")
    push = "scope=repository:me/app:pull,push"
    for query in (push, "offline_token=true", "a&%6Fffline_token=TRUE", "a=b;offline_token=1",
                  "offline_token=false&offline_token=true", "access_type=offline",
                  "scope=repository:a:pull&%73cope[]=repository:a:%2A",
                  "scope=repository:a:pull;,push",
                  "scope=repository:a:pull%20repository:b:push", "scope=repository:a:push:pull"):
        assert not may(query), query
    one = '{ "docker", token_scopes = { "repository:me/app:pull,push" } }'
    assert may(push, one) and not may(push.replace("app", "other"), one)
    assert may(push, '{ "docker", token_scopes = { "push" } }')


def test_github_takes_ghs_token_only_for_a_named_repository(user):
    shutil.copy(need("true"), user.home / "multi-call")
    (user.bin / "gh").symlink_to(user.home / "multi-call")
    write_files(user.home, {".config/gh/hosts.yml": "github.com:\n  user: me\n"})
    assert user.settings('"github"')["secrets"] == {}
    secret = user.settings('{ "github", repo = "a/b" }')["secrets"]["GITHUB_TOKEN"]
    assert secret["from"]["command"][:3] == [str(user.bin / "gh"), "auth", "token"]
