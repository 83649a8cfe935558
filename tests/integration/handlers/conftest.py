from contextlib import ExitStack

import pytest

from tests.support.endpoint import Endpoint


@pytest.fixture
def serve():
    """A function that starts an HTTP endpoint. The endpoints are closed when the test ends."""
    with ExitStack() as stack:

        def start(*arguments, **keywords):
            endpoint = Endpoint(*arguments, **keywords)
            stack.callback(endpoint.close)
            return endpoint

        yield start
