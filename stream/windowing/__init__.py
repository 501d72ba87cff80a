"""Event-time windows: the buffer of open windows, and the watermarks that close them."""
