import sys

import pytest

from kernelkiln.project.additions import words_in
from kernelkiln.project.outline import outline

SOURCE = b'''
@decorated(1)
def outer(a=2):
    """Words."""
    def inner():
        return 3
    return 4
class Holder:
    size = 5
    async def method(self):
        return 6
'''


@pytest.mark.parametrize(
    ("old", "called", "counts"),
    [
        *((old, [], True) for old in (b"1", b"2", b"Words", b"5")),
        *((old, [], False) for old in (b"3", b"4", b"6")),
        (b"4", ["outer"], True),
        (b"3", ["outer"], False),
        (b"3", ["outer", "inner"], True),
        (b"6", ["method"], True),
    ],
)
def test_only_the_bodies_of_functions_that_are_not_called_are_left_out(old, called, counts):
    assert (outline(SOURCE, "3.12", called) != outline(SOURCE.replace(old, b"9"), "3.12", called)) == counts


def test_a_file_that_may_not_compile_in_the_image_has_none():
    assert outline(b"def f():\n    break\n", "3.12") is None
    assert outline(b"\0", "3.12") is None
    assert outline(b"x = 1\n", "3.9") is None
    assert outline(b"x = 1\n", f"3.{sys.version_info.minor}")


OLD = b"import torch\nSIZE = len('ab')\ndef first(x: torch.Tensor) -> list[int]: ...\n"


@pytest.mark.parametrize(
    ("added", "counts"),
    [
        ("BLOCKS = (64, -1, {'a': 2.0})", False),
        ("def helper(x: torch.Tensor, *, n: int = 2) -> 'Later':\n    return unknown", False),
        ("LIMIT = 1\ndef helper(x: torch.Tensor): ...", False),
        ("SIZE = 3", True),
        ("def len(text): ...", True),
        ("BLOCKS = 1 / 0", True),
        ("BLOCKS = {[1]: 2}", True),
        ("a, b = 1", True),
        ("torch.flag = 1", True),
        ("__all__ = ['absent']", True),
        ("VERSION = '2'", True),
        ("import absent", True),
        ("class New(Unknown): ...", True),
        ("@unknown\ndef helper(): ...", True),
        ("def helper(x=unknown): ...", True),
        ("def helper(*, x=unknown): ...", True),
        ("def helper(*rest: torch.Absent): ...", True),
        ("def helper() -> Unknown: ...", True),
    ],
)
def test_only_a_plain_definition_of_a_new_name_is_left_out(added, counts):
    new = outline(OLD + added.encode(), "3.12", taken=words_in([OLD]))
    assert new and (new != outline(OLD, "3.12")) == counts


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        (OLD + b"del torch\n", OLD + b"del torch\ndef helper(x: torch.Tensor): ...", True),
        (b"from __future__ import annotations\n", b"from __future__ import annotations\ndef f(x: No): ...", False),
        (b"'Words.'\n", b"FIRST = 1\n'Words.'\n", True),
    ],
)
def test_what_stands_around_a_new_definition_decides(old, new, counts):
    assert (outline(new, "3.12", taken=words_in([old])) != outline(old, "3.12")) == counts


def test_code_that_finds_names_without_spelling_them_takes_every_name():
    for code in (b"for each in globals(): ...", b"inspect.getmembers(ops)", b"getattr(ops, f'{name}_cuda', None)"):
        assert words_in([OLD, code]) is None
    assert "fast" in words_in([b"model.eval(); getattr(ops, 'fast', None)"])
