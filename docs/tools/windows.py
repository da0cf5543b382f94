"""Draw windows.svg from what the function computes: python -m docs.tools.windows"""

from pathlib import Path
from typing import Any

import numpy as np

import ragged

_CELL, _PANEL, _SIDE = 14, 146, 9
_COLOURS = ("#e4e7eb", "#5b9bd5", "#e8710a")  # A key unseen, a key seen, the query.
_PANELS: list[tuple[str, tuple[int, int], tuple[int, int], dict[str, Any]]] = [
    ("kernel_size=3", (9, 9), (4, 4), {"kernel_size": 3}),
    ("at a corner", (9, 9), (0, 0), {"kernel_size": 3}),
    ("dilation=2", (9, 9), (4, 4), {"kernel_size": 3, "dilation": 2}),
    ("4, stride=4", (9, 9), (4, 4), {"kernel_size": 4, "stride": 4}),
    ("3, causal rows", (9, 9), (4, 4), {"kernel_size": 3, "causal": (True, False)}),
    ("5, a small item", (3, 7), (1, 5), {"kernel_size": 5}),
]


def drawing() -> str:
    width, height = _PANEL * len(_PANELS), _CELL * _SIDE + 36
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for panel, (title, size, query, window) in enumerate(_PANELS):
        keys, left = size[0] * size[1], panel * _PANEL + 10
        q, v = np.zeros((1, *size, 1, 1)), np.eye(keys).reshape(1, *size, 1, keys)
        kinds = (ragged.neighborhood_attention(q, q, v, **window)[0][query] > 0).reshape(size) * 1
        kinds[query] = 2
        lines.append(f'<text x="{left}" y="18">{title}</text>')
        for kind, colour in enumerate(_COLOURS):
            corners = np.argwhere(kinds == kind) * _CELL + (28, left)
            cells = "".join(f"M{x} {y}h12v12h-12z" for y, x in corners)
            lines.append(f'<path fill="{colour}" d="{cells}"/>')
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    (Path(__file__).parents[1] / "guide" / "windows.svg").write_text(drawing())
