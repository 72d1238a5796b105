import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "pssam_lightning"
ORDER = "errors files settings core inference nn data models augment analysis stacks preflight pipeline"
ORDER = [*ORDER.split(), "report", "runs", "estimator", "cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            stem = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((stem + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("part", sorted({path.stem for path in PACKAGE.glob("[a-z]*") if path.stem != "py"}))
def test_no_import_runs_backwards_and_only_the_command_line_knows_hydra(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for top, *rest in imports(path):
            assert top != PACKAGE.name or ORDER.index(rest[0]) <= ORDER.index(part), (path, rest)
            assert top not in ("hydra", "omegaconf") or part == "cli", path
