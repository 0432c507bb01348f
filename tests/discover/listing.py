#!/usr/bin/python3
"""Checks what verbena_discover_tests has registered in the current folder: listing.py CTEST"""

import json
import subprocess
import sys

listing = json.loads(subprocess.check_output([sys.argv[1], "--show-only=json-v1", "-R", r"^discovered\."]))
fabrics = {test["name"]: test["command"][test["command"].index("--fabric") + 1] for test in listing["tests"]}
assert sorted(fabrics) == ["discovered.Odd/Valued.GetsTheFlags/0", "discovered.Odd/Valued.GetsTheFlags/1",
                           "discovered.Plain.RunsAlone"], fabrics
assert len(set(fabrics.values())) == 3, fabrics
