"""A regular vine as a law, and its export to pyvinecopulib."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import pyvinecopulib as pv

from mmdapps.copulas.families import INDEPENDENCE
from mmdapps.copulas.laws import CHUNK, Copula, PairCopula, inside
from mmdapps.copulas.pair_fit import Member
from mmdapps.core.arrays import Array, chunks
from mmdapps.core.parameters import Parameter

CHUNK_VALUES = 2**23  # a row needs dimension² conditional uniforms

# The uniform of each asset, given a set of other assets.
Known = dict[tuple[int, frozenset[int]], Array]


@dataclass(frozen=True)
class Edge:
    """The copula of assets `first` and `second`, given the assets in `given`."""

    first: int
    second: int
    given: frozenset[int]
    member: Member

    def seen_from(self, asset: int) -> tuple[int, PairCopula]:
        """The other asset, and the copula of (`asset`, the other)."""
        law = self.member.copula
        assert isinstance(law, PairCopula)
        return (self.second, law) if asset == self.first else (self.first, law.transposed())

    def condition(self, known: Known, asset: int) -> None:
        """Add the other asset's uniform, given `asset` as well."""
        other, law = self.seen_from(asset)
        u = known[other, self.given]
        if self.member.family is not INDEPENDENCE:
            u = inside(law.h(known[asset, self.given], u))
        known[other, self.given | {asset}] = u

    def label(self, names: Sequence[str]) -> str:
        given = ", ".join(names[asset] for asset in sorted(self.given))
        return f"{names[self.first]}, {names[self.second]}" + (f" | {given}" if given else "")

    def parameters(self, names: Sequence[str]) -> list[Parameter]:
        own = self.member.family.parameters
        return [replace(p, name=f"{p.name}[{self.label(names)}]") for p in own]


def as_bicop(member: Member) -> Any:
    if member.family is INDEPENDENCE:
        return pv.Bicop()
    if not member.family.has_density:
        raise ValueError(f"pyvinecopulib has no {member.family.name} copula.")
    family = getattr(pv.BicopFamily, member.family.name)
    return pv.Bicop(family=family, rotation=member.rotation, parameters=member.values[:, None])


class Vine(Copula):
    def __init__(self, dimension: int, edges: Sequence[Edge]) -> None:
        self.dimension = self.noise = dimension
        self.edges = tuple(edges)

    def to_pyvinecopulib(self) -> Any:
        trees: list[list[Any]] = [[] for _ in range(self.dimension - 1)]
        bicops = {}
        for edge in self.edges:
            first, second = edge.first + 1, edge.second + 1
            trees[len(edge.given)].append((first, second, sorted(a + 1 for a in edge.given)))
            bicops[first, second] = as_bicop(edge.member)
            bicops[second, first] = bicops[first, second].flip()
        structure = pv.RVineStructure.from_trees(self.dimension, trees)
        # A pair copula's first argument is the asset on the diagonal of the structure's matrix.
        pair_copulas = [
            [bicops[structure.order[e], structure.struct_array(t, e)] for e in range(len(tree))]
            for t, tree in enumerate(trees)
        ]
        return pv.Vinecop.from_structure(structure=structure, pair_copulas=pair_copulas)

    def pair(self, first: int, second: int) -> PairCopula | None:
        for edge in self.edges[: self.dimension - 1]:
            if {edge.first, edge.second} == {first, second}:
                return edge.seen_from(first)[1]
        return None

    def _sampling_order(self, first: int) -> list[tuple[int, list[Edge]]]:
        """The assets after `first`, each with its edges to the earlier ones, deepest first."""
        edges, order = list(self.edges[::-1]), []
        while edges:
            last = edges[0].first if edges[0].first != first else edges[0].second
            order.append((last, [edge for edge in edges if last in (edge.first, edge.second)]))
            edges = [edge for edge in edges if last not in (edge.first, edge.second)]
        return order[::-1]

    def _chunks(self, rows: int) -> Iterator[slice]:
        return chunks(rows, min(max(CHUNK_VALUES // self.dimension**2, 512), CHUNK))

    def sample_given(self, asset: int, level: Array, noise: Array) -> Array:
        order, points = self._sampling_order(asset), np.empty((len(noise), self.dimension))
        points[:, asset] = level
        for rows in self._chunks(len(noise)):
            known: Known = {(asset, frozenset()): inside(level[rows])}
            for (drawn, edges), u in zip(order, inside(noise[rows, 1:]).T, strict=True):
                for edge in edges:
                    other = edge.seen_from(drawn)[0]
                    known[drawn, edge.given | {other}] = u
                    if edge.member.family is not INDEPENDENCE:
                        u = inside(edge.seen_from(other)[1].h_inverse(known[other, edge.given], u))
                    known[drawn, edge.given] = u
                    edge.condition(known, drawn)
                points[rows, drawn] = u
        return points

    def log_pdf(self, u: Array) -> Array:
        total = np.zeros(len(u))
        for rows in self._chunks(len(u)):
            known: Known = {(a, frozenset()): own for a, own in enumerate(inside(u[rows]).T)}
            for edge in self.edges:
                arguments = known[edge.first, edge.given], known[edge.second, edge.given]
                total[rows] += edge.seen_from(edge.first)[1].log_density(*arguments)
                edge.condition(known, edge.first)
                edge.condition(known, edge.second)
        return total
