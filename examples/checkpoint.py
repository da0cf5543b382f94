"""Load a BERT checkpoint from a folder or the Hugging Face Hub, or say why that cannot be done."""

import contextlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub as hub
import ml_dtypes  # noqa: F401  Teaches NumPy, and so safetensors, to read bfloat16.
import numpy as np
import safetensors.numpy
from huggingface_hub import constants
from huggingface_hub.errors import HFValidationError
from tokenizers import Tokenizer

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # Where sentence-transformers cuts texts for the default model.

# What `examples.minilm` computes. An absent setting has this value.
_SUPPORTED = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
_SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")
_POOLING = "1_Pooling/config.json"  # Of sentence-transformers. Other models have none.
_USE_A_FOLDER = "or pass a folder that holds the model to --model"


class ModelError(Exception):
    """The model cannot be had or cannot be run. The message is meant for the user."""


class Checkpoint(NamedTuple):
    config: dict[str, Any]
    weights: dict[str, np.ndarray]
    tokenizer: Tokenizer


def load(model: str = DEFAULT_MODEL, max_tokens: int = MAX_TOKENS) -> Checkpoint:
    """The settings, the float32 weights, and a tokenizer that truncates and does not pad."""
    config = read(model, "config.json", lambda path: dict(json.loads(path.read_bytes())))
    _check_architecture(model, config)  # Before the large download.
    config["pooling"] = _pooling(model)
    tokenizer = read(model, "tokenizer.json", lambda path: Tokenizer.from_file(str(path)))
    stored = read(model, "model.safetensors", safetensors.numpy.load_file)
    weights = _encoder_weights(model, config, stored)
    if tokenizer.get_vocab_size() > len(weights["embeddings.word_embeddings.weight"]):
        raise ModelError(f"{model}: tokenizer.json has more tokens than the weights have")
    tokenizer.no_padding()
    positions = len(weights["embeddings.position_embeddings.weight"])
    tokenizer.enable_truncation(min(max_tokens, positions))
    return Checkpoint(config, weights, tokenizer)


def locate(model: str, filename: str) -> Path:
    """One of a model's files: in the folder `model`, else in the cache, else downloaded."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / filename).is_file():
            raise ModelError(f"the folder {model} has no {filename}")
        return folder / filename
    try:
        cached = hub.try_to_load_from_cache(model, filename)
    except HFValidationError:
        raise ModelError(f"{model} is neither a folder nor a model's name on the hub") from None
    return Path(cached if isinstance(cached, str) else _download(model, filename))


def _download(model: str, filename: str) -> str:
    if constants.HF_HUB_OFFLINE:
        raise ModelError(
            f"{model} is not cached, and HF_HUB_OFFLINE forbids a download. "
            f"Unset it, {_USE_A_FOLDER}"
        )
    try:
        # One request first, because a download retries for minutes before it gives up.
        url = hub.hf_hub_url(model, filename)
        hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # Each release of the client has its own HTTP library.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise ModelError(
                f"the hub has no {filename} for {model}, or does not let you read it (HTTP "
                f"{status}). Check the name, run `hf auth login` if it is private, {_USE_A_FOLDER}"
            ) from error
        raise ModelError(
            f"cannot reach the hub at {constants.ENDPOINT} to download {model} "
            f"({_first_line(error)}). Check the connection, {_USE_A_FOLDER}"
        ) from error
    try:
        return hub.hf_hub_download(model, filename)
    except Exception as error:
        raise ModelError(f"cannot download {filename} of {model}: {_first_line(error)}") from error


def read(model: str, filename: str, parse: Any) -> Any:
    """`parse` of the path of one of a model's files."""
    path = locate(model, filename)
    try:
        return parse(path)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise ModelError(
            f"cannot read {path} ({_first_line(error)}). Is it damaged, or a Git LFS pointer?"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _check_architecture(model: str, config: dict[str, Any]) -> None:
    for setting, wanted in {"model_type": "bert", **_SUPPORTED}.items():
        found = config.get(setting, _SUPPORTED.get(setting))
        if found != wanted:
            raise ModelError(
                f"{model} has {setting} {found!r}, but this example runs only {wanted!r}. "
                f"Choose a BERT encoder, such as {DEFAULT_MODEL}"
            )
    for size in _SIZES:
        if not isinstance(config.get(size), int) or config[size] < 1:
            raise ModelError(f"{model}: config.json gives no valid {size}")
    if config["hidden_size"] % config["num_attention_heads"]:
        raise ModelError(f"{model}: num_attention_heads does not divide hidden_size")


def _pooling(model: str) -> str:
    """How the model was trained to make one vector of a text: "mean" or "cls"."""
    if not is_at_hand(model, "model.safetensors"):  # A cached model is used without the hub.
        with contextlib.suppress(ModelError):
            locate(model, _POOLING)
    if not is_at_hand(model, _POOLING):
        return "mean"
    settings = read(model, _POOLING, lambda path: dict(json.loads(path.read_bytes())))
    flags = [key for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on]
    mode = str(settings.get("pooling_mode") or " and ".join(flags) or "mean")
    mode = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}.get(mode, mode)
    if mode not in ("mean", "cls"):
        raise ModelError(f"{model} pools by {mode}, but this example has only the mean and CLS")
    return mode


def is_at_hand(model: str, filename: str) -> bool:
    if (folder := Path(model).expanduser()).is_dir():
        return (folder / filename).is_file()
    return isinstance(hub.try_to_load_from_cache(model, filename), str)


def _encoder_weights(
    model: str, config: dict[str, Any], stored: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    # A model with a task's head adds the prefix, and old ones have other names for norms.
    stored = {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): array
        for name, array in stored.items()
    }
    weights = {}
    for name, shape in _expected_shapes(config).items():
        if name not in stored:
            raise ModelError(f"{model}: model.safetensors has no {name}")
        found = stored[name].shape
        if found != tuple(found[0] if size is None and found else size for size in shape):
            raise ModelError(f"{model}: {name} has shape {found}, which does not fit config.json")
        weights[name] = stored[name].astype(np.float32, copy=False)
    return weights


def _expected_shapes(config: dict[str, Any]) -> dict[str, tuple[int | None, ...]]:
    """The shape of each array that the encoder uses. A table may have any number of rows."""
    width, hidden = config["hidden_size"], config["intermediate_size"]
    parts: dict[str, tuple[int, ...]] = {"embeddings.LayerNorm": (width,)}
    for n in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{n}"
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            parts[f"{layer}.attention.{part}"] = (width, width)
        parts[f"{layer}.attention.output.LayerNorm"] = parts[f"{layer}.output.LayerNorm"] = (width,)
        parts[f"{layer}.intermediate.dense"] = (hidden, width)
        parts[f"{layer}.output.dense"] = (width, hidden)
    tables = ("word", "position", "token_type")
    return {
        **{f"embeddings.{table}_embeddings.weight": (None, width) for table in tables},
        **{f"{part}.weight": shape for part, shape in parts.items()},
        **{f"{part}.bias": shape[:1] for part, shape in parts.items()},
    }
