#!/usr/bin/python3
"""Tests tools/layers.py on small trees."""

import subprocess
import tempfile
import unittest
from pathlib import Path

TOOL = Path(__file__).resolve().parents[2] / "tools/layers.py"
HEADERS = ["src/base/a.h", "src/memory/a.h", "src/rpc/a.h", "soft/memory/a.h", "soft/os/a.h", "compat/rdmapp/a.h",
           "include/verbena/a.h", "include/verbena/detail/a.h", "soft/include/verbena_soft.h"]


def complaint(file: str, included: str) -> str:
    with tempfile.TemporaryDirectory() as top:
        for name, text in dict.fromkeys(HEADERS, "").items() | {(file, f"#include {included}\n")}:
            Path(top, name).parent.mkdir(parents=True, exist_ok=True)
            Path(top, name).write_text(text)
        result = subprocess.run([TOOL, file], cwd=top, capture_output=True, text=True, timeout=60)
    assert (result.returncode != 0) == bool(result.stderr)
    return result.stderr


class Layers(unittest.TestCase):
    def test_includes_that_point_down_pass(self) -> None:
        for file, included in [("src/memory/b.h", '"base/a.h"'), ("src/memory/b.h", '"memory/a.h"'),
                               ("src/base/b.h", "<verbena/detail/a.h>"), ("src/base/b.h", "<memory>"),
                               ("soft/memory/b.h", '"os/a.h"'), ("compat/rdmapp/b.h", "<verbena/a.h>"),
                               ("compat/rdmapp/b.h", '"a.h"'), ("tests/b.h", '"rpc/a.h"')]:
            with self.subTest(file=file, included=included):
                self.assertEqual(complaint(file, included), "")

    def test_any_other_is_named_with_its_line(self) -> None:
        for file, included in [("src/loop/b.h", '"memory/a.h"'), ("src/loop/b.h", '"../rpc/a.h"'),
                               ("src/rpc/b.h", '"os/a.h"'), ("src/rpc/b.h", "<verbena_soft.h>"),
                               ("src/rpc/b.h", "<rdmapp/a.h>"), ("include/verbena/b.h", '"base/a.h"'),
                               ("soft/os/b.h", "<verbena/a.h>"), ("soft/os/b.h", '"base/a.h"'),
                               ("soft/os/b.h", '"memory/a.h"'),
                               ("compat/rdmapp/b.h", '"base/a.h"'), ("compat/rdmapp/b.h", "<verbena/detail/a.h>")]:
            with self.subTest(file=file, included=included):
                self.assertIn(f"{file}:1: may not include", complaint(file, included))

    def test_a_new_folder_must_be_given_a_place(self) -> None:
        self.assertIn("no place in the order", complaint("src/extras/b.h", "<memory>"))


if __name__ == "__main__":
    unittest.main()
