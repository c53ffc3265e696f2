"""A kernel that the chapters' tests share, since starting one takes longer than most of them."""

import pytest
from chapters import START_AGAIN, Reader, new_kernel


@pytest.fixture(scope="session")
def kernel(own_cache, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        with new_kernel(tmp_path_factory.mktemp("kernel")) as client:
            patch.undo()
            yield client


@pytest.fixture
def open_chapter(kernel, tmp_path):
    """Opens a chapter in the test's own folder. A test that patches a module needs `reading`."""

    def opened(name):
        reader = Reader(kernel, name)
        reader.run(START_AGAIN.format(folder=str(tmp_path)))
        return reader

    return opened
