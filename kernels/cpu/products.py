from typing import Any


def grouped_matmul(*arrays: Any, **options: Any) -> None:
    raise NotImplementedError
