"""Settings for the tests of Django's MongoDB backend, in which each folder is an app."""

from pathlib import Path

from pytest_django.plugin import blocking_manager_key

DATABASES = {
    alias: {"ENGINE": "django_mongodb_backend", "HOST": "localhost", "NAME": alias}
    for alias in ("default", "other")
}
DATABASE_ROUTERS = ["django_mongodb_backend.routers.MongoRouter"]
DEFAULT_AUTO_FIELD = "django_mongodb_backend.fields.ObjectIdAutoField"
INSTALLED_APPS = sorted({path.name for path in Path("tests").glob("*_")} - {"gis_tests_"})
SECRET_KEY = "for tests only"
USE_TZ = False


def pytest_collection(session):
    """A class asks the server whether it has transactions while it is collected."""
    session.config.stash[blocking_manager_key].unblock()
