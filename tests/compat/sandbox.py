"""Where a case runs: as an ordinary user, in a network namespace of its own, and so on a fabric of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# libfabric needs an interface besides loopback. Both ends of the veth pair stay inside the namespace.
ADDRESS = "192.0.2.1"
NETWORK = f"""ip -batch - <<END
link set lo up
link add name near type veth peer name far
address add {ADDRESS}/24 dev near
link set near up
link set far up
END"""
PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
IS_ROOT = os.geteuid() == 0


class Unavailable(Exception):
    """This host does not allow a sandbox."""


@contextmanager
def staged(tree: Path) -> Iterator[Path]:
    """A copy of the launcher, the device and the scripts, since `nobody` may be unable to read the checkout."""
    with tempfile.TemporaryDirectory(prefix="verbena-compat-") as folder:
        stage = Path(folder)
        for file in [tree / "bin/verbena", *tree.glob("lib*/**/verbena/*.so*"), *tree.glob("lib*/**/libverbena.so*")]:
            copy = stage / file.relative_to(tree)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        shutil.copytree(Path(__file__).resolve().parents[1] / "pyverbs", stage / "pyverbs")
        shutil.copytree(Path(__file__).resolve().parent / "programs", stage / "programs")
        subprocess.run(["chmod", "-R", "a+rX", stage], check=True)
        yield stage


class Sandbox:
    """Leaving it ends every process that it started."""

    def __init__(self, stage: Path) -> None:
        self.stage = stage
        self._processes: list[subprocess.Popen[bytes]] = []
        self._folder = Path(tempfile.mkdtemp(dir=stage))
        if IS_ROOT:
            shutil.chown(self._folder, "nobody")
        # Anyone but root needs a user namespace too, and has capabilities there only to set the network up.
        privilege = [] if IS_ROOT else ["--map-current-user", "--keep-caps"]
        self._holder = subprocess.Popen(
            ["unshare", "--net", *privilege, "sh", "-ec", f"{NETWORK}\necho ready\nexec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env={"PATH": PATH})
        assert self._holder.stdout
        if (said := self._holder.stdout.readline()) != b"ready\n":
            self._holder.communicate()
            raise Unavailable(f"cannot make a network namespace with a veth pair ({said.decode().strip()}): "
                              "run this as root, and in a container with CAP_SYS_ADMIN and CAP_NET_ADMIN")

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._holder.communicate()

    def start(self, command: list[str], output: Path) -> subprocess.Popen[bytes]:
        enter = ["nsenter", f"--target={self._holder.pid}", "--net"]
        if IS_ROOT:
            enter += ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        else:
            enter += ["--user", "--preserve-credentials", "setpriv"]
        # A program that polls would otherwise spin for ever if we were killed.
        enter += ["--pdeathsig=KILL"]
        with output.open("wb") as file:
            self._processes.append(subprocess.Popen(
                enter + command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, cwd=self._folder,
                env={"PATH": PATH, "HOME": str(self._folder)}, start_new_session=True))
        return self._processes[-1]

    def stop(self) -> None:
        while self._processes:
            process = self._processes.pop()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def file(self, name: str) -> Path:
        return self._folder / name

    def has_listener(self) -> bool:
        """On a TCP port, or on one of the soft CM's, which is an abstract Unix socket."""
        def rows(table: str) -> Iterator[list[str]]:
            with suppress(FileNotFoundError):
                yield from map(str.split, Path(f"/proc/{self._holder.pid}/net/{table}").read_text().splitlines())

        tcp_listens, unix_listens = "0A", "00010000"
        return (any(row[3] == tcp_listens for table in ("tcp", "tcp6") for row in rows(table))
                or any(row[3] == unix_listens and "/cm/" in row[-1] for row in rows("unix")))
