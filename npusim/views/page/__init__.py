"""Self-contained pages for the browser. They make no request."""

from npusim.views.page.sweep_page import render_sweep_page
from npusim.views.page.timeline_page import render_page

__all__ = ["render_page", "render_sweep_page"]
