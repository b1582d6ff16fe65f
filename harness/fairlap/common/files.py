"""Reading the files that users hand in."""

import gzip
import io
import json
import tomllib
import zlib
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from fairlap.errors import FairlapError

MAX_TOML_BYTES = 1 << 20


def refuse_unusable(path: Path, limit_bytes: int) -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise FairlapError(f"{path}: {error.strerror}. Check the path.") from None
    # A pipe has no size to check, and could not be read a second time for its hash.
    if not path.is_file():
        raise FairlapError(f"{path}: a folder or a pipe. Give a regular file.")
    if size > limit_bytes:
        raise FairlapError(f"{path}: over the limit of {limit_bytes >> 20:,} MiB. Cut it down.")


def read_text(path: Path, limit_bytes: int) -> str:
    """The file as UTF-8, with or without a byte-order mark, and with any line ending.

    A .gz file is unpacked, and the limit is on what it unpacks to.
    """
    refuse_unusable(path, limit_bytes)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise FairlapError(f"{path}: not a whole gzip file ({error}). Copy it again.") from None
    if len(data) > limit_bytes:
        raise FairlapError(f"{path}: it unpacks to over {limit_bytes >> 20:,} MiB. Cut it down.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise FairlapError(
            f"{path}: not UTF-8 text. Save it as UTF-8 or, if it is gzipped, end its name with .gz."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except (ValueError, RecursionError) as error:
        raise FairlapError(
            f'{path}: not valid TOML: {error}. Text, and a size such as "128K", needs quotes.'
        ) from None


def toml_table(heading: str, values: Mapping[str, object]) -> str:
    """Of numbers, booleans and text, which JSON writes as TOML does."""
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
    return "".join(f"{line}\n" for line in (heading, *lines) if line)
