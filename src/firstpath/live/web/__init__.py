"""The map in the browser, the JSON and WebSocket API, the health check and the metrics."""
