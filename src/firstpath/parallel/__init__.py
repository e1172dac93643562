"""One map over local processes or a Dask cluster, and reading ahead on a thread."""
