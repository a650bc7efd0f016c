"""Other projects' test suites: where they come from, and which of their tests run."""

from pathlib import Path
from typing import NamedTuple


class Suite(NamedTuple):
    """A released package, installed as it is, and the tests of that release."""

    release: str
    needs: str  # the other packages that its tests import
    folder: str  # of the tests, in the sdist or the repository
    arguments: str  # for pytest
    elsewhere: tuple[str, ...] = ()  # tests that reach for other hosts or ports, as `-k` words
    repository: tuple[str, str] | None = None  # a URL and a tag, if the sdist lacks the tests
    environment: tuple[tuple[str, str], ...] = ()


# The first needs a collection to be absent that later ones leave behind.
_PYMONGO_FILES = """
    read_concern bulk client_bulk_write collation collection collection_management comment common
    crud_unified crud_v1 custom_types database raw_bson read_write_concern_spec run_command
    cursor grid_file gridfs gridfs_bucket gridfs_spec
    causal_consistency session sessions_unified transactions transactions_unified change_stream
"""
_ASYNC = "--asyncio-mode=auto"

SUITES = {
    "mongoengine": Suite(
        "mongoengine==0.29.3",
        "blinker pillow",
        "tests",
        "tests --ignore=tests/test_ci.py --ignore=tests/test_changelog_consistency.py",
        elsewhere=("test_read_preference_from_parse",),
        repository=("https://github.com/MongoEngine/mongoengine", "v0.29.3"),
    ),
    "eve": Suite(
        "eve==2.3.1",
        "testfixtures",
        "tests",
        "tests -o python_files=*.py",
        elsewhere=("ratelimit",),
        repository=("https://github.com/pyeve/eve", "v2.3.1"),
    ),
    "odmantic": Suite(
        "odmantic==1.1.0",
        "pytest-asyncio inline-snapshot async-asgi-testclient fastapi httpx pytz",
        "tests",
        f"tests/integration --ignore=tests/integration/benchmarks {_ASYNC}",
        repository=("https://github.com/art049/odmantic", "v1.1.0"),
        environment=(("TEST_MONGO_MODE", "replicaSet"),),
    ),
    "kombu": Suite(
        "kombu==5.7.0",
        "pymongo",
        "t",
        "t/integration/test_mongodb.py -o python_classes=test_*",
        elsewhere=("test_failed_",),
    ),
    "pymongo": Suite(
        "pymongo==4.20.3",
        "pytest-asyncio",
        "test",
        " ".join(f"test/test_{name}.py" for name in _PYMONGO_FILES.split()),
        elsewhere=("test_grid_in_lazy_connect", "test_gridfs_lazy_connect"),
    ),
    "beanie": Suite(
        "beanie==2.1.0",
        "pytest-asyncio asgi-lifespan httpx fastapi<0.130 pydantic-settings pydantic-extra-types "
        "email-validator time-machine",
        "tests",
        f"tests {_ASYNC} -o asyncio_default_fixture_loop_scope=session"
        " -o asyncio_default_test_loop_scope=session",
        repository=("https://github.com/BeanieODM/beanie", "2.1.0"),
    ),
    "django": Suite(
        "django-mongodb-backend==5.2.3",
        "pytest-django",
        "tests",
        "tests -p django_settings --ds=django_settings -o python_files=test*.py"
        " --ignore=tests/gis_tests_",
        elsewhere=("test_parse_uri",),
        repository=("https://github.com/mongodb/django-mongodb-backend", "5.2.3"),
        environment=(("PYTHONPATH", f"tests:{Path(__file__).parent}"),),
    ),
}
