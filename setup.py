"""Put cute_aot_jit.pth beside the package, which pyproject.toml has no way to say."""

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithStartupFile(build_py):
    def run(self):
        super().run()
        # An editable wheel is assembled in the install folder, and not in the build folder.
        editable = self.editable_mode and self.get_finalized_command("install").install_lib
        self.copy_file("aot/cache/site/cute_aot_jit.pth", editable or self.build_lib)


setup(cmdclass={"build_py": BuildWithStartupFile})
