"""Makes images for tests, and reads the disks that agentbox makes of them."""
import gzip
import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


def entry(name, content=b"", type=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = type, len(content)
    info.mode = 0o755 if type == tarfile.DIRTYPE else 0o644
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def folder(name, **fields):
    return entry(name, type=tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def layer(*entries):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


def busybox_entries(at):
    applets = "sh cat chmod cp echo env find grep id ln ls mkdir mv pwd rm sleep stat touch wget"
    return [entry(f"{at}/busybox", Path(shutil.which("busybox")).read_bytes(), mode=0o755),
            *(symlink(f"{at}/{name}", "busybox") for name in applets.split())]


def busybox_layer(*more):
    """The smallest image that runs a shell."""
    return layer(folder("bin"), folder("etc"), folder("tmp", mode=0o1777), *busybox_entries("bin"),
                 *more)


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Layout:
    """An OCI layout in `path`. `layers` are plain tar files; `config` has Env, Cmd and so on."""

    def __init__(self, path, layers, config=None, compress=gzip.compress, suffix="+gzip"):
        self.path = Path(path)
        (self.path / "blobs/sha256").mkdir(parents=True)
        (self.path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        self.layers = [self.add("application/vnd.oci.image.layer.v1.tar" + suffix, compress(data))
                       for data in layers]
        self.config = self.add("application/vnd.oci.image.config.v1+json", {
            "architecture": "amd64", "os": "linux", "config": config or {},
            "rootfs": {"type": "layers", "diff_ids": [digest(data) for data in layers]}})
        self.manifest = self.add(MANIFEST, {"schemaVersion": 2, "mediaType": MANIFEST,
                                            "config": self.config, "layers": self.layers})
        self.point_at(self.manifest)

    def blob(self, descriptor):
        return self.path / "blobs" / descriptor["digest"].replace(":", "/")

    def add(self, media_type, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {"mediaType": media_type, "digest": digest(data), "size": len(data)}
        self.blob(descriptor).write_bytes(data)
        return descriptor

    def point_at(self, descriptor):
        self.top = descriptor
        tagged = {**descriptor, "annotations": {"org.opencontainers.image.ref.name": "v1"}}
        index = {"schemaVersion": 2, "manifests": [tagged]}
        (self.path / "index.json").write_text(json.dumps(index))


def stored_files(sandbox):
    store = sandbox.state / "data/images"
    return sorted(str(path.relative_to(store)) for path in store.glob("*/*"))


class Disk:
    """The one disk in a sandbox's store, checked with e2fsck and read with debugfs."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        [self.path] = sandbox.state.glob("data/images/disks/*")
        sandbox.host("e2fsck", "-fn", self.path)

    def ask(self, request):
        return self.sandbox.host("debugfs", "-R", request, self.path).stdout

    def tree(self, top=""):
        """{path: (inode, mode, uid, gid)}"""
        found = {}
        for line in self.ask(f'ls -p "{top}/"').split("\n"):
            if line and (fields := line.split("/"))[5] not in ("", ".", ".."):
                path = f"{top}/{fields[5]}"
                found[path] = (int(fields[1]), int(fields[2], 8), int(fields[3]), int(fields[4]))
                if fields[2].startswith("04"):
                    found.update(self.tree(path))
        return found
