import pytest

import ragged


@pytest.fixture(autouse=True)
def _registered():
    ragged.interop.transformers.register()


@pytest.fixture
def calls(monkeypatch):
    """The queries, keys and options of each call that reaches `ragged.attention`."""
    seen, attention = [], ragged.attention

    def recorded(q, k, v, **options):
        seen.append((q, k, options))
        return attention(q, k, v, **options)

    monkeypatch.setattr(ragged, "attention", recorded)
    return seen
