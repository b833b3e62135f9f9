from tests.user import call, here  # noqa: F401
