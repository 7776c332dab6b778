"""The libraries that draw the page, which are the extra `html`."""

from importlib.util import find_spec

from lazyhlo.runtime.errors import MissingExtraError


def require_page_libraries() -> None:
    """Raise an error that says what to install, unless the page can be drawn. Nothing is imported."""
    if not (find_spec("matplotlib") and find_spec("pygraphviz")):
        raise MissingExtraError('the page needs the extra lazyhlo[html]; in the checkout, run: pip install ".[html]"')
