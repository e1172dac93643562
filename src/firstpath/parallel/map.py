"""A lazy, ordered map that runs here, in local processes or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from firstpath.core.errors import FirstpathError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 256


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None = None,
    cluster: str | None = None,
    *,
    ahead: int = 32,
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item, in order, with one thread for each call.

    `workers` local processes (by default one per core) do the work, or the Dask scheduler at `cluster`.
    One worker, or a single item, runs in this process. At most `ahead` items a worker are taken before
    their results are, which bounds memory. An error in `function` is raised here, and stops the rest.
    """
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise FirstpathError(f"the number of workers must be from 1 to {MAX_WORKERS}")
    if cluster is not None:
        from firstpath.parallel.cluster import cluster_pool

        pool = cluster_pool(cluster)
    else:
        from firstpath.parallel.local import count_cores, local_pool

        items = iter(items)
        first = list(islice(items, workers or count_cores()))
        items = chain(first, items)
        if len(first) <= 1:
            yield from (_call_with_one_thread(function, item) for item in items)
            return
        pool = local_pool(len(first))

    with pool as (submit, size):
        pending: deque[Any] = deque()
        for item in items:
            pending.append(submit(_call_with_one_thread, function, item))
            if len(pending) >= ahead * size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _call_with_one_thread(function: Callable[[Item], Result], item: Item) -> Result:
    with threadpool_limits(1):
        return function(item)
