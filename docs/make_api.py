"""Print docs/api.md, from the docstrings of the public names."""

import ast
import importlib
import inspect
import textwrap


def signature(function: object) -> str:
    """The arguments as the source spells them, without their annotations."""
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")


def entry(name: str, item: object, level: str) -> None:
    called = f"({signature(item)})" if inspect.isroutine(item) else ""
    print(f"{level} `{name}{called}`\n")
    for paragraph in inspect.cleandoc(item.__doc__ or "").split("\n\n"):
        listed = paragraph.startswith(("Args:", "Attributes:", "Returns:"))
        print(f"```text\n{paragraph}\n```\n" if listed else f"{paragraph}\n")


print("# API reference\n\nMade from the docstrings by `make docs`.\n")
for package in ("models", "inference", "analysis", "sound"):
    module = importlib.import_module(f"denscomp.{package}")
    print(f"## denscomp.{package}\n\n{module.__doc__}\n")
    for name in sorted(module.__all__):
        item = getattr(module, name)
        if inspect.isfunction(item) or inspect.isclass(item):
            entry(name, item, "###")
        for member_name, member in vars(item).items() if inspect.isclass(item) else ():
            if inspect.isfunction(member) and member.__doc__ and not member_name.startswith("_"):
                entry(f"{name}.{member_name}", member, "####")
