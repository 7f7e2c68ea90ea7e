"""Studies and scoring for tables past one machine's memory, on Dask."""

import lazy_loader

from elsewise.core.errors import import_extra

import_extra("distributed", "distributed")
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
