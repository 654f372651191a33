"""What happened to pull requests, told from their state now and at the last poll.

No webhook's content is needed for that, so one that is lost, repeated or late changes nothing.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from runner.addresses import is_local
from runner.forges.forge import Forge
from runner.forges.registry import pull_request_number
from runner.results.feedback import PullRequest
from runner.results.run import Event, Repository
from runner.service.runs.acceptance import review_commit
from runner.store.git import Git
from runner.store.mirror import HEADS, Mirror, Refs, Remote
from runner.store.store import Store

PUSHED = "A newer commit was pushed to the pull request."
CLOSED = "The pull request was closed."
RETARGETED = "The pull request's target was changed."


@dataclass(frozen=True)
class Move:
    pull: PullRequest
    before: str | None
    actions: list[str]

    def event(self, name: str, git: Git) -> Event | None:
        pull, commit = self.pull, git.commit(self.pull.sha) if self.pull.sha else None
        if commit is None:
            return None
        return Event(
            kind="pull_request",
            repository=name,
            commit=commit,
            ref=pull.ref,
            before=self.before or None,
            pull_request=pull.number,
            target=pull.target,
            source=pull.source,
            fork=pull.fork,
        )


def list_open(forge: Forge, known: Mapping[int, PullRequest]) -> dict[int, PullRequest]:
    """List the open pull requests. If one is missing, list again: it may have slipped between two pages."""
    listed = {pull.number: pull for pull in forge.pull_requests()}
    if any(pull.open and number not in listed for number, pull in known.items()):
        listed |= {pull.number: pull for pull in forge.pull_requests()}
    for number, pipeline in forge.pipelines(listed.values()).items():
        listed[number].pipeline = pipeline
    return listed


def moves_by_api(known: Mapping[int, PullRequest], listed: Mapping[int, PullRequest], refs: Refs) -> Iterator[Move]:
    """Yield the changes that the API shows. The commit is git's, so one whose ref is missing waits for a later poll."""
    for number in sorted({*listed, *(number for number, pull in known.items() if pull.open)}):
        old = known.get(number)
        if old and number not in listed:
            yield Move(replace(old, open=False, sha=refs.get(old.ref, old.sha)), old.sha, ["closed"])
        elif sha := refs.get(listed[number].ref):
            new = replace(listed[number], sha=sha)
            if actions := _actions(old, new):
                yield Move(new, old.sha if old else None, actions)


def moves_by_refs(mirror: Mirror, fetched: Remote, seen: Refs) -> Iterator[Move]:
    """Yield the moves that refs alone show. The default branch is the assumed target, and a fork the assumed source."""
    for ref, sha in fetched.refs.items():
        if seen.get(ref) != sha and (number := pull_request_number(ref)) is not None:
            is_fork = not is_local(mirror.url) and not mirror.on_a_branch(sha)
            pull = PullRequest(number=number, ref=ref, sha=sha, target=fetched.default_branch, fork=is_fork)
            yield Move(pull, seen.get(ref), ["synchronize" if ref in seen else "opened"])


def open_pull_refs(git: Git, fetched: Remote) -> set[str]:
    """Guess the refs of open pull requests. Closed ones keep theirs, so only the tip of an unmerged branch counts."""
    tips = {sha for ref, sha in fetched.refs.items() if ref.startswith(HEADS)}
    pulls = {ref: sha for ref, sha in fetched.refs.items() if sha in tips and pull_request_number(ref) is not None}
    return {ref for ref, sha in pulls.items() if not git.is_ancestor(sha, HEADS + (fetched.default_branch or ""))}


def supersede(store: Store, name: str, refs: Refs, listed: Mapping[int, PullRequest] | None) -> list[int]:
    """Cancel the runs that nobody waits for any more. This needs no fetch, so it need not wait for their timing.

    Only a change counts, so somebody's retry of an older commit stays.
    """
    repositories, cancelled = store.repositories, []
    with store.database.transaction():
        runs = [run for run in store.runs.unfinished(name) if run.info.event.is_watched]
        known = repositories.pull_requests(name, (run.info.event.pull_request for run in runs)) if runs else {}
        for run in reversed(runs):
            event = run.info.event
            if event.pull_request is None or event.action == "closed":
                continue
            old, reason = known.get(event.pull_request), None
            if old and not old.open:
                continue
            if old and listed is not None and old.number not in listed:
                reason = CLOSED
            elif refs.get(event.ref) not in (event.commit.sha, old.sha if old else repositories.tip(name, event.ref)):
                reason = PUSHED if event.ref in refs else CLOSED
            elif (
                old and listed and old.number in listed and listed[old.number].target not in (old.target, event.target)
            ):
                reason = RETARGETED
            if reason:
                store.queue.end(run.info.id, "cancelled", reason)
                cancelled.append(run.info.id)
                # Should it be back where it was by the time of the fetch, it must still get a run.
                repositories.mark_ref_moved(name, event.ref)
                if old:
                    repositories.save_pull_request(name, replace(old, sha=""))
    return cancelled


def follow_labels_and_pipelines(
    store: Store, repository: Repository, refs: Refs, listed: Mapping[int, PullRequest]
) -> list[int]:
    """Act on the changes that need no fetch and no new run. Returns the runs that were accepted or are no longer."""
    name, commits = repository.name, set[str]()
    for number, old in store.repositories.pull_requests(name, listed).items():
        new = listed.get(number, old)
        if new.has_label and refs.get(old.ref) != old.sha:
            continue  # The label is for the new commit, and is saved with that.
        if (new.has_label, new.pipeline) != (old.has_label, old.pipeline):
            with store.database.transaction():
                store.repositories.save_pull_request(name, replace(old, has_label=new.has_label, pipeline=new.pipeline))
                touched = {old.sha, *([] if new.has_label else store.acceptances.withdraw_label(name, old.ref))}
                report_again(store, name, touched)
            commits |= touched
    return [run for sha in sorted(commits) for run in review_commit(store, repository, sha)]


def report_again(store: Store, name: str, commits: Iterable[str]) -> None:
    """Have the statuses of these commits made anew."""
    for run in (run for sha in commits for run in store.runs.of_commit(name, sha)):
        store.changes.again("forge", run.info.id)


def _actions(old: PullRequest | None, new: PullRequest) -> list[str]:
    if old is None:
        return ["opened"]
    happened = {
        "reopened": not old.open,
        # A new target is a new base, so the old verdict no longer holds.
        "synchronize": (old.sha, old.target) != (new.sha, new.target),
        "ready_for_review": old.draft and not new.draft,
        "converted_to_draft": new.draft and not old.draft,
        "edited": old.target != new.target,
    }
    return [action for action, did in happened.items() if did]
