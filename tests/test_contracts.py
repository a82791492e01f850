import pytest

from udctoolbox.testing import check, registered


@pytest.mark.parametrize(("kind", "name"), registered("udctoolbox"))
def test_component_keeps_its_kinds_contract(kind, name):
    check(kind, name)
