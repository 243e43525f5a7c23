"""Caches the results of methods."""

import functools
from typing import Any, Callable, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def cached_method(method: Method) -> Method:
    """Cache a method's results in its object's `_cache`. Unlike `lru_cache`, this lets the object be freed."""

    @functools.wraps(method)
    def cached(self: Any, *arguments: Any, **keywords: Any) -> Any:
        cache, key = vars(self).setdefault("_cache", {}), (method, arguments, *keywords.items())
        if key not in cache:
            cache[key] = method(self, *arguments, **keywords)
        return cache[key]

    return cast(Method, cached)
