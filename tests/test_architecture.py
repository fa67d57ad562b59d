import ast
from pathlib import Path

import steelyard

LAYERS = {"errors": 0, "numerics": 1, "survey": 2, "files": 3, "studies": 4, "report": 4, "cli": 5}
PACKAGE = Path(steelyard.__file__).parent


def imports():
    for path in PACKAGE.glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, (prefix + alias.name).split(".")) for alias in node.names)


def test_imports_point_one_way():
    upward = {
        (path.parent.name, path.name, parts[1])
        for path, parts in imports()
        if parts[0] == "steelyard" and LAYERS[parts[1]] > LAYERS[path.parent.name]
    }
    assert upward == {("survey", "sample.py", "report")}


def test_the_numerics_know_no_frames():
    assert not [
        path
        for path, parts in imports()
        if path.parent.name == "numerics" and parts[0] in ("pandas", "polars")
    ]


def test_every_public_name_loads():
    assert all(getattr(steelyard, name).__doc__ for name in steelyard.__all__)
