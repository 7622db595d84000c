from tests.docs.providers import prepare

__all__ = ["prepare"]
