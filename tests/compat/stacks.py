"""The large stacks, which find the device through /sys and /dev: UCX, MPI, Gloo and iSER."""

import os
import re
from collections.abc import Iterator

from case import Case, Check, Program, never, prints
from sandbox import ADDRESS

STACK_PACKAGES = ["infiniband-diags", "libgloo-dev", "libiscsi-bin", "libmpich-dev", "libopenmpi-dev", "mpich",
                  "openmpi-bin", "tgt"]
# A folder with conda-forge's environments `mpich` and `openmpi`, each with its UCX.
CONDA = os.environ.get("VERBENA_CONDA")

# Each is traced, to prove that verbs carried its data, and checked.
LAUNCHER = "{stage}/bin/verbena run --trace --error-exitcode 9 --"
NO_UCX_ERROR = never(r"UCX +(ERROR|WARN)")


def posts(opcode: str) -> Check:
    return lambda output: "" if re.search(rf"request qp_num=\d+ {opcode}", output) else f"posted no {opcode}"


def traced(name: str, client: Program, server: Program | None = None) -> Case:
    return Case(name, client, server, launcher=LAUNCHER)


def ucx(name: str, folder: str) -> Iterator[Case]:
    def perftest(suffix: str, transport: str, flags: str, opcode: str) -> Case:
        command = f"env UCX_TLS={transport} UCX_ATOMIC_MODE=device {folder}ucx_perftest"
        client = Program(f"{command} 127.0.0.1 -n 50 -w 5 {flags}", prints(r"^Final: +50 "), posts(opcode),
                         NO_UCX_ERROR)
        return traced(f"{name}/{suffix}", client, Program(command, NO_UCX_ERROR))

    yield Case(f"{name}/info", Program(f"{folder}ucx_info -d", prints("Transport: (rc|ud)_verbs", 2), NO_UCX_ERROR))
    yield perftest("tag", "rc", "-t tag_lat", "SEND")
    yield perftest("tag-1m", "rc", "-t tag_bw -s 1048576", "SEND")
    # ucp_put_bw marks its last put in a buffer that others are still sending, which --check reports.
    yield perftest("put", "rc", "-t ucp_put_lat", "RDMA_WRITE")
    yield perftest("get", "rc", "-t ucp_get", "RDMA_READ")
    # UCX's rc_verbs transport has no atomics, so its protocols send them as messages.
    yield perftest("fetch-add", "rc", "-t ucp_fadd", "SEND")
    yield perftest("compare-swap", "rc", "-t ucp_cswap", "SEND")
    yield perftest("ud", "ud", "-t tag_lat", "SEND")
    for count in range(10):
        yield perftest(f"sleep-{count}", "rc", "-t tag_lat -I -E sleep", "SEND")


def mpi(name: str, compiler: str, launch: str, *checks: Check) -> Case:
    script = f"{compiler} {{stage}}/programs/mpi.c -o mpi && {launch} -n 4 ./mpi"
    return traced(name, Program(f"sh -c '{script}'", prints(r"rank \d of 4 is right", 4), *checks))


def mpis(name: str, mpich: str, openmpi: str, over_ofi: str) -> Iterator[Case]:
    """Each pattern gives that MPI's programs. Left alone, they would use shared memory."""
    large = posts("RDMA_(READ|WRITE)")
    yield mpi(f"{name}mpich/ucx", f"MPICH_CC=gcc {mpich.format('mpicc')}",
              f"UCX_TLS=rc,self MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx {mpich.format('mpiexec')}", posts("SEND"),
              large)
    compiler = f"OMPI_CC=gcc {openmpi.format('mpicc')}"
    run = f"{openmpi.format('mpirun')} --oversubscribe"
    # Without DEVX, UCX's strong fence reads with a key that is not valid.
    yield mpi(f"{name}openmpi/ucx", compiler, f"UCX_TLS=rc,self UCX_FENCE_MODE=weak {run} --mca pml ucx --mca osc ucx "
              "--mca btl self", posts("SEND"), large)
    yield mpi(f"{name}openmpi/libfabric", compiler, f"{run} --mca pml cm --mca mtl ofi "
              f"--mca mtl_ofi_provider_include \"verbs;ofi_rxm\" {over_ofi}", posts("SEND"))


def others() -> Iterator[Case]:
    yield traced("ibstat", Program("ibstat", prints("^CA 'verbena0'"), prints("State: Active")))
    yield traced("ib_send_bw/both-ways-events-16-qps",
                 Program("ib_send_bw -F --output bandwidth -n 100 -b -e -q 16 127.0.0.1", posts("SEND"),
                         prints(r"^\d+\.\d+$")), Program("ib_send_bw -F --output bandwidth -n 100 -b -e -q 16"))
    yield traced("gloo", Program("sh -c 'g++ {stage}/programs/gloo.cpp -o gloo -lgloo && ./gloo'",
                                 prints(r"rank \d of 2 is right", 2), posts("RDMA_WRITE")))
    yield traced("iser", Program(f"{{stage}}/programs/iser {ADDRESS}", prints("^Total size:16777216"),
                                 prints("finished"), posts("RDMA_WRITE")))


def stacks() -> Iterator[Case]:
    yield from ucx("ucx", "")
    # Open MPI 4's one-sided operations over btl/ofi go wrong on any provider, and Open MPI 5 has no osc/pt2pt.
    yield from mpis("", "{}.mpich", "{}.openmpi", "--mca btl self --mca osc pt2pt")
    yield mpi("openmpi/defaults", "OMPI_CC=gcc mpicc.openmpi", "mpirun.openmpi --oversubscribe")
    yield from others()
    if CONDA:
        yield from ucx("conda/ucx", f"{CONDA}/mpich/bin/")
        # conda's MPICH leaves the run path to conda's own compiler.
        mpich = f"LD_RUN_PATH={CONDA}/mpich/lib {CONDA}/mpich/bin/{{}}"
        yield from mpis("conda/", mpich, f"{CONDA}/openmpi/bin/{{}}", "--mca btl self,sm")
        yield mpi("conda/openmpi/defaults", f"OMPI_CC=gcc {CONDA}/openmpi/bin/mpicc",
                  f"{CONDA}/openmpi/bin/mpirun --oversubscribe")
