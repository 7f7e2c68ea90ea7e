"""Every estimator, imported on first use. ``elsewise.methods()`` lists them."""

from elsewise.core.catalogue import cards, find_class

__all__ = sorted(cards())


def __getattr__(name: str) -> type:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return find_class(name)


def __dir__() -> list[str]:
    return __all__
