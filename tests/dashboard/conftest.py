import pytest
from dashboards import LOGIN, WIDE, chromium


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright's event loop would run under other files' tests."""
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab that must log no error: a script's, a refused asset, or a breach of the policy."""
    context = browser.new_context(viewport=WIDE, http_credentials=LOGIN)
    context.set_default_timeout(120_000)
    tab, errors = context.new_page(), []
    tab.on("pageerror", errors.append)
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.errors = errors
    yield tab
    context.close()
    assert not errors
