import json

import pytest


@pytest.fixture
def recorded(real_data):
    """The bodies of a file of real replies, whose lines are `<url> -> <time>: <body>`."""

    def bodies(name):
        lines = (real_data / name).read_text(encoding="utf-8").splitlines()
        return [json.loads(line.split(": ", 1)[1]) for line in lines if line.startswith("http")]

    return bodies
