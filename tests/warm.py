"""A stand-in for `python` whose processes start with the large libraries already imported.

A command, its workers and its kernel spend ten seconds on imports, and the tests start hundreds.
So a server imports those libraries once, and forks for each `python -m`. Nothing of papercore is
imported beforehand. Tests marked `full`, and those that start `helpers.COMMAND`, have the real
interpreter.
"""

import contextlib
import json
import os
import signal
import socket
import sys

LIBRARIES = """torch torch._dynamo seaborn matplotlib.backends.backend_pdf fontTools.subset
papermill nbconvert ipykernel.kernelapp ipywidgets pydantic typer sklearn.datasets"""
MODULES = ("papercore", "papermill", "ipykernel_launcher")
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
MOST_FILES = 64


@contextlib.contextmanager
def warm_python(folder):
    """The path of the stand-in. The server ends with this process."""
    import shlex
    import subprocess

    program, address = folder / "python", str(folder / "socket")
    words = shlex.join([sys.executable, "-IS", __file__, address])
    program.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    program.chmod(0o755)
    one_thread = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | one_thread
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", __file__, address], env=environment, **pipes) as p:
        assert p.stdout.readline()
        yield str(program)


def ask(address, words):
    """Hand this process's files and signals to a fork, and end as it does."""
    start = words.index("-m") if "-m" in words[:2] else None
    path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    is_patched = any(os.access(f"{folder}/sitecustomize.py", os.F_OK) for folder in path)
    if start is None or is_patched or not words[start + 1].startswith(MODULES):
        os.execv(sys.executable, [sys.executable, *words])
    files = []
    for number in range(512):
        with contextlib.suppress(OSError):
            files += [number] if os.get_inheritable(number) else []
    job = {"argv": words[start + 1 :], "files": files, "environment": dict(os.environ)}
    job |= {"folder": os.getcwd(), "is_safe": "-P" in words[:start]}  # noqa: PTH109
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"-"], files)
    server.sendall(json.dumps(job).encode() + b"\n")
    for number in SIGNALS:
        signal.signal(number, lambda number, _: server.send(bytes([number])))
    for number in files:
        os.close(number)
    code = int(server.recv(8) or 1)
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def serve(address):
    import gc
    import importlib
    import select

    sys.modules["rfc3987_syntax"] = None  # as in papercore's kernel
    for name in LIBRARIES.split():
        importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("ready", flush=True)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                listener.close()
                watch(client, os.path.join(os.path.dirname(address), "python"))  # noqa: PTH118, PTH120


def watch(client, program):
    """Fork again, pass signals on, and report the exit code."""
    import threading

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    files, stream = socket.recv_fds(client, 1, MOST_FILES)[1], client.makefile("rb")
    job = json.loads(stream.readline())
    if not (child := os.fork()):
        stream.close()
        client.close()
        become(job, files, program)
    for number in files:
        os.close(number)

    def pass_on():
        with contextlib.suppress(OSError):
            while number := stream.read(1):
                os.kill(child, number[0])
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=pass_on, daemon=True).start()
    with contextlib.suppress(OSError):
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def become(job, files, program):
    import atexit
    import fcntl
    import runpy
    import traceback

    moved = [fcntl.fcntl(number, fcntl.F_DUPFD, 512) for number in files]
    for number in files:
        os.close(number)
    for ours, theirs in zip(moved, job["files"], strict=True):
        os.dup2(ours, theirs)
        os.close(ours)
    os.setsid()
    os.chdir(job["folder"])
    os.environ.clear()
    os.environ.update(job["environment"])
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = [] if job["is_safe"] else [job["folder"]]
    sys.executable, sys.argv = program, job["argv"]
    if sys.argv[0] == "ipykernel_launcher":  # it would set this before matplotlib's import
        sys.modules["matplotlib"].rcParams["backend"] = "module://matplotlib_inline.backend_inline"
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        code = 0
    except SystemExit as end:
        code = end.code or 0
    except BaseException:
        code = traceback.format_exc()
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(code if isinstance(code, int) else 1)


if __name__ == "__main__":
    ask(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else serve(sys.argv[1])
