"""Importing an image, beside unpacking its layer with tar."""
import gzip
import itertools
import shutil

from harness import report_ratio, timed
from oci import Layout


def main(sandbox):
    # Thousands of small files and a few large ones, like any system.
    tar = sandbox.host("tar", "-cC", "/usr", "include", "lib/gcc", text=False).stdout
    layout = Layout(sandbox.root / "layout", [tar], compress=lambda data: gzip.compress(data, 1))
    folders = (sandbox.root / f"out-{number}" for number in itertools.count())

    def unpack():
        (folder := next(folders)).mkdir()
        sandbox.host("tar", "-xzf", layout.blob(layout.layers[0]), "-C", folder)

    def store():
        sandbox("import", layout.path, env={"AGENTBOX_HOME": str(next(folders))})

    imports = timed(store, runs=3)
    report_ratio(f"import of {len(tar) >> 20} MiB", imports, "tar -x", timed(unpack, runs=3), "s",
                 at_most=2)
    for folder in sandbox.root.glob("out-*"):
        shutil.rmtree(folder)
