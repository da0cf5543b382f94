"""Time every public function against the fastest obvious peer, on each shape and float dtype.

A ratio is the peer's time over ours. All take turns on one thread, in CPU time of the process.
Each cell starts on 2**18 elements, and gets up to 2**22 only while we are behind, so the ratios say
little of a call's fixed cost. In halves most peers are NumPy's alone, whose loops are slow.
"""

import argparse
import functools
import itertools
import sys
import warnings
from collections.abc import Iterator

import threadpoolctl
import torch

import ragged
from benchmarks.harness import duration, table_head, table_row
from benchmarks.sweep.cases import Case
from benchmarks.sweep.operands import DTYPES, SHAPES, Operands
from benchmarks.sweep.racing import GOAL, Cell, race
from benchmarks.sweep.tables import CASES, REASONS

_Results = dict[Case, dict[tuple[str, str], Cell]]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make sweep", description=__doc__)
    add = parser.add_argument
    add("functions", nargs="*", help="such as sum, nn.gelu or 'x[keep]' (default: all)")
    add("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    add("--dtypes", nargs="+", choices=list(DTYPES), default=list(DTYPES))
    add("--cells", action="store_true", help="print each cell as it is timed")
    options = parser.parse_args()
    known = {name for case in CASES for name in (case.ours, *case.functions)}
    if unknown := set(options.functions) - known:
        parser.error(f"no case has {', '.join(sorted(unknown))}")
    return options


def _sweep(options: argparse.Namespace) -> tuple[_Results, list[str]]:
    wanted = set(options.functions)
    results: _Results = {c: {} for c in CASES if not wanted or wanted & {c.ours, *c.functions}}
    failures = []
    for dtype, shape in itertools.product(options.dtypes, options.shapes):
        print(f"{shape} {dtype}", file=sys.stderr)
        operands = functools.cache(functools.partial(Operands, shape, dtype))
        for case in (case for case in results if case.only in shape):
            reason = functools.partial(_reason, case, shape, dtype)
            try:
                cell = results[case][shape, dtype] = race(case, operands, reason)
            except Exception as error:
                failures.append(f"`{case.ours}`, {shape} {dtype}: {error!r:.200}")
                continue
            if options.cells:
                print(_cell_row(case, shape, dtype, cell), file=sys.stderr)
    return results, failures


def _reason(case: Case, shape: str, dtype: str, ratio: float) -> str:
    return next((r.why for r in REASONS if r.covers(case, f"{shape} {dtype}", ratio)), "")


def _cell_row(case: Case, shape: str, dtype: str, cell: Cell) -> str:
    why = _reason(case, shape, dtype, cell.ratio) if cell.ratio < GOAL else ""
    figures = [duration(cell.seconds), cell.peer, f"{cell.ratio:.2f}"]
    return table_row([f"`{case.ours}`", shape, dtype, *figures, why])


def _report(results: _Results) -> Iterator[str]:
    yield table_head(["call", "ratios", "worst cell"])
    for case, cells in results.items():
        if cells:
            worst = min(cells, key=cells.__getitem__)
            span = f"{cells[worst].ratio:.2f} to {max(cells.values()).ratio:.2f}"
            yield table_row([f"`{case.ours}`", span, " ".join(worst)])
    timed = [(case, *key, cell) for case, cells in results.items() for key, cell in cells.items()]
    losses = [entry for entry in timed if entry[-1].ratio < GOAL]
    yield f"\n{len(losses)} of {len(timed)} cells are under {GOAL}.\n"
    yield table_head(["call", "shape", "dtype", "ours", "fastest peer", "ratio", "reason"])
    yield from itertools.starmap(_cell_row, losses)


def main() -> int:
    options = _options()
    warnings.simplefilter("ignore")  # Of overflow in halves, which the check of results catches.
    ragged.set_default_device("cpu")
    ragged.set_num_threads(1)
    torch.set_num_threads(1)
    with threadpoolctl.threadpool_limits(1):
        results, failures = _sweep(options)
    print(*_report(results), sep="\n")
    for failure in failures:
        print("Failed:", failure)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
