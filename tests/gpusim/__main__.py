"""Runs a script or a module on the simulated GPU."""

import runpy
import sys
from pathlib import Path

from . import install

USAGE = "usage: python -m tests.gpusim (SCRIPT | -m MODULE) [ARGS]"


def main(arguments: list[str]) -> None:
    match arguments:
        case ["-h" | "--help"]:
            print(USAGE)
        case ["-m", module, *rest]:
            install()
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if not script.startswith("-"):
            if not Path(script).exists():
                sys.exit(f"no such script: {script}")
            install()
            sys.argv = arguments
            sys.path.insert(0, str(Path(script).resolve().parent))
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit(USAGE)


if __name__ == "__main__":
    main(sys.argv[1:])
