"""Qualified names from source, for the releases before 3.11 whose code objects have none."""

import ast
import warnings

_ANONYMOUS: dict[type[ast.AST], str] = {
    ast.Lambda: "<lambda>",
    ast.ListComp: "<listcomp>",
    ast.SetComp: "<setcomp>",
    ast.DictComp: "<dictcomp>",
    ast.GeneratorExp: "<genexpr>",
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def qualified_names(source: bytes) -> dict[tuple[str, int], str]:
    """Keyed by a code object's name and first line. The source is parsed, never run."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pending: list[tuple[ast.AST, str]] = [(ast.parse(source), "")]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    found = {}
    while pending:
        node, scope = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            name, line = node.name, min(each.lineno for each in (node, *node.decorator_list))
        elif isinstance(node, ast.expr) and type(node) in _ANONYMOUS:
            name, line = _ANONYMOUS[type(node)], node.lineno
        else:
            pending += ((child, scope) for child in ast.iter_child_nodes(node))
            continue
        found[name, line] = scope + name
        inner = f"{scope}{name}.<locals>." if isinstance(node, _FUNCTIONS) else f"{scope}{name}."
        # Decorators, defaults and base classes belong to the scope outside.
        outside = {*getattr(node, "decorator_list", ()), *getattr(node, "bases", ())}
        for child in ast.iter_child_nodes(node):
            is_outside = child in outside or isinstance(child, ast.arguments)
            pending.append((child, scope if is_outside else inner))
    return found
