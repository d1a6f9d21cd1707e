from tests.support.scripted import gate  # noqa: F401 - a fixture
