"""Real data sets: found in the data folder, or downloaded, and checked either way."""

import hashlib
import sys
from dataclasses import dataclass

from papercore.data.folders import data_folder
from papercore.data.lines import read_bytes
from papercore.errors import UserError


@dataclass(frozen=True)
class RemoteFile:
    name: str  # its place under the data folder
    url: str
    checksum: str  # "algorithm:digest"

    def read(self) -> bytes:
        """The file's content. A copy in the data folder may be gzipped."""
        plain = data_folder() / self.name
        zipped = plain.with_name(plain.name + ".gz")
        if not plain.exists() and not zipped.exists():
            self._download()
        path = plain if plain.exists() else zipped
        content = read_bytes(path)
        algorithm, _, expected = self.checksum.partition(":")
        found = hashlib.new(algorithm, content).hexdigest()
        if found != expected:
            raise UserError(
                f"{path} has the wrong checksum ({algorithm} {found}, not {expected}), so it is "
                f"incomplete or was edited; delete it to download it, or replace it with {self.url}"
            )
        return content

    def _download(self) -> None:
        import pooch

        target = data_folder() / self.name
        downloader = pooch.HTTPDownloader(timeout=30, progressbar=sys.stderr.isatty())
        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(self.url, self.checksum, target.name, target.parent, None, downloader)
        except (OSError, ValueError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"the server answered {status}" if status else type(error).__name__
            cause = "it arrived with the wrong checksum" if "hash of" in str(error) else cause
            raise UserError(
                f"could not download {self.url} ({cause}); put the file at {target}, "
                "or name a data folder that has it with --data-dir"
            ) from None
