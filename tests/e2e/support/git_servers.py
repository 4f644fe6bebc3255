"""Git servers on loopback: sshd, and git http-backend with mocks of Git LFS and GitHub's API."""
import base64
import getpass
import json
import re
import subprocess
from urllib.parse import urlsplit

from profile_peers import Server
from sandbox import free_port, is_listening, need, wait_until, write_files

TOKEN = "made-up-token-5d81c0aa"
ZERO = "0" * 40


def packet(line):
    data = line.encode() if isinstance(line, str) else line
    return b"%04x" % (len(data) + 4) + data


class Repositories:
    """Bare repositories beneath one folder, each with a commit on main."""

    def __init__(self, sandbox, *names):
        self.sandbox, self.root = sandbox, sandbox.root / "served"
        if not (sandbox.project / ".git").exists():
            sandbox.commit({"README": "hello\n"})
        for name in names:
            sandbox.git("clone", "-q", "--bare", sandbox.project, self.root / name)
            self.git(name, "config", "receive.advertisePushOptions", "true")
            self.git(name, "config", "receive.certNonceSeed", "seed")

    def git(self, name, *args):
        return self.sandbox.git("-C", self.root / name, *args)

    def refs(self, name):
        return dict(line.split()[::-1] for line in self.git(name, "show-ref").splitlines())


class Sshd:
    """The user's ssh reaches it as `forge`, or by its address and port, with a key in their home.
    That ssh is first in the sandbox's PATH, since the real one does not go by $HOME."""

    def __init__(self, sandbox):
        folder = sandbox.home / ".ssh"
        self.port, self.key, self.calls = free_port(), folder / "id", folder / "calls"
        self.user, self.log, self.pid = getpass.getuser(), folder / "commands", folder / "pid"
        folder.mkdir()
        for key in (self.key, folder / "host"):
            sandbox.host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        write_files(folder, {
            "known": "forge " + (folder / "host.pub").read_text(),
            "config": f"Host forge git.test\nHostName 127.0.0.1\nPort {self.port}\nHost *\n"
                      f"HostKeyAlias forge\nUserKnownHostsFile {folder}/known\n"
                      f"IdentityFile {self.key}\nForwardAgent yes\nRequestTTY force\n"
                      "LogLevel DEBUG\n",
            "serve": 'echo "$SSH_ORIGINAL_COMMAND|$GIT_PROTOCOL|$SSH_AUTH_SOCK|$SSH_TTY"'
                     f' >>{self.log}\nexec sh -c "$SSH_ORIGINAL_COMMAND"\n',
            "sshd": f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\n"
                    f"AuthorizedKeysFile {folder}/id.pub\nStrictModes no\nAcceptEnv GIT_PROTOCOL\n"
                    f"ForceCommand sh {folder}/serve\n",
            "bin/ssh": f'#!/bin/sh\necho "$*" >>{self.calls}\necho $$ >{self.pid}\n'
                       f'exec {need("ssh")} -F {folder}/config "$@"\n',
            "calls": "", "commands": ""})
        (folder / "bin/ssh").chmod(0o755)
        sandbox.env["PATH"] = f"{folder}/bin:{sandbox.env['PATH']}"
        sandbox.env["SSH_AUTH_SOCK"] = str(folder / "agent")
        sandbox.spawn(need("ssh-agent"), "-D", "-a", folder / "agent", stdout=subprocess.DEVNULL)
        sandbox.spawn(need("sshd", "/usr/sbin"), "-D", "-f", folder / "sshd")
        wait_until(lambda: is_listening(self.port), what="sshd")


class Forge(Server):
    """Serves `repositories` under each of `names`, to the user `login` with TOKEN."""

    def __init__(self, repositories, names, login, objects_at):
        self.repositories, self.objects, self.objects_at = repositories, {}, objects_at
        self.login = "Basic " + base64.b64encode(f"{login}:{TOKEN}".encode()).decode()
        super().__init__(repositories.sandbox, names)

    def answer(self, method, path, headers, body):
        if found := re.search(r"/([0-9a-f]{64})(/verify)?$", path):
            if method == "PUT":
                self.objects[found[1]] = body
            return 200, {}, self.objects[found[1]] if method == "GET" else b""
        if headers["Authorization"] != self.login:
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        if "/info/lfs/" in path:
            answer = self.batch(json.loads(body)) if path.endswith("/batch") else {}
            fields = {"Content-Type": "application/vnd.git-lfs+json"}
            return 200, fields, json.dumps(answer).encode()
        return self.backend(method, urlsplit(path), headers, body)

    def batch(self, request):
        actions = ["download"] if request["operation"] == "download" else ["upload", "verify"]
        return {"objects": [{**each, "authenticated": True, "actions": {
            action: {"href": self.objects_at[action].format(each["oid"])}
            for action in actions if action in self.objects_at}} for each in request["objects"]]}

    def backend(self, method, url, headers, body):
        output = self.repositories.sandbox.host(
            "git", "http-backend", input=body, text=False, status=None, env={
                "GIT_PROJECT_ROOT": str(self.repositories.root), "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "me", "REQUEST_METHOD": method, "PATH_INFO": url.path,
                "QUERY_STRING": url.query, "CONTENT_TYPE": headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
                "GIT_PROTOCOL": headers.get("Git-Protocol", "")}).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(fields.pop("Status", "200")[:3]), fields, content


PULL_REQUEST = {"number": 7, "title": "Mend the price", "state": "OPEN", "headRefName": "mend",
                "baseRefName": "main", "url": "https://github.com/acme/app/pull/7",
                "createdAt": "2020-01-01T00:00:00Z"}
ISSUE = {"number": 8, "title": "The price is wrong", "state": "OPEN",
         "updatedAt": "2020-01-01T00:00:00Z"}
REPOSITORY = {"id": "R_1", "name": "app", "owner": {"login": "acme"}, "hasIssuesEnabled": True,
              "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}}
OPERATIONS = {
    "PullRequestList": {"repository": {"pullRequests": {"totalCount": 1, "nodes": [PULL_REQUEST]}}},
    "PullRequestByNumber": {"repository": {"pullRequest": PULL_REQUEST}},
    "PullRequestForBranch": {"repository": {"pullRequests": {"nodes": []}}},
    "IssueList": {"repository": {**REPOSITORY, "issues": {"totalCount": 1, "nodes": [ISSUE]}}},
    "RepositoryInfo": {"repository": REPOSITORY},
    "RepositoryNetwork": {"viewer": {"login": "me"}, "repo_000": REPOSITORY},
    "PullRequestCreate": {"createPullRequest": {"pullRequest": PULL_REQUEST}},
}


class GitHub(Forge):
    HOSTS = ["github.com", "api.github.com", "lfs.github.com", "github-cloud.s3.amazonaws.com",
             "github-cloud.githubusercontent.com"]

    def __init__(self, repositories):
        super().__init__(repositories, self.HOSTS, "x-access-token", {
            "download": "https://github-cloud.githubusercontent.com/alambic/media/1/{}",
            "upload": "https://github-cloud.s3.amazonaws.com/alambic/media/1/{}",
            "verify": "https://lfs.github.com/acme/app/objects/{}/verify"})

    def answer(self, method, path, headers, body):
        if headers["Host"] != "api.github.com":
            return super().answer(method, path, headers, body)
        fields = {"Content-Type": "application/json"}
        if headers["Authorization"] != f"token {TOKEN}":
            return 401, fields, b"{}"
        if path == "/graphql":
            name = re.search(r"(?:query|mutation) (\w+)|$", json.loads(body)["query"])[1]
            return 200, fields, json.dumps({"data": OPERATIONS.get(name, {})}).encode()
        if "&page=2" not in path:
            fields["Link"] = '<https://api.github.com/repositories/42/tags?x=1&page=2>; rel="next"'
        return 200, fields, json.dumps([{"name": "v1" if "Link" in fields else "v2"}]).encode()
