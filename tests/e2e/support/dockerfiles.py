"""Dockerfiles to build with both agentbox and buildah, and a reader of the trees that result."""
import gzip
import hashlib
import itertools
import json
import os
import shutil
from pathlib import Path

import oci
from sandbox import write_files

BASE = "localhost/base:1"
TREES = Path(__file__).with_name("dockerfile_trees.json")
BUNDLE = "etc/ssl/certs/ca-certificates.crt"
APPLETS = "chown head mkfifo sed seq sort tar test tr truncate wc"
# The builder's own mount points, and what differs from host to host.
NOT_COMPARED = ("/dev", "/proc", "/sys", "/run", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf")


def base_layer():
    return oci.busybox_layer(
        *(oci.symlink(f"bin/{name}", "busybox") for name in APPLETS.split()),
        oci.entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\nweb:x:33:44::/srv:/bin/sh\n"),
        oci.entry("etc/group", b"root:x:0:\nweb:x:44:\nstaff:x:50:web\n"),
        oci.folder("root", mode=0o700), oci.folder("home"), oci.folder("usr"),
        oci.folder("usr/lib"), oci.symlink("lib", "usr/lib"), oci.folder("var"),
        oci.folder("var/old"), oci.entry("var/old/a", b"a\n"), oci.entry("var/old/b", b"b\n"),
        oci.folder("var/moved"), oci.entry("var/moved/c", b"c\n"), oci.entry("var/gone", b"x\n"),
        oci.folder("etc/ssl"), oci.folder("etc/ssl/certs"), oci.entry(BUNDLE, b"# roots\n"))


def import_base(sandbox):
    layout = oci.Layout(sandbox.root / "base", [base_layer()],
                        {"Cmd": ["sh"], "Env": ["PATH=/bin"]}, compress=bytes, suffix="")
    sandbox("import", layout.path, "--tag", BASE)


FILES = {
    "package.json": "{}\n", "package-lock.json": "[]\n", "src/main.js": "main\n",
    "src/lib/util.js": "util\n", "src/debug.log": "log\n", "src/été x.txt": "summer\n",
    "node_modules/a/index.js": "a\n", "docs/keep.md": "keep\n", "docs/drop.md": "drop\n",
    ".env": "KEY=1\n", "start.sh": "#!/bin/sh\n", "rootfs/etc/motd": "hello\n",
    ".dockerignore": "# junk\nnode_modules\n**/*.log\n/.env\ndocs\n!docs/keep.md\n*.tgz\n"
                     "!vendor.tgz\nDockerfile\n",
    "vendor.tgz": gzip.compress(oci.layer(
        oci.folder("pkg"), oci.entry("pkg/tool", b"tool\n", mode=0o750, uid=7, gid=8),
        oci.symlink("pkg/current", "tool")), mtime=0),
}

RECIPES = {
    "copies": f"""
FROM {BASE}
ARG DIR=/srv/app
ENV NAME="my app" HOME_DIR=${{DIR}}/home
WORKDIR $DIR
COPY package*.json ./
COPY . source
COPY --chown=web:staff --chmod=750 src ${{HOME_DIR:-/none}}/
COPY --chown=12:13 ["start.sh", "/opt/$NAME/run"]
COPY start.sh /bin
COPY link /followed
COPY rootfs/ /
COPY package.json /lib/
ADD vendor.tgz /vendor
COPY vendor.tgz /vendor/
WORKDIR ../data
LABEL a=b "c d"="e f"
EXPOSE 80 53/udp
VOLUME /data
STOPSIGNAL SIGINT
USER web
ENTRYPOINT ["/opt/run", "--now"]
""",
    "system": f"""
FROM {BASE}
RUN echo dev:x:1000:1000::/home/dev:/bin/sh >> /etc/passwd && echo dev:x:1000: >> /etc/group && \\
    sed -i 's/:web$/:web,dev/' /etc/group && mkdir -m 700 /home/dev && chown dev:dev /home/dev && \\
    # whiteouts, an opaque folder and a renamed one
    rm /var/gone && rm -r /var/old && mkdir /var/old && \\
    echo new > /var/old/c && mv /var/moved /var/here && \\
    echo x > /one && ln /one /two && ln -s one /three && mkfifo /pipe && \\
    echo hidden > /none && chmod 0 /none && cp /one /setuid && chmod 4755 /setuid && \\
    mkdir /fixed && touch /fixed/$(seq -s '' 70) /fixed/é && chmod 555 /fixed && \\
    ln -s $(seq -s / 60) /long && chown 70000:80000 /two
USER dev
WORKDIR /home/dev
RUN id > who && echo "$HOME $PWD $PATH" >> who
CMD echo hello
""",
    "stages": f"""
ARG BASE={BASE}
ARG VERSION=1
FROM $BASE AS tools
ARG VERSION
SHELL ["/bin/sh", "-ec"]
COPY src /src
RUN mkdir -p /out/bin; cat /src/main.js /src/lib/* > /out/bin/app; echo $VERSION > /out/version; \\
    chown -R web /out/bin; chmod 755 /out/bin/app
FROM tools AS more
RUN ["cp", "/out/version", "/out/copy"]
FROM scratch
COPY --from=more /out/ /usr/local/
COPY --from=0 --chown=5:6 /src/*.js /js/
COPY --from={BASE} /etc/passwd /etc/
CMD ["/usr/local/bin/app"]
""",
}

# SITE serves FILES.
DOWNLOADS = f"""
FROM {BASE}
ARG SITE
WORKDIR /srv
ADD $SITE/src/main.js .
ADD $SITE/vendor.tgz?version=1 package.json /both/
ADD --chmod=755 --chown=web:staff $SITE/start.sh /opt/new/run
"""


def write_context(folder, dockerfile):
    write_files(folder, {**FILES, "Dockerfile": dockerfile})
    for path in Path(folder).rglob("*"):
        path.chmod(0o755 if path.is_dir() or path.suffix == ".sh" else 0o644)
    os.symlink("src/main.js", Path(folder) / "link")


class Image:
    """A stored image, read with debugfs."""

    def __init__(self, sandbox, id):
        store = sandbox.state / "data/images"
        record = json.loads((store / "records" / f"{id.partition(':')[2]}.json").read_text())
        self.sandbox, self.id = sandbox, id
        self.config = record["config"]["config"]
        self.blobs = [store / "blobs" / digest.partition(":")[2] for digest in record["layers"]]
        name = hashlib.sha256(json.dumps(record["layers"], separators=(",", ":")).encode())
        self.path = store / "disks" / name.hexdigest()

    ask = oci.Disk.ask
    tree = oci.Disk.tree

    def read(self, path):
        return self.ask(f'cat "{path}"')

    def summary(self):
        """{"files": {path: "MODE UID:GID CONTENT"}, "config": {...}}"""
        dump = self.sandbox.root / "dump"
        dump.mkdir()
        self.ask(f"rdump / {dump}")
        self.sandbox.host("chmod", "-R", "u+rwX", dump)
        files, names = {}, {}
        for path, (inode, mode, uid, gid) in sorted(self.tree().items()):
            copy = dump / path[1:]
            content = (os.readlink(copy) if copy.is_symlink() else
                       "" if not copy.is_file() or path == "/bin/busybox" else
                       "binary" if path.endswith(".tgz") else copy.read_text())
            first = names.setdefault(inode, path)
            is_applet = path.startswith("/bin/") and content == "busybox"
            if not is_applet and not any(f"{path}/".startswith(f"{top}/") for top in NOT_COMPARED):
                files[path] = f"{mode:o} {uid}:{gid} {content if first == path else '= ' + first}"
        shutil.rmtree(dump)
        config = {key: value for key, value in self.config.items() if value and key != "Shell"}
        config.get("Labels", {}).pop("io.buildah.version", None)
        return {"files": files, "config": {key: value for key, value in config.items() if value}}


class Project:
    """A context folder of its own, to build in."""

    numbers = itertools.count()

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.folder = sandbox.root / f"context-{next(self.numbers)}"
        self.folder.mkdir()

    def write(self, files):
        write_files(self.folder, files)

    def attempt(self, dockerfile, *flags, **options):
        if dockerfile is not None:
            self.write({"Dockerfile": dockerfile})
        result = self.sandbox("build", "--json", *flags, self.folder, **options)
        self.said = result.stderr
        return result

    def build(self, dockerfile=None, *flags, **options):
        result = self.attempt(dockerfile, *flags, **options)
        return Image(self.sandbox, json.loads(result.stdout)["id"])

    def fail(self, dockerfile, *flags, **options):
        return self.attempt(dockerfile, *flags, status=125, **options).stderr


def boxes_started(sandbox):
    return len(list(sandbox.state.glob("data/logs/*.jsonl")))


def build_with_buildah(sandbox, context, *flags):
    """The image, or buildah's complaint if it cannot work as this user."""
    def buildah(*args, **options):
        return sandbox.host("buildah", "--storage-driver", "vfs", "--root", sandbox.root / "graph",
                            "--runroot", sandbox.root / "run", *args, cwd=sandbox.root, **options)

    # It names the image after the path, which must so be in lower case.
    pulled = buildah("pull", "-q", "oci:base:v1", status=None)
    if pulled.returncode or "ranges set aside" in pulled.stderr:
        return pulled.stderr.strip()[-300:]
    buildah("tag", pulled.stdout.strip(), BASE)
    layout = f"{context}.oci"
    buildah("bud", "--isolation", "chroot", "--pull-never", "-t", f"oci:{layout}", *flags, context)
    return Image(sandbox, sandbox.json("import", layout, "--tag", "theirs")["id"])
