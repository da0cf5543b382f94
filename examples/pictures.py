"""Saving a figure where the user asked for it."""

import os
from pathlib import Path

from matplotlib.figure import Figure


class PictureError(Exception):
    """The picture cannot be saved. The message is meant for the user."""


def check_can_save(path: Path) -> None:
    """Before the training, so that none is lost."""
    formats = Figure().canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats.keys() - {"pgf"}:  # That one needs LaTeX.
        raise PictureError(f"cannot save {path}: name a .png, .svg or .pdf file")
    is_placed = path.parent.is_dir() and not path.is_dir()
    if not is_placed or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise PictureError(
            f"cannot save {path}: it is a folder, or its folder is missing or locked"
        )


def save(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise PictureError(f"cannot save {path}: {error.strerror}") from error
