from contextlib import ExitStack

import pytest

from tests.support.endpoint import Endpoint


@pytest.fixture
def serve():
    """Starts endpoints, and closes them."""
    with ExitStack() as stack:

        def start(*arguments, **keywords):
            endpoint = Endpoint(*arguments, **keywords)
            stack.callback(endpoint.close)
            return endpoint

        yield start
