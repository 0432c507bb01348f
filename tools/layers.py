#!/usr/bin/python3
"""Checks that includes point one way. From the top folder: tools/layers.py FILE..."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder of src/ or soft/ may include itself and those before it.
ORDER = {
    "src": ["base", "loop", "verbs", "memory", "datapath", "queue", "transfer", "connect", "channel", "rpc"],
    "soft": ["include", "os", "settings", "shm", "fabric", "memory", "engine", "device", "check", "abi", "cm", "mlx5",
             "preload"],
}
MAY_INCLUDE = {"include": {"include"}, "src": {"include", "src"}, "compat": {"include", "compat"}, "soft": {"soft"},
               "python": {"include", "python"}}
SEARCH_PATH = ["include", "src", "compat", "soft", "soft/include", "."]


def included_by(file: Path) -> Iterator[tuple[int, Path]]:
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
        if found := re.match(r'\s*#\s*include\s*["<](.+?)[">]', line):
            # Its own top folder is searched early, because src/ and soft/ have folders of the same name.
            places = (Path(folder, found[1]) for folder in [str(file.parent), file.parts[0], *SEARCH_PATH])
            if header := next(filter(Path.is_file, places), None):
                yield number, Path(os.path.relpath(header))


def is_allowed(file: Path, header: Path) -> bool:
    match file.parts, header.parts:
        case (top, ours, *_), (other, theirs, *_) if top == other and top in ORDER:
            return theirs in ORDER[top][: ORDER[top].index(ours) + 1]
        case ("compat" | "python", *_), ("include", "verbena", "detail", *_):
            return header.name == "gcc12.h"  # That compiler's faults strike any task type.
    return header.parts[0] in MAY_INCLUDE[file.parts[0]]


def complaints(file: Path) -> Iterator[str]:
    if file.parts[0] in ORDER and file.parts[1] not in ORDER[file.parts[0]]:
        yield f"{file}: its folder has no place in the order of tools/layers.py"
    elif file.parts[0] in MAY_INCLUDE:
        for line, header in included_by(file):
            if not is_allowed(file, header):
                yield f"{file}:{line}: may not include {header}"


if __name__ == "__main__":
    files = [Path(name) for name in sys.argv[1:]] or sys.exit(__doc__)
    sys.exit("\n".join(complaint for file in files for complaint in complaints(file)) or None)
