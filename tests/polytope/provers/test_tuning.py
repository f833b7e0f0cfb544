import ast
import re
from collections import Counter
from pathlib import Path

import polytope
from polytope.provers import tuning


def _assigned_names():
    nodes = ast.walk(ast.parse(Path(tuning.__file__).read_text(encoding="utf-8")))
    stored = (node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return Counter(name for name in stored if name.isupper())


def test_no_constant_is_assigned_twice():
    assert [name for name, count in _assigned_names().items() if count > 1] == []


def test_the_constants_are_those_that_the_package_reads():
    sources = (path.read_text(encoding="utf-8") for path in Path(polytope.__file__).parent.rglob("*.py"))
    read = {name for source in sources for name in re.findall(r"\btuning\.([A-Z][A-Z0-9_]*)", source)}
    assert set(_assigned_names()) == read
