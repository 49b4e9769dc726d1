"""Commands and files, to and from one machine. ssh's configuration and host-key checks apply."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from papercore.data.folders import checkout, project
from papercore.errors import UserError

SSH = ["ssh", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=15"]
SSH_FAILED = 255
NOT_COPIED = ("/.venv", "/outputs", "/data", "/.git/config", "/.git/hooks", ".env", "/venv")
MIRRORED = ("src", "notebooks", "params")  # a file deleted here is deleted there


@dataclass(frozen=True)
class Host:
    name: str
    folder: str = "papercore"  # from the home folder there, unless absolute

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(\w[\w.+-]*@)?\w[\w.+-]*", self.name):
            raise UserError(
                f"{self.name!r} is not a host; write user@address, or a name from ~/.ssh/config, "
                "which is also where a port or an IPv6 address goes"
            )
        for program in ("ssh", "rsync"):
            if not shutil.which(program):
                raise UserError(f"`papercore remote` needs `{program}`; install it")
        object.__setattr__(self, "folder", self.folder.removeprefix("~/") or ".")

    def start(self, arguments: Sequence[str], extras: Iterable[str], data: Path | None) -> None:
        """Copy the checkout and any data, and start `run_all.sh` so that it outlives us."""
        if not (root := checkout()) or root != project():
            raise UserError("`papercore remote run` copies a checkout; run it from a clone")
        if data and not data.is_dir():
            raise UserError(f"--data-dir: {data} is not a folder on this machine; name one")
        self.call("prepare")
        excluded = [f"--exclude={pattern}" for pattern in NOT_COPIED]
        options = ["--links", "--perms", *excluded, "--filter=:- .gitignore"]
        self.rsync([*options, "./", f"{self.name}:./"], root)
        self.rsync([*options, "--delete", "--existing", *MIRRORED, f"{self.name}:./"], root)
        if data:
            self.rsync(["--copy-links", "./", f"{self.name}:./data/"], data)
        self.call("start", ",".join(extras), *arguments)

    def call(self, action: str, *arguments: str, capture: bool = False) -> str:
        """An action of job.sh. Its output goes to ours, unless `capture`."""
        command = shlex.join(["bash", "-s", "--", action, self.folder, *arguments])
        script = Path(__file__).with_name("job.sh").read_text()
        return self._run([*SSH, "--", self.name, command], script, None, capture)

    def rsync(self, arguments: Sequence[str], here: Path, names: str = "") -> None:
        """Both ends start in their folders, so that rsync never parses a user's path."""
        there = f"--rsync-path=cd -- {shlex.quote(self.folder)} && rsync"
        options = ["--recursive", "--times", "--compress", "-e", " ".join(SSH), there]
        self._run(["rsync", *options, *arguments], names, here, capture=True)

    def _run(self, command: list[str], text: str, folder: Path | None, capture: bool) -> str:
        result = subprocess.run(
            command,
            input=text,
            cwd=folder,
            stdout=subprocess.PIPE if capture else None,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            check=False,
        )
        if result.returncode == 0:
            return result.stdout or ""
        cause = " ".join(result.stderr.strip().splitlines()[-3:]) or f"code {result.returncode}"
        if command[0] == "rsync":
            raise UserError(f"copying broke off with {self.name} ({cause}); repeat it to carry on")
        if result.returncode == SSH_FAILED:
            raise UserError(
                f"cannot reach {self.name} ({cause}); check that `ssh {self.name}` works"
            )
        raise UserError(f"{self.name}: {cause}")
