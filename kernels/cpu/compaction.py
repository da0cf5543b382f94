from typing import Any


def compress(*arrays: Any, **options: Any) -> None:
    raise NotImplementedError
