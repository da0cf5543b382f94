"""Draw speed.svg from the first table of performance.md: python -m docs.tools.chart"""

import html
from pathlib import Path

_REFERENCE = Path(__file__).parents[1] / "reference"
_WIDTH, _LEFT, _TOP, _ROW = 860, 390, 34, 22
_UNIT, _LONGEST = 52, 8  # Pixels for a ratio of 1, and the ratio at which bars are cut.
_MET, _MISSED, _GRID = "#5b9bd5", "#e8710a", "#d0d4da"


def ratios() -> list[tuple[str, float, float]]:
    """Each row's work, ratio and goal."""
    page = (_REFERENCE / "performance.md").read_text(encoding="utf-8")
    table = next(block for block in page.split("\n\n") if block.startswith("|"))
    titles, _, *rows = (
        [cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    ratio, goal = titles.index("ratio"), titles.index("goal")
    return [(row[0].replace("`", ""), float(row[ratio]), float(row[goal])) for row in rows]


def _place(ratio: float) -> int:
    return _LEFT + round(_UNIT * min(ratio, _LONGEST))


def _text(x: int, y: int, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'


def drawing() -> str:
    rows = ratios()
    bottom = _TOP + _ROW * len(rows)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 24}" '
        'font-family="sans-serif" font-size="13">',
        f'<rect width="{_WIDTH}" height="{bottom + 24}" fill="white"/>',
        _text(_LEFT, 20, "start", "The fastest peer's time over ours. A mark is the goal."),
    ]
    for ratio in range(1, _LONGEST):
        lines.append(f'<path stroke="{_GRID}" d="M{_place(ratio)} {_TOP}V{bottom}"/>')
        lines.append(_text(_place(ratio), bottom + 16, "middle", f"{ratio}x"))
    for row, (work, found, goal) in enumerate(rows):
        top, colour = _TOP + _ROW * row, _MET if found >= goal else _MISSED
        lines.append(_text(_LEFT - 8, top + 15, "end", work))
        lines.append(f'<path fill="{colour}" d="M{_LEFT} {top + 4}H{_place(found)}v14H{_LEFT}z"/>')
        if goal <= _LONGEST:
            lines.append(
                f'<path stroke="black" stroke-width="2" d="M{_place(goal)} {top + 2}v18"/>'
            )
        lines.append(_text(_place(max(found, goal)) + 6, top + 15, "start", f"{found:g}x"))
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    (_REFERENCE / "speed.svg").write_text(drawing(), encoding="utf-8")
