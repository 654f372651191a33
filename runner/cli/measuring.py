"""`daisy profile` and `daisy run`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.options import Json, open_store

if TYPE_CHECKING:
    from runner.workflow.spec import Inputs


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < float("inf"):
        raise typer.BadParameter("must be more than 0.")
    return value


def _pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    for text in texts or []:
        if "=" not in text:
            raise typer.BadParameter(f'"{text}" must be NAME=VALUE.', param_hint=flag)
    return dict(text.split("=", 1) for text in texts or [])


def _inputs(path: str | None, recipe: dict[str, str]) -> "Inputs | None":
    from runner.workflow.spec import Inputs

    if not recipe:
        return None if path is None else Inputs(path=path)
    if path is None:
        raise typer.BadParameter("it needs --inputs.", param_hint="--image")
    from runner.workflow.parse import benchmark_from

    values = {name: re.split("[,x]", text) if re.search("[0-9][,x]", text) else text for name, text in recipe.items()}
    return benchmark_from("", {"model": "-", "inputs": values | {"path": path}}).inputs


def profile(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX file, or hf://OWNER/REPO/PATH.")],
    measurements: Annotated[
        int | None, typer.Option(min=1, help="Rounds. Default: until the figure is stable.")
    ] = None,
    threads: Annotated[int, typer.Option(min=1, max=1024, help="Threads for the model's operators.")] = 1,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A dimension (height=224) or an input (x=1x3x224x224)."),
    ] = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="FILE", help="Real inputs: .npz, .npy, .pb, an image, or a folder.")
    ] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="How to prepare images, such as mean=0.5,0.5,0.5.")
    ] = None,
    runtime: Annotated[str, typer.Option(metavar="NAME", help="The runtime.")] = "onnxruntime",
    provider: Annotated[list[str] | None, typer.Option(metavar="NAME", help="An execution provider.")] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A session or provider option.")
    ] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", callback=_positive, help="The time for rounds.")] = 30,
    timeout: Annotated[float, typer.Option(metavar="MINUTES", callback=_positive, help="When to give up.")] = 20,
    partition: Annotated[str | None, typer.Option(metavar="NAME", help="A partition from config.yml.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write the page.")] = None,
    top: Annotated[int, typer.Option(min=0, help="How many layers to print.")] = 10,
    as_json: Json = False,
) -> None:
    """Measure one model, layer by layer."""
    from runner.cli.output import ProgressLine, print_json, settings_of
    from runner.config.home import Home
    from runner.report import terminal
    from runner.service.profiling import profile_model
    from runner.workflow.shapes import parse_shape
    from runner.workflow.spec import BenchmarkSpec

    spec = BenchmarkSpec(
        name=Path(model).stem,
        model=model,
        measurements=measurements,
        threads=threads,
        shapes={name: parse_shape(value) for name, value in _pairs("--shape", shape).items()},
        inputs=_inputs(inputs, _pairs("--image", image)),
        runtime=runtime,
        providers=provider or [],
        options=_pairs("--option", option),
        budget=budget,
    )
    home, progress = Home.default(), ProgressLine()
    job = profile_model(
        spec, home, settings_of(home), partition=partition, timeout=timeout, output=output, progress=progress
    )
    progress.clear()
    [benchmark] = job.benchmarks
    if as_json:
        print_json(benchmark)
    if benchmark.error:
        terminal.say(benchmark.error, "red", stderr=True)
        raise typer.Exit(130 if benchmark.status == "cancelled" else 2 if benchmark.bad_input else 1)
    if not as_json:
        terminal.print_benchmark(benchmark, job.partition, top)
        terminal.say(f"Report: {benchmark.report}")


def run(
    path: Annotated[
        Path, typer.Argument(metavar="[PATH]", help="A repository, or one of its workflow files.")
    ] = Path(),
    ref: Annotated[
        str | None, typer.Option("--ref", metavar="REF", help="A commit. Default: the working tree.")
    ] = None,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder to use as /data.")] = None,
    as_json: Json = False,
) -> None:
    """Run a repository's workflows now, whatever their triggers."""
    from runner.cli.output import RunPrinter, settings_of
    from runner.service.manual import run_now
    from runner.service.scheduler import Scheduler

    with open_store() as store:
        printer = RunPrinter(store, as_json, top=5)
        try:
            run_now(Scheduler(store, settings_of(store.home), printer.progress), path, ref, data, printer)
        finally:
            if printer.runs:
                printer.finish()
        if any(not job.partition for done in printer.runs for job in done.jobs):
            raise typer.Exit(2)
        raise typer.Exit(0 if all(done.status == "ok" for done in printer.runs) else 1)
