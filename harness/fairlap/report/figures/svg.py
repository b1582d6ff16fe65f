"""Shrinks Matplotlib's SVG to under half, which keeps a report small enough to commit."""

import re

_PAINT = re.compile(r' (clip-path|style)="([^"]*)"')
_CLIP_ID = re.compile(r'(?<=[#"])p[0-9a-f]{10}\b')


def compact(svg: bytes) -> bytes:
    """Only tags change, so the text is as it was."""
    classes: dict[str, str] = {}
    clips: dict[str, str] = {}
    is_kept: list[bool] = []  # for each open group

    def rewrite(found: re.Match[str]) -> str:
        tag = " ".join(found[1].split())
        if re.fullmatch(r"<g( .*)?(?<!/)>", tag):
            is_kept.append(not re.fullmatch(r'<g( id="[^"]*")?>', tag))
        if (tag == "</g>" and not is_kept.pop()) or re.fullmatch(r'<g( id="[^"]*")?/?>', tag):
            return ""
        tag = re.sub(r"(\.\d\d)\d+", r"\1", tag)  # a hundredth of a point
        tag = re.sub(r' transform="rotate\(-0 [^"]*"', "", tag)
        # A clip path's id is a hash of its corners, whose last bits differ between machines.
        tag = _CLIP_ID.sub(lambda found: clips.setdefault(found[0], f"c{len(clips)}"), tag)
        # Replace repeated inline styles with CSS classes.
        if styles := [
            f"{name}:{value}".removeprefix("style:") for name, value in _PAINT.findall(tag)
        ]:
            name = classes.setdefault(";".join(styles), f"s{len(classes)}")
            tag = re.sub(r"(?=/?>$)", f' class="{name}"', _PAINT.sub("", tag), count=1)
        return tag

    text = re.sub(r"(<[^>]*>)(?:\s*\n\s*(?=<))?", rewrite, svg.decode())
    rules = "".join(f".{name}{{{style}}}" for style, name in classes.items())
    return text.replace("</style>", f"{rules}</style>", 1).encode()
