"""Reading users' delimited text, as programs and spreadsheets write it."""

import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from papercore.data.lines import MAX_BYTES, not_utf8, read_bytes
from papercore.errors import UserError

SEPARATORS = "\t,;|"
HEADER_WITHIN_LINES = 20
_QUOTED = re.compile(r'(?<![^\t\n]) *"((?:[^"]|"")*+)" *(?![^\t\n])')


def find_file(folder: Path, name: str) -> Path:
    """`name` in `folder`, gzipped or not."""
    if folder.is_file():
        raise UserError(f"{folder} is a file; name the folder that holds it")
    for path in (folder / name, folder / f"{name}.gz"):
        if path.is_file():
            return path
    raise UserError(f"{folder / name} is missing; put it there, or name the folder that has it")


def read_rows(
    path: Path, columns: Sequence[str], optional: Sequence[str] = (), needs_a_header: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and its cells in `columns`. Titles and blank rows are skipped.

    The cells of `optional` follow, if the file has all of those. A file that may lack a header
    then has just `columns`, between tabs.
    """
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            start, separator, header = _find_header(path, file, columns, needs_a_header)
            wanted = [*columns, *optional] if set(optional) <= set(header) else columns
            places = [header.index(column.lower()) for column in wanted]
            for line, row in _records(path, file, start, separator, len(header)):
                cells = [cell.strip() for cell in row]
                if not any(cells) or [cell.lower() for cell in cells] == header:  # joined files
                    continue
                if len(cells) <= max(places) or any(cells[len(header) :]):
                    raise UserError(
                        f"{path}, line {line}: {len(cells)} cells, where the columns are "
                        f"{', '.join(header):.80}; correct the line, or the header"
                    )
                yield line, [cells[place] for place in places]
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read ({error}); get a complete copy") from None


def _records(
    path: Path, file: TextIO, start: int, separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """A quotation mark that opens no proper cell must not swallow the rows after it."""
    is_quoted = separator != "\t" or _is_quoted(file, start)
    file.seek(0)
    padding = re.compile(f'" +(?=[{separator}\\n]|$)' if is_quoted else "(?!)")
    reader = csv.reader(
        (padding.sub('"', line) for line in itertools.islice(file, start, None)),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    csv.field_size_limit(MAX_BYTES)
    line = start + 1
    try:
        for cells in reader:
            if len(lines := separator.join(cells).split("\n")) > 2 and all(
                each.count(separator) == width - 1 for each in lines if each.strip()
            ):
                raise csv.Error
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error:
        raise UserError(
            f"{path}, line {line}: a quotation mark opens a cell that does not close on its line; "
            'write the cell as in "a 12"" record", or remove the mark'
        ) from None


def _is_quoted(file: TextIO, start: int) -> bool:
    """Between tabs, quotation marks are text, as in any sentence, unless a program has put them
    all there: around the header, around every cell, or around those that need them."""
    file.seek(0)
    if not any('"' in line for line in file):
        return False
    file.seek(0)
    header = "".join(itertools.islice(file, max(0, start - 1), start))
    parts = _QUOTED.split(file.read())
    cells, rest = parts[1::2], "".join(parts[::2])
    if '"' in rest or any("\t" in cell and "\n" in cell for cell in cells):
        return False
    needing = '"\t\n' + "," * ("," not in rest)  # Excel quotes every cell that has a comma
    return '"' in header or not rest.strip() or any(sign in c for c in cells for sign in needing)


def is_spreadsheet_error(cell: str) -> bool:
    return bool(re.fullmatch(r"#(n/a|(div/0|value|ref|num|null|spill)!|name\?)", cell.lower()))


def read_numbers(
    path: Path, columns: Sequence[str], optional: Sequence[str] = ()
) -> list[tuple[int, dict[str, float]]]:
    """`read_rows` for numbers, whose decimal mark may be a comma. There is at least one row."""
    rows = []
    for line, cells in read_rows(path, columns, optional):
        row = {}
        for name, cell in zip([*columns, *optional], cells, strict=False):
            try:
                row[name] = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                raise UserError(
                    f"{path}, line {line}: `{name}` is {cell!r:.40}; write a plain number"
                ) from None
        rows.append((line, row))
    if not rows:
        raise UserError(f"{path} has a header but no rows; get a complete copy")
    if not read_bytes(path).endswith((b"\n", b"\r")):
        raise UserError(
            f"{path}, line {rows[-1][0]}: the file ends within this line, so its last number may "
            "be cut short; get a complete copy, or if this is one, end it with a line break"
        )
    return rows


def _find_header(
    path: Path, file: TextIO, columns: Sequence[str], is_needed: bool
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(itertools.islice(file, HEADER_WITHIN_LINES), 1):
        if "\0" in line:
            raise not_utf8(path)
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            header = [cell.strip().lower() for cell in cells]
            if all(header.count(column.lower()) == 1 for column in columns):
                return number, separator, header
    if not is_needed:
        return 0, "\t", list(columns)
    raise UserError(
        f"{path}: none of the first {HEADER_WITHIN_LINES} lines is a header with the columns "
        f"{', '.join(columns)}, once each; add one, separated by tabs, commas or semicolons"
    )
