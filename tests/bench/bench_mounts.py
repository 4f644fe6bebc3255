"""What serving the host's tools file by file costs, beside the same files on the guest's disk."""
from harness import report_ratio, timed

FORGET = "sudo sh -c 'sync; echo 3 > /proc/sys/vm/drop_caches'"
SOURCE = "".join(f"#include <{name}.h>\n" for name in "math pthread signal stdio stdlib".split())
# Touching a file copies it up to the layer, which makes the baseline.
TOUCH_ALL = """
{ cc -M a.c; cc a.c -Wl,--trace
  for p in cc as ld $(cc -print-prog-name=cc1) $(cc -print-prog-name=collect2); do
    command -v $p; ldd $(command -v $p)
  done; } | grep -o '/[^ ()]*' | xargs realpath -e | sort -u | xargs sudo touch"""


def main(sandbox):
    box = sandbox.start("mounts", "--no-workspace")
    box.sh("cat > a.c", input=SOURCE + 'int main(void) { return puts("hi") < 0; }\n')
    compile_once = "cc -O2 a.c && ./a.out"

    def measure():
        cold = timed(lambda: box.sh(f"{FORGET} && {compile_once}"), runs=3)
        return cold, timed(lambda: box.sh(compile_once), runs=3)

    served = measure()
    box.sh(TOUCH_ALL)
    for name, ours, disk in zip(("cold", "warm"), served, measure()):
        report_ratio(f"compile with host tools, {name}", ours, "the guest's disk", disk, "s")
