"""What a run can use of an output's earlier versions, any of which may be damaged."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from oceangrid.errors import format_truncated_list
from oceangrid.progress import log
from oceangrid.storage.checksums import Fault
from oceangrid.storage.integrity import (
    Verification,
    find_part_faults,
    find_version_faults,
    format_faults,
)
from oceangrid.storage.records import LatestPointer, Manifest, Promotion
from oceangrid.storage.versions import OutputStore, Version, build_pointer

_MAX_VERIFIED_ANCESTOR_COUNT = 3  # versions share shards as hard links, and so share damage


class OutputHistory:
    """A read-only, cached view of an output.

    Attributes
    ----------
    stored_pointer : LatestPointer or None
        latest.json, if it is valid.
    pointer : LatestPointer or None
        `stored_pointer` if it names a version with a valid manifest, and otherwise the pointer
        that the manifests and promotions imply.
    promotion : Promotion or None
        The promotion that is in force, even if its version is damaged.
    """

    def __init__(self, output: OutputStore, repair: bool = False) -> None:
        self.output = output
        self._verification = Verification.CONTENT if repair else Verification.CHECKSUM
        self._manifests: dict[Version, Manifest | None] = {}
        self._faults: dict[Version, dict[str, Fault]] = {}
        stored = self.stored_pointer = LatestPointer.read_if_valid(output.pointer)
        self.promotion = stored.promotion if stored else self._recover_promotion()
        is_valid = stored and self.read_manifest(output.get_version(stored.version))
        self.pointer = stored if is_valid else self._recover_pointer()

    @cached_property
    def _started(self) -> list[Version]:
        """All versions, newest first."""
        return self.output.list_started()[::-1]

    def read_manifest(self, version: Version) -> Manifest | None:
        """Return the manifest of `version`, or None if it is missing or damaged."""
        if version not in self._manifests:
            self._manifests[version] = Manifest.read_if_valid(version.manifest)
        return self._manifests[version]

    def _iterate_complete(self) -> Iterator[tuple[Version, Manifest]]:
        for version in self._started:
            if manifest := self.read_manifest(version):
                yield version, manifest

    def _recover_promotion(self) -> Promotion | None:
        """Return the last promotion, unless a version has passed the gate since."""
        if not self._started or not (promotions := self.output.read_promotions()):
            return None
        promotion_id = max(promotions)
        is_superseded = any(
            version.id > promotion_id and not manifest.hold_reason
            for version, manifest in self._iterate_complete()
        )
        return None if is_superseded else promotions[promotion_id]

    def _recover_pointer(self) -> LatestPointer | None:
        promotion = self.promotion
        if promotion and self.read_manifest(self.output.get_version(promotion.version)):
            return build_pointer(promotion.version, promotion)
        for version, manifest in self._iterate_complete():
            if not manifest.hold_reason and not self.is_overruled(manifest.fingerprint):
                return build_pointer(version.id)
        return None

    def is_overruled(self, fingerprint: str) -> bool:
        """Return whether the promotion in force superseded the job with `fingerprint`."""
        return self.promotion is not None and fingerprint in self.promotion.overruled_fingerprints

    @property
    def published(self) -> Version | None:
        """The version that `pointer` names. Its manifest is valid; other files may not be."""
        return self.output.get_version(self.pointer.version) if self.pointer else None

    @property
    def published_manifest(self) -> Manifest | None:
        return self.read_manifest(self.published) if self.published else None

    @property
    def newest(self) -> Version | None:
        """The newest version with a valid manifest, published or not."""
        return next((version for version, _ in self._iterate_complete()), None)

    def find_faults(self, version: Version) -> dict[str, Fault]:
        """Verify the checksum of every file of `version`, once."""
        if version not in self._faults:
            faults = self._faults[version] = find_version_faults(version, self._verification)
            if faults:
                summary = format_truncated_list(format_faults(faults))
                log.warning("Version %s does not verify (%s).", version.id, summary)
        return self._faults[version]

    def is_complete(self, version: Version) -> bool:
        """Return whether a listing shows all its files; in a repair, whether all verify."""
        if self._verification is Verification.CONTENT:
            return not self.find_faults(version)
        return not find_version_faults(version, Verification.SIZE)

    def _iterate_lineage(self) -> Iterator[tuple[Version, Manifest]]:
        """Yield the published version and then its ancestors, as far as they are stored."""
        version = self.published
        while version and (manifest := self.read_manifest(version)):
            yield version, manifest
            parent_id = manifest.parent_version
            version = self.output.get_version(parent_id) if parent_id else None

    @cached_property
    def intact_version(self) -> Version | None:
        """The published version if all of it verifies, or else its nearest such ancestor."""
        lineage = islice(self._iterate_lineage(), 1 + _MAX_VERIFIED_ANCESTOR_COUNT)
        return next((version for version, _ in lineage if not self.find_faults(version)), None)

    def find_intact_ledger(self) -> Version | None:
        """Return the newest version in the published lineage whose ledger verifies."""
        for version, manifest in self._iterate_lineage():
            if not find_part_faults(version, manifest, version.ledger.name):
                return version
        return None

    def find_intact_model(self, model_digest: str) -> Version | None:
        """Return a version in the published lineage with a verified copy of a model."""
        for version, manifest in self._iterate_lineage():
            if manifest.model_digest == model_digest and not find_part_faults(
                version, manifest, version.model.name
            ):
                return version
        return None

    @cached_property
    def reuse_candidates(self) -> list[Version]:
        """The published version and all later ones, complete or not, newest first."""
        oldest_id = self.pointer.version if self.pointer else ""
        return [version for version in self._started if version.id >= oldest_id]
