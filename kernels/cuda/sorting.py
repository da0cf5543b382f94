from typing import Any


def segment_sort(*arrays: Any, **options: Any) -> None:
    raise NotImplementedError
