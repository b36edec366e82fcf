"""The rewriting of a formula's expression, so that a `Scope` observes its evaluation."""

import ast
from typing import Any

import numpy as np
import pandas as pd

from mmdapps.regression.expressions import LEARNERS, parse
from mmdapps.regression.frozen_statistics import NESTED_SCOPES, PLACEHOLDER

OBSERVED_NODES = (ast.Call, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Compare)


def _build_hook(name: str, *arguments: Any) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Name(name, ast.Load()), nodes, [])


class Instrumenter(ast.NodeTransformer):
    """Routes calls, XOR, placeholders and intermediate values through a scope's hooks."""

    def __init__(self, tree: ast.Expression) -> None:
        nodes = list(ast.walk(tree))
        self.node_indices = {node: index for index, node in enumerate(nodes)}
        # Saved files key the states of transforms by this numbering.
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        self.call_indices = {call: index for index, call in enumerate(calls)}
        self.option_nodes = {
            node
            for call in calls
            if getattr(call.func, "id", None) in LEARNERS
            for option in (*call.args[1:], *call.keywords)
            for node in ast.walk(option)
        }
        self.nesting_depth = 0

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Constant):
            return _build_hook("__statistic", node.value) if node.kind == PLACEHOLDER else node
        self.nesting_depth += isinstance(node, NESTED_SCOPES)
        rewritten: Any = self.generic_visit(node)
        self.nesting_depth -= isinstance(node, NESTED_SCOPES)
        if isinstance(node, ast.Call):
            if isinstance(node.func, ast.Name):
                node.func = _build_hook("__function", node.func.id)
            rewritten = _build_hook("__call", self.call_indices[node], node.func, *node.args)
            rewritten.keywords = node.keywords
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            rewritten = _build_hook("__xor", self.node_indices[node], node.left, node.right)
        if self.nesting_depth or not isinstance(node, OBSERVED_NODES):
            return rewritten
        index, is_option = self.node_indices[node], node in self.option_nodes
        return _build_hook("__exit", index, is_option, _build_hook("__enter"), rewritten)


def get_node(code: str, index: int) -> Any:
    """Return the node of `code`, before rewriting, that an `Instrumenter` gave this index."""
    return list(ast.walk(parse(code)))[index]


def is_non_boolean_number(operand: Any) -> bool:
    """Whether `operand` has numbers other than 0 and 1."""
    values = pd.Series(np.ravel(operand)).dropna().infer_objects()
    return values.dtype.kind in "iuf" and not values.isin([0, 1]).all()


def format_xor_error(node: ast.BinOp) -> str:
    # ^ has a low precedence: z + x^2 + 1 is (z + x) ^ (2 + 1), and means x**2.
    base, exponent = node.left, node.right
    while isinstance(base, ast.BinOp):
        base = base.left if isinstance(base.right, ast.Constant) else base.right
    while isinstance(exponent, ast.BinOp):
        exponent = exponent.left
    power = f"{ast.unparse(base)}**{ast.unparse(exponent)}"
    return f"^ is the exclusive or of Booleans. For a power write **, as in I({power})."
