"""What a simulation tells of its arrays."""

from typing import TypedDict


class ArrayInfo(TypedDict):
    name: str
    element: str
    shape: list[int]
    ranges: list[tuple[int, int]]
    # Each with its name, origin and spacing. A buffer has None.
    axes: list[tuple[str, float, float]] | None
    attributes: list[tuple[str, object]]


class Outline(TypedDict):
    device: str
    rank: int
    ranks: int
    params: list[tuple[str, str]]
    variables: list[str]
    callables: list[tuple[str, list[str]]]
    arrays: list[ArrayInfo]
    warnings: list[str]
