"""Widgets composed into pages, the server that publishes them, and the ``dnninf`` command."""
