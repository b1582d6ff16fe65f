"""Reading the text files that users hand in."""

from pathlib import Path

from fairlap.errors import FairlapError


def read_text(path: Path, limit_bytes: int) -> str:
    """The file as UTF-8, with or without a byte-order mark, and with any line ending."""
    try:
        if path.stat().st_size > limit_bytes:
            raise FairlapError(f"{path}: over the limit of {limit_bytes >> 20} MiB. Cut it down.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FairlapError(f"{path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise FairlapError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
