from markdown_it import MarkdownIt

from runner.report import markdown, summary
from runner.results.comparison import Comparison, Gate, LayerChange
from runner.results.run import Commit, Event, JobResult, RunInfo
from tests.support.records import benchmark, layer

HOSTILE = "@all #1 `|[x](https://example.com) <img src=x>\n\n/merge **\\"


def slower(name, cause):
    figures = {"delta_seconds": 0.001, "base_seconds": 0.001, "head_seconds": 0.002}
    change = LayerChange(
        id=cause, nodes=[], op="Conv", change="reshaped", blamed=True, base_layers=[], head_layers=[], **figures
    )
    comparison = Comparison(
        verdict="slower", ratio=1.1, interval=(1.09, 1.11), threshold=0.02, base_seconds=0.01, layers=[change] * 20
    )
    gate = Gate(name="slowdown", value=1.1, unit="", max=1.02, tripped=True)
    return benchmark(layer("conv", 0.011), name=name, comparison=comparison, gates=[gate])


def job(*benchmarks, partition="tansy", **fields):
    event = Event(kind="pull_request", repository="p", commit=Commit(sha="a" * 40))
    info = RunInfo(id=3, event=event, workflow=f".daisy/{partition}.yml", created=0)
    return JobResult(run=info, partition=partition, benchmarks=list(benchmarks), **{"status": "failed"} | fields)


def test_the_verdict_comes_first_then_the_layers_then_the_link():
    result = job(benchmark(layer("a", 0.01), name="calm"), slower("net", "conv1"))
    lines = markdown.comment([result], "https://example.com/a(1).html").splitlines()
    assert lines[0].startswith("**`net` is 10.0% slower on `tansy` (+9.0% to +11.0%); the reshaped layer `conv1`")
    assert lines.count("| `conv1` | reshaped | 1.00 ms | 2.00 ms | +1.00 ms |") == markdown.MAX_LAYERS
    assert lines[-1].startswith("[Full report](https://example.com/a%281%29.html)")
    assert summary.status_line(result).startswith("net is 10.0% slower")


def test_what_was_not_compared_is_never_called_unchanged():
    assert markdown.comment([job(benchmark(layer("a", 0.01)), status="ok")], None).startswith(
        "**There is no verdict.**"
    )
    assert markdown.comment([job(status="running")], None).startswith("**There is no verdict yet.**")


def test_names_cannot_format_link_or_mention():
    def rendered(name):
        parts = slower(name, name), benchmark(layer("a", 0.01), name=name)
        text = markdown.comment([job(*parts, partition=name, error=name, notes=[f"no verdict {name}"])], None)
        blocks = MarkdownIt("commonmark").enable("table").parse(text)
        return text, [token.type for block in blocks for token in (block, *(block.children or []))]

    text, structure = rendered(HOSTILE)
    assert structure == rendered("plain")[1]
    assert not any(each in text for each in ("@all", "#1", "https://", "\n/"))


def test_a_comment_fits_however_much_there_is_to_say():
    name = "🐌" * 5000
    jobs = [job(*(slower(name, name) for _ in range(30)), partition=name, error=name) for _ in range(40)]
    text = markdown.comment(jobs, "https://example.com")
    assert len(text.encode()) <= markdown.MAX_BYTES
    assert "[Full report]" in text
