from runner.blame.differences import differences
from runner.blame.functions import changed_functions
from runner.results.benchmark import Benchmark
from runner.results.model import Model, StoredFile
from runner.results.profile import Function, Profile
from runner.workflow.spec import BenchmarkSpec


def test_a_change_in_any_of_many_input_files_is_listed():
    def differing(base, head):
        sides = []
        for digits in (base, head):
            files = [StoredFile(path=f"{at}.png", sha256=digit * 64, size=1) for at, digit in enumerate(digits)]
            model = Model(path="m.onnx", opset=17, inputs=[], nodes=[], input_files=files)
            sides += [Benchmark(name="b", kind="model", status="ok", model=model), BenchmarkSpec(name="b")]
        return [each.name for each in differences(*sides)]

    assert differing("12345", "12345") == []
    assert differing("12345", "12346") == ["Input files"]


def test_functions_whose_names_were_cut_to_the_same_are_added_up():
    def profile(*times):
        functions = [Function(name="sort<…", module="app", seconds=each, total_seconds=each) for each in times]
        return Profile(profiler="perf", samples=10_000, seconds=sum(times), covers="", functions=functions, frames=[])

    [change] = changed_functions(profile(2.0, 1.0), profile(5.0, 1.0))
    assert (change.base_seconds, change.head_seconds) == (3.0, 6.0)
