"""Which shapes are legal, and how each is laid out in `values`."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import put


def test_the_shapes_of_the_data_model(device):
    images = ragged.array([put(np.zeros(size), device) for size in [(2, 3, 4), (0, 5, 4)]])
    assert (images.shape, images.values.shape) == ((2, Dim([2, 0]), Dim([3, 5]), 4), (6, 4))
    assert images[1].shape == (0, 5, 4)
    assert ragged.from_lengths(images.values, [(2, 3), (0, 5)]).shape == images.shape
    assert ragged.from_padded(images.to_padded(), [(2, 3), (0, 5)]).shape == images.shape

    documents = ragged.array([[[1, 2], [], [3]], [], [[4]]])
    assert documents.shape == (3, Dim([3, 0, 1]), Dim([2, 0, 1, 1], depth=1))
    sentences = ragged.concatenate(documents)
    assert sentences.tolist() == [[1, 2], [], [3], [4]]
    for same in [
        ragged.from_lengths(sentences, [3, 0, 1]),
        ragged.from_offsets(sentences, [0, 3, 3, 4]),
        ragged.from_lengths(documents.values, ragged.array([[2, 0, 1], [], [1]])),
        ragged.from_lengths(documents.values, documents.shape[1:]),
        ragged.from_padded(documents.to_padded(), mask=documents.padding_mask()),
        ragged.array(list(documents)),
    ]:
        assert (same.shape, same.tolist()) == (documents.shape, documents.tolist())
    assert repr(documents.to_device("cpu")) == (
        "RaggedArray([[[1, 2], [], [3]],\n             [],\n             [[4]]], "
        "shape=(3, Dim([3, 0, 1]), Dim([2, 0, 1, 1], depth=1)), dtype=int64)"
    )


def test_what_the_legality_rule_forbids_suggests_a_way_round(device):
    x = ragged.array([[[1.0, 2.0], [3.0]], [[4.0]]])
    for message, call in [
        ("greatest along axis 1.*to_padded", lambda: ragged.topk(x, 1, 1)),
        ("differences along axis 1.*to_padded", lambda: ragged.diff(x, axis=1)),
        ("cannot move behind axis 2.*to_padded", lambda: x.mT),
        ("Put it after that axis", lambda: x[:, None]),
        ("Put it after that axis", lambda: ragged.zeros((2, 3, *x.shape[1:]))),
        ("Put it after that axis", lambda: x.reshape(2, 1, *x.shape[1:])),
        ("form no matrix; x.to_padded", lambda: x @ x[..., None].reshape(2, -1, 1)),
        ("all axes before it", lambda: ragged.array([[[1], [1, 2]]], ragged_axes=2)),
        (
            "axis 1 has 3 rows but there are 2",
            lambda: ragged.zeros((2, x.shape[1], Dim([1, 1], 1))),
        ),
        ("depth at most 1, not 2", lambda: ragged.zeros((2, x.shape[1], Dim([1, 1], 2)))),
        ("overflow int64 at item 1", lambda: ragged.from_lengths(x.values, [(2, 2), (2**40,) * 2])),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert ragged.stack([x, x], 1).tolist() == [[item, item] for item in x.tolist()]
