"""The examples that train under torch and under JAX."""

import numpy as np
import pytest

import ragged
from examples import topics
from ragged import interop
from tests.project.demo.support import random_ids, real_model
from tests.support.tiny_bert import TINY, tiny_weights


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(ragged._buffers.devices, "_default", "cpu")


@pytest.fixture
def finetune():
    for package in ("torch", "huggingface_hub", "safetensors", "tokenizers"):
        pytest.importorskip(package)
    return pytest.importorskip("examples.finetune")


def test_every_chapter_is_on_both_sides_and_no_paragraph_is():
    seen, unseen = topics.load()
    assert set(seen.labels) == set(unseen.labels) == set(range(len(topics.NAMES)))
    assert not set(seen.texts) & set(unseen.texts)


def test_the_gradients_of_minilm_match_padded_transformers(finetune):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    (config, weights, tokenizer), folder = real_model()
    torch.manual_seed(0)
    ours = finetune.Classifier(config, weights)
    theirs = transformers.BertModel.from_pretrained(folder, add_pooling_layer=False).eval()
    texts, labels = topics.load()[0]
    items = [torch.tensor(text.ids) for text in tokenizer.encode_batch(texts[:4])]
    labels = torch.tensor(labels[:4])
    padded = torch.nn.utils.rnn.pad_sequence(items, batch_first=True)
    mask = torch.arange(padded.shape[1]) < torch.tensor([len(item) for item in items])[:, None]
    assert not mask.all()

    tokens = theirs(padded, attention_mask=mask).last_hidden_state * mask[..., None]
    for logits in ours.head(tokens.sum(1) / mask.sum(1, True)), ours(interop.collate(items)):
        torch.nn.functional.cross_entropy(logits, labels).backward()
    expected = {name: weight.grad for name, weight in theirs.named_parameters()}
    for name in [name for name in expected if ".query." in name]:
        parts = [expected.pop(name.replace("query", of)) for of in ("query", "key", "value")]
        expected[name.replace("attention.self.query", "qkv")] = torch.cat(parts)
    found = {name.replace("/", "."): weight.grad for name, weight in ours.encoder.weights.items()}
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        assert (found[name] - gradient).norm() < 1e-4 * gradient.norm(), name


def test_fine_tuning_fits_a_few_texts_and_moves_the_encoder(finetune):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = finetune.Classifier(TINY, weights := tiny_weights())
    before = [weight.detach().clone() for weight in model.parameters()]
    samples = list(zip(random_ids([5, 1, 30, 17, 2, 9]), range(6), strict=True))
    loader = torch.utils.data.DataLoader(samples, 6, collate_fn=interop.collate)
    losses = list(finetune.train(model, loader, 40, rate=3e-3))
    assert losses[-1] < losses[0] / 10
    assert finetune.accuracy(model, loader) == 1
    assert not any(map(torch.equal, before, model.parameters()))
    assert all(np.array_equal(weights[name], a) for name, a in tiny_weights().items())


def test_fine_tuning_reports_a_folder_with_no_model(finetune, tmp_path, capsys):
    assert finetune.main(["--model", str(tmp_path)]) == 1
    assert "has no config.json" in capsys.readouterr().err


def test_the_classifier_learns_and_compiles_only_a_few_times():
    pytest.importorskip("optax")
    from examples import classifier

    trainer, (seen, unseen) = classifier.Trainer(), topics.load()
    losses = list(trainer.train(seen, 60))
    assert np.mean(losses[-10:]) < losses[0] / 4
    assert 1 <= trainer.compilations <= 3
    assert trainer.accuracy(unseen) > np.bincount(unseen.labels).max() / len(unseen.labels) + 0.2

    ids = classifier.tokenize(unseen.texts[:5])
    plain = classifier.logits({name: np.asarray(w) for name, w in trainer.weights.items()}, ids)
    padded = classifier.logits(trainer.weights, classifier.for_jax(ids))
    np.testing.assert_allclose(padded[:5], plain, atol=1e-4)
