#!/usr/bin/python3
"""Fabrics between containers. In a user and network namespace of its own: containers_test.py VERBENA CI_PAGE"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

VERBENA, PAGE = map(Path, sys.argv[1:3])
DEADLINE = 60
SERVER, CLIENT = "192.0.2.1", "192.0.2.2"
LOAD = "--count 20 --depth 1 --size 8,1M --waiting sleep"


class Container:
    """User, network, PID, mount and IPC namespaces, whose first process only waits."""

    def __init__(self):
        self.holder = subprocess.Popen(
            ["unshare", "--user", "--map-root-user", "--net", "--pid", "--ipc", "--mount-proc", "--kill-child",
             "sh", "-c", "echo; read never"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        self.pid = int(Path(f"/proc/{self.holder.pid}/task/{self.holder.pid}/children").read_text())
        self.started = []

    def start(self, command):
        self.started.append(subprocess.Popen(
            ["nsenter", f"--target={self.pid}", "--user", "--net", "--pid", "--ipc", "--mount",
             "--preserve-credentials", "sh", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            text=True, env={**os.environ, "PATH": f"{VERBENA.parent}:{os.environ['PATH']}:/usr/sbin"}))
        return self.started[-1]

    def run(self, command):
        process = self.start(command)
        output = process.communicate(timeout=DEADLINE)[0]
        return process.returncode, output

    def kill(self):
        if self.holder.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
        for process in [*self.started, self.holder]:
            if process.returncode is None:
                process.communicate(timeout=DEADLINE)


class TwoContainers(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.join = f"verbena run --fabric-dir {self.folder}"
        self.server, self.client = Container(), Container()
        self.addCleanup(self.server.kill)
        self.addCleanup(self.client.kill)
        subprocess.run(f"PATH=$PATH:/usr/sbin ip link add eth0 netns {self.server.pid} type veth "
                       f"peer name eth0 netns {self.client.pid}", shell=True, check=True)
        for each, address in [(self.server, SERVER), (self.client, CLIENT)]:
            self.succeeds(each, f"ip address add {address}/24 dev eth0 && ip link set eth0 up && ip link set lo up")

    def succeeds(self, container, command):
        status, output = container.run(command)
        self.assertEqual(status, 0, output)

    def fails_saying(self, container, command, words):
        status, output = container.run(command)
        self.assertNotEqual(status, 0, output)
        self.assertRegex(output, words)

    def listen(self, container, launcher, flags):
        first_line = container.start(f"{launcher} verbena bench {flags}").stdout.readline()
        self.assertRegex(first_line, "^waiting at")

    def test_the_compose_recipe_works(self):
        recipe = PAGE.read_text().replace("/home/tester", str(self.folder)).replace("server:7471", f"{SERVER}:7471")
        serve, check, call = re.findall(r"(?:command|test): (verbena [^,\n]*)", recipe)
        self.server.start(serve)
        deadline = time.monotonic() + DEADLINE
        while self.server.run(check)[0] != 0:
            self.assertLess(time.monotonic(), deadline)
        self.succeeds(self.client, call)

    def test_they_meet_by_their_own_addresses_over_rdma_cm_and_by_gid(self):
        port = 7000
        for profile in ["infiniband", "roce"]:
            for via in ["", "--tcp"]:
                with self.subTest(profile=profile, via=via):
                    port += 1
                    launcher = f"{self.join} --profile {profile}"
                    self.listen(self.server, launcher, f"--listen :{port} {via}")
                    self.succeeds(self.client, f"{launcher} verbena bench {SERVER}:{port} {LOAD} {via}")

    def test_each_has_its_own_ports(self):
        self.listen(self.server, self.join, "--listen :7471")
        self.fails_saying(self.client, f"{self.join} verbena bench 127.0.0.1:7471 {LOAD}", "(?i)listen|refused")
        self.listen(self.client, self.join, "--listen :7471")
        self.succeeds(self.server, f"{self.join} verbena bench {CLIENT}:7471 {LOAD}")

    def test_without_the_folder_a_tcp_handshake_is_refused_and_names_the_flag(self):
        self.listen(self.server, "verbena run", "--listen :7471 --tcp")
        self.fails_saying(self.client, f"verbena run verbena bench {SERVER}:7471 {LOAD} --tcp", "--fabric-dir")

    def test_nothing_is_left_after_an_exit_or_after_a_kill_and_the_next_start(self):
        self.succeeds(self.client, f"{self.join} verbena info")
        self.assertEqual(list(self.folder.iterdir()), [])
        self.listen(self.server, self.join, "--listen :7471")
        self.server.kill()
        self.assertNotEqual(list(self.folder.iterdir()), [])
        self.succeeds(self.client, f"{self.join} true")
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_folder_that_everybody_can_write_is_refused(self):
        self.folder.chmod(0o1777)
        self.fails_saying(self.client, f"{self.join} true", "everybody can write")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
