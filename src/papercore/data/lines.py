"""Text files with a sentence on each line."""

import gzip
import zlib
from pathlib import Path

from papercore.errors import UserError

MAX_BYTES = 500_000_000


def read_bytes(path: Path, unzip: bool = True) -> bytes:
    """A file's content; by default unzipped if its name ends in .gz."""
    if not path.is_file():
        raise UserError(f"{path} is {'a folder' if path.is_dir() else 'missing'}; name a file")
    try:
        with gzip.open(path) if unzip and path.suffix == ".gz" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read ({error}); get a complete copy") from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} holds over {MAX_BYTES:,} bytes; use a part of it")
    return content


def not_utf8(source: object) -> UserError:
    return UserError(f"{source} is not UTF-8 text, and may be UTF-16; save it as UTF-8")


def line_end(content: bytes) -> bytes:
    """A file has one kind. A stray carriage return is part of its line, as are U+2028 and its
    kin: taken for an end, it would shift every later line."""
    return b"\r" if b"\r" in content.strip() and b"\n" not in content.strip() else b"\n"


def split_lines(content: bytes, source: object) -> list[str]:
    if b"\0" in content:
        raise not_utf8(source)
    lines = (
        content.removesuffix(b"\n").removesuffix(b"\r").split(line_end(content)) if content else []
    )
    try:
        return [line.rstrip(b"\r").decode("utf-8-sig") for line in lines]
    except UnicodeDecodeError:
        raise not_utf8(source) from None


def read_lines(path: Path) -> list[str]:
    return split_lines(read_bytes(path), path)
