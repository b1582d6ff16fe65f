"""The parts of a report, as plain text. Each output format does its own escaping."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: list[str]


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many leading columns hold text; the rest hold numbers
    folded: bool = False
    links: dict[str, str] = field(default_factory=dict)  # from a first cell's text to a Page's stem


@dataclass(frozen=True)
class Figure:
    stem: str  # the path of its SVG and PNG within the report, without a suffix
    description: str
    svg: bytes
    png: bytes
    pdf: Callable[[], bytes] = field(default=bytes, compare=False)  # drawn only on request


@dataclass(frozen=True)
class Charts:
    """For the browser to draw. A page has at most one, and its Markdown leaves it out."""

    json: str


@dataclass(frozen=True)
class Link:
    text: str
    target: str  # an https address, or the stem of another Page
    note: str = ""


@dataclass(frozen=True)
class Links:
    items: list[Link]


Block = Heading | Code | Paragraph | Bullets | Table | Figure | Charts | Links


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Page:
    """One that the first page links to."""

    stem: str  # its path within the report, without a suffix
    title: str
    sections: list[Section]
    note: str = ""  # beside the link
