"""Install the last commit in a new venv, with its dependencies from PyPI, and run the quick start.

    make try-install PYTHON=python3.15                  a wheel, with the newest dependencies
    make try-install PYTHON=python3.11 ARGS="--oldest"  with the lower bounds of setup.cfg

It needs the network, so it is no part of the tests. It imports only the standard library.
"""

import argparse
import configparser
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def lower_bounds():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return setup["options"]["install_requires"].replace(">=", "==").split()


def sessions(page):
    return re.findall(r"^```pycon\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--oldest", action="store_true", help="take setup.cfg's lower bounds")
    parser.add_argument("--git", action="store_true", help="install from a git URL, not a wheel")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def python(*arguments):  # With -I, so that no PYTHONPATH leads back to the checkout.
            command = [folder / "venv" / "bin" / "python", "-I", *arguments]
            if subprocess.run(command, cwd=folder).returncode:
                sys.exit(f"Failed: python {' '.join(map(str, arguments))}")

        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        package = f"git+{ROOT.as_uri()}"
        if not options.git:
            python("-m", "pip", "wheel", "-q", "--no-deps", package)
            (package,) = folder.glob("*.whl")
        bounds = lower_bounds() if options.oldest else []
        python("-m", "pip", "install", "-q", "--no-compile", package, *bounds)
        python("-m", "pip", "list")

        pages = {"README": sessions("README.md")[:1], "quick-start": sessions("docs/index.md")}
        for page, examples in pages.items():
            assert examples, f"{page} has no examples"
            (folder / page).write_text("\n".join(examples), "utf-8")
        python("-W", "error", "-m", "doctest", "-o", "ELLIPSIS", *pages)
    print(f"The quick start runs on Python {sys.version.split()[0]}.")


if __name__ == "__main__":
    main()
