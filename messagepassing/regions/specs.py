"""Region graphs by name or from a file, as `--regions` gives them."""

import json
import os
import re
from typing import Any

from messagepassing import Budget, FactorGraph, InputError, scopes
from messagepassing.errors import blaming, quoted
from messagepassing.formats import PathLike
from messagepassing.formats.files import read_text
from messagepassing.regions import constructions
from messagepassing.regions.structure import RegionGraph, faults
from messagepassing.validation import MAX_ENTRIES, has_too_many_entries

RegionSpec = RegionGraph | PathLike
DEFAULT_REGIONS = "loops:4"
BYTES_PER_PLACEMENT = 40  # for each factor, at each entry of its region, while `theta` adds them up
LISTS = ("regions", "counting", "arcs", "clusters", "edges", "sepsets")
FLAGS = ("reweighted", "repair")


def region_graph(
    graph: FactorGraph, spec: RegionSpec = DEFAULT_REGIONS, budget: Budget | None = None
) -> RegionGraph:
    """A valid region graph, from `bethe`, `loops:K`, `convex:K`, `junction-tree`, a file, or a RegionGraph.

    A RegionGraph may come from any factor graph on the same variables, such as the model without evidence.
    """
    if spec == "bethe":
        return constructions.bethe(graph)
    with blaming("the region graph" if isinstance(spec, RegionGraph) else spec):
        regions = _built(graph, spec, budget or Budget())
        if found := faults(regions):
            raise InputError(f"{found[0]} (and {len(found) - 1} more faults)" if found[1:] else found[0])
        if has_too_many_entries(regions.layout):
            raise InputError(f"the regions have over {MAX_ENTRIES:,} entries: use smaller ones, or bethe")
    if budget:
        budget.require_memory(BYTES_PER_PLACEMENT * regions.layout.sizes[regions.homes].sum(dtype=float))
    return regions


def _built(graph: FactorGraph, spec: RegionSpec, budget: Budget) -> RegionGraph:
    if isinstance(spec, RegionGraph):
        if spec.graph is graph:
            return spec
        arcs = zip(spec.parents, spec.children, strict=True)
        return constructions.from_regions(graph, spec.scopes, spec.counting, arcs, spec.reweighted)
    if spec == "junction-tree":
        return constructions.junction_tree(graph, budget)
    if named := re.fullmatch(r"(loops|convex):(\d{1,4})", str(spec)):
        regions = constructions.kikuchi(graph, scopes.loops(graph.layout, int(named[2]), budget), budget)
        return regions if named[1] == "loops" else constructions.convex(regions)
    if not os.path.exists(str(spec)):
        raise InputError("it is not bethe, loops:K, convex:K or junction-tree, and no file has this name")
    return _described(graph, _read_fields(str(spec)))


def _read_fields(path: PathLike) -> dict[str, Any]:
    text = read_text(path)
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError('it must hold a JSON object with "regions" or "clusters"')
    for key, value in fields.items():
        if key not in LISTS + FLAGS:
            raise InputError(f"the key {quoted(key)} is not one of {', '.join(LISTS + FLAGS)}")
        if not isinstance(value, list if key in LISTS else bool):
            raise InputError(f"{key}: it must be {'a list' if key in LISTS else 'true or false'}")
    return fields


def _described(graph: FactorGraph, fields: dict[str, Any]) -> RegionGraph:
    mend = fields.pop("repair", False)
    keys = set(fields)
    if {"regions"} <= keys <= {"regions", "counting", "arcs", "reweighted"}:
        regions = constructions.from_regions(graph, **fields)
    elif {"clusters", "edges"} <= keys <= {"clusters", "edges", "sepsets"}:
        regions = constructions.cluster_graph(graph, **fields)
    elif keys == {"clusters"}:
        regions = constructions.kikuchi(graph, **fields)
    else:
        raise InputError('it needs "regions" (with counting and arcs) or "clusters" (with edges and sepsets)')
    return constructions.repair(regions) if mend and faults(regions) else regions
