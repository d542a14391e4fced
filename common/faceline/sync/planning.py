"""Finding the files of a tree that differ from the catalog, from their stamps alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from faceline.catalog.sync_types import DEPENDENCY_SEPARATOR, SyncedDirectory, SyncedFile
from faceline.errors import InvalidInputError
from faceline.media.file_types import get_base_name
from faceline.sync.reading import Candidate, create_candidates
from faceline.sync.trees import DirectoryListing, FileTree

ALLOW_EMPTY_HINT = "Nothing was removed. If they were deleted on purpose, sync with --allow-empty."


@dataclass
class SyncPlan:
    candidates: list[Candidate] = field(default_factory=list)
    """The files that are new, differ in their stamp, or lack an analysis."""
    unconfirmed: dict[str, SyncedFile] = field(default_factory=dict)
    """The recorded files that no stamp confirms, by path: each is changed, moved or removed."""
    directories: dict[str, SyncedDirectory] = field(default_factory=dict)
    """The directories whose digest differs. `photo_count` counts only their confirmed files."""
    removed_directories: list[str] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    unchanged_count: int = 0


def create_plan(
    tree: FileTree,
    known: Mapping[str, SyncedDirectory],
    read_files: Callable[[list[str]], Iterable[SyncedFile]],
    *,
    allow_empty: bool,
) -> SyncPlan:
    """`read_files` returns the recorded files of some directories; it is called only for changed ones."""
    plan, listings, missing = SyncPlan(), list[DirectoryListing](), dict(known)
    nonempty_paths, former_mounts = [], []
    for listing in tree.scan_directories():
        old = missing.pop(listing.path, None)
        if old and old.is_mount and listing.path == tree.prefix:
            listing.is_mount = True  # Only a sync of its parent directory can tell.
        if old and old.digest == listing.digest:
            plan.unchanged_count += old.photo_count
        else:
            listings.append(listing)
        if listing.entries:
            nonempty_paths.append(listing.path)
        if old and old.is_mount and not listing.is_mount:
            former_mounts.append(listing.path)
    for mount in [] if allow_empty else [*former_mounts, *(path for path in missing if known[path].is_mount)]:
        count = sum(directory.photo_count for path, directory in known.items() if path.startswith(mount))
        if count and not any(path.startswith(mount) for path in nonempty_paths):
            raise InvalidInputError(
                f"{mount} was a mount point or a link with {count:,} photos, and has no files now: "
                f"is its disk mounted? {ALLOW_EMPTY_HINT}"
            )
    plan.removed_directories = list(missing)
    recorded: dict[str, list[SyncedFile]] = defaultdict(list)
    for file in read_files([*missing, *(listing.path for listing in listings if listing.path in known)]):
        recorded[file.directory].append(file)
    while listings:  # Each listing is released once its candidates exist.
        _compare_directory(plan, tree, listing := listings.pop(), recorded.pop(listing.path, []))
    plan.candidates.sort(key=lambda candidate: candidate.file.path)
    plan.unconfirmed.update((file.path, file) for files in recorded.values() for file in files)
    _reuse_photo_ids(plan)
    return plan


def _compare_directory(
    plan: SyncPlan, tree: FileTree, listing: DirectoryListing, recorded: list[SyncedFile]
) -> None:
    groups: dict[str, list[SyncedFile]] = defaultdict(list)
    for file in recorded:
        groups[file.container_path].append(file)
    confirmed = [file for path in listing.errors for file in groups.pop(path, [])]
    for candidate in create_candidates(tree.list_files(listing)):
        group, stamp = groups.get(candidate.file.path, []), candidate.stamp
        is_complete = any(file.path == candidate.file.path for file in group)
        if is_complete and all(file.stamp == stamp and not file.needs_analysis for file in group):
            confirmed += groups.pop(candidate.file.path)
        else:
            plan.candidates.append(candidate)
    plan.unconfirmed.update((file.path, file) for group in groups.values() for file in group)
    count = sum(file.photo_id is not None for file in confirmed)
    plan.unchanged_count += count
    plan.errors |= listing.errors
    plan.directories[listing.path] = SyncedDirectory.model_construct(
        path=listing.path, digest=listing.digest, photo_count=count, is_mount=listing.is_mount
    )


def _reuse_photo_ids(plan: SyncPlan) -> None:
    """Avoid hashing a file whose directory was renamed, or of which only a sidecar changed."""

    def get_identity(path: str, stamp: str) -> tuple[str, str]:
        return get_base_name(path), stamp.partition(DEPENDENCY_SEPARATOR)[0]

    files = [file for file in plan.unconfirmed.values() if file.path == file.container_path]
    counts = Counter(get_identity(file.path, file.stamp) for file in files)
    by_identity = {get_identity(file.path, file.stamp): file for file in files}
    for candidate in plan.candidates:
        identity = get_identity(candidate.file.path, candidate.file.stamp)
        old = by_identity[identity] if counts[identity] == 1 else plan.unconfirmed.get(candidate.file.path)
        candidate.needs_date = bool(candidate.sidecars or (old and DEPENDENCY_SEPARATOR in old.stamp))
        if old and get_identity(old.path, old.stamp) == identity and not old.needs_analysis:
            if old.stamp == candidate.stamp:
                candidate.photo_id, candidate.needs_date = old.photo_id, not old.photo_id
            elif not candidate.paired_jpeg:
                candidate.photo_id = old.photo_id
