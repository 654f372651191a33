"""Reading config.yml."""

import os
from typing import Any

from runner.addresses import web_address
from runner.config.home import Home
from runner.config.settings import Partition, Publishing, Retention, Settings, Web
from runner.documents.problems import errors_in
from runner.errors import InputError


def load_settings(home: Home) -> Settings:
    if not home.config.exists():
        return Settings()
    # Imported here because most homes have no config.yml, and jsonschema is slow to import.
    from runner.documents.checking import check_document
    from runner.documents.reading import read_document

    document = read_document(home.config.read_bytes())
    if document.value is not None:
        check_document(document, "config")
    for problem in document.problems:
        if problem.message.startswith(("publish:", "site:", "retention:")):  # Ignored, it might expose or remove data.
            problem.severity, problem.message = "error", problem.message.replace(", which is ignored", "")
    if errors := errors_in(document.problems, str(home.config)):
        raise InputError(errors)
    given = {name: section for name, section in (document.value or {}).items() if section}
    site = Web(**given.get("site", {}))
    site.url = site.url and web_address(site.url, f"{home.config}: site.url")
    return Settings(
        partitions={name: _partition(name, section or {}) for name, section in given.get("partitions", {}).items()},
        site=site,
        publish=_publishing(given["publish"]) if "publish" in given else None,
        notify_url=given.get("notify", {}).get("url"),
        retention=Retention(**given.get("retention", {})),
        warnings=[problem.at(str(home.config)) for problem in document.problems],
    )


def _publishing(section: dict[str, Any]) -> Publishing:
    from runner.documents.checking import as_list

    plan = Publishing(**section)
    plan.only = as_list(section.get("only"))
    return plan


def _partition(name: str, section: dict[str, Any]) -> Partition:
    from runner.documents.checking import as_list

    return Partition(
        name=name,
        kind=section.get("kind", "local"),
        cpus=_cpus(",".join(as_list(section["cpus"]))) if "cpus" in section else None,
        python=os.path.expanduser(section["python"]) if "python" in section else None,
        sandbox=section.get("sandbox"),
        mounts=[os.path.expanduser(path) for path in as_list(section.get("mounts"))],
        env={key: value or "" for key, value in section.get("env", {}).items()},
        peak_tops=section.get("peak_tops"),
    )


def _cpus(text: str) -> list[int]:
    """The cores in a list such as "0,2-3"."""
    ranges = [sorted(int(end) for end in part.split("-")) for part in text.split(",")]
    return sorted({cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)})
