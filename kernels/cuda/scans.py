from typing import Any


def segment_scan(*arrays: Any, **options: Any) -> None:
    raise NotImplementedError
