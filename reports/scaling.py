"""A simulation: recorded search trees, replayed for 16, 128 and 1,024 workers.

python -m reports.scaling [--record]

`--record` solves each case on one thread, in about two minutes, and notes what every node took.
"""

import argparse
import heapq
import itertools
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from unittest.mock import patch

import polytope
from polytope.provers.map.branch_and_bound import BranchAndBound
from polytope.provers.map.farming import job_seconds
from reports.measuring import timed
from reports.spreading import TIME_LIMIT, dense_cut, load_provers, qubo, spin_glass
from reports.tables import OUTPUT, read_rows, save_table

CASES = {
    "QUBO 220": partial(qubo, 220, 2),
    "spin glass 125": partial(spin_glass, 125, 0),
    "max-cut 130": partial(dense_cut, 130, 3),
    "max-cut 125": partial(dense_cut, 125, 1),
}
WORKERS = (16, 128, 1024)
ROUND_TRIP_SECONDS = 0.02  # assumed, for a job and its reply
JOB_COST_SECONDS = 0.005  # assumed, of the client's time for each job


@dataclass(eq=False)
class Node:
    seconds: float = 0.0
    replay: float = 0.0  # seconds
    upper: float = 0.0  # before it was expanded
    children: list["Node"] = field(default_factory=list)


def record(name: str) -> list[dict[str, object]]:
    """The nodes of the tree that took longest."""
    model, expand = CASES[name](), BranchAndBound.expand
    trees: dict[BranchAndBound, dict] = defaultdict(dict)

    def noted(tree: BranchAndBound, item, turn) -> None:
        node = trees[tree].setdefault(item.node, Node(upper=item.leaf.bound.upper))
        began = time.perf_counter()
        try:
            expand(tree, item, turn)
        finally:
            node.seconds += time.perf_counter() - began

    with patch.object(BranchAndBound, "expand", noted):
        solution = polytope.solve(model, threads=1, time_limit=TIME_LIMIT)
    nodes = max(trees.values(), key=lambda nodes: sum(node.seconds for node in nodes.values()))
    check_seconds, _ = timed(polytope.check, model, solution.certificate, threads=1)
    replay = check_seconds / len(nodes)
    numbers = {place: number for number, place in enumerate(nodes)}
    return [
        {
            "case": name,
            "parent": numbers.get(place.parent, -1),
            "seconds": node.seconds,
            "replay": replay,
            "upper": node.upper,
        }
        for place, node in nodes.items()
    ]


def recorded() -> dict[str, list[Node]]:
    """Each tree's nodes, with parents before their children."""
    trees: dict[str, list[Node]] = defaultdict(list)
    for row in read_rows(OUTPUT / "search_trees.csv"):
        nodes = trees[row["case"]]
        node = Node(float(row["seconds"]), float(row["replay"]), float(row["upper"]))
        if nodes:
            nodes[int(row["parent"])].children.append(node)
        nodes.append(node)
    return trees


def longest_path(node: Node) -> float:
    return node.seconds + max(map(longest_path, node.children), default=0.0)


def run_job(leaf: Node, seconds: float) -> tuple[list[Node], list[Node]]:
    """The nodes that a worker expands below a leaf, best first, and those that it leaves open."""
    done, left = [], [leaf]
    while left and (not done or sum(node.seconds for node in done) < seconds):
        left.sort(key=lambda node: node.upper)
        done.append(left.pop())
        left += done[-1].children
    return done, left


def simulate(root: Node, workers: int, has_costs: bool) -> float:
    """The seconds until the last reply is in. With costs, replies travel, and one thread replays them."""
    arrivals, now, client_is_free = itertools.count(), 0.0, 0.0
    frontier, idle = [root], workers
    # The time, a tie-breaker, the nodes to replay (None once they have been), and the leaves left open
    events: list[tuple[float, int, list[Node] | None, list[Node]]] = []
    while frontier or events:
        frontier.sort(key=lambda node: node.upper)
        while idle and frontier:
            seconds = job_seconds(len(frontier), len(events), workers) if has_costs else 0.0
            done, left = run_job(frontier.pop(), seconds)
            back = now + sum(node.seconds for node in done) + has_costs * ROUND_TRIP_SECONDS
            heapq.heappush(events, (back, next(arrivals), done, left))
            idle -= 1
        now, _, done, left = heapq.heappop(events)
        if done is None:
            frontier += left
            continue
        idle += 1
        cost = has_costs * (JOB_COST_SECONDS + sum(node.replay for node in done))
        client_is_free = max(client_is_free, now) + cost
        heapq.heappush(events, (client_is_free, next(arrivals), None, left))
    return now


def predict(name: str, nodes: list[Node]) -> dict[str, object]:
    work, root = sum(node.seconds for node in nodes), nodes[0]
    row: dict[str, object] = {"case": name, "nodes": len(nodes), "seconds": work}
    for workers in WORKERS:
        row[f"speed_up_{workers}"] = work / simulate(root, workers, has_costs=True)
        row[f"free_client_{workers}"] = work / simulate(root, workers, has_costs=False)
    row["path_limit"] = work / longest_path(root)
    row["replay_limit"] = work / sum(node.replay for node in nodes)
    return row


def main() -> None:
    rows = [predict(name, nodes) for name, nodes in recorded().items()]
    save_table(rows, "scaling")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="record the trees again first")
    if parser.parse_args().record:
        load_provers()
        save_table([row for name in CASES for row in record(name)], "search_trees")
    main()
