import pytest


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr("udctoolbox.inference.cost._SECONDS", 1e-6)


@pytest.fixture
def register():
    """Registers a component until the test ends."""
    added = []

    def add(kind):
        added.append(kind.registry.register_module(force=True)(kind))
        return kind

    yield add
    for kind in added:
        kind.registry.module_dict.pop(kind.__name__, None)
