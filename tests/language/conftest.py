import pytest


@pytest.fixture
def fresh():
    """PyTorch has compiled nothing, is seeded and keeps no gradients."""
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
