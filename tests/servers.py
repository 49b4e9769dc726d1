"""A real Slurm and a real sshd, each on loopback and with throwaway keys."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from helpers import ROOT, require, wait_until

SYSTEM_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])


def programs(*names):
    found = [shutil.which(name, path=SYSTEM_PATH) for name in names]
    require(all(found), f"needs {', '.join(names)}")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def daemon(*command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def slurm_cluster():
    """Yields the value of SLURM_CONF."""
    munged, controller, node, _ = programs("munged", "slurmctld", "slurmd", "sbatch")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))  # a short path
        for name in ("state", "spool", "munge"):
            (folder / name).mkdir()
        text = (ROOT / "tests/reference/slurm.conf").read_text()
        values = {"HOST": socket.gethostname().partition(".")[0], "USER": getpass.getuser()}
        values |= {"DIR": folder, "PORT": free_port(), "NODE_PORT": free_port()}
        for name, value in values.items():
            text = text.replace(f"@{name}@", str(value))
        (folder / "slurm.conf").write_text(text)
        (folder / "munge/key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={folder}/munge/{kind}" for kind in ("key", "log", "pid", "seed")]
        stack.enter_context(daemon(munged, "-F", "-f", f"--socket={folder}/munge/sock", *files))
        wait_until((folder / "munge/sock").exists)
        env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
        for program in (controller, node):
            stack.enter_context(daemon(program, "-D", env=env))

        def ask(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout

        wait_until(lambda: "idle\n" in ask("sinfo", "-h", "-o", "%T"))
        yield env["SLURM_CONF"]
        ask("scancel", "-n", "papercore")
        wait_until(lambda: not ask("squeue", "-h"))


@contextlib.contextmanager
def ssh_server(folder):
    """Yields a folder for the PATH. Its `ssh` knows `one`, `two`, `down` and `stranger`."""
    sshd, ssh, keygen, _ = programs("sshd", "ssh", "ssh-keygen", "rsync")
    require(os.getuid() or Path("/run/sshd").is_dir(), "as root, sshd needs the folder /run/sshd")
    port = free_port()
    for name in ("host", "user"):
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    passed = "PIP_* SSL_* *_CA_BUNDLE *_PROXY *_proxy"  # set-up there finds packages as we do
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nPasswordAuthentication no\nUsePAM no\n"
        f"AcceptEnv {passed}\n"
    )
    (folder / "config").write_text(
        f"Host down\nPort {free_port()}\nHost stranger\nUserKnownHostsFile /dev/null\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nBatchMode yes\n"
        f"UserKnownHostsFile {folder}/known\nSendEnv {passed}\n"
    )
    (folder / "bin").mkdir()
    client = shlex.join([ssh, "-F", str(folder / "config")])
    (folder / "bin/ssh").write_text(  # with DROP_AFTER, the line goes dead after that many bytes
        f"#!/bin/bash\nif [[ $DROP_AFTER && $* == *--server* ]]; then\n"
        f'exec {client} "$@" > >(dd bs=1 count="$DROP_AFTER" status=none; kill $$)\nfi\n'
        f'exec {client} "$@"\n'
    )
    (folder / "bin/ssh").chmod(0o755)
    with daemon(sshd, "-D", "-f", folder / "sshd_config"):
        wait_until(lambda: is_listening(port))
        yield folder / "bin"
