"""What UWB boards print. Each dialect is one incremental parser that serves files and streams alike."""
