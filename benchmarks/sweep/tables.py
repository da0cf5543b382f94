"""All the cases, all the reasons for losses, and the public names that need no case."""

from benchmarks.sweep import elementwise, layers, within_items
from benchmarks.sweep.reasons import arithmetic, movement

CASES = [*elementwise.CASES, *within_items.CASES, *layers.CASES]
REASONS = [*arithmetic.REASONS, *movement.REASONS]

# A method counts as the function of its name, and a class stands for its methods.
NO_WORK = {
    "dtypes and shapes": """
        broadcast_shapes can_cast finfo iinfo iscomplexobj isdtype isrealobj may_share_memory ndim
        result_type shape shares_memory size""",
    "settings": """
        custom_op default_device get_num_threads set_default_device set_num_threads
        interop.transformers.register""",
    "memory that is not written": "empty empty_like",
    "views": """
        RaggedArray atleast_1d atleast_2d atleast_3d detach dsplit expand_dims from_dense
        from_dlpack from_lengths from_offsets moveaxis paged ravel real reshape rollaxis squeeze
        swapaxes transpose unstack vsplit with_values interop.from_arrow interop.from_awkward
        interop.from_nested interop.to_arrow interop.to_awkward interop.to_cupy interop.to_jax
        interop.to_nested interop.to_numpy interop.to_torch""",
    "lengths alone": "Dim balanced_split interop.BatchSampler interop.cu_seqlens",
    "files, devices and processes": """
        load pin_memory save to to_device interop.all_gather interop.all_to_all
        interop.dask.Collection interop.dask.from_array interop.dask.from_parquet
        interop.dask.from_shards""",
}
