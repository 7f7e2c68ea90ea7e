"""The one neural trainer, and the layers and penalties that networks share. Needs the extra ``neural``."""

import os

import jax
import pooch

# Compiling takes seconds per network, so keep the results on disk, unless the user has chosen otherwise.
_cache = pooch.os_cache("elsewise") / "jax"
if jax.config.values["jax_compilation_cache_dir"] is None and os.access(
    next(filter(os.path.exists, [_cache, *_cache.parents])), os.W_OK
):
    jax.config.update("jax_compilation_cache_dir", str(_cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
