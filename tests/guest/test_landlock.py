"""The rights of each Landlock version, as the kernel's documentation lists them."""

import pytest

from enactor.guest.confine import landlock


@pytest.mark.parametrize(
    ("versions", "rights"),
    [
        ([1], [0x1FFF, 0, 0]),
        ([2], [0x3FFF, 0, 0]),
        ([3], [0x7FFF, 0, 0]),
        ([4], [0x7FFF, 0b11, 0]),
        ([5], [0xFFFF, 0b11, 0]),
        ([6, 7, 8], [0xFFFF, 0b11, 0b11]),
        ([9], [0x1FFFF, 0b11, 0b11]),
        ([10, 11], [0x1FFFF, 0b1111, 0b11]),
    ],
)
def test_every_right_of_a_version_is_handled(versions, rights):
    assert [landlock.handled(version) for version in versions] == [rights] * len(versions)
