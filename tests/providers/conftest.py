from tests.support.asking import ask  # noqa: F401 - a fixture
