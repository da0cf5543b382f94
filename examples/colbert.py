"""ColBERT: a unit vector for each token of a text, to be scored by `ragged.maxsim`.

>>> model = ColBert()
>>> documents = model.documents(model.tokenize(["Tea is hot.", "Snow is cold."]))
>>> ragged.maxsim(model.queries(["Is tea hot?"]), documents).shape
(1, 2)
"""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors

import ragged
from examples import checkpoint, minilm
from ragged import RaggedArray, nn

DEFAULT_MODEL = "colbert-ir/colbertv2.0"
QUERY_TOKENS, DOCUMENT_TOKENS = 32, 180
_QUERY_MARK, _DOCUMENT_MARK, _FILLER = "[unused0]", "[unused1]", "[MASK]"


class _QueryBert(minilm.Bert):
    """An encoder in which only the tokens that `visible` marks are attended to."""

    def __init__(self, bert: minilm.Bert, visible: RaggedArray) -> None:
        vars(self).update(vars(bert))  # The same weights, with no copy.
        self.visible = visible

    def attend(self, layer: str, x: RaggedArray) -> Any:
        batch, length, _ = x.shape
        qkv = self.linear(f"{layer}.qkv", x).reshape(batch, length, 3, self.heads, -1)
        seen = qkv[self.visible]
        return ragged.attention(qkv[:, :, 0], seen[:, :, 1], seen[:, :, 2]).reshape(x.shape)


class ColBert:
    """The model, on the default device."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        config, weights, self.tokenizer = checkpoint.load(model, DOCUMENT_TOKENS - 1)
        with safetensors.safe_open(checkpoint.locate(model, "model.safetensors"), "np") as stored:
            if "linear.weight" not in stored.keys():  # noqa: SIM118  It is no mapping.
                raise checkpoint.ModelError(f"{model} is no ColBERT model: it has no linear.weight")
            projection = stored.get_tensor("linear.weight").astype(np.float32)
        self.projection = ragged.asarray(projection, device=ragged.default_device())
        self.bert = minilm.Bert(config, weights)
        self.id_of = self.tokenizer.get_vocab()
        self.is_word = np.ones(len(self.id_of), bool)
        self.is_word[[self.id_of[sign] for sign in string.punctuation]] = False

    def tokenize(self, texts: Sequence[str]) -> RaggedArray:
        """The ids of documents, in which a mark follows the opening token."""
        mark, encodings = self.id_of[_DOCUMENT_MARK], self.tokenizer.encode_batch(list(texts))
        return ragged.array([[text.ids[0], mark, *text.ids[1:]] for text in encodings])

    def documents(self, ids: RaggedArray) -> Any:
        """(B, L*, D), without the vectors of punctuation."""
        is_word = ragged.asarray(self.is_word, device=ids.device)
        return self._project(self.bert(ids)[ragged.take(is_word, ids)])

    def queries(self, texts: Sequence[str]) -> Any:
        """(Q, L*, D). Fillers make each up to 32 tokens: they attend, but are not attended to."""
        rows, filler = [], self.id_of[_FILLER]
        for text in self.tokenizer.encode_batch(list(texts)):
            opening, *words, closing = text.ids
            row = [opening, self.id_of[_QUERY_MARK], *words[: QUERY_TOKENS - 3], closing]
            rows.append(row + [filler] * (QUERY_TOKENS - len(row)))
        ids = ragged.array(rows)
        return self._project(_QueryBert(self.bert, ids != filler)(ids))

    def _project(self, tokens: RaggedArray) -> Any:
        return nn.normalize(nn.linear(tokens, self.projection))
