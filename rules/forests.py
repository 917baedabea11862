"""Reads a tree ensemble into flat tables, in which every test is "greater than a threshold"."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fixer.plugin import Array, Node, dtypes, require

from .scores import numbers

# What a node's column holds. The first two are flags on the feature itself.
NEGATED, MISSING_IS_GREATER, MISSING, EQUAL, EQUAL_OR_MISSING = 1, 2, 4, 5, 6
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
_LARGEST = 1 << 26


@dataclass
class _Listed:
    """The nodes as the attributes list them. `leaves`, `targets` and `weights` have an entry for each vote."""

    roots: Array
    modes: Array
    features: Array
    values: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Forest:
    """Nodes are numbered level by level, so the roots come first.

    A row goes on to `children`, plus 1 if its column is greater than the threshold. A leaf leads to itself.
    """

    trees: int
    depth: int
    width: int
    target_count: int
    kinds: Array
    features: Array
    compared: Array
    thresholds: Array
    children: Array
    tree_of: Array
    leaves: Array
    targets: Array
    weights: Array

    def table(self, unset: float = 0) -> Array:
        """What each node gives each target."""
        table = np.full((len(self.kinds), self.target_count), unset, np.float64)
        table[self.leaves, self.targets] = 0
        np.add.at(table, (self.leaves, self.targets), self.weights)
        return table

    def weight_of_each_node(self) -> Array:
        return np.bincount(self.leaves, self.weights, len(self.kinds))

    def target_of_each_tree(self) -> Array | None:
        """As a matrix of zeros and ones, if no tree votes for two targets."""
        shares = np.zeros((self.trees, self.target_count))
        shares[self.tree_of[self.leaves], self.targets] = 1
        return shares if shares.sum(1).max() <= 1 else None


def _integers(node: Node, name: str, count: int = 0) -> Array:
    found = numbers(node, name, np.int64)
    return found if found.size else np.zeros(count, np.int64)


def _by_ids(node: Node) -> _Listed:
    """The older operators name a node by its tree and its number there."""
    vote = "class" if node.op == "TreeEnsembleClassifier" else "target"
    trees, ids = _integers(node, "nodes_treeids"), _integers(node, "nodes_nodeids")
    require(ids.size)
    span = int(ids.max()) + 1
    keys = trees * span + ids
    order = np.argsort(keys)

    def places(of_trees: Array, name: str) -> Array:
        found = np.searchsorted(keys, of_trees * span + _integers(node, name), sorter=order)
        return np.asarray(order[found.clip(max=len(keys) - 1)])

    codes = {name: code for code, name in enumerate(_MODES)}
    return _Listed(
        np.sort(np.unique(trees, return_index=True)[1]),
        np.array([codes[name] for name in node.attr("nodes_modes")]),
        _integers(node, "nodes_featureids"),
        numbers(node, "nodes_values"),
        places(trees, "nodes_truenodeids"),
        places(trees, "nodes_falsenodeids"),
        _integers(node, "nodes_missing_value_tracks_true", len(ids)) != 0,
        places(_integers(node, f"{vote}_treeids"), f"{vote}_nodeids"),
        _integers(node, f"{vote}_ids"),
        numbers(node, f"{vote}_weights"),
    )


def _by_places(node: Node) -> _Listed:
    """TreeEnsemble lists its leaves apart. They go behind the inner nodes, and a set becomes a chain of tests."""
    modes, weights = _integers(node, "nodes_modes"), numbers(node, "leaf_weights")
    inner = len(modes)
    if_true, if_false = (
        _integers(node, f"nodes_{side}nodeids") + inner * _integers(node, f"nodes_{side}leafs")
        for side in ("true", "false")
    )
    missing = _integers(node, "nodes_missing_value_tracks_true", inner)
    table = np.stack(
        [modes, _integers(node, "nodes_featureids"), numbers(node, "nodes_splits"), if_true, if_false, missing], 1
    )
    rows = [*table.tolist(), *([_LEAF, 0, 0, 0, 0, 0] for _ in weights)]
    members = numbers(node, "membership_values")
    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    for place, values in zip(np.flatnonzero(modes == _MEMBER), sets):
        row = rows[place]
        row[0], row[2] = _EQ, values[0]
        for value in values[1:][~np.isnan(values[1:])]:
            rows.append([*row[:2], value, *row[3:]])
            row[4], row = len(rows) - 1, rows[-1]
    modes, features, values, if_true, if_false, missing = np.array(rows).T
    modes, features, if_true, if_false = (column.astype(np.int64) for column in (modes, features, if_true, if_false))
    leaves, targets = inner + np.arange(len(weights)), _integers(node, "leaf_targetids")
    return _Listed(
        _integers(node, "tree_roots"),
        modes,
        features,
        values,
        if_true,
        if_false,
        missing != 0,
        leaves,
        targets,
        weights,
    )


def read(node: Node, target_count: int) -> Forest:
    listed = _by_places(node) if node.op == "TreeEnsemble" else _by_ids(node)
    modes, is_leaf = listed.modes, listed.modes == _LEAF
    values = (
        listed.values if node.inputs[0].fact.dtype == dtypes.DOUBLE else dtypes.converted(listed.values, dtypes.FLOAT)
    )
    # "x <= t" is "not x > t", and "x >= t" is "not -x > -t".
    is_opposite, is_negated = np.isin(modes, (_LEQ, _GTE, _NEQ)), np.isin(modes, (_LT, _GTE))
    missing_is_greater = (listed.missing_is_true | (modes == _NEQ)) != is_opposite
    kinds = NEGATED * is_negated + MISSING_IS_GREATER * missing_is_greater
    thresholds = np.where(is_negated, -values, values).astype(np.float64)
    # Nothing is greater than infinity, so such a node only asks whether the value is missing.
    is_endless, is_equality = thresholds == np.inf, np.isin(modes, (_EQ, _NEQ))
    kinds = np.select([is_leaf, is_equality, is_endless], [MISSING, EQUAL + missing_is_greater, MISSING], kinds)
    thresholds = np.select([is_leaf, is_equality, is_endless], [1.5, 0.5, 1.5 - missing_is_greater], thresholds)
    pairs = np.where(is_opposite, [listed.if_true, listed.if_false], [listed.if_false, listed.if_true]).T

    levels, trees = [listed.roots], [np.arange(len(listed.roots))]
    while (inner := ~is_leaf[levels[-1]]).any():
        levels.append(pairs[levels[-1][inner]].ravel())
        trees.append(trees[-1][inner].repeat(2))
        require(len(levels) <= len(modes) and len(levels[-1]) <= _LARGEST, "its nodes form no trees")
    order = np.concatenate(levels)
    ends = is_leaf[order]
    children = np.where(ends, np.arange(len(order)), len(listed.roots) + 2 * (np.cumsum(~ends) - 1))

    # A leaf that several nodes lead to now has several places, and each gets its votes.
    votes = np.argsort(listed.leaves, kind="stable")
    first, last = (np.searchsorted(listed.leaves, order, side, votes) for side in ("left", "right"))
    counts = np.where(ends, last - first, 0)
    taken = votes[np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)]
    features = np.where(is_leaf, 0, listed.features)[order]
    return Forest(
        len(listed.roots),
        len(levels) - 1,
        int(features.max()) + 1,
        target_count,
        kinds[order],
        features,
        values[order],
        thresholds[order],
        children,
        np.concatenate(trees),
        np.repeat(np.arange(len(order)), counts),
        listed.targets[taken],
        listed.weights[taken],
    )
