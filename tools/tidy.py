#!/usr/bin/python3
"""Runs clang-tidy on a build tree's units, and on each FILE that they leave out. Compiles each public header alone.

From the top folder: tools/tidy.py TREE FILE...

A check that has passed, in any checkout, is not repeated until its command or a file that it reads has changed.
"""

import functools
import hashlib
import itertools
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

COMPILER = "clang++-22"
TIDY = "clang-tidy-22"
ROOT = Path.cwd()
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "verbena/tidy")
PUBLIC = ["include", "soft/include", "compat"]
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror", *(f"-I{folder}" for folder in PUBLIC), "-x", "c++"]


def output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def digest(text: str) -> str:
    return hashlib.sha256(text.replace(str(ROOT), ".").encode()).hexdigest()


@functools.cache
def digest_of(file: Path) -> str:
    return digest(file.read_text(encoding="utf-8", errors="replace"))


@dataclass
class Check:
    command: list[str]
    inputs: list[Path]

    def passes(self, tools: str) -> bool:
        mark = PASSED / digest(" ".join([tools, *self.command, *map(digest_of, self.inputs)]))
        if mark.exists():
            return True
        result = subprocess.run(self.command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode == 0:
            mark.touch()
        else:
            print(result.stdout or f"failed: {shlex.join(self.command)}", flush=True)
        return result.returncode == 0


def inputs_of(source: str, flags: list[str]) -> list[Path]:
    rule = output_of(COMPILER, *flags, "-w", "-M", "-MF", "-", source)
    return [Path(name).resolve() for name in shlex.split(rule.replace("\\\n", ""))[1:]]


def tidy(source: str, flags: list[str]) -> Check:
    return Check([TIDY, "--quiet", "--config-file=.clang-tidy", source, "--", *flags], inputs_of(source, flags))


def tidy_unit(unit: dict[str, str]) -> Check:
    words = shlex.split(unit["command"])
    return tidy(unit["file"], words[1:words.index("-o")] + (["-x", "c"] if unit["file"].endswith(".c") else []))


def compile_alone(header: str) -> Check:
    flags = [*FLAGS, "-include", header]
    return Check([COMPILER, "-fsyntax-only", *flags, os.devnull], inputs_of(os.devnull, flags))


def main(tree: str, files: list[str]) -> bool:
    PASSED.mkdir(parents=True, exist_ok=True)
    tools = output_of(TIDY, "--version") + digest_of(Path(".clang-tidy"))
    units = json.loads(Path(tree, "compile_commands.json").read_text(encoding="utf-8"))
    # The build writes these from rdma-core's symbols.
    units = [unit for unit in units if not unit["file"].endswith("_unsupported.cpp")]
    public = [file for file in files if file.endswith(".h") and any(map(Path(file).is_relative_to, PUBLIC))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        checks = list(pool.map(tidy_unit, units))
        covered = {file for check in checks for file in check.inputs}
        for file in files:
            if Path(file).resolve() not in covered and not file.endswith(".c"):
                checks.append(tidy(file, [*FLAGS, f"-I{Path(file).parts[0]}", "-Wno-pragma-once-outside-header"]))
        checks += pool.map(compile_alone, public)
        passed = sum(pool.map(Check.passes, checks, itertools.repeat(tools)))
    print(f"{passed} of {len(checks)} checks passed")
    return passed == len(checks)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        sys.exit(0 if main(sys.argv[1], sys.argv[2:]) else 1)
    except subprocess.CalledProcessError as failure:
        sys.exit(f"tools/tidy.py: failed: {shlex.join(failure.cmd)}")
