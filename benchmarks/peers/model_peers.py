"""Other ways to embed texts with a BERT encoder. Their batches are padded outside their time."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ragged
from benchmarks.harness import Contender
from examples import checkpoint
from ragged import RaggedArray

_ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"  # The demo's default model, exported.


def in_transformers(folder: str, parts: Sequence[RaggedArray], workers: int) -> Contender:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    bert = transformers.BertModel.from_pretrained(
        folder, add_pooling_layer=False, attn_implementation="sdpa", dtype=torch.float32
    ).eval()
    padded = [[torch.from_numpy(a) for a in (p.to_padded(), p.padding_mask())] for p in parts]
    threads = torch.get_num_threads()

    def embed(batch: Sequence[Any]) -> Any:
        ids, mask = batch
        with torch.inference_mode():
            tokens = bert(input_ids=ids, attention_mask=mask).last_hidden_state
            return torch.nn.functional.normalize((mask[:, None].float() @ tokens)[:, 0])

    def call() -> list[Any]:
        if workers == 1:
            return list(map(embed, padded))
        try:
            share_threads = partial(torch.set_num_threads, threads // workers)
            with ThreadPoolExecutor(workers, initializer=share_threads) as pool:
                return list(pool.map(embed, padded))
        finally:
            torch.set_num_threads(threads)

    return Contender(call, torch.cat)


def in_onnx_runtime(parts: Sequence[RaggedArray], in_int8: bool = False) -> Contender:
    """After its optimiser for transformers, which fuses attention, as its manual advises."""
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = ragged.get_num_threads()
    exported = checkpoint.locate(_ONNX_MODEL, "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        optimize_model(str(exported), "bert").save_model_to_file(str(path))
        if in_int8:
            # Weights of 7 bits, since sums of 8 saturate on AVX2.
            floats = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            quantize_dynamic(path, path, per_channel=True, reduce_range=True, extra_options=floats)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    dtype = session.get_inputs()[0].type.removeprefix("tensor(").removesuffix(")")
    names = "input_ids", "attention_mask", "token_type_ids"
    arrays = ((p.to_padded(), p.padding_mask(), p.to_padded() * 0) for p in parts)
    feeds = [{n: a.astype(dtype) for n, a in zip(names, each, strict=True)} for each in arrays]

    def embed(feed: dict[str, Any]) -> Any:
        tokens = session.run(None, feed)[0]
        sums = (feed["attention_mask"][:, None].astype(np.float32) @ tokens)[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return Contender(lambda: list(map(embed, feeds)), np.concatenate)
