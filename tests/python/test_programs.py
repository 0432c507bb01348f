"""Whole programs, since a crash or a hang at exit shows only from outside."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PENDING = """
import asyncio, gc, os, signal, sys, threading, verbena
from support import channels, pair, started

async def leave_work_pending():
    global kept
    (near, far), (left, right) = await pair(), await channels()
    listener, service = await verbena.listen("127.0.0.1:0"), await verbena.rpc.listen("127.0.0.1:0")
    service.handle("hang", lambda request, call: asyncio.Future())
    serving = await started(service.serve())
    client = await verbena.rpc.connect(service.address)
    work = [far.recv_into(bytearray(1 << 20)), far.send(b"unheard"), left.send(bytes(1 << 20)), left.recv(),
            listener.accept(), client.call("hang", into=bytearray(64))]
    kept = [serving, near, right, await near.lend(bytearray(8), verbena.Access.ALL)] + [await started(w) for w in work]

async def then(last):
    await leave_work_pending()
    last()
    await asyncio.Future()
"""


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=HERE, timeout=60, text=True, capture_output=True)


@pytest.mark.parametrize("ending, status", [
    ("asyncio.run(leave_work_pending())", 0),
    ("asyncio.new_event_loop().run_until_complete(leave_work_pending())", 0),
    ("l = asyncio.new_event_loop(); l.run_until_complete(leave_work_pending()); l.close(); del kept; gc.collect();"
     "asyncio.run(pair())", 0),
    ("asyncio.run(then(lambda: sys.exit(3)))", 3),
    ("signal.signal(2, signal.default_int_handler); asyncio.run(then(lambda: signal.raise_signal(2)))", -signal.SIGINT),
    ("t = threading.Thread(target=asyncio.run, args=[leave_work_pending()]); t.start(); t.join(); del kept", 0),
    ("e = threading.Event(); threading.Thread(target=asyncio.run, args=[then(e.set)], daemon=True).start(); e.wait()",
     0),
    ("asyncio.run(leave_work_pending()); child = os.fork(); asyncio.run(pair()); sys.exit(child and os.wait()[1] != 0)",
     0)])
def test_a_program_ends_cleanly_with_work_pending(ending, status):
    result = run("-c", PENDING + ending)
    assert result.returncode == status, result.stderr


def test_a_forked_child_is_refused_its_parents_client():
    result = run("-c", """
import asyncio, os, sys, verbena
async def connect():
    global service, serving
    service = await verbena.rpc.listen("127.0.0.1:0")
    serving = asyncio.create_task(service.serve())
    return await verbena.rpc.connect(service.address)
async def call():
    try:
        await client.call("any")
    except verbena.Error as error:
        print(error.code, flush=True)
client = asyncio.run(connect())
if os.fork() == 0:
    asyncio.run(call())
    os._exit(0)
sys.exit(os.wait()[1] != 0)
""")
    assert (result.returncode, result.stdout) == (0, "EPERM\n"), result.stderr


def test_the_manuals_programs_run():
    page = (HERE.parents[1] / "docs/python.md").read_text()
    programs = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert [(result.returncode, result.stderr) for result in (run("-c", each) for each in programs)] == [(0, "")] * 2


def test_the_example_moves_its_pages():
    result = run(HERE.parents[1] / "examples/kv_cache.py")
    assert (result.returncode, result.stdout, result.stderr) == (0, "100 pages of 32 KiB arrived\n", "")
