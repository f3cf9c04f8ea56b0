from edgesdk.evaluation import benchmark
from tests.support import COLOURS


def test_the_timed_start_uses_a_relative_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGESDK_CACHE", "cache")
    start_module = benchmark.start_module

    def start_without_entries(*arguments, **options):
        for entry in list(tmp_path.glob("cache/*.compiled")):
            entry.unlink()
        return start_module(*arguments, **options)

    monkeypatch.setattr(benchmark, "start_module", start_without_entries)
    benchmark.benchmark(COLOURS, runs=1, backend="openvino")
    assert list(tmp_path.glob("cache/*.compiled")), "the new process used another cache"
