"""Print the assembly of each kernel for another processor: `cross_compile TRIPLE CPU`."""

import re
import sys

import ml_dtypes
import numpy as np
from llvmlite import binding

from ragged.kernels.cpu import api as cpu
from ragged.kernels.cpu.common import compiler
from ragged.kernels.interface import AttentionParams, Matrices, NeighborhoodParams, Pairs, Window


def call_layer_kernels():
    x, out = np.ones((2, 1, 8), np.float16)
    target, loss, moments = np.zeros(1, np.int64), np.empty(1, "f"), np.empty((1, 2), "f")
    cpu.norm_backward(x, None, x, out, None, None, kind="layer", eps=1e-5)
    cpu.activation_backward(x[0], x[0], out[0], kind="silu")
    cpu.rotary(x[None], target, out[None], base=1e4, interleaved=False, inverse=False)
    cpu.dropout(x[0], out[0], threshold=1, scale=1.0, seed=0)
    cpu.cross_entropy(x, target, loss, moments, ignore_index=-1)
    cpu.cross_entropy_backward(x, target, moments, loss, out, ignore_index=-1)


def call_every_kernel():
    call_layer_kernels()
    offsets = np.array([0, 200_000])
    for dtype, features in ((np.float16, 1), (ml_dtypes.bfloat16, 2)):
        x = np.ones((offsets[-1], features), dtype)
        out, zero = np.empty_like(x), np.zeros((), dtype)
        cpu.segment_reduce(x, offsets, out[:1], op="std", empty=zero, ddof=0)
        cpu.norm(x, None, None, out, kind="layer", eps=1e-5)
        cpu.activation(x[0], out[0], kind="gelu_tanh" if features == 1 else "gelu")
        cpu.copy_runs(x, offsets, None, np.ones(1, np.int64), out)
        cpu.segment_scan(x, offsets, out, op="sum")
    cpu.segment_softmax(x, offsets, out, log=True)
    cpu.pad(x, offsets, out[None], fill=zero, left=False)
    cpu.unpad(x[None], offsets, out, left=False)
    cpu.gather(x, offsets, out[:2])
    cpu.segment_ids(offsets, np.empty(len(x), np.int64), positions=True)
    cpu.compress(x, np.ones(len(x), bool), out)
    cpu.locate(offsets[:1, None], np.array([0, 1]), offsets, np.empty((1, 1), np.int64))
    cpu.true_places(np.zeros(len(x), bool), offsets, np.empty(0, np.int64), offsets.copy())
    cpu.sum_by_bin(offsets[:1], np.ones(1), np.zeros(1))
    cpu.place_runs(x, offsets[:1], offsets[1:], offsets[:1], offsets, out)
    cpu.segment_arithmetic(x, x[:1], offsets, out, op="divide", reflected=False)

    one = np.array([0, 1])
    q, out, lse = (
        np.ones((1, 1, 1), np.float16),
        np.empty((1, 1, 1), np.float16),
        np.empty((1, 1), "f"),
    )
    cpu.segment_softmax(q[0], one, out[0], log=False)
    cpu.embedding_bag(q[0], one[:1], q[0, 0], one, out[0], mode="mean")
    wide = np.ones((1, 8), np.float16)
    cpu.segment_arithmetic(wide, wide.copy(), one, wide, op="subtract", reflected=True)
    cpu.segment_scan(wide, one, np.empty_like(wide), op="prod")
    for indices in (False, True):
        places = np.empty(600, np.int64 if indices else np.float32)
        keys = np.ones(600, np.float32)
        cpu.segment_sort(keys, np.array([0, 1, 600]), places, indices=indices, descending=False)
    square = Matrices(wide.reshape(1, 1, 2, 4)[..., :2], None)
    product = Matrices(np.empty((1, 1, 2, 2), np.float16), None)
    cpu.grouped_matmul(square, square, product, 2, 2, 2, groups=1, totals=(2, 2, 2))
    cpu.maxsim(Pairs(wide, wide, one, one, one, None), lse[0])
    # The sweeps compile these variants too. Neighborhoods take halves through the same steps.
    x, y = np.ones((2, 1, 1, 1), np.float32)
    params = AttentionParams(x, x, x, one, one, one[1:], 1.0)
    cpu.attention(params, y, lse)
    cpu.attention_backward(params, y, lse, x, None, x.copy(), x.copy(), x.copy())
    cpu.attention_tangent(params, y, lse, x, x, x, x.copy(), lse.copy())
    # Of the kernels that take a scoring this is the smallest, and it has the steps of every option.
    cpu.attention_weights(params, lse, one, y[0])
    cache, keys = np.ones((16, 1, 16), np.float32), np.array([0, 16])
    step = AttentionParams(cache[:1], cache, cache, one, keys, keys[1:], 1.0)
    cpu.attention(step, cache[:1].copy(), lse)
    given = NeighborhoodParams(q, q, q, one, [one[1:]], 1.0, [Window(1, 1, 1, False)]), out, lse
    cpu.neighborhood(*given)
    cpu.neighborhood_backward(*given, q, q.copy(), q.copy(), q.copy())
    cpu.neighborhood_tangent(*given, q, q, q, q.copy(), lse.copy())


def assembly_of(dispatcher, machine, triple):
    (compiled,) = dispatcher.overloads.values()
    # Unlike `inspect_llvm`, this has the IR of a kernel that was loaded from disk.
    module = compiled.library._get_module_for_linking().clone()
    module.triple, module.data_layout = triple, str(machine.target_data)
    name = compiled.fndesc.mangled_name  # The module also has the wrapper that Python calls.
    module.get_function(name).linkage = "external"  # The optimiser drops all else.
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    assembly = machine.emit_assembly(module)
    return re.search(rf"^{re.escape(name)}:(.*?)^\.Lfunc_end", assembly, re.M | re.S)[1]


if __name__ == "__main__":
    triple, processor = sys.argv[1:]
    call_every_kernel()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(processor)
    for dispatcher in compiler.LOADED:
        print(assembly_of(dispatcher, machine, triple))
