"""Self-contained pages for the browser. They make no request."""

from npusim.views.page.sweep_page import render_sweep_page

__all__ = ["render_sweep_page"]
