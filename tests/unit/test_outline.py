import sys

import pytest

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
