"""The pages of the manual, and the examples in them."""
import re

from sandbox import SOURCE

PAGES = [SOURCE / "README.md", SOURCE / "CONTRIBUTING.md", *sorted(SOURCE.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)


def examples(page, *languages):
    """`page` is a path, or the file name of a page."""
    [path] = [path for path in PAGES if page in (path, path.name)]
    text = path.read_text()
    return [code for language, code in BLOCK.findall(text) if language in languages]


def prose(page):
    return BLOCK.sub("", page.read_text())
