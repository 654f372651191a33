"""From the bytes of a workflow file to a `Workflow`, or to what is wrong with it."""

import json
from collections.abc import Mapping
from pathlib import Path

import msgspec

from runner.documents.checking import as_list, check_document
from runner.documents.problems import Key, Problem, errors_in
from runner.documents.reading import MAX_BYTES, Document, read_document
from runner.errors import InputError
from runner.files import as_text
from runner.probe.protocol import runs_probe
from runner.results.record import Record
from runner.workflow import slips, unsupported
from runner.workflow.parse_benchmarks import parse_benchmarks
from runner.workflow.parse_triggers import parse_triggers
from runner.workflow.spec import DEFAULT_TIMEOUT_MINUTES, BenchmarkSpec, Triggers, Workflow

FOLDER = ".daisy"
SUFFIXES = (".yml", ".yaml")


class WorkflowFile(Record, kw_only=True):
    path: str
    problems: list[Problem]
    workflow: Workflow | None = None
    """The workflow, or None if the file is invalid or switched off."""
    triggers: Triggers | None = None
    """The triggers. Some invalid files have them too, and so fail only on the events that they asked for."""

    @property
    def error(self) -> str:
        return errors_in(self.problems, self.path)

    @property
    def switched_off(self) -> bool:
        return self.workflow is None and not self.error


def parse_workflow(path: str, content: bytes, root: Key = ()) -> WorkflowFile:
    """Parse and check a workflow file. Messages leave `root` out of the keys that they name."""
    document = read_document(content, slips.must_be_unique)
    document.root = root
    if document.value is None:
        return WorkflowFile(path=path, problems=document.problems)
    check_document(document, "workflow", slips.explain_slip)
    well_formed = document.valid
    triggers = workflow = None
    if not document.is_cut_short:
        with document.checking():
            triggers = _triggers(document)
            workflow = _workflow(path, document, triggers or Triggers()) if well_formed else None
    problems = sorted(document.problems, key=lambda problem: problem.line)
    if workflow is None or not document.valid:
        return WorkflowFile(path=path, problems=problems, triggers=triggers)
    workflow.notes += [problem.at(path) for problem in problems]
    return WorkflowFile(path=path, problems=problems, workflow=workflow, triggers=triggers)


def parse_workflows(contents: Mapping[str, bytes]) -> list[WorkflowFile]:
    """Parse the workflows among the files of a `.daisy` folder, in order of path. Leave out those switched off."""
    files = [parse_workflow(path, contents[path]) for path in sorted(contents) if path.lower().endswith(SUFFIXES)]
    return [file for file in files if not file.switched_off]


def benchmark_from(name: str, keys: Mapping[str, object]) -> BenchmarkSpec:
    """Make a benchmark from Python values, checked as a workflow's would be. Here a warning is an error."""
    text = json.dumps({"on": "push", "steps": {"run": {"x": keys}}}, default=str, ensure_ascii=False)
    file = parse_workflow("", text.encode(), root=("steps", "run", "x"))
    if file.problems or file.workflow is None:
        raise InputError("\n".join(problem.message for problem in file.problems))
    return msgspec.structs.replace(file.workflow.benchmarks[0], name=name)


def workflow_paths(root: Path) -> list[Path]:
    return sorted(path for path in (root / FOLDER).glob("*") if path.name.lower().endswith(SUFFIXES) and path.is_file())


def read_workflow(path: Path, shown_as: str) -> WorkflowFile:
    try:
        with path.open("rb") as file:
            return parse_workflow(as_text(shown_as), file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InputError(f"{shown_as}: cannot be read ({error.strerror}). Check the path.") from None


def _triggers(document: Document) -> Triggers | None:
    def broken() -> bool:
        return any(key[:1] == ("on",) for key in document.keys_with_errors)

    if not isinstance(document.value, dict) or broken():
        return None
    triggers = parse_triggers(document)
    return None if broken() or triggers == Triggers() else triggers


def _workflow(path: str, document: Document, triggers: Triggers) -> Workflow:
    parameters = document.value.get("parameters") or {}
    ignored, notes = unsupported.ignored_keys(parameters, unsupported.PARAMETERS)
    benchmarks, conda = parse_benchmarks(document), parameters.get("conda") or None
    if conda and not runs_probe(conda) and any(spec.model and not spec.python for spec in benchmarks):
        document.report(("parameters", "conda"), f"a model is measured with Python 3.10 or later, not {conda}.")
    return Workflow(
        path=path,
        on=triggers,
        partitions=list(dict.fromkeys(as_list(parameters.get("partitions")))),
        timeout=parameters.get("timeout") or DEFAULT_TIMEOUT_MINUTES,
        build=(document.value["steps"].get("build") or "").strip() or None,
        container=parameters.get("container") or None,
        conda=conda,
        benchmarks=benchmarks,
        ignored=ignored,
        notes=[*notes, *unsupported.ignored_types(triggers.pull_request.types if triggers.pull_request else [])],
    )
