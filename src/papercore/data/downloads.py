"""Real data sets: found in the data folder, or downloaded, and checked either way."""

import gzip
import hashlib
import sys
import zlib
from dataclasses import dataclass

from papercore.data.folders import data_folder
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
        try:
            content = path.read_bytes() if path == plain else gzip.decompress(path.read_bytes())
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"{path} cannot be read ({error}); delete it to download it") from None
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
            cause = "the wrong checksum" if "hash of" in str(error) else type(error).__name__
            raise UserError(
                f"could not download {self.url} ({cause}); put the file at {target}, "
                "or name a data folder that has it with --data-dir"
            ) from None
