"""Copy what a measure job needs out of the store, for a child process with no credentials."""

import shutil
import tempfile
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from aot.base.digests import digest, digest_json
from aot.errors import IntegrityError, NotFoundError
from aot.formats.index import Index, find_index
from aot.formats.recipe import SourceFiles
from aot.inputs.fingerprint import fingerprint
from aot.inputs.packages import OWN_FOLDER, locate, resolve
from aot.jobs.staging import check_paths, stage_sources
from aot.loader import cuda
from aot.measure.jobs import MeasureJob
from aot.model.kernel import Library
from aot.store import Store, releases
from aot.store.directory import DirectoryStore
from aot.store.provenance import Built, read_recipes


class Workspace:
    """A scratch folder with the libraries and reference sources of the jobs run so far."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.folder = Path(tempfile.mkdtemp(prefix="aot-measure-")).resolve()
        self._copy = DirectoryStore(str(self.folder / "store"), create=True)
        self._indexes = cache(partial(releases.read_indexes, store))
        self._recipes = cache(partial(read_recipes, store))
        self._package = cache(lambda name: fingerprint(locate(name)))
        self._needs = cache(lambda *names: [one.digest for one in resolve(names).values()])
        self._staged: dict[str, str] = {}
        # The verifier's own code is in the cache key, so changing it invalidates old results.
        self._own = fingerprint([str(OWN_FOLDER / part) for part in ("measure", "jobs", "expr")])

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def variant(self, job: MeasureJob, position: int) -> Built:
        library = self._library(job)
        if position >= library.variants:
            raise NotFoundError(f"{job.kernel} has no variant {position} for {job.arch}.")
        return self._recipes(job.release, library)[position]

    def identity(self, job: MeasureJob, position: int) -> list[Any]:
        """Everything that decides a variant's result, except the device and the seed."""
        built = self.variant(job, position)
        imports = built.check.sources.imports if built.check.sources else []
        return [
            self._library(job).digest,
            list(built.labels.items()),
            built.recipe.variant.to_json(),
            built.check.to_json(),
            [self._package(name) for name in sorted({"numpy", "ml_dtypes", *imports})],
            self._needs(*imports),
            self._own,
            cuda.driver_version(),
        ]

    def subject(self, job: MeasureJob, position: int) -> dict[str, Any]:
        """Stage a variant, and return its description for the child process."""
        built = self.variant(job, position)
        sources = built.check.sources
        return {
            "store": self._copy.url,
            "release": self._single_library_release(job),
            "labels": list(built.labels.items()),
            "variant": replace(built.recipe.variant, signature=built.signature).to_json(),
            "check": built.check.to_json(),
            "sources": self._sources(job.release, sources) if sources else "",
        }

    def _index(self, job: MeasureJob) -> Index:
        return find_index(self._indexes(job.release), job.platform)

    def _library(self, job: MeasureJob) -> Library:
        kernel = self._index(job).kernels.get(job.kernel)
        if kernel is None or job.arch not in kernel.libraries:
            raise NotFoundError(f"release {job.release[:12]} has no {job.kernel} for {job.arch}.")
        return kernel.libraries[job.arch]

    def _single_library_release(self, job: MeasureJob) -> str:
        """Stage a release with only the job's library, so that the loader cannot pick another."""
        library = self._library(job)
        if library.digest not in self._staged:
            index = self._index(job)
            kernel = index.kernels[job.kernel]._replace(libraries={job.arch: library})
            lone = Index(index.platform, {job.kernel: kernel}).encode()
            data = releases.read_blob(self._store, job.release, "libraries", library.digest)
            self._copy.put(releases.blob_key(digest(lone), "libraries", library.digest), data)
            self._copy.put(releases.index_key(digest(lone)), lone)
            self._staged[library.digest] = digest(lone)
        return self._staged[library.digest]

    def _sources(self, release: str, sources: SourceFiles) -> str:
        name = digest_json(asdict(sources))
        if name not in self._staged:
            check_paths(sources, (), IntegrityError)
            files = {
                path: releases.read_blob(self._store, release, "sources", blob)
                for path, blob in sources.files.items()
            }
            stage_sources(self.folder / name[:16], sources, files, {})
            self._staged[name] = str(self.folder / name[:16])
        return self._staged[name]
