"""A server and its client, or one program, and what each must print."""

import re
import shlex
import subprocess
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass

from sandbox import Sandbox

# The slowest case takes about 12 s on idle cores, and several times that on busy ones.
DEADLINE_SECONDS = 150

# Gives what is wrong with a program's output, or nothing.
Check = Callable[[str], str]


def prints(pattern: str, times: int = 1) -> Check:
    def check(output: str) -> str:
        count = len(re.findall(pattern, output, re.MULTILINE))
        return "" if count == times else f"printed {pattern!r} {count} times, and not {times}"
    return check


def never(pattern: str) -> Check:
    return prints(pattern, times=0)


class Program:
    def __init__(self, command: str, *checks: Check, status: int = 0) -> None:
        self.command = command
        self.checks = checks
        self.status = status

    def problem(self, status: int, output: str) -> str:
        if status != self.status:
            return f"ended with status {status}, and not {self.status}"
        return next(filter(None, (check(output) for check in self.checks)), "")


@dataclass(frozen=True)
class Outcome:
    problem: str
    transcript: str
    seconds: float


@dataclass(frozen=True)
class Case:
    name: str
    client: Program
    server: Program | None = None
    is_ready: Callable[[Sandbox], bool] = Sandbox.has_listener
    # What starts each program. "{stage}" is the folder of the staged files, here and in a command.
    launcher: str = "{stage}/bin/verbena run --"

    def run(self, box: Sandbox) -> Outcome:
        began = time.monotonic()
        started: dict[str, tuple[Program, subprocess.Popen[bytes]]] = {}

        def output(role: str) -> str:
            return box.file(role).read_text(errors="replace")

        def start(role: str, program: Program) -> None:
            words = shlex.split(f"{self.launcher} {program.command}")
            command = [word.replace("{stage}", str(box.stage)) for word in words]
            started[role] = program, box.start(command, box.file(role))

        def wait_until(is_done: Callable[[], bool], lateness: str) -> str:
            """Gives up as soon as one program has failed, since the other would wait for it."""
            while True:
                done = is_done()
                for role, (program, process) in started.items():
                    if process.poll() is not None and (problem := program.problem(process.returncode, output(role))):
                        return f"the {role} {problem}"
                if done:
                    return ""
                if time.monotonic() - began > DEADLINE_SECONDS:
                    return f"{lateness} after {DEADLINE_SECONDS} s"
                time.sleep(0.01)

        problem = ""
        if self.server:
            start("server", self.server)
            problem = wait_until(lambda: self.is_ready(box), "the server was not ready")
        if not problem:
            start("client" if self.server else "program", self.client)
            problem = wait_until(lambda: all(each.poll() is not None for _, each in started.values()), "no end")
        box.stop()
        transcript = "".join(f"$ {program.command}\n{output(role)}" for role, (program, _) in started.items())
        return Outcome(problem, textwrap.indent(transcript, "    "), time.monotonic() - began)
