"""Polars' ways of doing each job on lists. Its columns are built outside the time."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.harness import Contender
from ragged import RaggedArray


def _rows(x: RaggedArray) -> Any:
    """A column for each feature, with null for NaN as Polars has gaps, and a column of items."""
    import polars as pl

    columns = {f"x{i}": column for i, column in enumerate(x.values.reshape(len(x.values), -1).T)}
    frame = pl.DataFrame(columns, nan_to_null=True)
    return frame.with_columns(item=x.segment_ids().values).set_sorted("item")


def _lists(x: RaggedArray) -> Any:
    """A column of lists for each feature."""
    return _rows(x).group_by("item", maintain_order=True).agg("*").drop("item").rechunk()


def _values(result: Any) -> Any:
    import polars as pl

    if result.dtypes[0] == pl.List:
        result = result.explode("*")
    return result.drop_nulls().to_numpy()


def of_lists(x: RaggedArray, method: str, *arguments: Any) -> Contender:
    """A method of the `list` namespace."""
    import polars as pl

    return Contender(partial(_lists(x).select, getattr(pl.all().list, method)(*arguments)), _values)


def by_element(x: RaggedArray, expression: Callable[[Any], Any]) -> Contender:
    """`list.eval` of an expression of the elements."""
    import polars as pl

    return Contender(
        partial(_lists(x).select, pl.all().list.eval(expression(pl.element()))), _values
    )


def over_items(x: RaggedArray, expression: Callable[[Any], Any]) -> Contender:
    """The same as a window function of flat columns."""
    import polars as pl

    return Contender(partial(_rows(x).select, expression(pl.exclude("item")).over("item")), _values)


def entries(x: RaggedArray, expression: Callable[[Any], Any]) -> dict[str, Callable[[], Contender]]:
    return {
        "Polars' over": partial(over_items, x, expression),
        "Polars' list.eval": partial(by_element, x, expression),
    }


def unique(x: RaggedArray) -> Contender:
    """Polars is left to give the values in any order, which is its quickest."""
    return Contender(_lists(x)["x0"].list.unique, lambda found: found.list.sort().explode())


def as_of(times: RaggedArray, asked: RaggedArray) -> Contender:
    known = _rows(times).with_columns(place=times.positions().values)
    join = partial(_rows(asked).join_asof, known, on="x0", by="item", check_sortedness=False)
    return Contender(join, lambda joined: joined["place"].fill_null(-1).to_numpy())
