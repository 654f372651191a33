"""Keeping the site in step with the store."""

from collections.abc import Iterable

from runner.report.site import COMMITS_PER_LIST, Site
from runner.service.history_pages import write_histories_of, write_history
from runner.store.store import Store

LISTED_SERIES = 200


def publish(store: Store, run_ids: Iterable[int]) -> None:
    """Write the pages that show these runs. The cost does not grow with the length of the history."""
    with store.lock("site"):
        runs = [store.runs.get(run_id) for run_id in run_ids]
        ended = (job for run in runs for job in store.results.of(run).jobs)
        write_histories_of(store, Site(store.home.site), ended)
        _write(
            store,
            {(run.info.event.repository, store.runs.page_number(run)) for run in runs},
            everything=False,
        )


def rebuild(store: Store) -> None:
    with store.lock("site"):
        store.runs.index_results()
        counts = store.runs.page_counts()
        for series in (series for name in counts for series in store.history.series(name)):
            write_history(store, Site(store.home.site), series)
        _write(store, {(name, n + 1) for name, count in counts.items() for n in range(count)}, everything=True)


def _write(store: Store, pages: set[tuple[str, int]], *, everything: bool) -> None:
    site = Site(store.home.site)
    site.write_assets()
    for name, number in pages:
        runs = store.runs.on_pages(name, number, number)
        for run in runs:
            if run.replaced and (everything or not site.shows_ended(run)):
                site.write_replaced(store.results.of(run))
        current = [store.results.of(run) for run in reversed(runs) if not run.replaced]
        site.write_commit(current, [run for run in runs if run.replaced])
    counts = store.runs.page_counts()
    for name, part in {(name, (number - 1) // COMMITS_PER_LIST) for name, number in pages}:
        first = part * COMMITS_PER_LIST + 1
        site.write_older(name, part, store.runs.on_pages(name, first, first + COMMITS_PER_LIST - 1))
    watched = {repository.name: repository for repository in store.repositories.all()}
    for name in {name for name, _ in pages} | (watched.keys() - counts.keys()):
        count = counts.get(name, 0)
        runs = store.runs.on_pages(name, count - COMMITS_PER_LIST + 1, count)
        site.write_repository(name, runs, count, store.history.series(name, LISTED_SERIES))
    latest = {name: store.runs.on_pages(name, count, count) for name, count in counts.items()}
    site.write_index(watched, latest, counts)
