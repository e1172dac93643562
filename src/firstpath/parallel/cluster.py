"""Workers of a running Dask cluster. The scheduler repeats the work of any that it loses."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

from firstpath.core.errors import FirstpathError, require_extra

CONNECT_SECONDS = 5
FIRST_WORKER_SECONDS = 60


@contextmanager
def cluster_pool(address: str) -> Iterator[tuple[Callable[..., Any], int]]:
    """Yield a submit function and the cluster's number of threads. Leaving the block cancels what is left."""
    require_extra("cluster")
    from distributed import Client, KilledWorker

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # each failure is reported once, below
    if not address.strip():
        raise FirstpathError("the cluster's address is empty: give the scheduler's, such as tcp://HOST:8786")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, OverflowError) as error:
        raise FirstpathError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError as error:
            raise FirstpathError(f"the cluster at {address} has no workers") from error
        try:
            yield partial(client.submit, pure=False), sum(client.nthreads().values())
        except KilledWorker as error:
            raise FirstpathError(f"one job ended several workers of {address}, perhaps out of memory") from error
        except CancelledError as error:
            raise FirstpathError(f"lost the Dask scheduler at {address}") from error
