from typing import Any


def embedding_bag(*arrays: Any, **options: Any) -> None:
    raise NotImplementedError
