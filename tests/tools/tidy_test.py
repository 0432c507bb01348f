#!/usr/bin/python3
"""Tests that tools/tidy.py misses no file, and never takes an old pass for a changed one. It needs clang-tidy."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

TOOL = Path(__file__).resolve().parents[2] / "tools/tidy.py"
CONFIGURATION = "Checks: '-*,{}'\nWarningsAsErrors: '*'\nHeaderFilterRegex: '.*'\n"
FLAWED = "int *pointer = 0;"


class Tidy(unittest.TestCase):
    def setUp(self) -> None:
        self.top = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.top / "include").mkdir()
        unit = {"file": "unit.cpp", "command": "c++ -o unit.o -c unit.cpp"}
        self.files = {".clang-tidy": CONFIGURATION.format("modernize-use-nullptr"),
                      "compile_commands.json": json.dumps([unit]), "unit.cpp": '#include "used.h"', "used.h": ""}

    def check(self, changes: dict[str, str]) -> str:
        """Gives the output of a failure, and nothing for a pass."""
        self.files |= changes
        for name, text in self.files.items():
            (self.top / name).write_text(text)
        sources = [name for name in self.files if name.endswith((".h", ".cpp"))]
        result = subprocess.run([TOOL, ".", *sources], cwd=self.top, env=os.environ | {"XDG_CACHE_HOME": str(self.top)},
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60)
        return result.stdout if result.returncode else ""

    def test_a_changed_comment_in_a_header_is_checked_again_and_a_failure_is_not_remembered(self) -> None:
        self.assertEqual(self.check({"used.h": f"{FLAWED}  // NOLINT"}), "")
        for _ in range(2):
            self.assertIn("modernize-use-nullptr", self.check({"used.h": FLAWED}))

    def test_a_changed_configuration_is_checked_again(self) -> None:
        self.assertEqual(self.check({"used.h": "typedef int number;"}), "")
        self.assertIn("modernize-use-using", self.check({".clang-tidy": CONFIGURATION.format("modernize-use-using")}))

    def test_a_file_that_the_build_leaves_out_is_checked(self) -> None:
        self.assertIn("stray.cpp:1", self.check({"stray.cpp": FLAWED}))

    def test_a_public_header_must_compile_alone(self) -> None:
        unit = '#include <cstddef>\n#include "include/public.h"'
        self.assertIn("public.h:1", self.check({"unit.cpp": unit, "include/public.h": "std::size_t size();"}))


if __name__ == "__main__":
    unittest.main()
