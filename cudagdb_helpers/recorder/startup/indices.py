"""Tests the indices of PyTorch's indexing operators before their kernels assert. It runs in the program's own Python.

Only these operators pay, with one wait for the GPU each. The first bad index is noted, and the operator goes ahead.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator, NamedTuple


class Use(NamedTuple):
    indices: Any
    indexed: Any
    dimension: int
    allows_negative: bool = False
    ignored: int | None = None


def _along_dimension(indexed: Any, dimension: int, indices: Any, *_: Any) -> Iterator[Use]:
    yield Use(indices, indexed, dimension)


def _rows(weight: Any, indices: Any, *_: Any) -> Iterator[Use]:
    yield Use(indices, weight, 0)


def _subscripts(indexed: Any, subscripts: Any, *_: Any) -> Iterator[Use]:
    dimension = 0
    for indices in subscripts:
        is_mask = indices is not None and indices.element_size() == 1
        if indices is not None and not is_mask:
            yield Use(indices, indexed, dimension, allows_negative=True)
        dimension += indices.dim() if is_mask else 1


def _classes(scores: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Iterator[Use]:
    yield Use(target, scores, min(1, scores.dim() - 1), ignored=ignored)


_SCATTERS = "scatter.src scatter.value scatter_.src scatter_.value scatter_add scatter_add_ scatter_reduce.two"
_OPERATORS: dict[str, Callable[..., Iterator[Use]]] = {
    **dict.fromkeys(("embedding", "_embedding_bag", "_embedding_bag_forward_only"), _rows),
    **dict.fromkeys(f"gather index_select index_add index_add_ index_copy_ {_SCATTERS}".split(), _along_dimension),
    **dict.fromkeys(("index.Tensor", "index_put", "index_put_", "_index_put_impl_"), _subscripts),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), _classes),
}


class _Checker:
    def __init__(self, torch: Any, frames: Any) -> None:
        self._torch, self._frames, self._is_busy = torch, frames, False
        self._library = torch.library.Library("aten", "IMPL")
        self._later = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        for name, uses in _OPERATORS.items():
            with contextlib.suppress(AttributeError, RuntimeError):  # this version lacks it
                self._wrap(name, uses)

    def _wrap(self, name: str, uses: Callable[..., Iterator[Use]]) -> None:
        """Register the check under BackendSelect, which every call passes and where these operators have nothing."""
        family, _, overload = name.partition(".")
        operator = getattr(getattr(self._torch.ops.aten, family), overload or "default")

        def checked(keys: Any, *arguments: Any, **options: Any) -> Any:
            if not self._is_busy:
                self._is_busy, has_bad_index = True, False
                with contextlib.suppress(Exception):  # the program must not notice
                    has_bad_index = any(self._check(family, use) for use in uses(*arguments))
                self._is_busy = has_bad_index
            return operator.redispatch(keys & self._later, *arguments, **options)

        self._library.impl(name, checked, "BackendSelect", with_keyset=True)

    def _check(self, operator: str, use: Use) -> bool:
        indices, torch = use.indices, self._torch
        if indices.is_cuda and torch.cuda.is_current_stream_capturing():
            return False
        bound = use.indexed.shape[use.dimension]
        bad = (indices >= bound) | (indices < (-bound if use.allows_negative else 0))
        bad = bad if use.ignored is None else bad & (indices != use.ignored)
        if not bad.any():
            return False
        place = bad.nonzero()[0].tolist()
        facts = {
            "operator": operator, "value": int(indices[tuple(place)]), "place": place,
            "dimension": use.dimension, "shape": list(use.indexed.shape), "dtype": str(use.indexed.dtype)[6:],
        }  # fmt: skip
        self._frames.note(0, {"bad_index": facts, **self._names(use, place)})
        return True

    def _names(self, use: Use, place: list[int]) -> dict[str, Any]:
        names: dict[str, Any] = {"indices": [], "indexed": [], "counters": []}
        for frame in self._frames.stack():
            file = frame.code.co_filename
            names["counters"] += self._frames.loop_counters(frame)
            for name, value in self._frames.named(frame.variables):
                if value is use.indexed:
                    names["indexed"].append({"name": name, "file": file})
                if (at := self._place_in(value, use.indices, place)) is not None:
                    names["indices"].append({"name": name, "file": file, "place": at})
        return names

    def _place_in(self, value: Any, indices: Any, place: list[int]) -> list[int] | None:
        """Return where the bad index is in a variable that is the same tensor, or that it was reshaped from."""
        if value is indices:
            return place
        if type(value) is not self._torch.Tensor or value.layout != indices.layout or value.dtype != indices.dtype:
            return None
        if value.data_ptr() != indices.data_ptr() or value.numel() != indices.numel():
            return None
        if not (value.is_contiguous() and indices.is_contiguous()):
            return None
        flat = sum(at * step for at, step in zip(place, indices.stride()))
        return [flat // step % size for step, size in zip(value.stride(), value.shape)]


_checkers: list[_Checker] = []


def install(torch: Any, frames: Any) -> None:
    with contextlib.suppress(AttributeError, TypeError):  # an older PyTorch
        _checkers.append(_Checker(torch, frames))
