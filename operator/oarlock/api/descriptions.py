"""A field's description is the docstring below it.

pydantic can read those too, but only as it defines each model, which slows the start of every command and worker.
"""

import ast
import functools
import inspect
import itertools
import sys

from oarlock.api.base import ApiModel


def of_fields(model: type[ApiModel]) -> dict[str, str]:
    """By their names in JSON."""
    found: dict[str, str] = {}
    for base in reversed(model.__mro__[: model.__mro__.index(ApiModel)]):
        for statement, below in itertools.pairwise(_class_bodies(base.__module__)[base.__name__]):
            match statement, below:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = text
    return {field.alias or name: found[name] for name, field in model.model_fields.items() if name in found}


@functools.cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    statements = ast.parse(inspect.getsource(sys.modules[module])).body
    return {statement.name: statement.body for statement in statements if isinstance(statement, ast.ClassDef)}
