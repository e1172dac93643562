"""Models of a measurement's noise: the tracker's policies, and range models that need no track."""
