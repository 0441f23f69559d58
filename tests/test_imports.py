"""Imports run one way, as in docs/architecture.md."""

import ast
from pathlib import Path

import pycsgan

# From the top down. A part may import its own row, and those below it.
ORDER = [
    "__main__ cli",
    "experiments evaluation",
    "training files",
    "__init__ admm npgd pgd diagnostics onnx torch_ops",
    "solvers",
    "lowering models",
    "metrics paths",
    "runtime operators _native",
]
ROW = {part: row for row, parts in enumerate(ORDER) for part in parts.split()}
PACKAGE = Path(pycsgan.__file__).parent


def imported_parts(path):
    """Those inside functions count too. A name that `pycsgan` itself exports is `__init__`'s."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, part, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "pycsgan":
                    yield part if part in ROW else "__init__"


def test_no_part_imports_one_above_it():
    upward = {
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"  # It gathers the public names from every row.
        for part in imported_parts(path)
        if ROW[part] < ROW[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
    }
    assert not upward
