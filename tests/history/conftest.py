def pytest_itemcollected(item):
    """The PostgreSQL cases ask for the image only as they run, which is too late to have it built."""
    if item.get_closest_marker("docker") and "image" not in item.fixturenames:
        item.fixturenames = [*item.fixturenames, "image"]
