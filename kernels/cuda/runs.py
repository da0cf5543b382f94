from typing import Any


def copy_runs(*arrays: Any, **options: Any) -> None:
    raise NotImplementedError
