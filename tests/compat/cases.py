"""Which programs run, with which flags, and what counts as their success."""

from collections.abc import Iterator
from dataclasses import replace

from case import Case, Check, Program, never, prints
from sandbox import ADDRESS
from stacks import STACK_PACKAGES, stacks

PACKAGES = ["fio", "ibverbs-utils", "iproute2", "libfabric-bin", "perftest", "python3-pyverbs", "qperf", "rdmacm-utils",
            "ucx-utils", "util-linux", *STACK_PACKAGES]

# A number above zero: neither 0.00, nor inf or nan.
POSITIVE = r"(?=[\d.]*[1-9])\d+(?:\.\d+)?"


def pair(name: str, command: str, to_server: str, *checks: Check) -> Case:
    """Both ends take the same flags and print the same results."""
    return Case(name, Program(f"{command} {to_server}", *checks), Program(command, *checks))


def with_flags(case: Case, suffix: str, flags: str) -> Case:
    return replace(case, name=f"{case.name}/{suffix}", launcher=case.launcher.replace(" run ", f" run {flags} "))


def on_roce(case: Case) -> Case:
    return with_flags(case, "roce", "--profile roce")


def checked(case: Case) -> Case:
    """These programs make no mistake, so --check must report none."""
    return with_flags(case, "checked", "--error-exitcode 9")


def pingpong(kind: str, suffix: str = "", flags: str = "") -> Case:
    program = f"ibv_{kind}_pingpong"
    # With -c the server reports wrong bytes, but not in its status.
    return pair(program + suffix, f"{program} -c -n 50 {flags}", "127.0.0.1",
                prints(rf"^50 iters in .* = {POSITIVE} usec/iter"), never("invalid data"))


def ibverbs_utils() -> Iterator[Case]:
    yield Case("ibv_devices", Program("ibv_devices", prints(r"^\s+verbena0\s+[0-9a-f]{16}$")))
    yield Case("ibv_devinfo", Program("ibv_devinfo -v", prints(r"hca_id:\s+verbena0"), prints(r"\sstate:\s+PORT_ACTIVE"),
                                      prints(r"link_layer:\s+InfiniBand"), prints(r"GID\[ +\d+\]", 4)))
    for kind in "rc", "uc", "ud", "srq":
        yield pingpong(kind)
        yield pingpong(kind, "/events", "-e")
        yield on_roce(pingpong(kind, "", "-g 1"))
        yield checked(on_roce(pingpong(kind, "/events", "-e -g 1")))


def multicast() -> Case:
    """The receiver listens on no port. It says that it has joined, and posts its receives before that."""
    mckey = f"stdbuf -oL mckey -m 239.1.2.3 -b {ADDRESS} -C 10"
    finished = prints("^data transfers complete"), prints("^return status 0")
    return Case("mckey", Program(f"{mckey} -s", *finished), Program(mckey, *finished),
                is_ready=lambda box: "joined dgid" in box.file("server").read_text())


def rdmacm_utils() -> Iterator[Case]:
    pings = prints(r"ping data: rdma-ping-\d: [A-J]", 10)
    rping = f"rping -a {ADDRESS} -C 10 -V -v"
    finished = prints("^data transfers complete"), prints("^return status 0")
    pinging = Case("rping", Program(f"{rping} -c", pings, never("mismatch")), Program(f"{rping} -s", pings))
    yield checked(pinging)
    for case in (
        pinging,
        pair("ucmatose", "ucmatose -c 4", f"-s {ADDRESS}", *finished),
        pair("udaddy", "udaddy", f"-s {ADDRESS}", *finished),
        Case("rdma_server", Program(f"rdma_client -s {ADDRESS}", prints("rdma_client: end 0")),
             Program("rdma_server", prints("rdma_server: end 0"))),
        multicast(),
    ):
        yield case
        yield on_roce(case)


def timed_figures(count: int) -> Check:
    """perftest measures the processor's clock after its run. On a busy machine that can fail, and it then scales by zero."""
    positive, any_figure = prints(rf"^{POSITIVE}$", count), prints(r"^(?:\d+\.\d+|-?inf|-?nan)$", count)
    return lambda output: (any_figure if "Correlation coefficient" in output else positive)(output)


def perftest() -> Iterator[Case]:
    sizes_up_to_8_mib = 23
    for verb in "send", "write", "read", "atomic":
        for kind, unit in ("lat", "latency"), ("bw", "bandwidth"):
            variants = {"": "", "/cm": "-R"}
            if verb != "write":
                variants["/events"] = "-e"
            if verb != "atomic":
                variants["/sizes"] = "-a"
            if kind == "bw":
                variants |= {"/both-ways": "-b", "/16-qps": "-q 16"}
            for suffix, flags in variants.items():
                # Without --output it wants a PCI bus in sysfs. With it, it prints one figure for each size.
                command = f"ib_{verb}_{kind} -F --output {unit} -n {5 if flags == '-a' else 100} {flags}"
                figures = timed_figures(sizes_up_to_8_mib if flags == "-a" else 1)
                case = Case(f"ib_{verb}_{kind}{suffix}", Program(f"{command} 127.0.0.1", figures), Program(command))
                # This one takes any event for its completion; see docs/compatibility.md.
                if case.name == "ib_atomic_lat/events":
                    case = with_flags(case, "strict-arming", "--nic minimal --limit atomics=1")
                yield case


def qperf() -> Iterator[Case]:
    def figures(test: str) -> list[str]:
        if test.endswith("_lat"):
            return ["latency"]
        if not test.endswith("_bw"):
            return ["msg_rate"]
        # Messages may be lost on the unreliable kinds, so each end's count is shown.
        counts = ["loc_recv_msgs", "rem_recv_msgs"] if "_bi_" in test else []
        return counts + (["bw"] if test.startswith("rc_") else ["send_bw", "recv_bw"])

    tests = [f"{kind}_{test}" for kind in ("rc", "uc", "ud") for test in ("bw", "bi_bw", "lat")]
    tests += [f"{kind}_rdma_write_{test}" for kind in ("rc", "uc") for test in ("bw", "lat", "poll_lat")]
    tests += ["rc_rdma_read_bw", "rc_rdma_read_lat", "rc_compare_swap_mr", "rc_fetch_add_mr"]
    tests += ["ver_rc_compare_swap", "ver_rc_fetch_add"]
    for test in tests:
        checks = [prints(rf"^\s+{figure}\s+=\s+{POSITIVE} ") for figure in figures(test)]
        # One second is the least that it takes.
        client = Program(f"qperf 127.0.0.1 --time 1 --unify_units -vvs {test} quit", *checks, never("mismatch|failed"))
        yield Case(f"qperf/{test}", client, Program("qperf"))


def libfabric() -> Iterator[Case]:
    # A row for each size, in which all ten messages were acknowledged. -c checks their bytes.
    yield pair("fi_pingpong", "fi_pingpong -p verbs -e msg -c -I 10", ADDRESS, prints(r"^\d+[km]? +10 +=10 ", 6))


def fio() -> Iterator[Case]:
    job = "fio --name=job --ioengine=rdma --port=7471 --bs=64k --size=4m --iodepth=4"
    no_error = prints(r"err= 0:")
    for verb in "write", "read":
        # To this engine, rw=write means the client, whichever way the data moves.
        client = Program(f"{job} --rw=write --hostname={ADDRESS} --verb={verb}", no_error,
                         prints("issued rwts: total=0,64,0,0 short=0,0,0,0 dropped=0,0,0,0"), prints("io=4096KiB"))
        yield Case(f"fio/{verb}", client, Program(f"{job} --rw=read", no_error))


def pyverbs() -> Iterator[Case]:
    # The script counts the passes itself.
    yield Case("pyverbs", Program("{stage}/pyverbs/run {stage}/bin/verbena"), launcher="")


def what_does_not_run() -> Iterator[Case]:
    """They must fail at once and in the way that docs/compatibility.md says."""
    yield Case("unsupported/rsockets",
               Program("rstream", prints("rsocket failed: Operation not supported"), status=255))


def all_cases() -> list[Case]:
    groups = ibverbs_utils, rdmacm_utils, perftest, qperf, libfabric, fio, pyverbs, stacks, what_does_not_run
    return [case for group in groups for case in group()]
