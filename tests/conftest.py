import pytest
from hypothesis import HealthCheck, settings

from npu_ops.devices import get_device
from npu_ops.hardware.chips import CHIPS

pytest_plugins = ["tests.npu_devices", "tests.prerequisites"]

# Seeded, and with no deadline, because the first example of a test may compile its cores.
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=2000)
# scripts/fuzz.py gives each round its seed.
settings.register_profile("fuzz", settings.get_profile("quick"), derandomize=False)
settings.load_profile("quick")


@pytest.fixture(params=CHIPS.values(), ids=CHIPS)
def chip(request):
    return request.param


@pytest.fixture
def device_chip(device):
    """The chip behind the `device` fixture."""
    return get_device(device).chip
