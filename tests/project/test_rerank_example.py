"""ColBERT's scores, against a padded computation in `transformers`, and its command line."""

import functools
import os
import string

import numpy as np
import pytest

import ragged
from examples import paragraphs
from tests.support.tiny_bert import TINY, WORDS, save_tiny

pytestmark = pytest.mark.usefixtures("on_the_cpu")


@functools.cache
def model_folder():
    """Only a run that is told to stay offline may go without the model."""
    offline = os.environ.get("HF_HUB_OFFLINE") == "1"
    if offline:
        for package in ("huggingface_hub", "safetensors", "tokenizers", "transformers", "torch"):
            pytest.importorskip(package)
    from examples import checkpoint, colbert

    try:
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            path = checkpoint.locate(colbert.DEFAULT_MODEL, name)
    except checkpoint.ModelError as error:
        if offline and "is not cached" in str(error):
            pytest.skip(f"{colbert.DEFAULT_MODEL} is not cached, and HF_HUB_OFFLINE=1")
        raise
    return path.parent


def padded_scores(folder, queries, texts):
    import safetensors.torch
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    bert = transformers.BertModel.from_pretrained(folder)
    projection = safetensors.torch.load_file(folder / "model.safetensors")["linear.weight"]

    def encode(texts, mark, filler, **padding):
        batch = tokenizer(
            [f". {t}" for t in texts], truncation=True, return_tensors="pt", **padding
        )
        ids, real = batch.input_ids, batch.attention_mask.bool()
        ids[:, 1], ids[~real] = tokenizer.convert_tokens_to_ids([mark, filler])
        with torch.no_grad():
            tokens = bert(ids, attention_mask=real).last_hidden_state
        return torch.nn.functional.normalize(tokens @ projection.T, dim=2), ids, real

    q, _, _ = encode(queries, "[unused0]", "[MASK]", padding="max_length", max_length=32)
    d, ids, real = encode(texts, "[unused1]", "[PAD]", padding=True, max_length=180)
    signs = torch.tensor(tokenizer.convert_tokens_to_ids(list(string.punctuation)))
    hidden = ~real | torch.isin(ids, signs)
    products = torch.einsum("qif,djf->qidj", q, d).masked_fill(hidden, -torch.inf)
    return products.amax(3).sum(1).numpy()


def test_scores_match_a_padded_computation():
    folder = model_folder()
    from examples import colbert, rerank

    texts = [*paragraphs.python_manual().paragraphs[::600], "Far too long a text. " * 40, "Hi."]
    queries = ["What does a finally clause do?", "a very long question, " * 9]
    expected = padded_scores(folder, queries, texts)
    model = colbert.ColBert(str(folder))
    vectors, ids = model.queries(queries), model.tokenize(texts)
    np.testing.assert_allclose(ragged.maxsim(vectors, model.documents(ids)), expected, atol=1e-4)
    # In float16, each of 32 products of unit vectors is off by at most 2**-10.
    chosen = ragged.array([[2, 0], [1]])
    found = ragged.maxsim(vectors, rerank.build_index(model, ids), candidates=chosen)
    np.testing.assert_allclose(found.values, expected[[0, 0, 1], [2, 0, 1]], atol=32 * 2**-10)


def test_the_command_ranks_by_meaning(tmp_path, capsys):
    folder = model_folder()
    from examples import rerank

    texts = ["Which drink is which? The quiz is hard.", "Snow is cold.", "Tea is served steaming."]
    (tmp_path / "notes.txt").write_text("\n\n".join(texts))
    options = ["--model", str(folder), "--top", "1", "-q", "is tea a hot drink", "-q", "chilly"]
    assert rerank.main([str(tmp_path / "notes.txt"), *options]) == 0
    printed = capsys.readouterr().out.splitlines()
    best = [printed[n + 1][8:] for n, line in enumerate(printed) if line.startswith("Query")]
    assert best == [texts[2], texts[1]]


@pytest.mark.cuda
def test_scores_on_cuda_match_those_on_the_cpu(tmp_path):
    from examples import colbert, rerank

    words = [*WORDS, "[unused0]", "[unused1]", "[MASK]", *string.punctuation]
    projection = np.random.default_rng(1).normal(size=(16, TINY["hidden_size"]))
    folder = save_tiny(tmp_path / "model", words, {"linear.weight": projection})
    texts, found = ["Tea is hot.", "Snow is cold, and cats purr!", "A cat"], {}
    for device in ("cpu", "cuda"):
        ragged.set_default_device(device)
        model = colbert.ColBert(str(folder))
        index = rerank.build_index(model, model.tokenize(texts))
        queries = model.queries(["is tea hot", "cats"])
        scores = ragged.maxsim(queries, index, candidates=ragged.array([[2, 0], [1]]))
        assert index.device.startswith(device) and scores.device.startswith(device)
        found[device] = scores.to_device("cpu").values
    np.testing.assert_allclose(found["cuda"], found["cpu"], atol=32 * 2**-10)
    assert np.diff(np.sort(found["cpu"])).min() > 64 * 2**-10  # A wrong pair would show.
