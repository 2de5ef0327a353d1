from conformance.fresh_cache import use_fresh_cache


def pytest_configure(config):
    # Workers inherit the controller's cache.
    if not hasattr(config, "workerinput"):
        use_fresh_cache()
