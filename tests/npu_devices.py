"""The `device` fixture: the name that an operator test passes as `device=`."""

import pytest


@pytest.fixture(params=["sim:npu1", "sim:npu2"])
def device(request):
    return request.param
