"""A flame graph in one SVG file.

The picture is drawn here, so that it shows where scripts do not run. flame.js draws it again
from the whole tree, which has the frames too narrow to be seen until zoomed.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from html import escape
from pathlib import Path
from typing import NamedTuple

from gpufs import text
from gpufs.profile.folded import label
from gpufs.profile.model import Profile, Weight
from gpufs.records import Frame, Frames

_WIDTH, _MARGIN, _ROW, _CHARACTER, _NARROWEST = 1200, 10, 17, 6.7, 0.3
_HEADER, _NOTE_ROW = 104, 16
_LONGEST_SUBJECT = 120


class _Colour(NamedTuple):
    legend: str
    hue: int
    saturation: int
    lightness: int

    def shade(self, name: str) -> str:
        """Differs a little by name, so that neighbours can be told apart."""
        step = zlib.crc32(name.encode()) % 11 - 5 if name and self.saturation else 0
        return f"hsl({self.hue + step},{self.saturation}%,{self.lightness + step}%)"


_PYTHON = _Colour("Python", 322, 85, 80)
_C = _Colour("C", 364, 78, 70)
_CPP = _Colour("C++", 53, 80, 60)
_LINUX = _Colour("Linux kernel", 30, 95, 58)
_GREY = _Colour("host/device boundary", 0, 0, 66)
_AQUA = _Colour("device source, kernel, function", 184, 65, 62)
_GREEN = _Colour("device instruction, offset", 115, 52, 62)
_PLAIN = _Colour("", 0, 0, 86)
_BY_KIND = {
    "python": _PYTHON,
    "linux": _LINUX,
    "boundary": _GREY,
    **dict.fromkeys(("source", "kernel", "function"), _AQUA),
    **dict.fromkeys(("instruction", "offset"), _GREEN),
}

_STYLE = """
text { font: 11px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #111; white-space: pre }
#title { font: bold 16px sans-serif }
.note { fill: #9a3b00 }
#frames g, #reset { cursor: pointer }
#frames g:hover rect { stroke: #000; stroke-width: 0.7 }
#frames .above { opacity: 0.55 }
#frames .match rect { fill: #c77dff }
#reset { fill: #0645ad; text-decoration: underline }
#search { width: 100%; box-sizing: border-box; font: 12px sans-serif }
"""


class _Look(NamedTuple):
    label: str
    fill: str


@dataclass
class _Node:
    where: str = ""
    amount: int = 0
    children: dict[_Look, "_Node"] = field(default_factory=dict)


class _Box(NamedTuple):
    look: _Look
    where: str
    depth: int
    start: int
    amount: int


def _tree(stacks: Mapping[Frames, int], lines: bool) -> _Node:
    @cache
    def describe(frame: Frame) -> tuple[_Look, str]:
        name = label(frame, lines)
        native = _CPP if "::" in name else _C
        colour = native if frame.kind == "native" else _BY_KIND.get(frame.kind, _PLAIN)
        # Without --lines, one Python frame stands for several lines.
        line = f":{frame.line}" if frame.line and (lines or frame.kind != "python") else ""
        return _Look(name, colour.shade(name)), text.printable(frame.file + line)

    root = _Node()
    for frames, amount in stacks.items():
        node = root
        node.amount += amount
        for look, where in map(describe, frames):
            node = node.children.get(look) or node.children.setdefault(look, _Node(where))
            node.amount += amount
    return root


def _boxes(root: _Node) -> Iterator[_Box]:
    """Each before its children, left to right. A stack may be too deep to recurse on."""
    pending = [(_Look("all", _PLAIN.shade("")), root, 0, 0)]
    while pending:
        look, node, depth, start = pending.pop()
        yield _Box(look, node.where, depth, start, node.amount)
        placed = []
        for child_look in sorted(node.children):
            placed.append((child_look, node.children[child_look], depth + 1, start))
            start += node.children[child_look].amount
        pending += reversed(placed)


def _draw(box: _Box, total: int, bottom: int, weight: Weight) -> str:
    scale = (_WIDTH - 2 * _MARGIN) / total
    x, y, width = _MARGIN + box.start * scale, bottom - (box.depth + 1) * _ROW, box.amount * scale
    name, room = box.look.label, int((width - 5) / _CHARACTER)
    shown = name if len(name) <= room else name[: room - 1] + "…" if room >= 3 else ""
    details = f"{name} ({weight.spell(box.amount)}, {100 * box.amount / total:.2f}%) {box.where}"
    return (
        f"<g><title>{escape(details.rstrip())}</title>"
        f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{_ROW - 1}" rx="2" fill="{box.look.fill}"/>'
        f'<text x="{x + 3:.1f}" y="{y + 12}">{escape(shown)}</text></g>'
    )


def _legend() -> Iterator[str]:
    x = float(_MARGIN)
    for colour in (_PYTHON, _C, _CPP, _LINUX, _GREY, _AQUA, _GREEN):
        yield f'<rect x="{x:.0f}" y="56" width="12" height="12" rx="2" fill="{colour.shade("")}"/>'
        yield f'<text x="{x + 16:.0f}" y="66">{colour.legend}</text>'
        x += 34 + len(colour.legend) * _CHARACTER


def _subject(profile: Profile) -> str:
    if len(profile.processes) != 1:
        return text.counted(len(profile.processes), "process", "processes")
    process = profile.processes[0]
    subject = text.printable(f"PID {process.pid}: {process.command or process.name}")
    return subject if len(subject) <= _LONGEST_SUBJECT else subject[:_LONGEST_SUBJECT] + "…"


def _data(boxes: list[_Box], weight: Weight, top: int) -> str:
    strings: dict[str, int] = {}
    rows = [
        [depth, start, amount, *(strings.setdefault(s, len(strings)) for s in (*look, where))]
        for look, where, depth, start, amount in boxes
    ]
    layout = {"margin": _MARGIN, "row": _ROW, "character": _CHARACTER, "narrowest": _NARROWEST}
    everything = {
        "unit": weight.unit,
        "top": top,
        **layout,
        "strings": list(strings),
        "boxes": rows,
    }
    return escape(json.dumps(everything, separators=(",", ":")), quote=False)


def svg_lines(profile: Profile, weight: Weight, lines: bool) -> Iterator[str]:
    """The weight's total must not be zero."""
    boxes = list(_boxes(_tree(profile.weights[weight.name], lines)))
    total = boxes[0].amount
    visible = [box for box in boxes if box.amount / total * (_WIDTH - 2 * _MARGIN) >= _NARROWEST]
    notes = [*profile.caveats(weight.name), *profile.notes[:4]]
    top = _HEADER + _NOTE_ROW * len(notes)
    bottom = top + _ROW * (1 + max(box.depth for box in visible))
    height = bottom + _MARGIN
    title = f"Flame graph of {weight.meaning}" + (
        " (not time)" if weight.name == "launches" else ""
    )
    summary = f"{weight.spell(total)} in {text.duration(profile.duration_ns)}, {_subject(profile)}"
    script = Path(__file__).with_name("flame.js").read_text(encoding="utf-8")
    parts = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}">',
        f"<title>{title}</title>",
        f"<style>{_STYLE}</style>",
        '<rect width="100%" height="100%" fill="#fbfbf8"/>',
        f'<text id="title" x="{_MARGIN}" y="24">{title}</text>',
        f'<text id="summary" x="{_MARGIN}" y="44">{escape(summary)}</text>',
        '<g id="legend">',
        *_legend(),
        "</g>",
        *(
            f'<text class="note" x="{_MARGIN}" y="{88 + _NOTE_ROW * row}">{escape(text.printable(note))}</text>'
            for row, note in enumerate(notes)
        ),
        f'<text id="details" x="{_MARGIN}" y="{top - 12}"></text>',
        '<g id="controls" visibility="hidden">',
        '<text id="reset" x="-300" y="24" tabindex="0" role="button">Reset zoom</text>',
        '<foreignObject x="-210" y="8" width="200" height="24">'
        '<input xmlns="http://www.w3.org/1999/xhtml" id="search" type="search"'
        ' placeholder="Search by regex (/)" aria-label="Search"/></foreignObject>',
        f'<text id="matched" x="-{_MARGIN}" y="66" text-anchor="end"></text>',
        "</g>",
        '<g id="frames">',
        *(_draw(box, total, bottom, weight) for box in visible),
        "</g>",
        f'<script id="profile" type="application/json">{_data(boxes, weight, top)}</script>',
        f"<script><![CDATA[\n{script}]]></script>",
        "</svg>",
    ]
    return (part + "\n" for part in parts)
