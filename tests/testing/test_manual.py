"""The test files in docs/testing.md pass, or fail as the page shows."""

import re
from pathlib import Path

import pytest

from tests.test_docs import assert_shows

PAGE = (Path(__file__).parents[2] / "docs" / "testing.md").read_text(encoding="utf-8")
EXPECTED = {
    "test_double.py": {"passed": 2},
    "test_order.py": {"failed": 1},
    "test_properties.py": {"passed": 2},
    "test_allocator.py": {"passed": 1, "failed": 1},
}


@pytest.mark.parametrize("section", PAGE.split("<!-- file: ")[1:], ids=lambda s: s.split()[0])
def test_example(project, pytester, section):
    name, blocks = section.split()[0], dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))
    (pytester.path / name).write_text(blocks["python"], encoding="utf-8")
    result = project(None, name)
    result.assert_outcomes(**EXPECTED[name])
    if "failed" in EXPECTED[name]:
        assert_shows(result.stdout.str(), f"...{blocks['text']}...")
    if name == "test_allocator.py":
        assert len(re.findall(r"state\.(?:allocate|free|sync)", result.stdout.str())) == 4
        result.stdout.fnmatch_lines(["*_ TestBroken.runTest _*"])
