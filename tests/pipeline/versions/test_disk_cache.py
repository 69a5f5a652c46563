import resource

import numpy as np
import pytest

from freshrec.pipeline.settings.operating import DiskCacheSettings
from freshrec.pipeline.versions.disk_cache import DiskCache

MEGABYTE = {"a": np.ones(1 << 20, np.uint8)}


def cache_in(folder, secret=b"store", megabytes=100):
    return DiskCache(DiskCacheSettings(disk_cache_folder=str(folder), disk_cache_megabytes=megabytes), secret, "kind")


def kept(cache, keys):
    return [key for key in keys if cache.read([key], dict)]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.uint64, np.float16, np.float64])
def test_arrays_come_back_as_they_were_and_writing_to_them_changes_no_file(tmp_path, dtype):
    cache, arrays = cache_in(tmp_path), {"odd": np.ones(3, np.uint8), "none": np.zeros((0, 4), dtype)}
    arrays["table"] = np.arange(12).reshape(3, 4).astype(dtype).T
    assert cache.write("key", arrays)
    cache.read(["other", "key"], dict)["table"][:] = 0
    for name, found in cache.read(["key"], dict).items():
        np.testing.assert_array_equal(found, arrays[name], strict=True)
        assert found.flags.aligned


def test_a_store_keeps_two_files_and_all_stores_keep_to_the_limit(tmp_path):
    first, second = cache_in(tmp_path, b"one", 4), cache_in(tmp_path, b"two", 4)
    for key in "abc":
        assert first.write(key, MEGABYTE)
    assert (kept(first, "abc"), kept(second, "abc")) == (["b", "c"], [])
    for key in "ab":
        assert second.write(key, MEGABYTE)
    assert (len(kept(first, "abc")), kept(second, "abc")) == (1, ["a", "b"])
    assert not cache_in(tmp_path, b"three", 1).write("a", MEGABYTE)


def test_a_folder_that_others_can_open_is_not_used(tmp_path):
    cache = cache_in(tmp_path)
    assert cache.write("a", MEGABYTE)
    next(tmp_path.iterdir()).chmod(0o777)
    assert (cache.write("b", MEGABYTE), kept(cache, "ab")) == (False, [])


def test_a_write_that_fails_half_way_leaves_nothing(tmp_path):
    cache, limits = cache_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, limits[1]))
    try:
        written = cache.write("a", MEGABYTE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (written, list(tmp_path.glob("*/*"))) == (False, [])
