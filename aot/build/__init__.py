"""Building: compile what the store lacks, publish a release and move a tag.

result = aot.build.build(["manifests"], tag="prod")
print(result.release, result.compiled, result.cached)
"""

from aot.build.result import BuildResult
from aot.build.run import build

__all__ = ["BuildResult", "build"]
