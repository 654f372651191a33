"""Reading config.yml."""

from typing import Any

from runner.addresses import web_address
from runner.config.home import Home
from runner.config.settings import Cache, Fleet, Publishing, Retention, Settings, Web
from runner.documents.problems import errors_in
from runner.errors import InputError


def load_settings(home: Home) -> Settings:
    if not home.config.exists():
        return Settings()
    # Imported here because most homes have no config.yml, and jsonschema is slow to import.
    from runner.config.partitions import read_partitions
    from runner.documents.checking import check_document
    from runner.documents.reading import read_document

    document = read_document(home.config.read_bytes())
    if document.value is not None:
        check_document(document, "config")
    with document.checking():
        partitions = read_partitions(document) if document.valid else {}
    if errors := errors_in(document.problems, str(home.config)):
        raise InputError(errors)
    given = {name: section for name, section in (document.value or {}).items() if section is not None}
    site = Web(**given.get("site", {}))
    site.url = site.url and web_address(site.url, f"{home.config}: site.url")
    return Settings(
        partitions=partitions,
        fleet=Fleet(**given["fleet"]) if given.get("fleet") else None,
        site=site,
        publish=_publishing(given["publish"]) if given.get("publish") else None,
        notify_url=given.get("notify", {}).get("url"),
        retention=Retention(**given["retention"]) if "retention" in given else None,
        cache=Cache(**given.get("cache", {})),
        warnings=[problem.at(str(home.config)) for problem in document.problems],
    )


def _publishing(section: dict[str, Any]) -> Publishing:
    from runner.documents.checking import as_list

    plan = Publishing(**section)
    plan.only = as_list(section.get("only"))
    return plan
