"""Where to draw each variable: distances on the page follow distances in the graph.

NetworkX and igraph have no layout that is both this faithful and quick enough for a report's largest graphs.
"""

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.spatial.distance import cdist

from messagepassing.arrays import Floats, Ints

MAX_COMPONENTS = 100  # the largest are drawn
PIVOTS = 30
MAX_STRESS_NODES = 1000
STRESS_WORK = 2 * 10**7  # pairs visited, over all iterations
MAX_STRESS_ITERATIONS = 200
ASPECT = 1.6  # the width of the drawing over its height
NEAR = 1.5  # the longest link in a lattice, which may have diagonals
LATTICE_SHARE = 0.9  # of its links, that must be near
MARGIN = 1.5  # between components, in edge lengths


def lattice(count: int, pairs: Ints) -> np.ndarray | None:
    """Complex positions in rows, if the variables are numbered along the rows of a grid, which may wrap."""
    steps = np.bincount(pairs[:, 1] - pairs[:, 0], minlength=3)
    width = 2 + int(steps[2:].argmax())
    rows, columns = np.divmod(np.arange(count), width)
    points = columns - 1j * rows
    is_near = np.abs(np.subtract(*points[pairs.T])) < NEAR
    fits = count % width == 0 and min(steps[1], steps[width]) > count / 2 and is_near.mean() >= LATTICE_SHARE
    return points if fits else None


def place(count: int, pairs: Ints) -> np.ndarray:
    """A complex position for each variable, or NaN for one that has no neighbour or is left out."""
    graph = coo_array((np.ones(len(pairs)), pairs.T), (count, count)).tocsr()
    labels = connected_components(graph, directed=False)[1]
    sizes = np.bincount(labels)
    largest = np.argsort(-sizes, kind="stable")[:MAX_COMPONENTS]
    groups = [np.flatnonzero(labels == label) for label in largest if sizes[label] > 1]
    total = sum(len(group) ** 2 for group in groups if len(group) <= MAX_STRESS_NODES)
    iterations = min(STRESS_WORK // max(total, 1), MAX_STRESS_ITERATIONS // round(len(groups) ** 0.5))
    shapes = [_component(graph[group][:, group], iterations) for group in groups]
    positions = np.full(count, complex(np.nan, np.nan))
    positions[np.concatenate(groups)] = np.concatenate(_shelved(shapes))
    return positions


def _component(graph: csr_array, iterations: int) -> np.ndarray:
    points = _pivot_scaling(graph)
    if len(points) <= MAX_STRESS_NODES:
        points = _less_stress(points, shortest_path(graph, directed=False, unweighted=True), iterations)
    points = points / np.abs(np.subtract(*points[np.array(graph.nonzero())])).mean()
    return points - complex(points.real.min(), points.imag.max())


def _pivot_scaling(graph: csr_array) -> np.ndarray:
    """Classical scaling on the distances to a few far-apart variables (Brandes and Pich 2006)."""
    rows = []
    nearest = np.full(graph.shape[0], np.inf)
    for _ in range(min(PIVOTS, len(nearest))):
        rows.append(shortest_path(graph, directed=False, unweighted=True, indices=int(nearest.argmax())))
        nearest = np.minimum(nearest, rows[-1])
    squares = np.square(rows).T
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    vectors, values, _ = np.linalg.svd(centred, full_matrices=False)
    points = (vectors[:, :2] * np.sqrt(values[:2])) @ [1, 1j]
    jitter = np.random.default_rng(0).normal(size=(len(points), 2)) @ [1, 1j]  # parts twins
    return (points / np.abs(points).max() + 1e-4 * jitter) * np.max(rows) / 2


def _less_stress(points: np.ndarray, distances: Floats, iterations: int) -> np.ndarray:
    """Lower Σ (|p_i − p_j| − d_ij)² / d_ij² by majorisation (Gansner, Koren and North 2004)."""
    inverses = np.divide(1, distances, out=np.zeros_like(distances), where=distances > 0)
    weights = inverses**2
    solver = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1)
    plane = np.column_stack([points.real, points.imag])
    for _ in range(iterations):
        pulls = inverses / (cdist(plane, plane) + 1e-9)
        plane = solver @ (pulls.sum(axis=1, keepdims=True) * plane - pulls @ plane)
    return plane @ [1, 1j]


def _shelved(shapes: list[np.ndarray]) -> list[np.ndarray]:
    """The shapes moved into rows. Each has its top left corner at 0."""
    boxes = [(shape.real.max() + MARGIN, MARGIN - shape.imag.min()) for shape in shapes]
    limit = max(boxes[0][0], (ASPECT * sum(width * height for width, height in boxes)) ** 0.5)
    moved = []
    left = top = bottom = 0.0
    for shape, (width, height) in zip(shapes, boxes, strict=True):
        if left + width > limit:
            left, top = 0.0, bottom
        moved.append(shape + complex(left, top))
        left += width
        bottom = min(bottom, top - height)
    return moved
