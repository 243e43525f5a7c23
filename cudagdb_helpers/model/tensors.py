"""Describes a framework's array, and places an address in it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tensor:
    name: str | None  #: in the user's own code
    address: int
    dtype: str
    item_size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  #: in bytes
    alias: str | None = None  #: the parameter of an operator or a kernel that it was passed as

    @property
    def known_as(self) -> str | None:
        return self.name or self.alias

    def index_of(self, address: int) -> int:
        """Return how many elements lie between its start and an address."""
        return (address - self.address) // self.item_size

    def coordinates(self, address: int) -> tuple[int, ...] | None:
        """Return coordinates that add up to an address. The longest stride takes up any excess."""
        order = sorted((n for n, size in enumerate(self.shape) if size > 1), key=lambda n: -self.strides[n])
        rest, coordinates = address - self.address, [0] * len(self.shape)
        for n in order or range(len(self.shape))[:1]:
            if self.strides[n] > 0:
                coordinates[n], rest = divmod(rest, self.strides[n])
        return None if rest else tuple(coordinates)

    def element_at(self, address: int) -> tuple[int, ...] | None:
        """Return the coordinates of the element that starts at an address, if it has one there."""
        place = self.coordinates(address)
        return place if place is not None and all(0 <= at < size for at, size in zip(place, self.shape)) else None
