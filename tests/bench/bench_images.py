"""A warm start must not grow with the size of the image."""
import oci
from harness import report_ratio, timed


def warm_start(sandbox, name, *entries):
    layout = oci.Layout(sandbox.root / name, [oci.busybox_layer(*entries)], None, bytes, "")
    sandbox("import", layout.path)
    return timed(lambda: sandbox("run", "--rm", "--no-workspace", "--image", f"{name}:v1", "--",
                                 "echo"))


def main(sandbox):
    content = bytes(range(256)) * 32
    small = warm_start(sandbox, "small")
    large = warm_start(sandbox, "large", *(oci.entry(f"usr/lib/{i // 200}/{i}", content)
                                           for i in range(40000)))
    report_ratio("warm start, 40,000 files in 330 MB", large, "2 MB", small, "s", at_most=1.25)
