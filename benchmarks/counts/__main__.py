"""What the CUDA kernels cost, counted with no GPU: `python -m benchmarks.counts [TABLE ...]`.

The workloads are those of the GPU benchmark, with fewer items. Counts are not timings.
"""

import argparse

from tests import gpusim


def main() -> None:
    gpusim.install()
    from benchmarks.counts import count_decoding, count_hopper_tables, count_masks, count_tables

    tables = count_tables.TABLES | count_decoding.TABLES | count_masks.TABLES
    tables |= count_hopper_tables.TABLES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of: {', '.join(tables)} (default: all)")
    names = parser.parse_args().tables or tables
    if unknown := [name for name in names if name not in tables]:
        parser.error(f"there is no table {unknown[0]!r}; choose from {', '.join(tables)}")
    for name in names:
        for line in (*tables[name](), ""):
            print(line, flush=True)


if __name__ == "__main__":
    main()
