"""``python -m dnninf_widgets`` is the ``dnninf`` command."""

from .dashboards.cli import main

if __name__ == "__main__":
    main()
