#!/usr/bin/env python3
"""Holds README.md and docs/*.md to the code: check.py links | errors | code COMPILER [FLAG...]"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(?P<language>\S*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)
INCLUDE = re.compile(r"^ *#include.*", re.MULTILINE)


def read(file: Path) -> str:
    return file.read_text(encoding="utf-8")


def prose(page: Path) -> str:
    return BLOCK.sub("", read(page))


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links() -> Iterator[str]:
    for page in PAGES:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page}: {link} leads nowhere"
        if page != README and f"](docs/{page.name})" not in prose(README):
            yield f"{README}: nothing leads to {page.name}"


def unexplained_errors() -> Iterator[str]:
    enumeration = read(ROOT / "include/verbena/error.h").split("enum class errc {")[1].split("};")[0]
    page = ROOT / "docs/errors.md"
    for name in re.findall(r"^ *(\w+)", enumeration, re.MULTILINE):
        if f"\n| `{name}` |" not in read(page):
            yield f"{page}: errc::{name} has no row"


def wrong_code(compiler: list[str]) -> Iterator[str]:
    """A block that quotes an example is built with it. Any other becomes a coroutine's body, after preamble.h."""
    examples = [read(example) for example in ROOT.glob("examples/*.cpp")]
    includes, fragments = ['#include "preamble.h"'], []
    for page in PAGES:
        for block in BLOCK.finditer(read(page)):
            code, line = block["code"], block.string.count("\n", 0, block.start("code")) + 1
            if block["language"].lower() not in ("cpp", "c++", "cxx", "cc"):
                continue
            # Only whole definitions count: a few statements might be found in an example by chance.
            if code.endswith("}\n") and any(f"\n{code}" in f"\n{example}" for example in examples):
                continue
            if re.search(r"^(int main|verbena::task<.*> \w+)\(", code, re.MULTILINE):
                yield f"{page}:{line}: a block that defines functions must quote a file of examples/ exactly"
                continue
            includes += INCLUDE.findall(code)
            fragments.append(f"verbena::task<void> fragment_{len(fragments)}() {{\n"
                             f'#line {line} "{page}"\n{INCLUDE.sub("", code)}co_return; }}')
    print(f"compiling {len(fragments)} fragments", flush=True)
    folders = [f"-I{ROOT / folder}" for folder in ("include", "soft/include", "tests/docs")]
    command = [*compiler, "-std=c++20", "-fsyntax-only", "-Werror", *folders, "-x", "c++", "-"]
    if subprocess.run(command, input="\n".join(includes + fragments).encode(), check=False).returncode != 0:
        yield "a fragment does not compile; tests/docs/preamble.h declares the names that fragments may assume"


def main() -> None:
    match sys.argv[1:]:
        case ["links"]:
            complaints = broken_links()
        case ["errors"]:
            complaints = unexplained_errors()
        case ["code", *compiler] if compiler:
            complaints = wrong_code(compiler)
        case _:
            sys.exit(__doc__)
    sys.exit("\n".join(complaints) or None)


if __name__ == "__main__":
    main()
