"""Checks that includes in lib/ point down the table of folders in docs/architecture.md."""
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
LIB = SOURCE / "lib"
MAX_FILES = 32


def read_rows() -> dict[Path, int]:
    """The number of each folder's row, from the top."""
    lines = (SOURCE / "docs/architecture.md").read_text().splitlines()
    cells = (line.split("|")[1] for line in lines if line.startswith("| `lib/"))
    return {LIB / name: number
            for number, cell in enumerate(cells) for name in re.findall(r"`lib/(\S+)/`", cell)}


def row_of(path: Path, rows: dict[Path, int]) -> int | None:
    """A folder that has no row of its own belongs to its parent's."""
    return next((rows[folder] for folder in path.parents if folder in rows), None)


def faults() -> Iterator[str]:
    rows, files = read_rows(), sorted(LIB.rglob("*.[ch]"))
    yield from (f"{folder} is in the table but does not exist" for folder in rows
                if not folder.is_dir())
    for folder, count in Counter(path.parent for path in files).items():
        if count > MAX_FILES:
            yield f"{folder} has {count} files; split it"
    for path in files:
        own = row_of(path, rows)
        if own is None:
            yield f"{path} is in no folder of the table"
            continue
        for header in re.findall(r'^#include "(.+/.+)"', path.read_text(), re.M):
            other = row_of(LIB / header, rows)
            if other is None or other < own:
                yield f"{path} includes {header}, which is not below it in the table"
            if header == "box/life.h" and path.parent != LIB / "box":
                yield f"{path} includes {header}, which is private to the life cycle"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
