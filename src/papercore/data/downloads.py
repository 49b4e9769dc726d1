"""Real data sets: found in the data folder, or downloaded, and checked either way."""

import hashlib
import io
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from papercore.data.folders import data_folder
from papercore.data.lines import read_bytes
from papercore.errors import UserError


@dataclass(frozen=True)
class RemoteFile:
    name: str  # its place under the data folder
    url: str
    checksum: str  # "algorithm:digest"
    gzipped: str | None = None  # the checksum of what `url` serves, if that is the file gzipped

    def find(self) -> Path | None:
        """The copy in the data folder, which may be gzipped."""
        copies = (data_folder() / f"{self.name}{suffix}" for suffix in ("", ".gz"))
        return next((path for path in copies if path.exists()), None)

    def read(self) -> bytes:
        path = self.find() or self._download()
        content = read_bytes(path, unzip=path.name != Path(self.name).name)
        algorithm, _, expected = self.checksum.partition(":")
        found = hashlib.new(algorithm, content).hexdigest()
        if found != expected:
            raise UserError(
                f"{path} has the wrong checksum ({algorithm} {found}, not {expected}), so it is "
                f"incomplete or was edited; delete it to download it, or replace it with {self.url}"
            )
        return content

    def read_member(self, name: str) -> bytes:
        """One file of a tar archive. Nothing is unpacked to disk."""
        with tarfile.open(fileobj=io.BytesIO(self.read())) as archive:
            member = archive.extractfile(next(m for m in archive if Path(m.name).name == name))
            assert member  # the checksum has shown which archive this is
            return member.read()

    def _download(self) -> Path:
        import pooch

        target = data_folder() / (f"{self.name}.gz" if self.gzipped else self.name)
        checksum = self.gzipped or self.checksum
        downloader = pooch.HTTPDownloader(timeout=30, progressbar=sys.stderr.isatty())
        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(self.url, checksum, target.name, target.parent, None, downloader)
        except (OSError, ValueError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"the server answered {status}" if status else type(error).__name__
            cause = "it arrived with the wrong checksum" if "hash of" in str(error) else cause
            raise UserError(
                f"could not download {self.url} ({cause}); put the file at {target}, "
                "or name a data folder that has it with --data-dir"
            ) from None
        return target
