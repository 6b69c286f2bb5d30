"""Which edge a simulation takes: the rules of Danihelka et al. (2022), "Policy improvement by planning with Gumbel".

An action's improved logit is `logit + sigma(q)`, where `q` is its mean return, or the node's mixed value if it has
not been tried, and `sigma(q) = (50 + most visits) * 0.1 * (q - lowest q) / (highest q - lowest q)`.
"""

import math

import numpy as np

from gym_wrappers_plus.core.jit import lean_kernel
from gym_wrappers_plus.search.forest import NOWHERE, Record, Records

VISIT_OFFSET, VALUE_SCALE = 50.0, 0.1  # the paper's c_visit and c_scale
SMALLEST_SPREAD = 1e-8
LOWEST_LOGIT = -80.0  # below the likeliest action's, so that no float32 prior is 0
EXPLORATION = 1.0  # of the upper confidence bound, as a share of the spread of the returns


@lean_kernel
def set_priors(node: Record, edges: Records) -> None:
    """Turn a node's logits into priors. This waits for its second visit, which most nodes never get."""
    first, end = node["first_edge"], node["first_edge"] + node["n_edges"]
    highest = edges[first]["logit"]
    for index in range(first + 1, end):
        highest = max(highest, edges[index]["logit"])
    for index in range(first, end):
        edge = edges[index]
        edge["logit"] = max(edge["logit"] - highest, LOWEST_LOGIT)
        edge["prior"] = _exp(edge["logit"])


@lean_kernel
def put_best_untried_first(node: Record, edges: Records) -> None:
    """Move the untried edge with the highest logit right behind the tried ones. The others keep their order.

    All untried edges share one value, so no rule would pick another of them.
    """
    front, end = node["first_edge"] + node["n_tried"], node["first_edge"] + node["n_edges"]
    best, total = front, 0.0
    for index in range(front, end):
        total += edges[index]["prior"]
        if edges[index]["logit"] > edges[best]["logit"]:
            best = index
    node["untried_prior"] = total
    if best != front:
        action, logit, prior = edges[best]["action"], edges[best]["logit"], edges[best]["prior"]
        for index in range(best, front, -1):
            edges[index] = edges[index - 1]
        edges[front]["action"], edges[front]["logit"], edges[front]["prior"] = action, logit, prior


@lean_kernel
def value_scale(node: Record, edges: Records, n_actions: int) -> tuple[float, float, float]:
    """Return the value of the untried actions, the highest value, and the slope of sigma."""
    weighted, tried_prior, most_visits = 0.0, 0.0, 0
    lowest, highest = math.inf, -math.inf
    for index in range(node["first_edge"], node["first_edge"] + node["n_tried"]):
        edge = edges[index]
        weighted += edge["prior"] * (edge["value"] - node["value"])
        tried_prior += edge["prior"]
        most_visits = max(most_visits, edge["visits"])
        lowest, highest = min(lowest, edge["value"]), max(highest, edge["value"])
    # The mixed value of the paper's appendix D, written as a correction to the first estimate.
    mixed = node["value"] + weighted * (node["visits"] - 1) / (tried_prior * node["visits"])
    if node["n_tried"] < n_actions:  # masked actions count as untried here, as in the authors' library
        lowest, highest = min(lowest, mixed), max(highest, mixed)
    return mixed, highest, (VISIT_OFFSET + most_visits) * VALUE_SCALE / max(highest - lowest, SMALLEST_SPREAD)


@lean_kernel
def weigh_edges(node: Record, edges: Records, n_actions: int) -> tuple[float, float]:
    """Set the weights of the tried edges. Return the factor from an untried prior to its weight, and the total."""
    mixed, highest, slope = value_scale(node, edges, n_actions)
    untried_factor = _exp(slope * (mixed - highest)) if node["n_tried"] < node["n_edges"] else 0.0
    total = untried_factor * node["untried_prior"]
    for index in range(node["first_edge"], node["first_edge"] + node["n_tried"]):
        edge = edges[index]
        edge["weight"] = edge["prior"] * _exp(slope * (edge["value"] - highest))
        total += edge["weight"]
    return untried_factor, total


@lean_kernel
def select_by_policy(node: Record, edges: Records, n_actions: int) -> int:
    """Below the root: the edge whose share of the visits is furthest behind the improved policy."""
    first, untried = int(node["first_edge"]), int(node["first_edge"] + node["n_tried"])
    if untried == first:
        return first
    untried_factor, total = weigh_edges(node, edges, n_actions)
    weight_of_a_visit = total / node["visits"]
    best, largest_gap = first, -math.inf
    for index in range(first, untried):
        gap = edges[index]["weight"] - edges[index]["visits"] * weight_of_a_visit
        if gap > largest_gap:
            best, largest_gap = index, gap
    if node["n_tried"] < node["n_edges"] and edges[untried]["prior"] * untried_factor > largest_gap:
        return untried
    return best


@lean_kernel
def select_by_upper_bound(tree: Record, node: Record, edges: Records) -> int:
    """Below the root, under playouts: each edge once, then by upper confidence bound (Kocsis and Szepesvari 2006).

    The improved policy trusts its values, so it would give up on a good action after one unlucky playout.
    """
    first, untried = int(node["first_edge"]), int(node["first_edge"] + node["n_tried"])
    if node["n_tried"] < node["n_edges"]:
        return untried
    spread = max(tree["highest_return"] - tree["lowest_return"], SMALLEST_SPREAD)
    bonus = EXPLORATION * spread * math.sqrt(math.log(node["visits"]))
    best, highest = first, -math.inf
    for index in range(first, untried):
        bound = edges[index]["value"] + bonus / math.sqrt(edges[index]["visits"])
        if bound > highest:
            best, highest = index, bound
    return best


@lean_kernel
def start_halving(tree: Record, n_candidates: int, simulations: int) -> None:
    """Share the simulations out over phases, after each of which the worse half of the candidates is dropped."""
    tree["n_candidates"] = n_candidates
    tree["n_phases"] = max(1, math.ceil(math.log2(n_candidates)))
    _start_phase(tree, simulations)


@lean_kernel
def _start_phase(tree: Record, simulations: int) -> None:
    tree["sweeps_left_in_phase"] = max(1, simulations // (tree["n_phases"] * tree["n_candidates"]))


@lean_kernel
def select_at_root(tree: Record, root: Record, edges: Records, n_actions: int, simulations: int) -> int:
    """At the root: the best of the candidates that this sweep has not visited."""
    if tree["sweeps_done"] == 0:
        edge = int(root["first_edge"] + root["n_tried"])
    else:
        edge = best_candidate(root, edges, n_actions, tree["sweeps_done"])
    tree["visits_in_sweep"] += 1
    if tree["visits_in_sweep"] == tree["n_candidates"]:
        tree["visits_in_sweep"] = 0
        tree["sweeps_done"] += 1
        tree["sweeps_left_in_phase"] -= 1
        if tree["sweeps_left_in_phase"] == 0:
            tree["n_candidates"] = max(min(2, tree["n_candidates"]), tree["n_candidates"] // 2)
            _start_phase(tree, simulations)
    return edge


@lean_kernel
def best_candidate(root: Record, edges: Records, n_actions: int, visits: int) -> int:
    """Of the root's edges with this many visits, the one with the highest `noise + logit + sigma(q)`."""
    _, highest, slope = value_scale(root, edges, n_actions)
    best, best_score = NOWHERE, -math.inf
    for index in range(root["first_edge"], root["first_edge"] + root["n_tried"]):
        edge = edges[index]
        score = edge["logit"] + slope * (edge["value"] - highest)
        if edge["visits"] == visits and (best == NOWHERE or score > best_score):
            best, best_score = index, score
    return best


@lean_kernel
def select_outcome(edge: Record, nodes: Records) -> int:
    """On an edge of chance: an outcome to go back to, or NOWHERE to draw anew.

    Where outcomes seldom repeat, as under noise, drawing every time would keep the tree one step deep. So an edge
    with n visits draws only while it has at most 2 sqrt(n) outcomes (progressive widening, Couetoux et al. 2011).
    Otherwise the outcomes are visited as often as they were drawn.
    """
    best, highest, n_outcomes = NOWHERE, 0.0, 0
    child = edge["child"]
    while child != NOWHERE:
        draws_per_visit = nodes[child]["draws"] / nodes[child]["visits"]
        if draws_per_visit > highest:
            best, highest = child, draws_per_visit
        n_outcomes += 1
        child = nodes[child]["next_outcome"]
    return best if n_outcomes * n_outcomes > 4 * edge["visits"] else NOWHERE


@lean_kernel
def _exp(x: float) -> float:
    """Single precision is quicker, and the best action always gives 0."""
    return 1.0 if x == 0 else float(math.exp(np.float32(x)))
