import re

import matplotlib
import pytest
from hypothesis import settings
from joblib import parallel_config

from mmdapps import datasets

matplotlib.use("agg")
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


EXTRA_HINT = re.compile(r"mmdapps\[(\w+)\]")
# No package that could be installed removes these reasons for a skip.
UNAVOIDABLE_SKIPS = re.compile(
    "NVIDIA GPU|two cores|reference samples|is refused|same optimiser|SCIPY_ARRAY_API"
)


def pytest_addoption(parser):
    parser.addoption(
        "--require-extras",
        action="store_true",
        help="fail, instead of skipping, a test that lacks an optional dependency",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test in which the package asks for an extra that is not installed."""
    try:
        return (yield)
    except ImportError as error:
        if extra := EXTRA_HINT.search(str(error)):
            pytest.skip(f"needs the extra {extra[1]}")
        raise


def fail_avoidable_skip(report, config):
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    is_required = is_skip and config.getoption("require_extras")
    if is_required and not UNAVOIDABLE_SKIPS.search(reason := str(report.longrepr)):
        report.outcome, report.longrepr = "failed", f"--require-extras forbids this skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_avoidable_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_avoidable_skip((yield), collector.config)


@pytest.fixture(scope="session")
def index_returns():
    return datasets.load("index_returns")


@pytest.fixture
def no_workers():
    with parallel_config(n_jobs=1):
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
