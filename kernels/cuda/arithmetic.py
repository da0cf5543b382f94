from typing import Any


def segment_arithmetic(*arrays: Any, **options: Any) -> None:
    raise NotImplementedError
